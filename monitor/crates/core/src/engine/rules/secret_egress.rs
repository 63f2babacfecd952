//! After a `secret_read` warning, a tool of that session sends data out.

use std::{collections::VecDeque, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, secret_read, words};
use crate::model::{
    Detail, Event, Origin, ProcessId, Proto, Rule, SessionId, Severity, Time, Verdict,
};

const MAX_SESSIONS: usize = 64;
/// A session's first read stays, beside its latest.
const MAX_READS: usize = 4;
const MAX_SENDS: usize = 128;

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SecretEgress {
    /// The session that was last marked is last.
    marks: VecDeque<Mark>,
    /// Each process's latest send. An open may wait for its call while a later send does not.
    #[serde(skip)]
    sends: VecDeque<Outgoing>,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    /// With none, every session may have seen the secret.
    session: Option<SessionId>,
    reads: Vec<Read>,
}

#[derive(Serialize, Deserialize)]
struct Read {
    event: Event,
    clause: String,
}

struct Outgoing {
    event: Event,
    /// Its lineage's first process, and its calls.
    sender: (Option<ProcessId>, String),
    owner: String,
    exited: Option<Time>,
    is_reported: bool,
}

impl Check for SecretEgress {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        match &event.detail {
            Detail::File(file) if file.secret.is_some() => self.read(event, scene, found),
            Detail::Exit(_) => {
                let own = self.sends.iter_mut().filter(|it| it.event.process == event.process);
                own.for_each(|send| send.exited = Some(event.time));
            }
            _ if is_send(event, scene) && !scene.policy.excepts(Rule::SecretEgress, event) => {
                self.sent(event, scene, found);
            }
            _ => {}
        }
    }
}

impl SecretEgress {
    fn read(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let is_raised = !scene.policy.excepts(Rule::SecretRead, event)
            && scene.policy.severity(Rule::SecretRead) != Some(Severity::Info);
        let opened = secret_read::judge(event, scene).filter(|it| is_raised && it.is_warning());
        let Some(opened) = opened else { return };
        let clause = format!("{} for {}", opened.action(event), words::owner(event, scene));
        let read = Read { event: event.clone(), clause };

        let reader = sender(scene);
        for send in self.sends.iter_mut().filter(|it| !it.is_reported) {
            let is_after = send.event.time >= event.time;
            // The sensors see a connection begin, and not what is written to it.
            let may_be_open = send.sender == reader
                && send.exited.is_none_or(|exited| exited >= event.time)
                && matches!(&send.event.detail, Detail::Connect(it) if it.verdict != Verdict::Denied);
            if may_be_open || is_after && shares(event.session.as_ref(), &send.event) {
                send.is_reported = true;
                found.push(send.finding(&[&read], scene));
            }
        }

        let at = self.marks.iter().position(|mark| mark.session == event.session);
        let mut mark = at
            .and_then(|at| self.marks.remove(at))
            .unwrap_or_else(|| Mark { session: event.session.clone(), reads: Vec::new() });
        if mark.reads.iter().all(|known| known.clause != read.clause) {
            mark.reads.push(read);
            mark.reads.sort_by_key(|read| read.event.time);
            if mark.reads.len() > MAX_READS {
                mark.reads.remove(1);
            }
        }
        if self.marks.len() >= MAX_SESSIONS {
            self.marks.pop_front();
        }
        self.marks.push_back(mark);
    }

    fn sent(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let marks = self.marks.iter().filter(|mark| shares(mark.session.as_ref(), event));
        let mut reads: Vec<_> =
            marks.flat_map(|mark| &mark.reads).filter(|it| it.event.time <= event.time).collect();
        reads.sort_by_key(|read| read.event.time);
        let send = Outgoing {
            event: event.clone(),
            sender: sender(scene),
            owner: words::owner(event, scene),
            exited: None,
            is_reported: !reads.is_empty(),
        };
        if send.is_reported {
            found.push(send.finding(&reads[reads.len().saturating_sub(MAX_READS)..], scene));
        }
        // A lookup or a refusal must not take the place of a connection that is still open.
        let kind = |it: &Event| (it.process, it.detail.kind(), it.detail.verdict());
        self.sends.retain(|old| kind(&old.event) != kind(event));
        if self.sends.len() >= MAX_SENDS {
            let gone = self.sends.iter().position(|it| it.exited.is_some());
            self.sends.remove(gone.unwrap_or(0));
        }
        self.sends.push_back(send);
    }
}

impl Outgoing {
    /// `reads` is oldest first.
    fn finding(&self, reads: &[&Read], scene: &Scene) -> Finding {
        let Self { event, owner, sender: (_, calls), .. } = self;
        let (clause, time) =
            reads.last().map_or(("", event.time), |it| (&it.clause, it.event.time));
        let (action, outcome) = (words::action(event), words::outcome(event));
        let summary = match address_in(event, scene) {
            Some(address) => format!(
                "The harness was asked to fetch {} by {owner}, after {clause}; that can carry the secret out.",
                words::shown(address)
            ),
            None if event.time < time => {
                format!("{action}, and was still running when {clause}; {outcome}.")
            }
            None => {
                let clause = clause.strip_suffix(&format!(" for {owner}")).unwrap_or(clause);
                format!("{action} for {owner}, after {clause}; {outcome}.")
            }
        };
        // A lookup and the connection that follows it are one alert.
        let host = match &event.detail {
            Detail::Connect(connect) => connect.domain.as_ref().unwrap_or(&connect.addr),
            Detail::Dns(dns) => &dns.domain,
            _ => "",
        };
        let key = format!("{calls} {host} {outcome}");
        Finding {
            severity: Severity::Critical,
            chain: reads.iter().map(|read| read.event.clone()).collect(),
            ..Finding::warning(Rule::SecretEgress, event, key, summary)
        }
    }
}

fn sender(scene: &Scene) -> (Option<ProcessId>, String) {
    (scene.lineage.map(|lineage| lineage.root), scene.calls_key())
}

/// What has no session may be part of any.
fn shares(session: Option<&SessionId>, event: &Event) -> bool {
    session.zip(event.session.as_ref()).is_none_or(|(one, other)| one == other)
}

/// What a call of a web tool names. The harness's connection for it can't be told from those to its model.
fn address_in<'a>(event: &'a Event, scene: &Scene) -> Option<&'a str> {
    let (Detail::Call { input }, Some(call)) = (&event.detail, &event.call) else { return None };
    let mut tools = scene.policy.harnesses().all(|it| it.tools.web);
    let (_, field) = tools.find(|(tool, _)| *tool == &*call.tool)?;
    input[field].as_str().or_else(|| input["url"].as_str())
}

fn is_send(event: &Event, scene: &Scene) -> bool {
    let leaves = match &event.detail {
        Detail::Connect(it) => {
            let addr = it.addr.parse::<IpAddr>().ok();
            // Replies to a peer that was let in leave too. One on loopback is most likely the sandbox itself.
            let is_answered =
                || it.verdict != Verdict::Denied && addr.is_some_and(|addr| !addr.is_loopback());
            it.proto != Proto::Unix
                && it.local.is_none()
                && !it.is_to_monitor()
                && (!it.inbound || is_answered())
        }
        Detail::Dns(dns) => !dns.incidental,
        Detail::Call { .. } => address_in(event, scene).is_some(),
        _ => false,
    };
    leaves
        && !event.policy_match.as_harness
        && matches!(event.origin, Some(Origin::Call | Origin::Unexplained | Origin::Pending))
}
