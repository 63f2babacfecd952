//! The JSON that is embedded in the report. `page/types.d.ts` declares its types for the script.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{self, Write},
    mem,
};

use anyhow::{Context, Result, ensure};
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

/// Values that many events share, each written once. They are kept as JSON, which takes less memory than a `Value`.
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

/// An event: the indexes of its actor and shape, microseconds since `start`, its text, count and other fields.
type Row = (usize, usize, i64, String, u64, Fields);

pub struct Report<'a> {
    archive: &'a Archive,
    sessions: &'a [Session],
    start: i64,
    actors: Table,
    shapes: Table,
    files: Files,
    budget: Budget,
}

impl<'a> Report<'a> {
    /// With a redactor, the report has the diffs of the changed files.
    pub fn of(
        archive: &'a Archive,
        sessions: &'a [Session],
        redactor: Option<&Redactor>,
    ) -> Result<Self> {
        // The rest of the report needs no snapshots, so only diffs fail for want of them.
        let changes = Changes::of_sessions(archive, sessions, None)
            .or_else(|it| if redactor.is_some() { Err(it) } else { Ok(None) })?;
        ensure!(
            redactor.is_none() || changes.is_some(),
            "there are no snapshots of that, so it has no diffs"
        );
        let start = sessions.iter().map(|session| session.first.0).min().unwrap_or(0);
        let (actors, shapes, budget) = Default::default();
        let files = Files::of(changes.as_ref(), redactor)?;
        Ok(Self { archive, sessions, start, actors, shapes, files, budget })
    }

    /// Writes the events as they are read, and then the rest. Gives how many records there was no room for.
    pub fn write(mut self, to: &mut dyn Write) -> Result<u64> {
        let (mut alerts, mut comma, filter) = (Vec::new(), "", Filter::default());
        to.write_all(br#"{"events":["#)?;
        for (place, session) in self.sessions.iter().enumerate() {
            alerts.extend(self.archive.alerts(session)?.into_iter().map(|alert| (place, alert)));
            for event in self.archive.events(session, &filter)? {
                if let Some(row) = self.row(place, &event.context("can't read the history")?)? {
                    write_after(to, mem::replace(&mut comma, ","), &row)?;
                }
            }
        }
        self.files.finish();
        alerts.sort_by_key(|(_, alert)| (Reverse(alert.severity), alert.time));
        let mut cards = Vec::new();
        for (place, alert) in alerts {
            let card = to_raw_value(&card(&alert, place, self.sessions)?)?;
            cards.extend(self.budget.admits(Sort::Alerts, card.get().len()).then_some(card));
        }
        write_after(to, r#"],"version":"#, &env!("CARGO_PKG_VERSION"))?;
        write_after(to, r#","start":"#, &self.start)?;
        write_after(to, r#","sessions":"#, &self.sessions.iter().map(heading).collect_vec())?;
        write_after(to, r#","alerts":"#, &cards)?;
        write_after(to, r#","actors":"#, &self.actors)?;
        write_after(to, r#","shapes":"#, &self.shapes)?;
        write_after(to, r#","files":"#, &self.files)?;
        write_after(to, r#","budget":"#, &self.budget)?;
        to.write_all(b"}")?;
        Ok(self.budget.left_out())
    }

    /// None if there is no room for the event.
    fn row(&mut self, session: usize, event: &Event) -> Result<Option<Row>> {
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
            return Ok(None);
        }
        let shape = serde_json::to_string(&Shape { kind: detail.kind(), sort, tone })?;
        let (actor, shape) = (self.actors.place(&who), self.shapes.place(&shape));
        let time = event.time.0.saturating_sub(self.start);
        Ok(Some((actor, shape, time, text, event.count.unwrap_or(1), fields)))
    }
}

fn write_after(to: &mut dyn Write, text: &str, value: &impl Serialize) -> io::Result<()> {
    to.write_all(text.as_bytes())?;
    Ok(serde_json::to_writer(to, value)?)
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
struct Shape {
    kind: &'static str,
    sort: Sort,
    tone: &'static str,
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
