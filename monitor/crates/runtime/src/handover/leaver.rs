//! The old daemon's side.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Write},
    mem,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytemuck::Zeroable;
use hyper::StatusCode;
use monitor_common::records::Header;
use sandwatch_export::LastEvents;
use sandwatch_harness::model_api::{Exchanges, Turn};
use sandwatch_linux::{egress::ProxyThread, kernel::Key, sys::first_readable};
use tokio::sync::{oneshot, watch};

use super::{
    messages::{self, Answer, Model, Question},
    sockets,
};
use crate::{
    control::{
        Inbox,
        ingest::{Caller, Endpoint, Post, Reply},
    },
    gateway::{self, Admission, Asked, Failure, Head, ModelPass, Pass, Settings},
};

/// A connection that lasts longer, such as a WebSocket, is closed.
const MAX_DRAIN: Duration = Duration::from_mins(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A daemon that has stopped its work, and has only its sockets and connections left.
pub struct Leaver {
    pub(crate) channel: UnixStream,
    pub(crate) sockets: Vec<OwnedFd>,
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) ingest: Inbox<Post<Header>>,
    pub(crate) gateway: Inbox<Asked>,
    pub(crate) apis: Settings,
    pub(crate) sandboxes: BTreeMap<Key, Remains>,
    pub(crate) thread: ProxyThread,
    pub(crate) last_events: LastEvents,
}

/// What a sandbox's last requests need of it.
pub(crate) struct Remains {
    pub exchanges: Arc<Mutex<Exchanges>>,
    pub cut: watch::Sender<()>,
}

/// Who waits for an answer.
enum Waiter {
    Caller(Caller),
    Admission(Header, oneshot::Sender<Admission>),
    /// Dropping it ends the requests.
    Requests(watch::Sender<()>),
    Nobody,
}

struct Relay {
    channel: UnixStream,
    apis: Settings,
    exchanges: BTreeMap<Key, Arc<Mutex<Exchanges>>>,
    waiters: BTreeMap<u64, Waiter>,
    asked: u64,
}

impl Leaver {
    /// The new daemon starts at this, so the store and the lock must be let go by now.
    pub fn send_sockets(&mut self) -> Result<()> {
        self.channel.set_write_timeout(Some(MAX_DRAIN))?;
        sockets::send(&self.channel, mem::take(&mut self.sockets))
            .context("the new daemon has gone")
    }

    /// Serves the connections that are open until they have ended, and then waits for `stop` to be readable, if one is
    /// given. It returns at once if the new daemon ends.
    pub fn drain(self, stop: Option<BorrowedFd>) -> Result<()> {
        let Self {
            channel, endpoint, ingest, gateway, apis, sandboxes, thread, last_events, ..
        } = self;
        let (answers, deadline) = (read_answers(&channel)?, Instant::now() + MAX_DRAIN);
        let (exchanges, waiters) = Default::default();
        let mut relay = Relay { channel, apis, exchanges, waiters, asked: 0 };
        for (sandbox, Remains { exchanges, cut }) in sandboxes {
            relay.exchanges.insert(sandbox, exchanges);
            if !cut.is_closed() {
                relay.ask(
                    Header { sandbox, ..Header::zeroed() },
                    Question::Cut,
                    Waiter::Requests(cut),
                );
            }
        }
        // Each connection holds the endpoint, and so do the questions of a still earlier daemon.
        let (endpoint, mut thread) = (Arc::downgrade(&{ endpoint }), Some(thread));
        loop {
            first_readable(
                &[ingest.as_fd(), gateway.as_fd(), answers.as_fd()],
                Some(POLL_INTERVAL),
            )?;
            ingest.take().for_each(|post| relay.post(post));
            gateway.take().for_each(|asked| relay.pass(asked));
            for answer in answers.take() {
                let Some((number, answer)) = answer else { return Ok(()) };
                relay.take(number, answer);
            }
            if Instant::now() >= deadline || endpoint.strong_count() == 0 && !relay.has_requests() {
                drop(thread.take());
            }
            let is_stopped = |stop| first_readable(&[stop], Some(Duration::ZERO)) != Ok(None);
            if thread.is_none() && stop.is_none_or(is_stopped) {
                last_events.finish_by(deadline);
                return Ok(());
            }
        }
    }
}

