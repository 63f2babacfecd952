//! Converts the wall-clock times that harnesses log to the monitor's time, which never steps.

use super::Time;

/// How many settings of the wall clock are remembered.
const MAX_ERAS: usize = 4;

/// The time between two steps.
#[derive(Clone, Copy, Debug)]
struct Era {
    /// By how many microseconds the wall clock was ahead.
    lead: i64,
    /// A step is only known to lie between two checks of the clock, so consecutive eras overlap.
    from: Time,
    until: Time,
}

/// The recent settings of the wall clock, latest first.
#[derive(Clone, Copy, Debug)]
pub struct Steps([Option<Era>; MAX_ERAS]);

impl Default for Steps {
    fn default() -> Self {
        let mut eras = [None; MAX_ERAS];
        eras[0] = Some(Era { lead: 0, from: Time(i64::MIN), until: Time(i64::MAX) });
        Self(eras)
    }
}

impl Steps {
    /// By how many microseconds the wall clock is ahead now.
    pub fn lead(&self) -> i64 {
        self.0[0].map_or(0, |era| era.lead)
    }

    /// At some moment between `after` and `before`, the wall clock was set to have this lead.
    pub fn note(&mut self, lead: i64, after: Time, before: Time) {
        self.0.rotate_right(1);
        self.0[0] = Some(Era { lead, from: after, until: Time(i64::MAX) });
        if let Some(last) = &mut self.0[1] {
            last.until = before;
        }
    }

    /// The monitor's time at which the wall clock showed `wall`, or came nearest to it by `now`. If the clock was
    /// set back and showed it twice, this is the later time.
    pub fn steady(&self, wall: Time, now: Time) -> Time {
        let readings = self.0.iter().flatten().map(|era| {
            let time = wall.shifted(-era.lead);
            (era.from.since(time).max(time.since(era.until.min(now))), time)
        });
        readings.min_by_key(|(miss, _)| *miss).map_or(wall, |(_, time)| time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_by_the_clock_that_gave_it() {
        let mut steps = Steps::default();
        steps.note(5000, Time(100), Time(110));
        steps.note(-7000, Time(200), Time(210));
        for (lead, time) in [(0, 20), (0, 105), (5000, 105), (5000, 150), (-7000, 250)] {
            assert_eq!(steps.steady(Time(time + lead), Time(300)), Time(time));
        }
    }
}
