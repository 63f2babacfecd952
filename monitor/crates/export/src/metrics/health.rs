//! How the monitor itself is doing.

use std::{
    sync::{Mutex, OnceLock},
    time::{Duration, Instant},
};

use prometheus::{Gauge, GaugeVec, IntCounter, Result};
use sandwatch_core::model::{FileSensor, StoreHealth};

use super::{
    families::{Families, status},
    lock,
};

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

pub(super) struct Vitals {
    ready: OnceLock<()>,
    /// When the event loop last reported. Before its first report, when the monitor started.
    heartbeat: Mutex<Instant>,
    heartbeat_age: Gauge,
    lag: Gauge,
    ring_fill: Gauge,
    file_sensor: GaugeVec,
    skipped: IntCounter,
    map_entries: GaugeVec,
    map_capacity: GaugeVec,
    sandboxes: GaugeVec,
    store_size: Gauge,
    store_failing: Gauge,
    store_dropped: IntCounter,
    config_loads: Vec<IntCounter>,
    config_refused: Gauge,
}

#[expect(clippy::cast_precision_loss, reason = "every Prometheus sample is a float")]
impl Vitals {
    pub fn new(families: &Families) -> Result<Self> {
        let vitals = Self {
            ready: OnceLock::new(),
            heartbeat: Mutex::new(Instant::now()),
            heartbeat_age: families.gauge(
                "heartbeat_age_seconds",
                "Time since the loop that reads events last reported.",
            )?,
            lag: families
                .gauge("lag_seconds", "Time from an event's happening to its being read.")?,
            ring_fill: families
                .gauge("ring_fill_ratio", "How full the kernel's buffer of events is.")?,
            file_sensor: families.gauges(
                "file_sensor",
                "1 for where in the kernel file events are seen.",
                &["kind"],
            )?,
            skipped: families.counter(
                "sensor_skips_total",
                "Times that the kernel did not run a sensor, for any process of the host.",
            )?,
            map_entries: families.gauges("map_entries", "Entries in a kernel map.", &["map"])?,
            map_capacity: families.gauges(
                "map_max_entries",
                "Entries that a kernel map has room for.",
                &["map"],
            )?,
            sandboxes: families.gauges("sandboxes", "Live sandboxes.", &["mode", "state"])?,
            store_size: families.gauge("store_size_bytes", "What the history takes on disk.")?,
            store_failing: families
                .gauge("store_failing", "1 while the history can't be written.")?,
            store_dropped: families
                .counter("store_dropped_total", "Records that the history could not keep.")?,
            config_loads: families.row("config_loads_total", "Loads of the config.", status())?,
            config_refused: families
                .gauge("config_refused", "1 while the latest config is not the one in force.")?,
        };
        vitals.count(&[]);
        Ok(vitals)
    }

    pub fn update(&self, health: &Health, now: Instant) {
        self.lag.set(health.lag.as_secs_f64());
        self.ring_fill.set(health.ring_fill);
        for kind in FileSensor::ALL {
            self.file_sensor
                .with_label_values(&[kind.name()])
                .set((health.file_sensor == Some(*kind)).into());
        }
        self.skipped.inc_by(health.skipped.saturating_sub(self.skipped.get()));
        for map in &health.maps {
            self.map_capacity.with_label_values(&[map.name]).set(map.capacity as f64);
            self.map_entries.with_label_values(&[map.name]).set(map.used as f64);
        }
        self.count(&health.sandboxes);
        if let Some(store) = &health.store {
            self.store_size.set(store.bytes as f64);
            self.store_failing.set(store.error.is_some().into());
            self.store_dropped.inc_by(store.dropped.saturating_sub(self.store_dropped.get()));
        }
        *lock(&self.heartbeat) = now;
        self.ready.get_or_init(|| ());
    }

    fn count(&self, sandboxes: &[SandboxHealth]) {
        for mode in MODES {
            for state in SandboxHealth::STATES {
                let such = sandboxes.iter().filter(|one| one.mode == mode && one.state() == state);
                self.sandboxes.with_label_values(&[mode, state]).set(such.count() as f64);
            }
        }
    }

    pub fn config_loaded(&self, ok: bool) {
        self.config_loads[usize::from(!ok)].inc();
        self.config_refused.set((!ok).into());
    }

    pub fn is_ready(&self) -> bool {
        self.ready.get().is_some()
    }

    pub fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(*lock(&self.heartbeat))
    }

    /// A stuck loop can't report that it is stuck, so each scrape computes the heartbeat's age.
    pub fn refresh(&self, now: Instant) {
        self.heartbeat_age.set(self.silence(now).as_secs_f64());
    }
}
