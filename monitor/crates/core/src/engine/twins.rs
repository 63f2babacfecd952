//! Tells equal commands apart by the order in which they started. The order of their results proves nothing: a
//! busy harness notices exits in any order.

use super::{
    Engine,
    calls::{Among, CallCell, Known},
    command,
    lineage::{Attribution, Lineage},
    matching::inside,
    tree::Life,
};
use crate::{
    harness::Order,
    model::{Call, Intent, Method, ProcessId, Time, Via},
};

/// A start number may be a pid, and those wrap round.
const MAX_SPREAD: u64 = 16_384;

/// The calls in the order in which their commands started, if the harness has told that of each.
fn by_start_number(calls: &[CallCell]) -> Option<Vec<CallCell>> {
    let numbered = calls.iter().map(|it| Some((it.borrow().start_number?, it.clone())));
    let mut numbered: Vec<_> = numbered.collect::<Option<_>>()?;
    numbered.sort_by_key(|(number, _)| *number);
    let are_apart = numbered.windows(2).all(|it| (1..MAX_SPREAD).contains(&(it[1].0 - it[0].0)));
    are_apart.then(|| numbered.into_iter().map(|(_, call)| call).collect())
}

impl Engine {
    /// Breaks a tie, if the order of its calls is known: the harness has told it, is known to keep one, or has run the
    /// commands one after the other.
    pub(super) fn in_order(&self, lineage: &Lineage, attribution: Attribution) -> Attribution {
        let Attribution::Call { calls, method: Method::Command } = &attribution else {
            return attribution;
        };
        if calls.len() < 2 || calls.iter().any(|it| it.borrow().claimed || it.borrow().is_tied) {
            return attribution;
        }
        let harness = |it: &Lineage| it.harness.as_ref().map(|it| it.process);
        let is_twin = |it: &&Lineage| {
            it.root != lineage.root
                && harness(it) == harness(lineage)
                && (command::is_same(it, &calls[0].borrow()) || !inside(it, calls).is_empty())
        };
        let undecided = self.tree.undecided().into_iter().filter_map(|it| self.tree.lineage(it));
        let twins: Vec<_> = undecided.filter(is_twin).collect();

        let end = self.exit_of(lineage).unwrap_or(self.now);
        // The gateway reports calls in the model's order, and all of them before any starts.
        let is_listed = |it: &CallCell| it.borrow().id_from(Via::Gateway).is_some();
        let runs_in_turn = twins.iter().all(|it| it.forked > end) && calls.iter().all(is_listed);
        let place = twins.iter().filter(|it| it.forked < lineage.forked).count();
        let own = match self.spec_above(lineage).map_or(Order::Unknown, |it| it.order) {
            _ if let Some(ordered) = by_start_number(calls) => ordered.get(place).cloned(),
            Order::OfStarts => calls.get(place).cloned(),
            Order::Unknown => calls.get(place).filter(|_| runs_in_turn).cloned(),
            Order::Any | Order::OfHooks => None,
        };
        own.map_or(attribution, |it| Attribution::Call { calls: vec![it], method: Method::Command })
    }

    /// The harness whose hook has just posted this call, if it will start the command on the hook's answer.
    pub(crate) fn harness_waiting_for(&self, call: &Call) -> Option<ProcessId> {
        let harness = self.sender.filter(|it| it.via == Via::Hook)?.harness?;
        let order = self.spec_above(self.tree.lineage_of(harness)?)?.order;
        let is_command = call.via == Via::Hook && matches!(call.intent, Intent::Run(_));
        (is_command && order == Order::OfHooks).then_some(harness)
    }

    /// Whether a hook has let an equal command go, whose process has not been seen yet.
    pub(crate) fn has_unstarted_twin(&self, call: &Call) -> bool {
        let has_process = |twin: &Known| {
            let mut undecided =
                self.tree.undecided().into_iter().filter_map(|it| self.tree.lineage(it));
            undecided.any(|it| twin.begun_by(it.began) && command::is_same(it, twin))
        };
        let is_unstarted = |twin: &Known| {
            twin.intent == call.intent
                && twin.id != call.id
                && twin.started.is_some()
                && twin.ended.is_none()
                && !(twin.claimed || twin.is_tied || twin.lacks_permission() || has_process(twin))
        };
        !self.calls.select(Among::Since(call.time), call.harness, is_unstarted).is_empty()
    }

    fn exit_of(&self, lineage: &Lineage) -> Option<Time> {
        Some(self.tree.process(lineage.root).filter(|it| it.life != Life::Running)?.last_seen)
    }
}
