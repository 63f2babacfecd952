//! A daemon's quiet sandboxes rest: their ticks thin out from twenty a second to one, until anything happens in them.

use sandwatch_linux::kernel::Key;

use super::{
    watch::{Edges, Sandboxes},
    watched::Watched,
};

/// Ticks from one visit to the next.
const ROUND: u8 = 20;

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
            (self.ahead, self.ticks_left) = (sandboxes.keys(), ROUND.into());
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

/// How soon a sandbox needs its next tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// It can do without this many.
    Skip(u8),
    UntilVisited,
}

/// The ticks since a sandbox's engine last had input, or as many as make a round.
#[derive(Default)]
pub struct Quiet(u8);

impl Quiet {
    /// A result is logged just after its command's last event, so the pauses start short. Each is twice the last.
    fn next(&mut self) -> Rest {
        if self.0 >= ROUND {
            return Rest::UntilVisited;
        }
        let skipped = self.0;
        self.0 += skipped + 1;
        Rest::Skip(skipped)
    }
}

impl Watched {
    /// For the end of a tick.
    pub(super) fn rest(&mut self, edges: &Edges) -> Rest {
        let has_work = self.flow.engine.is_waiting()
            || self.flow.ledger.as_ref().is_some_and(super::shared::Ledger::has_facts)
            || self.gate.has_leases()
            || !(self.intake.is_empty() && self.holds.is_empty() && self.roll.is_settled());
        if has_work {
            return Rest::Skip(0);
        }
        self.calls.poll_next();
        match self.quiet.next() {
            // Checkpoints are taken of those that are awake.
            Rest::UntilVisited if self.has_changed && edges.out.store.is_some() => {
                Rest::Skip(ROUND)
            }
            rest => rest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pause_is_much_longer_than_the_quiet_before_it_and_then_visits_take_over() {
        let mut quiet = Quiet::default();
        let rests = [(); 7].map(|()| quiet.next());
        assert_eq!(rests[..5], [0, 1, 3, 7, 15].map(Rest::Skip));
        assert_eq!(rests[5..], [Rest::UntilVisited; 2]);
    }
}
