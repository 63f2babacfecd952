//! Tells equal commands apart by the order in which they started.

use super::{
    Engine,
    calls::CallCell,
    command,
    lineage::{Attribution, Lineage},
    matching::inside,
    tree::Life,
};
use crate::model::{Method, Via};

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
    /// Breaks a tie, if the order of its calls is known: the harness has told it, is known to keep the model's order,
    /// or has run the commands one after the other.
    pub(super) fn in_order(&self, lineage: &Lineage, attribution: Attribution) -> Attribution {
        let Attribution::Call { calls, method: Method::Command } = &attribution else {
            return attribution;
        };
        if calls.len() < 2 || calls.iter().any(|it| it.borrow().claimed || it.borrow().is_tied) {
            return attribution;
        }
        let is_twin = |it: &&Lineage| {
            it.root != lineage.root
                && it.harness.as_ref().map(|it| it.process)
                    == lineage.harness.as_ref().map(|it| it.process)
                && (command::is_same(it, &calls[0].borrow()) || !inside(it, calls).is_empty())
        };
        let undecided = self.tree.undecided().into_iter().filter_map(|it| self.tree.lineage(it));
        let twins: Vec<_> = undecided.filter(is_twin).collect();
        let place = twins.iter().filter(|it| it.forked < lineage.forked).count();

        let root = self.tree.process(lineage.root).filter(|it| it.life != Life::Running);
        let end = root.map_or(self.now, |it| it.last_seen);
        // The gateway reports calls in the model's order, and all of them before any starts.
        let is_listed = |it: &CallCell| it.borrow().id_from(Via::Gateway).is_some();
        let runs_in_turn = twins.iter().all(|it| it.forked > end) && calls.iter().all(is_listed);
        let spec = self.spec_above(lineage);
        let is_models_order = spec.is_some_and(|it| it.starts_in_order) || runs_in_turn;
        let ordered = by_start_number(calls).or_else(|| is_models_order.then(|| calls.clone()));
        match ordered.and_then(|it| it.into_iter().nth(place)) {
            Some(call) => Attribution::Call { calls: vec![call], method: Method::Command },
            None => attribution,
        }
    }
}
