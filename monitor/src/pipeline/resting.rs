//! A daemon's quiet sandboxes rest: each gets one tick a second in place of twenty, until anything happens in it.

use super::{
    watch::{Edges, Sandboxes},
    watched::Watched,
};
use crate::kernel::Key;

/// Ticks with no input before a sandbox rests. A result is logged just after its command's last event.
const QUIET_TICKS: u8 = 40;
/// Ticks from one visit to the next.
const ROUND: usize = 20;

#[derive(Default)]
pub struct Visits {
    /// Those that this round has yet to visit.
    ahead: Vec<Key>,
    ticks_left: usize,
}

impl Visits {
    /// Wakes a part of the sandboxes for one tick. Lost events, links of shared state and a log that grows through
    /// a descriptor that was open already come with no record from the kernel.
    pub fn wake_some(&mut self, sandboxes: &mut Sandboxes) {
        if self.ticks_left == 0 {
            (self.ahead, self.ticks_left) = (sandboxes.keys(), ROUND);
        }
        let part = self.ahead.len().div_ceil(self.ticks_left);
        for key in self.ahead.drain(..part) {
            if let Some(sandbox) = sandboxes.get_mut(key) {
                sandbox.calls.poll_next();
            }
        }
        self.ticks_left -= 1;
    }
}

impl Watched {
    pub(super) fn may_rest(&self, edges: &Edges) -> bool {
        let has_work = (self.has_changed && edges.out.store.is_some())
            || self.flow.engine.is_waiting()
            || self.flow.ledger.as_ref().is_some_and(super::shared::Ledger::has_facts)
            || self.gate.has_leases();
        self.quiet_ticks >= QUIET_TICKS
            && !has_work
            && self.intake.is_empty()
            && self.holds.is_empty()
            && self.roll.is_settled()
    }
}
