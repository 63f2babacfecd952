//! When the sandbox last gave any file a name, by making, moving or linking it. Only the monitor knows that.
//!
//! A file that the user moves or links to a protected path is not written, so no write tells whose it is. It is the
//! user's if the sandbox has named no file since the path was last checked.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Quiet {
    /// A span in which the sandbox is known to have named no file.
    span: Option<(Instant, Instant)>,
    /// When the question was sent that the monitor has yet to answer.
    asked: Option<Instant>,
    is_wanted: bool,
}

impl Quiet {
    /// Whether the sandbox named no file between two times. None if the monitor must be asked first.
    pub fn between(&mut self, from: Instant, to: Instant) -> Option<bool> {
        let known = self.span.filter(|(start, end)| *start >= from || *end >= to);
        self.is_wanted |= known.is_none();
        known.map(|(start, _)| start < from)
    }

    /// Whether a question is to be sent now.
    pub fn ask(&mut self) -> bool {
        let is_due = std::mem::take(&mut self.is_wanted) && self.asked.is_none();
        self.asked = self.asked.or(is_due.then(Instant::now));
        is_due
    }

    /// The monitor has seen all that happened before the question, and no naming for this long.
    pub fn answered(&mut self, quiet_for: Duration) {
        self.span = Instant::now().checked_sub(quiet_for).zip(self.asked.take());
    }
}
