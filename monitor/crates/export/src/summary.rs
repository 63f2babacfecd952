//! The summary that `run` prints at its end. Its memory and length are bounded, however long the session was.

mod activity;
mod calls;
mod files;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt::{self, Formatter},
};

use activity::Activity;
use calls::Calls;
use sandwatch_core::model::{
    Alert, Detail, Event, Leftover, LogNews, Origin, Output, Rule, Severity,
    text::{file_name, printable},
};
use sandwatch_history::describe;

use super::recent::RecentIds;

const SHOWN_ALERTS: usize = 20;
/// On a terminal, where each may take two or three lines.
const BRIEF_ALERTS: usize = 5;
const SHOWN_ITEMS: usize = 8;

#[derive(Default)]
pub struct Summary {
    /// Where the command started.
    cwd: Option<String>,
    calls: Calls,
    /// What was done outside any one call.
    others: BTreeMap<Origin, Activity>,
    /// The hosts that the whole sandbox reached, and that it was refused.
    hosts: Activity,
    leftovers: Few,
    blind_spots: Few,
    log_problems: Few,
    refused_reloads: Few,
    actions: Few,
    lost_events: u64,
    /// The most severe alerts, worst first.
    alerts: Vec<Alert>,
    alert_ids: RecentIds,
    alert_count: usize,
    /// The ids of the alerts that a person has accepted.
    accepted: Vec<String>,
    /// If present, the summary is to fit one screen, and `info` alerts are only counted here, by their rule.
    folded: Option<BTreeMap<Rule, usize>>,
}

impl Summary {
    pub fn new(folds_info: bool) -> Self {
        Self { folded: folds_info.then(BTreeMap::new), ..Self::default() }
    }

    pub fn add(&mut self, output: &Output) {
        match output {
            Output::Event(event) => self.event(event),
            Output::Alert(alert) => self.alert(alert),
            Output::Log(news) => self.log_problems.add(log_problem(news)),
            Output::Leftover(process) => self.leftovers.add(leftover(process)),
            Output::Began(_) | Output::Ended(_) | Output::Respond { .. } | Output::Role { .. } => {}
        }
    }

    pub fn worst(&self) -> Option<Severity> {
        self.alerts
            .iter()
            .find(|alert| !self.accepted.contains(&alert.id))
            .map(|alert| alert.severity)
            .or((self.alert_count > 0).then_some(Severity::Info))
    }

    fn event(&mut self, event: &Event) {
        match &event.detail {
            Detail::Exec(exec) if self.cwd.is_none() => self.cwd = Some(exec.cwd.clone()),
            Detail::Loss => {
                self.lost_events = self.lost_events.saturating_add(event.count.unwrap_or(1));
            }
            Detail::Policy { error: Some(error), .. } => {
                self.refused_reloads.add(printable(error, 600));
            }
            Detail::Policy { by: Some(by), allowed: Some(entry), .. } => {
                self.actions.add(printable(&format!("added {entry}, by {by}"), 400));
            }
            Detail::Policy { by: Some(by), accepted: Some(alert), .. } => {
                self.accepted.push(alert.clone());
                self.actions.add(printable(&format!("accepted alert {alert}, by {by}"), 400));
            }
            Detail::Action { action, by, error, .. } => {
                let failure = error.as_ref().map(|error| format!(", which failed: {error}"));
                let what = format!("{action}, by {by}{}", failure.unwrap_or_default());
                self.actions.add(printable(&what, 400));
            }
            // Node sets up io_uring whenever it starts. That alone hides nothing.
            Detail::BlindSpot { what, op: Some(op) } => {
                let program = event.exe.as_deref().map_or("a process", file_name);
                self.blind_spots.add(printable(&format!("{program} used {what} ({op})"), 100));
            }
            _ => {}
        }
        if event.plumbing {
            return;
        }
        if matches!(event.detail, Detail::Connect(_) | Detail::Dns(_)) {
            self.hosts.add(event);
        }
        match (&event.call, event.origin) {
            (Some(call), _) => self.calls.event(call, event),
            (None, Some(Origin::Harness | Origin::Hook | Origin::Server))
                if !matches!(event.detail, Detail::Connect(_) | Detail::Dns(_)) => {}
            (None, Some(origin)) => self.others.entry(origin).or_default().add(event),
            (None, None) => {}
        }
    }

    fn write_activity(&self, out: &mut Formatter, cwd: &str) -> fmt::Result {
        self.calls.write_to(out, cwd)?;
        for (origin, activity) in self.others.iter().filter(|(_, activity)| !activity.is_empty()) {
            let heading =
                if *origin == Origin::Call { "one of several calls" } else { origin.name() };
            writeln!(out, "  {heading}")?;
            activity.write_to(out, cwd)?;
        }
        Ok(())
    }

