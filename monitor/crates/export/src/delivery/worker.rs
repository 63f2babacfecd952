//! The thread that empties one queue, at the pace that its receiver allows.

use std::{
    env,
    hash::{BuildHasher, RandomState},
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use sandwatch_history::store::deliveries::Delivery;

use super::{
    client::{Client, Reply, Route},
    lane::{Lane, Phase},
    notification::Notification,
    now,
    queue::Outcome,
};

/// Holds the words that run a command on this node from elsewhere, such as `ssh node-1 sudo`.
const SHOW_PREFIX: &str = "SANDWATCH_SHOW_PREFIX";
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const EXPIRE_EVERY: Duration = Duration::from_secs(1);

struct Worker {
    lane: Arc<Lane>,
    route: Arc<Route>,
    client: Client,
    failures: u32,
    /// The end of the backoff after a failure. A reload or the last try at shutdown cuts it short.
    backoff_ends: Instant,
    /// The end of the pause that the receiver requires. Nothing cuts it short.
    pause_ends: Instant,
    last_problem: Option<String>,
}

pub fn spawn(lane: Arc<Lane>) -> io::Result<()> {
    let route = lane.state().route.clone();
    let worker = Worker {
        lane,
        route,
        client: Client::default(),
        failures: 0,
        backoff_ends: Instant::now(),
        pause_ends: Instant::now(),
        last_problem: None,
    };
    thread::Builder::new().name("sink".into()).spawn(|| worker.run()).map(drop)
}

impl Worker {
    fn run(mut self) {
        while let Some((batch, phase)) = self.take() {
            let reply = self.send(&batch);
            let is_stuck = !matches!(reply.outcome, Outcome::Accepted | Outcome::Invalid);
            self.pace(&reply, is_stuck);
            self.settle(&batch, reply);
            if is_stuck && phase == Phase::LastTry {
                break;
            }
        }
        self.lane.close();
    }

    /// Waits until there is something to send and it may be sent.
    fn take(&mut self) -> Option<(Vec<Delivery>, Phase)> {
        let mut state = self.lane.state();
        loop {
            if !Arc::ptr_eq(&self.route, &state.route) {
                (self.route, self.client) = (state.route.clone(), Client::default());
                (self.failures, self.backoff_ends) = (0, Instant::now());
            }
            let format = self.route.format();
            let start = match state.phase {
                Phase::Open => self.pause_ends.max(self.backoff_ends),
                Phase::LastTry if state.queue.waiting().next().is_some() => self.pause_ends,
                Phase::LastTry | Phase::Closed => return None,
            };
            state.queue.expire(format, now());
            let mut rest = start.saturating_duration_since(Instant::now());
            if rest.is_zero() {
                let batch = state.queue.next(format, now());
                if !batch.is_empty() {
                    return Some((batch, state.phase));
                }
                rest = EXPIRE_EVERY;
            }
            state = self.lane.wait(state, rest.min(EXPIRE_EVERY));
        }
    }

    fn send(&mut self, batch: &[Delivery]) -> Reply {
        let format = self.route.format();
        let prefix = env::var(SHOW_PREFIX).unwrap_or_default();
        let read = |delivery| Notification::new(delivery, &prefix, &self.route.state_dir, now());
        let Ok(notifications) = batch.iter().map(read).collect::<Result<Vec<_>, _>>() else {
            return Reply::failure(Outcome::Invalid, "a queued alert can't be read".into());
        };
        let key = (format.batch == 1).then(|| &*batch[0].key);
        self.client.post(&self.route, key, &(format.body)(&notifications))
    }

    fn pace(&mut self, reply: &Reply, is_stuck: bool) {
        let pause = self.route.format().spacing.max(reply.retry_after.unwrap_or_default());
        self.pause_ends = Instant::now() + pause;
        self.failures = if is_stuck { self.failures.saturating_add(1) } else { 0 };
        self.backoff_ends = Instant::now() + backoff(self.failures);
    }

    fn settle(&mut self, batch: &[Delivery], reply: Reply) {
        let mut state = self.lane.state();
        if state.phase == Phase::Closed {
            return;
        }
        let gave_up = state.queue.settle(batch, reply.outcome, self.route.format(), now());
        state.queue.count_dropped(reply.rejected);
        let name = state.queue.name();
        drop(state);
        if reply.rejected > 0 {
            tracing::warn!("{name}: the receiver threw away {} alerts", reply.rejected);
        }
        match &reply.problem {
            Some(problem) if gave_up => {
                tracing::warn!("{name}: {problem}; gave up on {}", batch[0].key);
            }
            _ if reply.problem == self.last_problem => {}
            Some(problem) => tracing::warn!("{name}: {problem}; will try again"),
            None => tracing::info!("{name}: delivering again"),
        }
        self.last_problem = reply.problem;
    }
}

/// Exponential backoff with jitter, so that many nodes don't retry at once.
pub fn backoff(failures: u32) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    let half = (FIRST_BACKOFF * (1 << doublings.min(16))).min(MAX_BACKOFF) / 2;
    let [random, ..] = RandomState::new().hash_one(()).to_le_bytes();
    half + half * u32::from(random) / 255
}
