//! The time that the engine runs on.

use rustix::time::{ClockId, clock_gettime};

use crate::model::Time;

/// The wall clock as it stood at the start, run forward by the kernel's boot clock. It never steps.
pub struct Clock {
    boot: Time,
}

fn micros(clock: ClockId) -> i64 {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000 + now.tv_nsec / 1000
}

impl Clock {
    pub fn start() -> Self {
        // Being preempted between the two readings only ever makes the boot seem earlier.
        let boot = (0..3).map(|_| micros(ClockId::Realtime) - micros(ClockId::Boottime)).max();
        Self { boot: Time(boot.unwrap_or_default()) }
    }

    pub fn now(&self) -> Time {
        Time(self.boot.0 + micros(ClockId::Boottime))
    }

    pub(super) fn of_boot_time(&self, nanoseconds: u64) -> Time {
        self.boot + std::time::Duration::from_nanos(nanoseconds)
    }
}
