//! The few series that name a sandbox, and their removal after it ends.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use prometheus::{GaugeVec, IntCounter, IntCounterVec, Registry, Result};
use prometheus_metric_storage::MetricStorage;
use sandwatch_core::model::{Detail, Output, SandboxInfo, Severity};

use super::{SandboxHealth, add};

/// An ended sandbox's series are removed once any of these three limits is passed.
pub const LINGER: Duration = Duration::from_mins(2);
/// More than one, since each replica of a Prometheus scrapes for itself.
pub const LINGER_SCRAPES: u64 = 5;
pub const MAX_LINGERING: usize = 256;

/// All the sandboxes of one name share a series.
#[derive(MetricStorage)]
struct Families {
    /// A sandbox's events.
    #[metric(name = "sandbox_events_total", labels("sandbox"))]
    events: IntCounterVec,
    /// A sandbox's tool calls.
    #[metric(name = "sandbox_calls_total", labels("sandbox"))]
    calls: IntCounterVec,
    /// A sandbox's alerts above info.
    #[metric(name = "sandbox_alerts_total", labels("sandbox"))]
    alerts: IntCounterVec,
    /// Sandboxes of this name that are unprotected, frozen or isolated.
    #[metric(name = "sandbox_state", labels("sandbox", "state"))]
    states: GaugeVec,
    /// Sandboxes whose watch has begun.
    sandboxes_seen_total: IntCounter,
}

struct Ended {
    name: Arc<str>,
    time: Instant,
    /// The count of scrapes when the sandbox ended.
    scrapes: u64,
}

pub struct Sandboxes {
    families: Families,
    /// Each one's name, by its id.
    live: HashMap<String, Arc<str>>,
    /// Oldest first.
    lingering: VecDeque<Ended>,
    /// The label pairs that `states` now has, each with its count of sandboxes.
    troubled: HashMap<(Arc<str>, &'static str), usize>,
    scrapes: u64,
}

impl Sandboxes {
    pub fn new(registry: &Registry) -> Result<Self> {
        let (live, lingering, troubled) = Default::default();
        Ok(Self { families: Families::new(registry)?, live, lingering, troubled, scrapes: 0 })
    }

    /// `output` must not be the repeat of an alert.
    pub fn count(&mut self, sandbox: &SandboxInfo, output: &Output) {
        let Families { events, calls, alerts, sandboxes_seen_total, .. } = &self.families;
        if !self.live.contains_key(&sandbox.id) {
            self.live.insert(sandbox.id.clone(), sandbox.name.clone());
            sandboxes_seen_total.inc();
            for family in [events, calls, alerts] {
                add(family, &[&sandbox.name], 0);
            }
        }
        let name = &[&*self.live[&sandbox.id]];
        match output {
            Output::Event(event) => {
                add(events, name, 1);
                if matches!(event.detail, Detail::Call { .. }) {
                    add(calls, name, 1);
                }
            }
            Output::Alert(alert) if alert.severity > Severity::Info => add(alerts, name, 1),
            Output::Ended(_) => self.end(&sandbox.id),
            _ => {}
        }
    }

    fn end(&mut self, id: &str) {
        let Some(name) = self.live.remove(id) else { return };
        self.lingering.push_back(Ended { name, time: Instant::now(), scrapes: self.scrapes });
        if self.lingering.len() > MAX_LINGERING {
            // A crowd of harmless sandboxes must not push out the name of one that alerted.
            let alerts = |name| self.families.alerts.with_label_values(&[name]).get();
            let quiet = self.lingering.iter().position(|ended| alerts(&ended.name) == 0);
            if let Some(ended) = self.lingering.remove(quiet.unwrap_or(0)) {
                self.release(&ended.name);
            }
        }
    }

    pub fn before_scrape(&mut self, now: Instant) {
        let scrapes = self.scrapes;
        let is_over = |ended: &mut Ended| {
            scrapes - ended.scrapes >= LINGER_SCRAPES || now > ended.time + LINGER
        };
        while let Some(ended) = self.lingering.pop_front_if(is_over) {
            self.release(&ended.name);
        }
        self.scrapes += 1;
    }

    /// Removes a name's series, unless another sandbox has that name.
    fn release(&self, name: &Arc<str>) {
        if !self.live.values().chain(self.lingering.iter().map(|it| &it.name)).contains(name) {
            for family in [&self.families.events, &self.families.calls, &self.families.alerts] {
                let _ = family.remove_label_values(&[name]);
            }
        }
    }

    #[expect(clippy::cast_precision_loss, reason = "every Prometheus sample is a float")]
    pub fn set_states(&mut self, sandboxes: &[SandboxHealth]) {
        let labels = |it: &SandboxHealth| Some((self.live.get(&it.id)?.clone(), it.trouble()?));
        let troubled = sandboxes.iter().filter_map(labels).counts();
        // Not `reset`, after which a scrape could find a lasting state missing.
        for (name, state) in self.troubled.keys().filter(|key| !troubled.contains_key(*key)) {
            let _ = self.families.states.remove_label_values(&[&**name, state]);
        }
        for ((name, state), count) in &troubled {
            self.families.states.with_label_values(&[&**name, state]).set(*count as f64);
        }
        self.troubled = troubled;
    }
}
