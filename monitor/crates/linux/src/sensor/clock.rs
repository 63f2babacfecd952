//! The time that the engine runs on.

use rustix::time::{ClockId, clock_gettime};
use sandwatch_core::model::{Steps, Time};

/// The smallest change, in microseconds, that counts as a step. NTP slews the wall clock and the boot clock alike,
/// and both run through a suspend, so they drift apart only when the wall clock is set.
const MIN_STEP: i64 = 100;

/// The wall clock as it stood at the start, run forward by the kernel's boot clock. It never steps.
pub struct Clock {
    boot: Time,
    steps: Steps,
    last_check: Time,
}

fn micros(clock: ClockId) -> i64 {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000 + now.tv_nsec / 1000
}

/// The time of the boot by the wall clock. Being preempted between the two readings only ever makes it seem earlier.
fn boot_by_wall() -> i64 {
    micros(ClockId::Realtime) - micros(ClockId::Boottime)
}

impl Clock {
    pub fn start() -> Self {
        let boot = Time((0..3).map(|_| boot_by_wall()).max().unwrap_or_default());
        Self { boot, steps: Steps::default(), last_check: boot }
    }

    pub fn now(&self) -> Time {
        Time(self.boot.0 + micros(ClockId::Boottime))
    }

    /// The time of the boot by this clock. Two monitors' values differ by the steps between their starts.
    pub fn boot(&self) -> Time {
        self.boot
    }

    /// Checks whether the wall clock has stepped. The more often this is called, the more exactly a step is dated.
    pub fn steps(&mut self) -> Steps {
        self.check(boot_by_wall)
    }

    fn check(&mut self, mut boot_by_wall: impl FnMut() -> i64) -> Steps {
        let (now, known) = (self.now(), self.steps.lead());
        let is_step = |lead: &i64| (lead - known).abs() >= MIN_STEP;
        let mut lead = || boot_by_wall() - self.boot.0;
        if is_step(&lead())
            && let Some(lead) = (0..3).map(|_| lead()).max().filter(is_step)
        {
            self.steps.note(lead, self.last_check, self.now());
        }
        self.last_check = now;
        self.steps
    }

    /// Converts `time` by the wall clock's present setting, for comparing it with the times of files.
    pub fn on_wall(&self, time: Time) -> Time {
        time.shifted(self.steps.lead())
    }

    pub(super) fn of_boot_time(&self, nanoseconds: u64) -> Time {
        self.boot + std::time::Duration::from_nanos(nanoseconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_noticed_and_a_preempted_reading_is_not_taken_for_one() {
        let mut clock = Clock::start();
        let boot = clock.boot.0;
        let mut readings = [boot - 9000, boot - 4000, boot, boot - 1].into_iter();
        assert_eq!(clock.check(|| readings.next().unwrap()).lead(), 0);
        for lead in [3000, -86_400_000_000] {
            assert_eq!(clock.check(|| boot + lead).lead(), lead);
            assert_eq!(clock.on_wall(Time(0)), Time(lead));
        }
    }
}
