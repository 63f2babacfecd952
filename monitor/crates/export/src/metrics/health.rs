//! How the monitor itself is doing.

use std::time::{Duration, SystemTime};

use itertools::iproduct;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, Registry, Result};
use prometheus_metric_storage::MetricStorage;
use sandwatch_core::model::{FileSensor, StoreHealth};

use super::{add, status};

const MODES: [&str; 3] = ["enforce", "audit", "watch"];

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The delay between an event in the kernel and the monitor reading it.
    pub lag: Duration,
    /// How full the ring buffer is, from 0 to 1.
    pub ring_fill: f64,
    pub file_sensor: Option<FileSensor>,
    /// How often the kernel has not run a sensor.
    pub skipped: u64,
    pub maps: Vec<MapUse>,
    pub sandboxes: Vec<SandboxHealth>,
    pub store: Option<StoreHealth>,
}

#[derive(Clone, Debug)]
pub struct MapUse {
    pub name: &'static str,
    pub used: u64,
    pub capacity: u64,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "any of them may hold at once")]
pub struct SandboxHealth {
    pub id: String,
    /// `enforce`, `audit` or `watch`.
    pub mode: &'static str,
    pub isolated: bool,
    pub frozen: bool,
    pub unprotected: bool,
    pub has_harness: bool,
}

impl SandboxHealth {
    /// The sandbox's state, if it needs an operator's attention.
    pub(super) fn trouble(&self) -> Option<&'static str> {
        [(self.unprotected, "unprotected"), (self.frozen, "frozen"), (self.isolated, "isolated")]
            .into_iter()
            .find_map(|(holds, state)| holds.then_some(state))
    }

    const STATES: [&str; 5] = ["unprotected", "frozen", "isolated", "no_harness", "normal"];

    fn state(&self) -> &'static str {
        self.trouble().unwrap_or(if self.has_harness { "normal" } else { "no_harness" })
    }
}

#[derive(MetricStorage)]
pub(super) struct Vitals {
    /// Always 1.
    #[metric(labels("version"))]
    build_info: GaugeVec,
    /// When the monitor started, in Unix time.
    start_time_seconds: Gauge,
    /// Time since the loop that reads events last reported.
    pub heartbeat_age_seconds: Gauge,
    /// Time from an event's happening to its being read.
    lag_seconds: Gauge,
    /// How full the kernel's buffer of events is.
    ring_fill_ratio: Gauge,
    /// 1 for where in the kernel file events are seen.
    #[metric(labels("kind"))]
    file_sensor: GaugeVec,
    /// Times that the kernel did not run a sensor, for any process of the host.
    sensor_skips_total: IntCounter,
    /// Entries in a kernel map.
    #[metric(labels("map"))]
    map_entries: GaugeVec,
    /// Entries that a kernel map has room for.
    #[metric(labels("map"))]
    map_max_entries: GaugeVec,
    /// Live sandboxes.
    #[metric(labels("mode", "state"))]
    sandboxes: GaugeVec,
    /// What the history takes on disk.
    store_size_bytes: Gauge,
    /// 1 while the history can't be written.
    store_failing: Gauge,
    /// Records that the history could not keep.
    store_dropped_total: IntCounter,
    /// Loads of the config.
    #[metric(labels("status"))]
    config_loads_total: IntCounterVec,
    /// 1 while the latest config is not the one in force.
    config_refused: Gauge,
}

#[expect(clippy::cast_precision_loss, reason = "every Prometheus sample is a float")]
impl Vitals {
    pub fn start(registry: &Registry) -> Result<Self> {
        let vitals = Self::new(registry)?;
        vitals.build_info.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        vitals.start_time_seconds.set(now.as_secs_f64());
        for ok in [true, false] {
            add(&vitals.config_loads_total, &[status(ok)], 0);
        }
        vitals.count(&[]);
        Ok(vitals)
    }

    pub fn update(&self, health: &Health) {
        let raise = |total: &IntCounter, to: u64| total.inc_by(to.saturating_sub(total.get()));
        self.lag_seconds.set(health.lag.as_secs_f64());
        self.ring_fill_ratio.set(health.ring_fill);
        for kind in FileSensor::ALL {
            let is_in_use = health.file_sensor == Some(*kind);
            self.file_sensor.with_label_values(&[kind.name()]).set(is_in_use.into());
        }
        raise(&self.sensor_skips_total, health.skipped);
        for map in &health.maps {
            self.map_max_entries.with_label_values(&[map.name]).set(map.capacity as f64);
            self.map_entries.with_label_values(&[map.name]).set(map.used as f64);
        }
        self.count(&health.sandboxes);
        if let Some(store) = &health.store {
            self.store_size_bytes.set(store.bytes as f64);
            self.store_failing.set(store.error.is_some().into());
            raise(&self.store_dropped_total, store.dropped);
        }
    }

    fn count(&self, sandboxes: &[SandboxHealth]) {
        for (mode, state) in iproduct!(MODES, SandboxHealth::STATES) {
            let such = sandboxes.iter().filter(|one| one.mode == mode && one.state() == state);
            self.sandboxes.with_label_values(&[mode, state]).set(such.count() as f64);
        }
    }

    pub fn config_loaded(&self, ok: bool) {
        add(&self.config_loads_total, &[status(ok)], 1);
        self.config_refused.set((!ok).into());
    }
}
