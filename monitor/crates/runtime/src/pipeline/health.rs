//! How the monitor itself is doing, for the metrics.

use std::time::Duration;

use sandwatch_core::model::Time;
use sandwatch_export::{Health, MapUse, SandboxHealth};
use sandwatch_linux::kernel::{Capacity, Pinning, capacity};

use super::{
    dataplane::{Dataplane, Handle},
    sandbox::Enforcement,
    sandboxes::Sandboxes,
};

/// Counting takes a syscall for each process, and one for each sandbox.
const COUNT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Gauges {
    capacity: Capacity,
    processes: usize,
    skipped: u64,
    next_count: Time,
}

impl Gauges {
    pub fn new(pinning: &Pinning) -> Self {
        Self { capacity: capacity(pinning), processes: 0, skipped: 0, next_count: Time::default() }
    }

    /// Refreshes the counts that are costly to take, if that is due.
    pub fn count(&mut self, now: Time, dataplane: &Handle<Dataplane>, sandboxes: &mut Sandboxes) {
        if now < self.next_count {
            return;
        }
        self.next_count = now + COUNT_INTERVAL;
        let Dataplane { maps, programs, .. } = &mut *dataplane.borrow_mut();
        (self.processes, self.skipped) = (maps.process_count(), programs.skipped());
        let all = sandboxes.values().map(|it| &it.enforcement);
        let turned: Vec<_> =
            all.filter(|it| it.is_frozen != it.is_frozen_now()).map(Enforcement::key).collect();
        for key in turned {
            sandboxes.get_mut(key).into_iter().for_each(|it| it.enforcement.is_frozen ^= true);
        }
    }

    /// The caller fills in `lag` and `store`. `unread` is how many bytes wait in the ring.
    pub fn health(
        &self,
        dataplane: &Dataplane,
        sandboxes: &Sandboxes,
        unread: usize,
        is_daemon: bool,
    ) -> Health {
        let capacity = &self.capacity;
        let grants = sandboxes.values().map(|it| it.enforcement.gate.grant_count()).sum();
        let mut maps = vec![
            ("processes", self.processes, capacity.processes),
            ("grants", grants, capacity.grants),
            ("addresses", dataplane.egress.range_count(), capacity.ranges),
        ];
        // Under `run`, this map is always full.
        maps.extend(is_daemon.then(|| ("sandboxes", sandboxes.len(), capacity.sandboxes)));
        let maps = maps.into_iter().map(|(name, used, capacity)| MapUse {
            name,
            used: used as u64,
            capacity: capacity.into(),
        });
        let sandboxes = sandboxes.values().map(|sandbox| SandboxHealth {
            id: sandbox.info().id.clone(),
            mode: sandbox.enforcement.mode(),
            isolated: sandbox.enforcement.is_isolated,
            frozen: sandbox.enforcement.is_frozen,
            unprotected: sandbox.enforcement.unprotected.is_some(),
            has_harness: sandbox.state.engine().has_harness(),
        });
        Health {
            ring_fill: f64::from(u32::try_from(unread).unwrap_or(0))
                / f64::from(capacity.ring_bytes),
            file_sensor: Some(dataplane.programs.choice.files),
            skipped: self.skipped,
            maps: maps.collect(),
            sandboxes: sandboxes.collect(),
            ..Health::default()
        }
    }
}
