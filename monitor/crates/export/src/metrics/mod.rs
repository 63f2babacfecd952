//! Prometheus metrics. No label takes a value that the sandbox chose.
//!
//! In a `MetricStorage`, a field's name is its metric's, and its doc comment is the help text.

#![expect(clippy::manual_string_new, reason = "the derive of `MetricStorage` writes it")]

mod health;
mod sandboxes;
mod server;
#[cfg(test)]
mod tests;
mod totals;

use std::{
    io,
    net::TcpListener,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use health::{Health, MapUse, SandboxHealth};
use prometheus::{IntCounterVec, Registry, TextEncoder};

use sandwatch_core::{
    model::{Output, SandboxInfo},
    sync::lock,
};

use self::{health::Vitals, sandboxes::Sandboxes, totals::Totals};
use super::{Sink, recent::RecentIds};

/// Every clone counts into the same series.
#[derive(Clone)]
pub struct Metrics(Arc<MetricsState>);

struct MetricsState {
    registry: Registry,
    totals: Totals,
    vitals: Vitals,
    sandboxes: Mutex<Sandboxes>,
    counted: Mutex<RecentIds>,
    started: Instant,
    /// When the event loop last reported.
    heartbeat: Mutex<Option<Instant>>,
}

impl Metrics {
    pub fn new() -> anyhow::Result<Self> {
        let registry = Registry::new_custom(Some("sandwatch".into()), None)?;
        Ok(Self(Arc::new(MetricsState {
            totals: Totals::start(&registry)?,
            vitals: Vitals::start(&registry)?,
            sandboxes: Mutex::new(Sandboxes::new(&registry)?),
            counted: Mutex::default(),
            started: Instant::now(),
            heartbeat: Mutex::default(),
            registry,
        })))
    }

    /// Answers `/metrics`, `/healthz` and `/readyz` on a thread of its own, for as long as the process lives.
    pub fn serve(&self, listener: TcpListener) -> io::Result<()> {
        server::start(self, listener)
    }

    /// The names of what is registered here get the prefix `sandwatch_`.
    pub(crate) fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// Updates the health metrics. Call it every second: `/healthz` fails when the calls stop.
    pub fn health(&self, health: &Health) {
        self.0.vitals.update(health);
        lock(&self.0.sandboxes).set_states(&health.sandboxes);
        *lock(&self.0.heartbeat) = Some(Instant::now());
    }

    pub fn config_loaded(&self, ok: bool) {
        self.0.vitals.config_loaded(ok);
    }

    /// Adds the time that a sandbox ran before its policy was in force.
    pub fn count_unpoliced(&self, duration: Duration) {
        self.0.totals.unpoliced_seconds_total.inc_by(duration.as_secs_f64());
    }

    fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(lock(&self.0.heartbeat).unwrap_or(self.0.started))
    }

    fn render(&self, now: Instant) -> String {
        // A stuck loop can't report that it is stuck, so each scrape computes the heartbeat's age.
        self.0.vitals.heartbeat_age_seconds.set(self.silence(now).as_secs_f64());
        lock(&self.0.sandboxes).before_scrape(now);
        // Encoding fails only for a family with no name or no series, and `gather` returns no such family.
        TextEncoder::new().encode_to_string(&self.0.registry.gather()).unwrap_or_default()
    }
}

impl Sink for Metrics {
    fn write(&mut self, sandbox: &SandboxInfo, output: &Output) -> io::Result<()> {
        let is_repeat =
            matches!(output, Output::Alert(it) if !lock(&self.0.counted).insert(&it.id));
        if !is_repeat {
            self.0.totals.count(output);
            lock(&self.0.sandboxes).count(sandbox, output);
        }
        Ok(())
    }
}

/// Adds to a series, which is created if it is new.
fn add(family: &IntCounterVec, labels: &[&str], count: u64) {
    family.with_label_values(labels).inc_by(count);
}

fn status(ok: bool) -> &'static str {
    if ok { "ok" } else { "error" }
}
