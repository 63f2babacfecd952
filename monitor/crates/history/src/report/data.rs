//! The JSON that is embedded in the report. `page/types.d.ts` declares its types for the script.

use std::{cmp::Reverse, collections::HashMap};

use anyhow::{Result, ensure};
use itertools::Itertools;
use sandwatch_core::{
    model::{
        Alert, ApprovalState, CallId, CallRef, Detail, Event, Exit, FileOp, Origin, ProcessId,
        Status, Verdict,
    },
    redact::Redactor,
};
use serde::{Serialize, Serializer, ser::Error};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    budget::{Budget, Sort},
    fields::{self, Fields},
    files::Files,
};
use crate::{
    describe,
    snapshots::Changes,
    store::{Archive, Filter, Session},
};

/// The longest command line, in characters. A call's input is kept whole.
const WIDTH: usize = 4000;
const DENIED: &str = "denied";
const WOULD_DENY: &str = "would-deny";

/// Values that many events share, each written once. They are kept as JSON, which takes a fifth of a `Value`'s memory.
#[derive(Default)]
struct Table(HashMap<Box<str>, usize>);

impl Table {
    fn place(&mut self, json: &str) -> usize {
        let next = self.0.len();
        self.0.get(json).copied().unwrap_or_else(|| *self.0.entry(json.into()).or_insert(next))
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let all = self.0.iter().sorted_unstable_by_key(|(_, place)| **place);
        let all: Result<Vec<&RawValue>, _> = all.map(|(it, _)| serde_json::from_str(it)).collect();
        all.map_err(S::Error::custom)?.serialize(to)
    }
}

#[derive(Default, Serialize)]
pub struct Report {
    version: &'static str,
    start: i64,
    sessions: Vec<Value>,
    alerts: Vec<Value>,
    actors: Table,
    shapes: Table,
    /// Each has the indexes of its actor and shape, microseconds since `start`, its text, count and other fields.
    events: Vec<Box<RawValue>>,
    files: Files,
    budget: Budget,
}

/// With a redactor, the report has the diffs of the changed files.
pub fn gather(
    archive: &Archive,
    sessions: &[Session],
    redactor: Option<&Redactor>,
) -> Result<Report> {
    // The rest of the report needs no snapshots, so only diffs fail for want of them.
    let changes = Changes::of_sessions(archive, sessions, None)
        .or_else(|it| if redactor.is_some() { Err(it) } else { Ok(None) })?;
    ensure!(
        redactor.is_none() || changes.is_some(),
        "there are no snapshots of that, so it has no diffs"
    );
    let mut report = Report {
        version: env!("CARGO_PKG_VERSION"),
        start: sessions.iter().map(|session| session.first.0).min().unwrap_or(0),
        sessions: sessions.iter().map(heading).collect(),
        files: Files::of(changes.as_ref(), redactor)?,
        ..Report::default()
    };
    let mut alerts = Vec::new();
    for (place, session) in sessions.iter().enumerate() {
        alerts.extend(archive.alerts(session)?.into_iter().map(|alert| (place, alert)));
        for event in archive.events(session, &Filter::default())? {
            report.add(place, &event?)?;
        }
    }
    report.files.finish();
    alerts.sort_by_key(|(_, alert)| (Reverse(alert.severity), alert.time));
    for (place, alert) in alerts {
        let card = card(&alert, place, sessions)?;
        if report.budget.admits(Sort::Alerts, card.to_string().len()) {
            report.alerts.push(card);
        }
    }
    Ok(report)
}

impl Report {
    /// How many events and alerts there was no room for.
    pub fn left_out(&self) -> u64 {
        self.budget.left_out()
    }

    fn add(&mut self, session: usize, event: &Event) -> Result<()> {
        self.files.add(event);
        let (who, detail) =
            (serde_json::to_string(&Actor::of(Some(session), event))?, &event.detail);
        let text = describe::event(event, WIDTH);
        let fields = fields::of_event(event, &text)?;
        let (sort, tone) = (sort(detail), tone(event, &fields));
        let bytes = text.len()
            + if fields.is_empty() { 0 } else { serde_json::to_string(&fields)?.len() }
            + if self.actors.0.contains_key(who.as_str()) { 0 } else { who.len() };
        let is_denial = tone == DENIED || tone == WOULD_DENY;
        if !self.budget.admits(if is_denial { Sort::Denials } else { sort }, bytes) {
            return Ok(());
        }
        let shape = json!({ "kind": detail.kind(), "sort": sort, "tone": tone }).to_string();
        let (actor, shape) = (self.actors.place(&who), self.shapes.place(&shape));
        let time = event.time.0.saturating_sub(self.start);
        let row = (actor, shape, time, text, event.count.unwrap_or(1), fields);
        self.events.push(to_raw_value(&row)?);
        Ok(())
    }
}

