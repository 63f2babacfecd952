//! `sandwatch sessions`: one line for each session in the history.

use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
};

use anyhow::Result;
use jiff::SignedDuration;
use sandwatch_core::model::{
    Exit, HarnessName, SCHEMA, SessionId, Severity, Time, Workload,
    text::{file_name, printable},
};
use sandwatch_history::{
    describe::moment,
    snapshots::Counts,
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
    project: Option<&'a str>,
    harness: Option<&'a HarnessName>,
    exit: Option<Exit>,
    files: Option<u32>,
}

impl<'a> Line<'a> {
    /// What the sandbox did outside any session counts towards each of its sessions, as `show` has it.
    fn new(session: &'a Session, outside: Option<&Session>, counts: &Counts) -> Self {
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
            project: session.sandbox.folders.as_ref().map(|it| it.work.as_str()),
            harness: session.sandbox.harness.as_ref(),
            exit: session.sandbox.exit,
            files: counts.get(session),
        }
    }

    fn cells(&self) -> [String; 9] {
        let Self { lost, alerts, .. } = *self;
        let took = SignedDuration::try_from(self.last.since(self.first)).unwrap_or_default();
        let exit = match self.exit {
            Some(Exit::Code { code }) => code.to_string(),
            Some(Exit::Signal { signal }) => format!("signal {signal}"),
            None => "-".into(),
        };
        let alerts = self.severity.map_or("0".into(), |worst| format!("{alerts} ({worst})"));
        [
            printable(self.session.map_or(self.sandbox_id, SessionId::as_str), 64),
            // A daemon's sandbox is known by its name.
            printable(self.project.map_or(self.sandbox, file_name), 64),
            printable(self.harness.map_or("-", HarnessName::as_str), 20),
            moment(self.first),
            format!("{:#}", SignedDuration::from_secs(took.as_secs())),
            exit,
            self.calls.to_string(),
            self.files.map_or("-".into(), |it| it.to_string()),
            if lost > 0 { format!("{alerts}, {lost} events lost") } else { alerts },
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
        let (counts, mut lines) = (Counts::of(archive), Vec::new());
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
                lines.push(Line::new(session, outside, &counts));
            }
        }
        if options.json {
            return Ok(lines.iter().try_for_each(|line| printer.json(line))?);
        }
        let head =
            ["SESSION", "PROJECT", "HARNESS", "BEGAN", "TOOK", "EXIT", "CALLS", "FILES", "ALERTS"];
        Ok(table(head, lines.iter().map(Line::cells)).iter().try_for_each(|it| printer.line(it))?)
    })
}

fn holds_match(archive: &Archive, session: &Session, filter: &Filter) -> Result<bool> {
    if filter.concerns_alerts() {
        return Ok(archive.alerts(session)?.iter().any(|alert| filter.admits_alert(alert)));
    }
    Ok(filter.has_subject() && archive.events(session, filter)?.next().transpose()?.is_some())
}
