//! Waiting on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Only a broken test waits this long, even on an emulated CPU.
const TIMEOUT: Duration = Duration::from_mins(2);

/// Polls until `condition` holds. `what` names it in the failure.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(TIMEOUT, attempt) else { panic!("gave up waiting: {what}") };
    value
}

pub(crate) fn patiently<T>(attempt: impl FnMut() -> Option<T>) -> Option<T> {
    poll(TIMEOUT, attempt)
}

pub(crate) fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = attempt();
        if value.is_some() || start.elapsed() > limit {
            return value;
        }
        thread::sleep(Duration::from_millis(10));
    }
}
