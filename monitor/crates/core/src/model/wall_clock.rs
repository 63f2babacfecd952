//! Converts the monitor's time, which never steps, to the wall clock's time for output.

use std::collections::VecDeque;

use super::{Detail, Event, Output, Time};

/// How many steps are remembered. Earlier times are converted as if the oldest of them had come first.
const MAX_STEPS: usize = 4096;

/// The steps of the wall clock since the monitor started.
#[derive(Debug, Default)]
pub struct WallClock {
    /// Oldest first: when each step was noticed, and by how many microseconds the wall clock was ahead after it.
    steps: VecDeque<(Time, i64)>,
}

impl WallClock {
    /// Notes that after `time` the wall clock is `lead` microseconds ahead. Returns whether that is a step.
    pub fn set(&mut self, time: Time, lead: i64) -> bool {
        if lead == self.steps.back().map_or(0, |step| step.1) {
            return false;
        }
        if self.steps.len() == MAX_STEPS {
            self.steps.pop_front();
            self.steps[0].0 = Time(i64::MIN);
        }
        self.steps.push_back((time, lead));
        true
    }

    /// What the wall clock showed at `time`. A later step does not change it, so an updated alert keeps its time.
    pub fn at(&self, time: Time) -> Time {
        let step = self.steps.iter().rfind(|step| step.0 < time);
        step.map_or(time, |step| time.shifted(step.1))
    }

    pub fn has_stepped(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn convert(&self, output: &mut Output) {
        match output {
            Output::Event(event) => self.convert_event(event),
            Output::Alert(alert) => {
                alert.time = self.at(alert.time);
                alert.evidence.iter_mut().for_each(|event| self.convert_event(event));
            }
            Output::Log(news) => news.time = self.at(news.time),
            Output::Began(time) | Output::Ended(time) => *time = self.at(*time),
            _ => {}
        }
    }

    fn convert_event(&self, event: &mut Event) {
        let lead = self.at(event.time).0.saturating_sub(event.time.0);
        event.time = event.time.shifted(lead);
        if let Detail::Decision(decided) = &mut event.detail
            && let Some(request) = &mut decided.note.request
        {
            request.expires = request.expires.shifted(lead);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_converted_by_the_setting_of_its_own_moment() {
        let mut clock = WallClock::default();
        let leads = [(50, 0), (100, 5000), (150, 5000), (200, -7000)];
        assert_eq!(leads.map(|(at, lead)| clock.set(Time(at), lead)), [false, true, false, true]);
        assert_eq!([100, 101, 200, 201].map(|at| clock.at(Time(at)).0), [100, 5101, 5200, -6799]);
    }

    #[test]
    fn only_the_latest_steps_are_remembered() {
        let mut clock = WallClock::default();
        assert!((1..=5000).all(|step| clock.set(Time(step * 10), step)));
        assert_eq!(clock.steps.len(), MAX_STEPS);
        assert_eq!([0, 50_001].map(|at| clock.at(Time(at)).0), [905, 55_001]);
    }
}