fn heading(session: &Session) -> Value {
    let sandbox = &session.sandbox;
    json!({
        "id": session.id, "sandbox": sandbox.name, "sandboxId": sandbox.id, "node": sandbox.node,
        "image": sandbox.workload.image, "pod": sandbox.workload.pod,
        "first": session.first.0, "last": session.last.0, "hasEnded": session.ended.is_some(),
        "adopted": sandbox.adopted.map(|time| time.0),
        "events": session.events, "lost": session.lost, "removed": session.removed,
    })
}

#[derive(Serialize)]
struct Actor<'a> {
    session: Option<usize>,
    pid: Option<u32>,
    process: Option<ProcessId>,
    exe: Option<&'a str>,
    origin: Option<Origin>,
    call: Option<&'a CallRef>,
    candidates: &'a [CallId],
    plumbing: bool,
}

impl<'a> Actor<'a> {
    fn of(session: Option<usize>, event: &'a Event) -> Self {
        let Event { pid, process, origin, plumbing, ref candidates, .. } = *event;
        let (exe, call) = (event.exe.as_deref(), event.call.as_ref());
        Self { session, pid, process, exe, origin, call, candidates, plumbing }
    }
}

fn card(alert: &Alert, session: usize, sessions: &[Session]) -> Result<Value> {
    let step = |event: &Event| {
        // Evidence may be of another session, or of one with the same id in another sandbox.
        let is_its = |it: &Session| it.id == event.session && event.id.starts_with(&it.sandbox.id);
        let text = describe::event(event, WIDTH);
        let fields = fields::of_event(event, &text)?;
        Ok(json!({
            "actor": Actor::of(sessions.iter().position(is_its), event),
            "sessionId": event.session, "sandbox": event.sandbox, "time": event.time.0,
            "kind": event.detail.kind(), "tone": tone(event, &fields),
            "text": text, "fields": fields,
        }))
    };
    let steps = alert.evidence.iter().map(step).collect::<Result<Vec<_>>>()?;
    Ok(json!({
        "id": alert.id, "time": alert.time.0, "rule": alert.rule, "severity": alert.severity,
        "summary": alert.summary, "blocked": alert.blocked, "count": alert.count,
        "session": session, "call": alert.call, "candidates": alert.candidates,
        "steps": steps, "fields": fields::of_alert(alert)?,
    }))
}

fn sort(detail: &Detail) -> Sort {
    match detail {
        Detail::Call { .. } | Detail::Result { .. } | Detail::Decision(_) => Sort::Calls,
        Detail::Exec(_) | Detail::Exit(_) => Sort::Processes,
        Detail::Connect(_) | Detail::Dns(_) | Detail::Listen(_) => Sort::Hosts,
        Detail::File(file) if file.op == FileOp::Read => Sort::Reads,
        Detail::File(_) => Sort::Changes,
        _ => Sort::Others,
    }
}

/// How prominently the page shows an event.
fn tone(event: &Event, fields: &Fields) -> &'static str {
    let detail = &event.detail;
    let verdict = detail.verdict().or_else(|| Verdict::from_name(fields.get("verdict")?.as_str()?));
    match detail {
        _ if verdict == Some(Verdict::Denied) => DENIED,
        _ if verdict == Some(Verdict::WouldDeny) => WOULD_DENY,
        Detail::Decision(it) if it.standing == ApprovalState::Denied => DENIED,
        Detail::Decision(it) if it.standing == ApprovalState::WouldDeny => WOULD_DENY,
        Detail::Result { status: Status::Denied } => DENIED,
        Detail::Exit(Exit::Code { code: 0 }) => "quiet",
        Detail::Result { status: Status::Error } | Detail::Exit(_) => "failed",
        Detail::Dns(dns) if dns.incidental => "quiet",
        Detail::File(file)
            if file.op != FileOp::Read
                && (file.path == "/dev/null" || event.call.is_some() && event.is_routine()) =>
        {
            "quiet"
        }
        _ => "plain",
    }
}
