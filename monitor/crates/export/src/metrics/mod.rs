//! Prometheus metrics. No label takes a value that the sandbox chose.

mod families;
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
    time::{Instant, SystemTime},
};

pub use health::{Health, MapUse, SandboxHealth};
use prometheus::{Registry, TextEncoder, core::Collector};

use sandwatch_core::{
    model::{Output, SandboxInfo},
    sync::lock,
};

use self::{
    families::Families,
    health::Vitals,
    sandboxes::{Sandboxes, Series},
    totals::Totals,
};
use super::{Sink, recent::RecentIds};

/// Every clone counts into the same series.
#[derive(Clone)]
pub struct Metrics {
    shared: Arc<MetricsState>,
    /// The id and series of the sandbox that was last written to, which is usually the next one too.
    latest: Option<(Arc<str>, Arc<Series>)>,
}

struct MetricsState {
    registry: Registry,
    totals: Totals,
    vitals: Vitals,
    sandboxes: Mutex<Sandboxes>,
    counted: Mutex<RecentIds>,
}

impl Metrics {
    pub fn new() -> anyhow::Result<Self> {
        let families = Families(Registry::new_custom(Some("sandwatch".into()), None)?);
        let build = families.gauges("build_info", "Always 1.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
        families
            .gauge("start_time_seconds", "When the monitor started, in Unix time.")?
            .set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
        let shared = MetricsState {
            totals: Totals::new(&families)?,
            vitals: Vitals::new(&families)?,
            sandboxes: Mutex::new(Sandboxes::new(&families)?),
            counted: Mutex::default(),
            registry: families.0,
        };
        Ok(Self { shared: Arc::new(shared), latest: None })
    }

    /// Answers `/metrics`, `/healthz` and `/readyz` on a thread of its own, for as long as the process lives.
    pub fn serve(&self, listener: TcpListener) -> io::Result<()> {
        server::start(self, listener)
    }

    /// Adds series that another module maintains. Their names get the prefix `sandwatch_`.
    pub fn register(&self, collector: Box<dyn Collector>) -> anyhow::Result<()> {
        Ok(self.shared.registry.register(collector)?)
    }

    /// Updates the health metrics. Call it every second: `/healthz` fails when the calls stop.
    pub fn health(&self, health: &Health) {
        self.shared.vitals.update(health, Instant::now());
        lock(&self.shared.sandboxes).set_states(&health.sandboxes);
    }

    pub fn config_loaded(&self, ok: bool) {
        self.shared.vitals.config_loaded(ok);
    }

    fn render(&self, now: Instant) -> String {
        self.shared.vitals.refresh(now);
        lock(&self.shared.sandboxes).before_scrape(now);
        // Encoding fails only for a family with no name or no series, and `gather` returns no such family.
        TextEncoder::new().encode_to_string(&self.shared.registry.gather()).unwrap_or_default()
    }
}

impl Sink for Metrics {
    fn write(&mut self, sandbox: &SandboxInfo, output: &Output) -> io::Result<()> {
        let MetricsState { totals, sandboxes, counted, .. } = &*self.shared;
        self.latest.take_if(|(id, _)| **id != *sandbox.id);
        let (_, series) = self.latest.get_or_insert_with(|| lock(sandboxes).enter(sandbox));
        match output {
            Output::Event(event) => {
                totals.event(event);
                series.event(event);
            }
            Output::Alert(alert) if lock(counted).insert(&alert.id) => {
                totals.alert(alert);
                series.alert(alert);
            }
            Output::Log(news) => totals.log(news),
            Output::Ended(_) => {
                self.latest = None;
                lock(sandboxes).end(&sandbox.id, Instant::now());
            }
            _ => {}
        }
        Ok(())
    }
}
