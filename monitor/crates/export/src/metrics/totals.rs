//! Counters over all the node's sandboxes. They keep their values when a sandbox ends.

use itertools::iproduct;
use prometheus::{Counter, IntCounter, IntCounterVec, Registry, Result};
use prometheus_metric_storage::MetricStorage;
use sandwatch_core::model::{
    Action, ApprovalState, Detail, Event, Method, Origin, Output, Rule, Severity, Status, Verdict,
};

use super::{add, status};

#[derive(MetricStorage)]
#[expect(clippy::struct_field_names, reason = "each field's name is its metric's")]
pub struct Totals {
    /// Events.
    #[metric(labels("kind"))]
    events_total: IntCounterVec,
    /// Kernel events, by their origin and by how they were tied to a call.
    #[metric(labels("origin", "method"))]
    attributions_total: IntCounterVec,
    /// Attempts at egress.
    #[metric(labels("verdict"))]
    connections_total: IntCounterVec,
    /// Lookups of names.
    #[metric(labels("verdict"))]
    dns_lookups_total: IntCounterVec,
    /// Reloads of a policy.
    #[metric(labels("status"))]
    policy_reloads_total: IntCounterVec,
    /// Decisions on tool calls.
    #[metric(labels("standing"))]
    decisions_total: IntCounterVec,
    /// Alerts, without their repeats.
    #[metric(labels("rule", "severity"))]
    alerts_total: IntCounterVec,
    /// What was done to sandboxes, by a person or a rule.
    #[metric(labels("action", "status"))]
    actions_total: IntCounterVec,
    /// Tool calls.
    calls_total: IntCounter,
    /// Events that the kernel had to drop.
    lost_events_total: IntCounter,
    /// Lines of tool-call logs that were skipped.
    bad_log_lines_total: IntCounter,
    /// Failures to read a tool-call log.
    unreadable_logs_total: IntCounter,
    /// Time that sandboxes ran, or may have, before their enforcing policy was in force.
    pub unpoliced_seconds_total: Counter,
}

impl Totals {
    /// Creates every series at once, since `increase()` misses the first step of one that was absent before.
    pub fn start(registry: &Registry) -> Result<Self> {
        let totals = Self::new(registry)?;
        for kind in Detail::KINDS {
            add(&totals.events_total, &[kind], 0);
        }
        for method in Method::ALL {
            add(&totals.attributions_total, &[Origin::Call.name(), method.name()], 0);
        }
        for origin in Origin::ALL {
            add(&totals.attributions_total, &[origin.name(), "none"], 0);
        }
        for verdict in Verdict::ALL {
            add(&totals.connections_total, &[verdict.name()], 0);
            add(&totals.dns_lookups_total, &[verdict.name()], 0);
        }
        for state in ApprovalState::ALL {
            add(&totals.decisions_total, &[state.name()], 0);
        }
        for (rule, severity) in iproduct!(Rule::ALL, Severity::ALL) {
            add(&totals.alerts_total, &[rule.name(), severity.name()], 0);
        }
        for (action, status) in iproduct!(Action::ALL, [true, false].map(status)) {
            add(&totals.actions_total, &[action.name(), status], 0);
            add(&totals.policy_reloads_total, &[status], 0);
        }
        Ok(totals)
    }

    /// `output` must not be the repeat of an alert.
    pub fn count(&self, output: &Output) {
        match output {
            Output::Event(event) => self.event(event),
            Output::Alert(it) => add(&self.alerts_total, &[it.rule.name(), it.severity.name()], 1),
            Output::Log(news) if news.line.is_some() => self.bad_log_lines_total.inc(),
            Output::Log(_) => self.unreadable_logs_total.inc(),
            _ => {}
        }
    }

    fn event(&self, event: &Event) {
        add(&self.events_total, &[event.detail.kind()], 1);
        let count = event.count.unwrap_or(1);
        let outcome = |of: &Status| status(*of == Status::Ok);
        match &event.detail {
            Detail::Call { .. } => return self.calls_total.inc(),
            Detail::Loss => return self.lost_events_total.inc_by(count),
            Detail::Result { .. } | Detail::Key(_) => return,
            Detail::Decision(it) => return add(&self.decisions_total, &[it.standing.name()], 1),
            Detail::Policy { status, allowed: None, accepted: None, .. } => {
                return add(&self.policy_reloads_total, &[outcome(status)], 1);
            }
            Detail::Action { action, status, .. } => {
                return add(&self.actions_total, &[action.name(), outcome(status)], 1);
            }
            Detail::Dns(dns) if !dns.incidental => {
                add(&self.dns_lookups_total, &[dns.verdict.name()], count);
            }
            Detail::Connect(connect) if connect.local.is_none() && !connect.inbound => {
                add(&self.connections_total, &[connect.verdict.name()], count);
            }
            _ => {}
        }
        let Some(origin) = event.origin else { return };
        let call = event.call.as_ref().filter(|_| origin == Origin::Call);
        let method = call.map_or("none", |call| call.method.name());
        add(&self.attributions_total, &[origin.name(), method], 1);
    }
}
