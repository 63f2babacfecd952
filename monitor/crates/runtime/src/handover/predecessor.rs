//! The new daemon's side.

use std::{
    mem,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{FutureExt, future::BoxFuture};
use monitor_common::records::Header;
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use sandwatch_core::sync::lock;
use sandwatch_harness::model_api::Turn;
use sandwatch_linux::sys::socket_option;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::oneshot,
    task::JoinSet,
};

use super::{
    messages::{self, Answer, Model, Question},
    sockets,
};
use crate::{
    control::{
        Request,
        client::Monitor,
        ingest::{Endpoint, Reply},
    },
    gateway::{self, Admission, Head, Shared},
};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Predecessor {
    channel: UnixStream,
    sockets: Vec<OwnedFd>,
    pub asked: Instant,
}

impl Predecessor {
    /// Has the daemon of this name hand over. One that won't is told to stop.
    pub fn ask(name: &str) -> Result<Option<Self>> {
        let asked = Instant::now();
        let Some(channel) = Monitor::named(name).send(&Request::HandOver, TIMEOUT)? else {
            return Ok(None);
        };
        channel.set_read_timeout(Some(TIMEOUT))?;
        if let Ok(Some(sockets)) = sockets::receive(&channel) {
            return Ok(Some(Self { channel, sockets, asked }));
        }
        tracing::warn!(
            "the running daemon has not handed over, so it is stopped, and lookups fail until this one is ready"
        );
        // The pid is the first field of a `struct ucred`.
        if let Some(pid) = Pid::from_raw(socket_option(&channel, libc::SO_PEERCRED, 0)?) {
            // It may have ended already.
            let _ = stop(pid);
        }
        Ok(None)
    }

    pub fn take_sockets(&mut self) -> Vec<OwnedFd> {
        mem::take(&mut self.sockets)
    }

    /// Answers its questions on a thread, until it has ended.
    pub fn serve(self, endpoint: Arc<Endpoint>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        self.channel.set_nonblocking(true)?;
        let serving = move || runtime.block_on(serve(self.channel, endpoint));
        let thread = thread::Builder::new().name("handover".into()).spawn(serving);
        thread.map(drop).context("can't start a thread")
    }
}

/// Waits for the process to end, since a daemon gives up its lock before its listeners.
fn stop(pid: Pid) -> Result<()> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    pidfd_send_signal(&process, Signal::TERM)?;
    poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&TIMEOUT.try_into()?))?;
    Ok(())
}

async fn serve(channel: UnixStream, endpoint: Arc<Endpoint>) -> Option<()> {
    let (reader, mut writer) = tokio::net::UnixStream::from_std(channel).ok()?.into_split();
    let (mut lines, mut answers) = (BufReader::new(reader).lines(), JoinSet::new());
    loop {
        tokio::select! {
            line = lines.next_line() => {
                let (number, question) = messages::decode(&line.ok()??)?;
                let answer = put(endpoint.clone(), question).await;
                answers.spawn(async move {
                    let answer = async { answer?.await }.await;
                    messages::encode(number, &answer.unwrap_or_default())
                });
            }
            Some(line) = answers.join_next() => writer.write_all(&line.ok()?).await.ok()?,
        }
    }
}

impl From<Reply> for Answer {
    fn from(Reply { status, content_type, body }: Reply) -> Self {
        Self::Reply { status, content_type: content_type.into(), body }
    }
}

impl From<Admission> for Answer {
    fn from(admission: Admission) -> Self {
        match admission {
            Admission::Granted(pass) => {
                let model = pass.model.map(|it| Model {
                    is_gated: it.is_gated,
                    is_known_harness: it.is_known_harness,
                });
                Self::Granted { api: pass.api, model }
            }
            Admission::NeedsBody => Self::NeedsBody,
            Admission::Refused(failure) => {
                Self::Refused { status: failure.0.as_u16(), problem: failure.1 }
            }
        }
    }
}

/// Puts a question before the loop, and gives the wait for its answer. The gateway's keep their order.
async fn put(
    endpoint: Arc<Endpoint>,
    question: Option<(Vec<u8>, Question)>,
) -> Option<BoxFuture<'static, Option<Answer>>> {
    let (sender, question) = question?;
    let sender: Header = bytemuck::try_pod_read_unaligned(&sender).ok()?;
    let gateway = endpoint.gateway.clone();
    #[expect(
        clippy::async_yields_async,
        reason = "questions are sent in order, and answered in any"
    )]
    let share = async || {
        let (reply, shared) = oneshot::channel::<Shared>();
        gateway.send(sender, gateway::Question::Share(reply)).await;
        shared
    };
    Some(match question {
        Question::Post { route, headers, body } => {
            let request = hyper::Request::post(route);
            let request =
                headers.into_iter().fold(request, |it, (name, value)| it.header(name, value));
            let (head, ()) = request.body(()).ok()?.into_parts();
            let body = body.map(|it| STANDARD.decode(it)).transpose().ok()?;
            async move { Some(endpoint.ask(sender, &head, body).await.into()) }.boxed()
        }
        Question::Admit { method, target, overrides_method, has_unread_body } => {
            let head =
                Head { method: method.parse().ok()?, target, overrides_method, has_unread_body };
            let (reply, admission) = oneshot::channel();
            gateway.send(sender, gateway::Question::Admit(head, reply)).await;
            async { Some(admission.await.ok()?.into()) }.boxed()
        }
        Question::Turn { session, messages, results } => {
            let with_role = |(is_users, it)| (if is_users { "user" } else { "assistant" }, it);
            let turn = Turn { messages: messages.into_iter().map(with_role).collect(), results };
            gateway.send(sender, gateway::Question::Turn(session, turn)).await;
            return None;
        }
        Question::Call { session, call } => {
            let ((caller, reply), shared) = (oneshot::channel(), share().await);
            gateway.send(sender, gateway::Question::Call(session, call.clone(), caller)).await;
            async move {
                let (reply, shared) = (reply.await.ok()?, shared.await.ok()?);
                // Its result will pass through this daemon.
                if serde_json::from_slice::<Value>(&reply.body).ok()?["calls"][0]["reason"]
                    .is_null()
                {
                    lock(&shared.exchanges).allow(&call);
                }
                Some(reply.into())
            }
            .boxed()
        }
        Question::Cut => {
            let shared = share().await;
            async { shared.await.ok()?.cut.changed().await.ok().and(None) }.boxed()
        }
    })
}
