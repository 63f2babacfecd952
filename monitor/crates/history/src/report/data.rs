//! The JSON that is embedded in the report. `page/types.d.ts` declares its types for the script.

use std::{cmp::Reverse, collections::HashMap};

use anyhow::{Result, ensure};
use sandwatch_core::{
    model::{Alert, ApprovalState, Detail, Event, Exit, FileOp, Status, Verdict},
    redact::Redactor,
};
use serde::Serialize;
use serde_json::{Value, json};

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

/// Values that many events share, each written once.
#[derive(Default, Serialize)]
#[serde(transparent)]
struct Table {
    values: Vec<Value>,
    #[serde(skip)]
    places: HashMap<String, usize>,
}

impl Table {
    fn place(&mut self, key: String, value: impl FnOnce() -> Value) -> usize {
        *self.places.entry(key).or_insert_with(|| {
            self.values.push(value());
            self.values.len() - 1
        })
    }
}

/// An event: the indexes of its actor and shape, microseconds since `start`, its text, count and other fields.
type Row = (usize, usize, i64, String, u64, Fields);

#[derive(Default, Serialize)]
pub struct Report {
    version: &'static str,
    start: i64,
    sessions: Vec<Value>,
    alerts: Vec<Value>,
    actors: Table,
    shapes: Table,
    events: Vec<Row>,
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
        let Event { pid, process, exe, origin, call, candidates, plumbing, detail, .. } = event;
        let who = serde_json::to_string(&(
            session, pid, process, exe, origin, call, candidates, plumbing,
        ))?;
        let text = describe::event(event, WIDTH);
        let fields = fields::of_event(event, &text)?;
        let (sort, tone) = (sort(detail), tone(event, &fields));
        let bytes = text.len()
            + if fields.is_empty() { 0 } else { serde_json::to_string(&fields)?.len() }
            + if self.actors.places.contains_key(&who) { 0 } else { who.len() };
        let is_denial = tone == DENIED || tone == WOULD_DENY;
        if !self.budget.admits(if is_denial { Sort::Denials } else { sort }, bytes) {
            return Ok(());
        }
        let actor = self.actors.place(who, || actor(Some(session), event));
        let kind = detail.kind();
        let shape = self.shapes.place(
            format!("{kind} {tone} {}", sort as u8),
            || json!({ "kind": kind, "sort": sort, "tone": tone }),
        );
        let time = event.time.0.saturating_sub(self.start);
        self.events.push((actor, shape, time, text, event.count.unwrap_or(1), fields));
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

fn actor(session: Option<usize>, event: &Event) -> Value {
    json!({
        "session": session, "pid": event.pid, "process": event.process, "exe": event.exe,
        "origin": event.origin, "call": event.call, "candidates": event.candidates,
        "plumbing": event.plumbing,
    })
}

fn card(alert: &Alert, session: usize, sessions: &[Session]) -> Result<Value> {
    let step = |event: &Event| {
        // Evidence may be of another session, or of one with the same id in another sandbox.
        let is_its = |it: &Session| it.id == event.session && event.id.starts_with(&it.sandbox.id);
        let text = describe::event(event, WIDTH);
        let fields = fields::of_event(event, &text)?;
        Ok(json!({
            "actor": actor(sessions.iter().position(is_its), event),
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
