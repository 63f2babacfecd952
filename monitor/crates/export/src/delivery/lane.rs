//! One URL's queue, as the pipeline and that URL's worker share it.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use sandwatch_history::store::deliveries::Delivery;

use super::{client::Route, lock, queue::Queue};

pub struct Lane {
    state: Mutex<State>,
    changed: Condvar,
}

/// Never locked during a request.
pub struct State {
    pub route: Arc<Route>,
    pub queue: Queue,
    pub phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Shutting down: the worker goes on until the queue is empty or a request fails.
    LastTry,
    Closed,
}

impl Lane {
    pub fn new(route: Arc<Route>, queue: Queue) -> Arc<Self> {
        let state = State { route, queue, phase: Phase::Open };
        Arc::new(Self { state: Mutex::new(state), changed: Condvar::new() })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn wait<'a>(&self, state: MutexGuard<'a, State>, limit: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Changes the state, and wakes the worker.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_all();
        result
    }

    /// Stops the worker, and returns the deliveries that are still queued.
    pub fn close(&self) -> Vec<Delivery> {
        self.change(|state| {
            state.phase = Phase::Closed;
            state.queue.all()
        })
    }

    pub fn close_by(&self, deadline: Instant) {
        let mut state = self.state();
        while state.phase != Phase::Closed
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            state = self.wait(state, left);
        }
        state.phase = Phase::Closed;
        state.queue.repair_journal(true);
        let left = state.queue.waiting().count();
        if left > 0 {
            tracing::warn!("{}: {left} alerts are not delivered yet", state.queue.name());
        }
    }
}
