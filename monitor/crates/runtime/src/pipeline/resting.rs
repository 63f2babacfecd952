//! A daemon's quiet sandboxes rest: their ticks thin out from twenty a second to one, until anything happens in them.

/// Ticks from one visit to the next.
pub const ROUND: u8 = 20;

/// How soon a sandbox needs its next tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// The sandbox can skip this many ticks.
    Skip(u8),
    UntilVisited,
}

/// How long a sandbox has been quiet.
#[derive(Default)]
pub struct Quiet {
    /// The core's revision when it last had input.
    revision: u64,
    /// The ticks since that input. Counting stops after a round.
    ticks: u8,
}

impl Quiet {
    /// A result is logged just after its command's last event, so the pauses start short. Each is twice the last.
    /// Checkpoints are taken only of sandboxes that are awake.
    pub fn next(&mut self, revision: u64, owes_checkpoint: bool) -> Rest {
        if revision != self.revision {
            *self = Self { revision, ticks: 0 };
        }
        if self.ticks >= ROUND {
            return if owes_checkpoint { Rest::Skip(ROUND) } else { Rest::UntilVisited };
        }
        let skipped = self.ticks;
        self.ticks += skipped + 1;
        Rest::Skip(skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pause_is_much_longer_than_the_quiet_before_it_and_then_visits_take_over() {
        let mut quiet = Quiet::default();
        let rests = [(); 7].map(|()| quiet.next(0, false));
        assert_eq!(rests[..5], [0, 1, 3, 7, 15].map(Rest::Skip));
        assert_eq!(rests[5..], [Rest::UntilVisited; 2]);
    }
}
