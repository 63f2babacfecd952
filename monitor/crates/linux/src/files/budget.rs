//! How long the monitor may wait for one sandbox's file systems, so that they can't hold up the other sandboxes.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    os::fd::BorrowedFd,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use sandwatch_core::sync::lock;

use super::{
    request::{Reply, Request},
    worker::{self, Outcome, Worker},
};

/// A sandbox may make the monitor wait this long at a stretch, and then for one part in [`RECOVERY`] of the time.
const MAX_WAIT: Duration = Duration::from_secs(4);
const RECOVERY: u32 = 10;
/// One file system gets only this share of both, so that a slow one leaves time for the rest.
const SHARES: u32 = 2;
/// How many of a sandbox's workers may be stuck, each on a different file system.
const MAX_STUCK: usize = 4;

/// Whether an operation was given up on. That says nothing of the file, and a later try may work.
pub fn is_lost(error: &io::Error) -> bool {
    error.kind() == ErrorKind::TimedOut
}

/// One sandbox's allowance of waiting time and of stuck workers. Clones share it.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    waits: Waits,
    /// By device. A file system is asked nothing more until it has answered its worker.
    stuck: BTreeMap<u64, Worker>,
    lost: u64,
}

/// The time that has been spent, kept as the moments by which it will all have been earned back.
#[derive(Default)]
struct Waits {
    in_all: Option<Instant>,
    by_device: BTreeMap<u64, Instant>,
}

impl Waits {
    fn allow(&self, device: u64, now: Instant) -> bool {
        let mut all = self.in_all.iter().chain(self.by_device.get(&device));
        all.all(|recovered| *recovered < now + MAX_WAIT * RECOVERY)
    }

    fn charge(&mut self, device: u64, wait: Duration, now: Instant) {
        self.by_device.retain(|_, recovered| *recovered > now);
        *self.by_device.entry(device).or_insert(now) += wait * RECOVERY * SHARES;
        self.in_all = Some(self.in_all.unwrap_or(now).max(now) + wait * RECOVERY);
    }
}

impl Budget {
    /// How many operations have been given up on.
    pub fn lost(&self) -> u64 {
        lock(&self.0).lost
    }

    /// Has a worker carry out a request that may block on this device.
    pub(super) fn run(
        &self,
        device: u64,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> io::Result<Reply> {
        let mut state = lock(&self.0);
        state.stuck.retain(|_, worker| !worker.has_answered(Duration::ZERO));
        if state.stuck.contains_key(&device) || state.stuck.len() >= MAX_STUCK {
            return Err(state.lose("its file system does not answer"));
        }
        if !state.waits.allow(device, Instant::now()) {
            return Err(state.lose("its file system is too slow"));
        }
        drop(state);
        let outcome = worker::run(request, fds);
        let mut state = lock(&self.0);
        let (reply, blocked) = match outcome {
            Ok(Outcome::Answered { reply, blocked }) => (reply, blocked),
            Ok(Outcome::Stuck { worker, blocked }) => {
                state.stuck.insert(device, worker);
                (Err(state.lose("its file system does not answer")), blocked)
            }
            Err(error) => return Err(state.lose(&format!("no worker can be started ({error})"))),
        };
        state.waits.charge(device, blocked, Instant::now());
        reply
    }
}

impl State {
    fn lose(&mut self, reason: &str) -> io::Error {
        self.lost += 1;
        if self.lost == 1 {
            tracing::warn!("gave up on a sandbox's file, since {reason}");
        }
        io::Error::new(ErrorKind::TimedOut, reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_millis(100);

    /// For how many seconds of 1000 the monitor waits, if each of these devices is slow whenever it is asked.
    fn seconds_waited(waits: &mut Waits, devices: u64, began: Instant) -> u64 {
        let mut waited = Duration::ZERO;
        for step in 0..10_000 {
            let now = began + WAIT * step;
            if let Some(device) = (0..devices).find(|it| waits.allow(*it, now)) {
                waits.charge(device, WAIT, now);
                waited += WAIT;
            }
        }
        waited.as_secs()
    }

    #[test]
    fn a_slow_file_system_gets_a_twentieth_of_the_time_and_leaves_the_rest_to_others() {
        let (mut waits, began) = (Waits::default(), Instant::now());
        assert_eq!(seconds_waited(&mut waits, 1, began), 2 + 50);
        let now = began + Duration::from_secs(1000);
        waits.charge(0, WAIT, now);
        assert!(!waits.allow(0, now) && waits.allow(1, now));
        assert!(waits.allow(0, now + Duration::from_secs(5)));
    }

    #[test]
    fn any_number_of_slow_file_systems_get_a_tenth_of_the_time() {
        assert_eq!(seconds_waited(&mut Waits::default(), 50, Instant::now()), 4 + 100);
    }
}
