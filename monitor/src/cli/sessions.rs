//! `sandwatch sessions`: one line for each session in the history.

use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
};

use anyhow::Result;
use sandwatch_core::model::{SCHEMA, SessionId, Severity, Time, Workload, text::printable};
use sandwatch_history::{
    describe::moment,
    store::{Archive, Filter, Session},
};
use serde::Serialize;

use super::{history::Options, output::table};

#[derive(Serialize)]
struct Line<'a> {
    schema: u32,
    session: Option<&'a SessionId>,
    sandbox: &'a str,
    sandbox_id: &'a str,
    node: &'a str,
    #[serde(flatten)]
    workload: &'a Workload,
    first: Time,
    last: Time,
    ended: Option<Time>,
    calls: u64,
    events: u64,
    lost: u64,
    alerts: u64,
    severity: Option<Severity>,
}

impl<'a> Line<'a> {
    /// What the sandbox did outside any session counts towards each of its sessions, as `show` has it.
    fn new(session: &'a Session, outside: Option<&Session>) -> Self {
        let sum = |count: fn(&Session) -> u64| count(session) + outside.map_or(0, count);
        Self {
            schema: SCHEMA,
            session: session.id.as_ref(),
            sandbox: &session.sandbox.name,
            sandbox_id: &session.sandbox.id,
            node: &session.sandbox.node,
            workload: &session.sandbox.workload,
            first: session.first,
            last: session.last,
            ended: session.ended,
            calls: session.calls,
            events: sum(|it| it.events),
            lost: sum(|it| it.lost),
            alerts: sum(|it| it.alerts),
            severity: session.worst.max(outside.and_then(|it| it.worst)),
        }
    }

    fn cells(&self) -> [String; 7] {
        let Self { events, lost, alerts, .. } = *self;
        [
            printable(self.session.map_or(self.sandbox_id, SessionId::as_str), 64),
            printable(self.sandbox, 64),
            moment(self.first),
            moment(self.last),
            self.calls.to_string(),
            if lost > 0 { format!("{events} ({lost} lost)") } else { events.to_string() },
            self.severity.map_or("0".into(), |worst| format!("{alerts} ({worst})")),
        ]
    }
}

pub fn main(options: &Options) -> Result<ExitCode> {
    options.read(|archive, filter, printer| {
        let all = options.sessions(archive)?;
        let with_sessions: HashSet<_> =
            all.iter().filter(|it| it.id.is_some()).map(|it| &it.sandbox.id).collect();
        let outside: HashMap<_, _> =
            all.iter().filter(|it| it.id.is_none()).map(|it| (&it.sandbox.id, it)).collect();
        let mut lines = Vec::new();
        for session in &all {
            let sandbox = &session.sandbox.id;
            if session.id.is_none() && with_sessions.contains(sandbox) {
                continue;
            }
            let outside = outside.get(sandbox).copied().filter(|_| session.id.is_some());
            let is_search = filter.concerns_alerts() || filter.has_subject();
            if !is_search && filter.overlaps(session.first, session.last)
                || holds_match(archive, session, &filter)?
                || outside.map_or(Ok(false), |it| holds_match(archive, it, &filter))?
            {
                lines.push(Line::new(session, outside));
            }
        }
        if options.json {
            return Ok(lines.iter().try_for_each(|line| printer.json(line))?);
        }
        let head = ["SESSION", "SANDBOX", "FIRST", "LAST", "CALLS", "EVENTS", "ALERTS"];
        Ok(table(head, lines.iter().map(Line::cells)).iter().try_for_each(|it| printer.line(it))?)
    })
}

fn holds_match(archive: &Archive, session: &Session, filter: &Filter) -> Result<bool> {
    if filter.concerns_alerts() {
        return Ok(archive.alerts(session)?.iter().any(|alert| filter.admits_alert(alert)));
    }
    Ok(filter.has_subject() && archive.events(session, filter)?.next().transpose()?.is_some())
}
