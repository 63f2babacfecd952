//! Tells the metrics how the monitor itself is doing.

use std::time::Duration;

use sandwatch_core::model::Time;
use sandwatch_export::{Health, MapUse, SandboxHealth};
use sandwatch_history::store::Store;
use sandwatch_linux::{
    kernel::{Capacity, Hold, capacity},
    sandbox::act,
};

use super::{watch::Watch, watched::Watched};

/// Counting takes a syscall for each process, and one for each sandbox.
const COUNT_EVERY: Duration = Duration::from_secs(5);

pub struct Gauges {
    capacity: Capacity,
    processes: usize,
    skipped: u64,
    next_count: Time,
}

impl Gauges {
    pub fn new(hold: &Hold) -> Self {
        Self { capacity: capacity(hold), processes: 0, skipped: 0, next_count: Time::default() }
    }
}

impl Watch {
    pub fn report_health(&mut self, lag: Duration) {
        let Self { edges, sandboxes, gauges, ring, .. } = self;
        let Some(metrics) = &edges.out.metrics else { return };
        if edges.clock.now() >= gauges.next_count {
            gauges.next_count = edges.clock.now() + COUNT_EVERY;
            gauges.processes = edges.maps.process_count();
            gauges.skipped = edges.programs.skipped();
            let has_turned =
                |it: &&Watched| it.is_frozen != act::is_frozen(&it.cgroup).unwrap_or(false);
            let turned: Vec<_> = sandboxes.values().filter(has_turned).map(|it| it.key).collect();
            for key in turned {
                if let Some(sandbox) = sandboxes.get_mut(key) {
                    sandbox.is_frozen = !sandbox.is_frozen;
                }
            }
        }
        let capacity = &gauges.capacity;
        let grants = sandboxes.values().map(|sandbox| sandbox.gate.grant_count()).sum();
        let mut maps = vec![
            ("processes", gauges.processes, capacity.processes),
            ("grants", grants, capacity.grants),
            ("addresses", edges.egress.range_count(), capacity.ranges),
        ];
        // That of `run` is always full.
        maps.extend(
            self.fleet.as_ref().map(|_| ("sandboxes", sandboxes.len(), capacity.sandboxes)),
        );
        let unread = u32::try_from(ring.unread());
        let sandboxes = sandboxes.values().map(|sandbox| SandboxHealth {
            id: sandbox.info().id.clone(),
            mode: sandbox.mode(),
            isolated: sandbox.is_isolated,
            frozen: sandbox.is_frozen,
            unprotected: sandbox.notes.unprotected.is_some(),
            has_harness: sandbox.flow.engine.has_harness(),
        });
        let maps = maps.into_iter().map(|(name, used, capacity)| MapUse {
            name,
            used: used as u64,
            capacity: capacity.into(),
        });
        metrics.health(&Health {
            lag,
            ring_fill: f64::from(unread.unwrap_or(0)) / f64::from(capacity.ring_bytes),
            file_sensor: Some(edges.programs.choice.files),
            skipped: gauges.skipped,
            maps: maps.collect(),
            sandboxes: sandboxes.collect(),
            store: edges.out.store.as_ref().map(Store::health),
        });
    }
}
