//! Counters over all the node's sandboxes. They keep their values when a sandbox ends.

use prometheus::{IntCounter, Result};
use sandwatch_core::model::{
    Action, Alert, ApprovalState, Detail, Event, LogNews, Method, Origin, Rule, Severity, Status,
    Verdict,
};

use super::families::{Families, label, status};

/// Each list is indexed by the enum that its label names.
pub struct Totals {
    events: Vec<IntCounter>,
    by_method: Vec<IntCounter>,
    without_call: Vec<IntCounter>,
    connections: Vec<IntCounter>,
    lookups: Vec<IntCounter>,
    reloads: Vec<IntCounter>,
    decisions: Vec<IntCounter>,
    alerts: Vec<Vec<IntCounter>>,
    actions: Vec<Vec<IntCounter>>,
    calls: IntCounter,
    lost_events: IntCounter,
    bad_log_lines: IntCounter,
    unreadable_logs: IntCounter,
}

impl Totals {
    pub fn new(families: &Families) -> Result<Self> {
        let attributions = families.counters(
            "attributions_total",
            "Kernel events, by their origin and by how they were tied to a call.",
            &["origin", "method"],
        )?;
        let tied =
            |origin: Origin, method| attributions.with_label_values(&[origin.name(), method]);
        let verdict = || label("verdict", Verdict::ALL, Verdict::name);
        Ok(Self {
            events: families.row("events_total", "Events.", ("kind", Detail::KINDS.into()))?,
            by_method: Method::ALL.iter().map(|method| tied(Origin::Call, method.name())).collect(),
            without_call: Origin::ALL.iter().map(|origin| tied(*origin, "none")).collect(),
            connections: families.row("connections_total", "Attempts at egress.", verdict())?,
            lookups: families.row("dns_lookups_total", "Lookups of names.", verdict())?,
            reloads: families.row("policy_reloads_total", "Reloads of a policy.", status())?,
            decisions: families.row(
                "decisions_total",
                "Decisions on tool calls.",
                label("standing", ApprovalState::ALL, ApprovalState::name),
            )?,
            alerts: families.table(
                "alerts_total",
                "Alerts, without their repeats.",
                label("rule", Rule::ALL, Rule::name),
                label("severity", Severity::ALL, Severity::name),
            )?,
            actions: families.table(
                "actions_total",
                "What was done to sandboxes, by a person or a rule.",
                label("action", Action::ALL, Action::name),
                status(),
            )?,
            calls: families.counter("calls_total", "Tool calls.")?,
            lost_events: families
                .counter("lost_events_total", "Events that the kernel had to drop.")?,
            bad_log_lines: families
                .counter("bad_log_lines_total", "Lines of tool-call logs that were skipped.")?,
            unreadable_logs: families
                .counter("unreadable_logs_total", "Failures to read a tool-call log.")?,
        })
    }

    pub fn event(&self, event: &Event) {
        self.events[kind(&event.detail)].inc();
        let count = event.count.unwrap_or(1);
        let failed = |status: &Status| usize::from(*status != Status::Ok);
        match &event.detail {
            Detail::Call { .. } => return self.calls.inc(),
            Detail::Loss => return self.lost_events.inc_by(count),
            Detail::Result { .. } | Detail::Key(_) => return,
            Detail::Decision(it) => return self.decisions[it.standing as usize].inc(),
            Detail::Policy { status, .. } => return self.reloads[failed(status)].inc(),
            Detail::Action { action, status, .. } => {
                return self.actions[*action as usize][failed(status)].inc();
            }
            Detail::Dns(dns) if !dns.incidental => self.lookups[dns.verdict as usize].inc_by(count),
            Detail::Connect(connect) if connect.local.is_none() && !connect.inbound => {
                self.connections[connect.verdict as usize].inc_by(count);
            }
            _ => {}
        }
        match (event.origin, &event.call) {
            (Some(Origin::Call), Some(call)) => self.by_method[call.method as usize].inc(),
            (Some(origin), _) => self.without_call[origin as usize].inc(),
            (None, _) => {}
        }
    }

    pub fn alert(&self, alert: &Alert) {
        self.alerts[alert.rule as usize][alert.severity as usize].inc();
    }

    pub fn log(&self, news: &LogNews) {
        if news.line.is_some() { &self.bad_log_lines } else { &self.unreadable_logs }.inc();
    }
}

/// The index of an event's kind in [`Detail::KINDS`].
fn kind(detail: &Detail) -> usize {
    match detail {
        Detail::Exec(_) => 0,
        Detail::Exit(_) => 1,
        Detail::File(_) => 2,
        Detail::Connect(_) => 3,
        Detail::Dns(_) => 4,
        Detail::Listen(_) => 5,
        Detail::BlindSpot { .. } => 6,
        Detail::Call { .. } => 7,
        Detail::Result { .. } => 8,
        Detail::Policy { .. } => 9,
        Detail::Action { .. } => 10,
        Detail::Loss => 11,
        Detail::Decision(_) => 12,
        Detail::Escape(_) => 13,
        Detail::Key(_) => 14,
        Detail::Revert(_) => 15,
    }
}
