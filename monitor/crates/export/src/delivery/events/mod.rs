//! Sends the chosen kinds of events to one URL of an `otlp` sink, in batches. They wait only in memory, apart from the
//! alerts, which they must never delay.

mod buffer;

use std::{
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use buffer::{BATCH_BYTES, Buffer};
use prometheus::IntCounter;
use sandwatch_core::{
    model::{Event, SandboxInfo},
    sync::lock,
};

use super::{
    client::{Client, Route},
    kinds::otlp,
    lane::Phase,
    queue::Outcome,
    worker::backoff,
};

/// The longest that an event waits for others to fill its batch.
const BATCH_DELAY: Duration = Duration::from_secs(1);

pub struct EventCounters {
    pub ok: IntCounter,
    pub dropped: IntCounter,
}

pub struct Exporter {
    state: Mutex<State>,
    changed: Condvar,
    counters: EventCounters,
}

/// Never locked during a request.
struct State {
    route: Arc<Route>,
    buffer: Buffer,
    phase: Phase,
}

impl Exporter {
    pub fn start(route: Arc<Route>, counters: EventCounters) -> io::Result<Arc<Self>> {
        let state = Mutex::new(State { route, buffer: Buffer::default(), phase: Phase::Open });
        let exporter = Arc::new(Self { state, changed: Condvar::new(), counters });
        let own = exporter.clone();
        thread::Builder::new().name("sink-events".into()).spawn(move || own.run())?;
        Ok(exporter)
    }

    pub fn offer(&self, sandbox: &SandboxInfo, event: &Event) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.route.sink.events.contains(&event.detail.kind()) {
            let was_short = state.buffer.bytes < BATCH_BYTES;
            self.counters.dropped.inc_by(state.buffer.add(sandbox, otlp::event(event)?) as u64);
            if was_short && state.buffer.bytes >= BATCH_BYTES {
                self.changed.notify_all();
            }
        }
        Ok(())
    }

    pub fn set_route(&self, route: Arc<Route>) {
        lock(&self.state).route = route;
        self.changed.notify_all();
    }

    pub fn set_phase(&self, phase: Phase) {
        lock(&self.state).phase = phase;
        self.changed.notify_all();
    }

    /// Waits for the last try to end.
    pub fn close_by(&self, deadline: Instant) {
        let left = deadline.saturating_duration_since(Instant::now());
        let state = self.wait(left, |it| it.phase == Phase::Closed);
        if state.buffer.bytes > 0 {
            tracing::warn!(
                "sink {}: {} events are not sent",
                state.route.sink.name,
                state.buffer.count()
            );
        }
    }

    fn wait(&self, limit: Duration, is_over: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(lock(&self.state), limit, |it| !is_over(it));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn run(&self) {
        let (mut client, mut last_problem) =
            ((lock(&self.state).route.clone(), Client::default()), None);
        loop {
            let mut state = self
                .wait(BATCH_DELAY, |it| it.phase != Phase::Open || it.buffer.bytes >= BATCH_BYTES);
            match (state.phase, state.buffer.bytes) {
                (Phase::Open, 0) => continue,
                (Phase::Closed, _) | (Phase::LastTry, 0) => break,
                _ => {}
            }
            let batch = state.buffer.batch();
            drop(state);
            if !self.send(batch, &mut client, &mut last_problem) {
                break;
            }
        }
        self.set_phase(Phase::Closed);
    }

    /// Tries until the receiver has answered for good. False if the sink is closed first.
    fn send(
        &self,
        batch: Vec<(otlp::Resource, Vec<otlp::LogRecord>)>,
        (known, client): &mut (Arc<Route>, Client),
        last_problem: &mut Option<String>,
    ) -> bool {
        let count = batch.iter().map(|(_, records)| records.len() as u64).sum();
        let body = otlp::request(batch);
        for failures in 1.. {
            let route = lock(&self.state).route.clone();
            if !Arc::ptr_eq(known, &route) {
                (*known, *client) = (route.clone(), Client::default());
            }
            let reply = client.post(&route, None, &body);
            if reply.problem != *last_problem {
                let news = reply.problem.as_deref().unwrap_or("delivering again");
                tracing::warn!("sink {}, events: {news}", route.sink.name);
                *last_problem = reply.problem;
            }
            if reply.outcome != Outcome::Unavailable {
                let lost = if reply.outcome == Outcome::Accepted {
                    reply.rejected.min(count)
                } else {
                    count
                };
                self.counters.ok.inc_by(count - lost);
                self.counters.dropped.inc_by(lost);
                return true;
            }
            let pause = backoff(failures).max(reply.retry_after.unwrap_or_default());
            let state =
                self.wait(pause, |it| it.phase != Phase::Open || !Arc::ptr_eq(&it.route, &route));
            if state.phase != Phase::Open {
                break;
            }
        }
        tracing::warn!("sink {}: {count} events are not sent", lock(&self.state).route.sink.name);
        false
    }
}
