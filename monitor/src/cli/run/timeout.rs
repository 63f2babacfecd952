//! `--timeout`: asks the sandbox to end when its time is up, and then kills it.
//!
//! The monitor keeps the time, since the supervisor stops when the command does. The supervisor takes over if
//! the monitor dies.

use std::{cell::Cell, io, time::Duration};

use jiff::{Span, SpanRelativeTo};
use rustix::process::Signal;
use sandwatch_linux::sandbox::cgroup::Cgroup;

use crate::cli::timer::Timer;

/// How long the command has between SIGTERM and SIGKILL, to save its state and restore the terminal.
const GRACE: Duration = Duration::from_secs(5);

pub struct Timeout {
    /// The time allowed. With None, the timer never fires.
    after: Option<Duration>,
    pub timer: Timer,
    has_expired: Cell<bool>,
}

impl Timeout {
    pub fn new(after: Option<Duration>) -> io::Result<Self> {
        Ok(Self { after, timer: Timer::new()?, has_expired: Cell::new(false) })
    }

    /// The time counts from here.
    pub fn start(&self) -> io::Result<()> {
        self.after.map_or(Ok(()), |after| self.timer.start(after, GRACE))
    }

    /// Takes the step that is due. For when the timer is readable.
    pub fn enforce(&self, cgroup: &Cgroup) -> anyhow::Result<()> {
        self.timer.clear();
        if self.has_expired.replace(true) {
            return cgroup.kill();
        }
        cgroup.signal(Signal::TERM);
        cgroup.signal(Signal::CONT);
        Ok(())
    }

    /// The time that was allowed, once it is up.
    pub fn expired(&self) -> Option<Duration> {
        self.after.filter(|_| self.has_expired.get())
    }
}

/// As for `timeout`, a bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let is_bare = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let span = if is_bare { format!("{text}s").parse::<Span>() } else { text.parse() };
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or("write a time above zero, such as 90s, 15m, 1h30m or 2d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_read_as_people_write_it() {
        for text in ["5400", "5400s", "90m", "90 min", "1.5h", "1h30m", "1h 30m", "01:30:00"] {
            assert_eq!(parse(text), Ok(Duration::from_mins(90)), "{text}");
        }
        assert_eq!(parse("2d"), Ok(Duration::from_hours(48)));
        assert_eq!(parse("0.25"), Ok(Duration::from_millis(250)));
        for text in ["", "0", "0s", "-5m", "5x", "1 month", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