    /// The alerts of one call stand together, the worst incident first.
    fn write_alerts(&self, out: &mut Formatter) -> fmt::Result {
        if self.alert_count > 0 {
            writeln!(out, "Alerts:")?;
        }
        let is_same_call = |one: &Alert, other: &Alert| {
            one.session == other.session
                && one
                    .call
                    .as_ref()
                    .zip(other.call.as_ref())
                    .is_some_and(|(one, other)| one.id == other.id)
        };
        let incident = |alert: &Alert| {
            self.alerts.iter().position(|it| it.id == alert.id || is_same_call(it, alert))
        };
        let mut alerts: Vec<_> = self.alerts.iter().collect();
        alerts.sort_by_key(|it| (incident(it), Reverse(it.severity), !it.blocked));
        for story in alerts.chunk_by(|one, other| is_same_call(one, other)) {
            let call = story[0].call.as_ref().filter(|_| story.len() > 1);
            if let Some(call) = call {
                writeln!(out, "  call {}:", printable(call.id.as_str(), 60))?;
            }
            for Alert { severity, rule, summary, count, .. } in story {
                let indent = if call.is_some() { "    " } else { "  " };
                // The count of a mass delete is its files, which its summary gives.
                let is_repeated = *count > 1 && *rule != Rule::MassDelete;
                let repeats = if is_repeated { format!(" ({count} times)") } else { String::new() };
                writeln!(out, "{indent}{severity} {rule}{repeats}: {}", printable(summary, 1000))?;
            }
        }
        let folded = self.folded.iter().flatten();
        let infos: usize = folded.clone().map(|(_, count)| count).sum();
        if let more @ 1.. = self.alert_count.saturating_sub(self.alerts.len() + infos) {
            writeln!(out, "  and {more} more; --alerts FILE gets them all")?;
        }
        if infos > 0 {
            let rules: Vec<_> = folded.map(|(rule, _)| rule.name()).collect();
            writeln!(out, "  {infos} info ({}); --show-info lists them", rules.join(", "))?;
        }
        Ok(())
    }

    fn alert(&mut self, alert: &Alert) {
        let new = usize::from(self.alert_ids.insert(&alert.id));
        self.alert_count += new;
        if let Some(folded) = self.folded.as_mut().filter(|_| alert.severity == Severity::Info) {
            return *folded.entry(alert.rule).or_default() += new;
        }
        self.calls.alert(alert);
        match self.alerts.iter_mut().find(|known| known.id == alert.id) {
            Some(known) => {
                *known = Alert { severity: known.severity.max(alert.severity), ..alert.clone() }
            }
            None => self.alerts.push(alert.clone()),
        }
        self.alerts.sort_by_key(|alert| Reverse(alert.severity));
        self.alerts.truncate(if self.folded.is_some() { BRIEF_ALERTS } else { SHOWN_ALERTS });
    }
}

/// Whole lines, safe for a terminal.
impl fmt::Display for Summary {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let cwd = self.cwd.as_deref().unwrap_or("/");
        let (calls, alerts) =
            (counted(self.calls.total(), "call"), counted(self.alert_count, "alert"));
        writeln!(out, "sandwatch: {calls}, {alerts}")?;
        if self.folded.is_some() {
            self.hosts.write_to(out, cwd)?;
        } else {
            self.write_activity(out, cwd)?;
        }
        self.leftovers.write_to(out, "Still running when the command ended")?;
        self.blind_spots.write_to(out, "Not visible to the sensors")?;
        if self.lost_events > 0 {
            writeln!(out, "Lost events: {}", self.lost_events)?;
        }
        self.log_problems.write_to(out, "Skipped in the tool-call logs")?;
        self.refused_reloads.write_to(out, "Refused reloads, which left the policy as it was")?;
        self.actions.write_to(out, "Done to the sandbox")?;
        self.write_alerts(out)?;
        self.folded
            .as_ref()
            .map_or(Ok(()), |_| writeln!(out, "`sandwatch show` has what each call did."))
    }
}

fn counted(count: usize, noun: &str) -> String {
    if count == 0 { format!("no {noun}s") } else { describe::counted(count as u64, noun) }
}

fn log_problem(news: &LogNews) -> String {
    let line = news.line.map(|line| format!(":{line}")).unwrap_or_default();
    format!("{}{line}: {}", printable(&news.file, 300), printable(&news.problem, 200))
}

fn leftover(process: &Leftover) -> String {
    let program = printable(process.exe.as_deref().map_or("a process", file_name), 40);
    let owner = match &process.call {
        Some(call) => format!("call {}", printable(call.id.as_str(), 60)),
        None => process.origin.to_string(),
    };
    format!("{program} (pid {}, {owner})", process.pid)
}

/// The first `MAX` distinct items in order of appearance, and a count of those that did not fit.
#[derive(Default)]
struct Few<const MAX: usize = SHOWN_ITEMS> {
    items: Vec<String>,
    more: u64,
}

impl<const MAX: usize> Few<MAX> {
    fn add(&mut self, item: String) {
        if self.items.contains(&item) {
            return;
        }
        if self.items.len() < MAX {
            self.items.push(item);
        } else {
            self.more += 1;
        }
    }

    fn write_to(&self, out: &mut Formatter, heading: &str) -> fmt::Result {
        if !self.items.is_empty() {
            writeln!(out, "{heading}:\n  {}", self.items.join("\n  "))?;
        }
        if self.more > 0 {
            writeln!(out, "  and {} more", self.more)?;
        }
        Ok(())
    }
}
