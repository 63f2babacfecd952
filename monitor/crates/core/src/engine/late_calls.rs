//! The longer wait for calls that come only once their tool has ended: by OTLP, in batches, or from some logs.

use std::time::Duration;

use super::{
    Engine, WAIT,
    calls::{Among, CallCell},
    lineage::{Attribution, Lineage},
    pending_events::Held,
    tree::Life,
};
use crate::model::{Input, Observation, Seen, Time, Via};

/// The OpenTelemetry SDKs' default batch delay, for an exporter that was not announced.
const USUAL_DELAY: Duration = Duration::from_secs(5);
/// Ended calls are not kept much longer than this.
const LONGEST_DELAY: Duration = Duration::from_secs(20);
/// A process that still runs with no call after this long is judged all the same.
const LONGEST_CALL: Duration = Duration::from_mins(10);

/// Whether it runs in the wrapper of the model's commands.
fn is_command(lineage: &Lineage) -> bool {
    lineage.is_wrapped && lineage.deferred_call.is_none()
}

impl Engine {
    /// Looks for a sign that calls come late. A tool's environment is no such sign.
    pub(super) fn note_lateness(&mut self, input: &Input) {
        let delay = match input {
            Input::Kernel(Observation {
                process,
                lineage: None,
                seen: Seen::Exec { hints, .. },
                ..
            }) if self.tree.lineage_of(*process).is_none_or(|it| it.harness.is_none()) => {
                hints.export_delay.map(|delay| Duration::from_millis(delay).min(LONGEST_DELAY))
            }
            Input::PostedBy { by, via: Via::Otlp, .. } if self.source.export_delay.is_none() => {
                self.believes(*by, Via::Otlp).map(|_| USUAL_DELAY)
            }
            Input::Call(call) if call.via == Via::Otlp => {
                self.source.export_delay.or(Some(USUAL_DELAY))
            }
            _ => None,
        };
        self.source.export_delay = self.source.export_delay.max(delay);
    }

    /// How long after its end a call of this lineage's may come, if it may be late. A known harness's log never is.
    pub(super) fn lateness(&self, lineage: &Lineage) -> Option<Duration> {
        self.source.export_delay.filter(|_| lineage.is_generic()).map(|delay| delay + WAIT)
    }

    /// How long an event of a harness's own process waits.
    pub(super) fn wait_of(&self, lineage: &Lineage) -> Duration {
        self.lateness(lineage).unwrap_or(WAIT)
    }

    /// Whether the lineage's harness has a command under way that it may log only afterwards, with the calls beside it.
    pub(super) fn awaits_log(&self, lineage: &Lineage) -> bool {
        let harness = |it: &Lineage| it.harness.as_ref().map(|it| it.process);
        let is_under_way = |it: &Lineage| {
            let root = self.tree.process(it.root);
            is_command(it)
                && harness(it) == harness(lineage)
                && self.now < it.began + LONGEST_CALL
                && root.is_some_and(|it| it.life == Life::Running || self.now < it.last_seen + WAIT)
        };
        !self.source.has_ended
            && self.spec_above(lineage).is_some_and(|it| it.logs_afterwards)
            && self
                .tree
                .undecided()
                .into_iter()
                .filter_map(|it| self.tree.lineage(it))
                .any(is_under_way)
    }

    /// Whether the wait for the lineage's call is over.
    pub(super) fn is_due(&self, lineage: &Lineage) -> bool {
        let is_past_deadline =
            self.now >= lineage.deadline && !(is_command(lineage) && self.awaits_log(lineage));
        let Some(wait) = self.lateness(lineage).filter(|_| is_past_deadline) else {
            return is_past_deadline;
        };
        let is_long_past = |time: Time| self.now >= time + wait;
        if is_long_past(lineage.began + LONGEST_CALL) {
            return true;
        }
        match &lineage.harness {
            // Until the first span, any process may be the agent or part of its first command.
            None if !self.has_harness() => return false,
            Some(_) if lineage.housekeeping.is_none() => {}
            _ => return is_long_past(lineage.began),
        }
        let root = self.tree.process(lineage.root);
        if root.is_some_and(|root| root.life == Life::Running || !is_long_past(root.last_seen)) {
            return false;
        }
        // What the command left running keeps its tool open if it holds the tool's pipes.
        let exit = root.map_or(lineage.began, |root| root.last_seen);
        let covering = self.calls.select(Among::at(exit), None, |call| {
            call.ended.is_some() && call.is_open_at(lineage.began) && call.is_open_at(exit)
        });
        let could_be_its_own = |call: &CallCell| call.borrow().script.is_none();
        covering.iter().any(could_be_its_own)
            || (self.tree.members(lineage.root))
                .all(|member| member.life != Life::Running && is_long_past(member.last_seen))
    }

    /// Of commands that are alike and run at once, the first call to come is that of the first to end, which need not
    /// be this one. So each waits until it is due.
    pub(super) fn awaits_twin(&self, lineage: &Lineage, attribution: &Attribution) -> bool {
        let is_twin = |other: &Lineage| {
            other.root != lineage.root
                && other.command == lineage.command
                && (other.command.is_some() || other.argvs == lineage.argvs)
        };
        self.lateness(lineage).is_some()
            && matches!(attribution, Attribution::Call { calls, .. } if calls.iter().all(|it| it.borrow().ended.is_some()))
            && self.tree.undecided().iter().filter_map(|root| self.tree.lineage(*root)).any(is_twin)
    }

    /// A refusal does not wait for a long command to end: its alert and response are worth more than its call.
    pub(super) fn is_overdue(&self, event: &Held) -> bool {
        let lineage = self.tree.lineage_of(event.process).filter(|_| event.is_refusal());
        let by_log = lineage.filter(|it| self.awaits_log(it)).map(|_| Duration::ZERO);
        let Some(delay) = self.source.export_delay.or(by_log) else { return false };
        event.is_refusal() && self.now >= event.time + delay + WAIT + WAIT
    }
}
