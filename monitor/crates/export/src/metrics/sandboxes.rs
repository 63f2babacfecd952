//! The few series that name a sandbox, and their removal after it ends.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use prometheus::{GaugeVec, IntCounter, IntCounterVec, Result};
use sandwatch_core::model::{Alert, Detail, Event, SandboxInfo, Severity};

use super::{SandboxHealth, families::Families};

/// An ended sandbox's series are removed once any of these three limits is passed.
pub const LINGER: Duration = Duration::from_mins(2);
/// More than one, since each replica of a Prometheus scrapes for itself.
pub const LINGER_SCRAPES: u64 = 5;
pub const MAX_LINGERING: usize = 256;

/// Shared by all the sandboxes of one name.
pub struct Series {
    name: Arc<str>,
    events: IntCounter,
    calls: IntCounter,
    alerts: IntCounter,
}

impl Series {
    pub fn event(&self, event: &Event) {
        self.events.inc();
        if matches!(event.detail, Detail::Call { .. }) {
            self.calls.inc();
        }
    }

    pub fn alert(&self, alert: &Alert) {
        if alert.severity > Severity::Info {
            self.alerts.inc();
        }
    }
}

struct Ended {
    series: Arc<Series>,
    time: Instant,
    /// The count of scrapes when the sandbox ended.
    scrapes: u64,
}

pub struct Sandboxes {
    events: IntCounterVec,
    calls: IntCounterVec,
    alerts: IntCounterVec,
    states: GaugeVec,
    seen: IntCounter,
    /// By id.
    live: HashMap<Arc<str>, Arc<Series>>,
    /// Oldest first.
    lingering: VecDeque<Ended>,
    /// How many live or lingering sandboxes have each name.
    holders: HashMap<Arc<str>, usize>,
    /// The label pairs that `states` now has, each with its count of sandboxes.
    troubled: HashMap<(Arc<str>, &'static str), u32>,
    scrapes: u64,
}

impl Sandboxes {
    pub fn new(families: &Families) -> Result<Self> {
        let by_name = |name, help| families.counters(name, help, &["sandbox"]);
        Ok(Self {
            events: by_name("sandbox_events_total", "A sandbox's events.")?,
            calls: by_name("sandbox_calls_total", "A sandbox's tool calls.")?,
            alerts: by_name("sandbox_alerts_total", "A sandbox's alerts above info.")?,
            states: families.gauges(
                "sandbox_state",
                "Sandboxes of this name that are unprotected, frozen or isolated.",
                &["sandbox", "state"],
            )?,
            seen: families.counter("sandboxes_seen_total", "Sandboxes whose watch has begun.")?,
            live: HashMap::new(),
            lingering: VecDeque::new(),
            holders: HashMap::new(),
            troubled: HashMap::new(),
            scrapes: 0,
        })
    }

    /// The sandbox's id and series, which are made if it is new.
    pub fn enter(&mut self, sandbox: &SandboxInfo) -> (Arc<str>, Arc<Series>) {
        if let Some((id, series)) = self.live.get_key_value(sandbox.id.as_str()) {
            return (id.clone(), series.clone());
        }
        let labels = [&*sandbox.name];
        let series = Arc::new(Series {
            name: sandbox.name.clone(),
            events: self.events.with_label_values(&labels),
            calls: self.calls.with_label_values(&labels),
            alerts: self.alerts.with_label_values(&labels),
        });
        let id = Arc::<str>::from(sandbox.id.as_str());
        self.seen.inc();
        *self.holders.entry(sandbox.name.clone()).or_default() += 1;
        self.live.insert(id.clone(), series.clone());
        (id, series)
    }

    pub fn end(&mut self, id: &str, now: Instant) {
        let Some(series) = self.live.remove(id) else { return };
        self.lingering.push_back(Ended { series, time: now, scrapes: self.scrapes });
        if self.lingering.len() > MAX_LINGERING {
            // A crowd of harmless sandboxes must not push out the name of one that alerted.
            let quiet = self.lingering.iter().position(|ended| ended.series.alerts.get() == 0);
            if let Some(ended) = self.lingering.remove(quiet.unwrap_or(0)) {
                self.release(&ended.series.name);
            }
        }
    }

    pub fn before_scrape(&mut self, now: Instant) {
        let scrapes = self.scrapes;
        let is_over = |ended: &mut Ended| {
            scrapes - ended.scrapes >= LINGER_SCRAPES || now > ended.time + LINGER
        };
        while let Some(ended) = self.lingering.pop_front_if(is_over) {
            self.release(&ended.series.name);
        }
        self.scrapes += 1;
    }

    fn release(&mut self, name: &str) {
        let Some(holders) = self.holders.get_mut(name) else { return };
        *holders -= 1;
        if *holders == 0 {
            self.holders.remove(name);
            for family in [&self.events, &self.calls, &self.alerts] {
                let _ = family.remove_label_values(&[name]);
            }
        }
    }

    pub fn set_states(&mut self, sandboxes: &[SandboxHealth]) {
        let mut troubled = HashMap::<_, u32>::new();
        for sandbox in sandboxes {
            if let Some(state) = sandbox.trouble()
                && let Some(series) = self.live.get(sandbox.id.as_str())
            {
                *troubled.entry((series.name.clone(), state)).or_default() += 1;
            }
        }
        // Not `reset`, after which a scrape could find a lasting state missing.
        for (name, state) in self.troubled.keys().filter(|key| !troubled.contains_key(*key)) {
            let _ = self.states.remove_label_values(&[&**name, state]);
        }
        for ((name, state), count) in &troubled {
            self.states.with_label_values(&[&**name, state]).set((*count).into());
        }
        self.troubled = troubled;
    }
}