/// None comes when the new daemon has ended.
fn read_answers(channel: &UnixStream) -> io::Result<Inbox<Option<(u64, Answer)>>> {
    let (inbox, channel) = (Inbox::new()?, channel.try_clone()?);
    channel.set_read_timeout(None)?;
    let outbox = inbox.outbox.clone();
    thread::Builder::new().name("handover".into()).spawn(move || {
        for (number, answer) in
            BufReader::new(channel).lines().map_while(|it| messages::decode(&it.ok()?))
        {
            outbox.send(Some((number, answer.unwrap_or_default())));
        }
        outbox.send(None);
    })?;
    Ok(inbox)
}

impl Relay {
    fn has_requests(&self) -> bool {
        self.waiters.values().any(|it| matches!(it, Waiter::Requests(cut) if !cut.is_closed()))
    }

    fn ask(&mut self, sender: Header, question: Question, waiter: Waiter) {
        self.asked += 1;
        let line = messages::encode(self.asked, &(bytemuck::bytes_of(&sender), question));
        // Else dropping the waiter fails its request.
        if self.channel.write_all(&line).is_ok() {
            self.waiters.insert(self.asked, waiter);
        }
    }

    fn post(&mut self, Post { sender, route, headers, body, caller, .. }: Post<Header>) {
        let headers =
            headers.iter().map(|(name, it)| (name.to_string(), it.as_bytes().into())).collect();
        let body = body.map(|it| STANDARD.encode(it));
        self.ask(sender, Question::Post { route, headers, body }, Waiter::Caller(caller));
    }

    fn pass(&mut self, Asked { sender, question, .. }: Asked) {
        let (question, waiter) = match question {
            gateway::Question::Admit(
                Head { method, target, overrides_method, has_unread_body },
                reply,
            ) => (
                Question::Admit {
                    method: method.to_string(),
                    target,
                    overrides_method,
                    has_unread_body,
                },
                Waiter::Admission(sender, reply),
            ),
            gateway::Question::Turn(session, Turn { messages, results }) => {
                let messages =
                    messages.into_iter().map(|(role, it)| (role == "user", it)).collect();
                (Question::Turn { session, messages, results }, Waiter::Nobody)
            }
            gateway::Question::Call(session, call, caller) => {
                (Question::Call { session, call }, Waiter::Caller(caller))
            }
            gateway::Question::Share(reply) => return drop(reply.send(self.share(sender))),
        };
        self.ask(sender, question, waiter);
    }

    fn share(&mut self, sender: Header) -> gateway::Shared {
        let (requests, cut) = watch::channel(());
        self.ask(sender, Question::Cut, Waiter::Requests(requests));
        gateway::Shared {
            exchanges: self.exchanges.entry(sender.sandbox).or_default().clone(),
            cut,
        }
    }

    fn take(&mut self, number: u64, answer: Answer) {
        match (self.waiters.remove(&number), answer) {
            (Some(Waiter::Caller(caller)), Answer::Reply { status, content_type, body }) => {
                drop(caller.send(Reply { status, content_type: content_type.into(), body }));
            }
            (Some(Waiter::Admission(sender, reply)), answer) => {
                drop(self.admission(sender, answer).map(|it| reply.send(it)));
            }
            _ => {}
        }
    }

    fn admission(&mut self, sender: Header, answer: Answer) -> Option<Admission> {
        match answer {
            Answer::Granted { api, model } => {
                let gateway::Shared { exchanges, cut } = self.share(sender);
                let model = model.map(|Model { is_gated, is_known_harness }| ModelPass {
                    exchanges,
                    is_gated,
                    is_known_harness,
                });
                let (keys, client) = (self.apis.keys.clone(), self.apis.client.clone()?);
                Some(Admission::Granted(Pass { api, keys, client, model, cut }.into()))
            }
            Answer::NeedsBody => Some(Admission::NeedsBody),
            Answer::Refused { status, problem } => {
                Some(Admission::Refused(Failure(StatusCode::from_u16(status).ok()?, problem)))
            }
            Answer::Reply { .. } | Answer::Nothing => None,
        }
    }
}
