//! How the monitor itself is doing, for the metrics.

use std::time::Duration;

use monitor_common::records::RING_BYTES;
use sandwatch_core::model::Time;
use sandwatch_export::{Health, MapUse, SandboxHealth};

use super::{dataplane::Dataplane, sandboxes::Sandboxes};

/// Counting takes a syscall for each process, and one for each sandbox.
const COUNT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Gauges {
    processes: usize,
    skipped: u64,
    next_count: Time,
}

impl Gauges {
    /// Refreshes the counts that are costly to take, if that is due.
    pub fn count(&mut self, now: Time, dataplane: &Dataplane, sandboxes: &Sandboxes) {
        if now < self.next_count {
            return;
        }
        self.next_count = now + COUNT_INTERVAL;
        self.processes = dataplane.maps.processes.keys().len();
        self.skipped = dataplane.programs.skipped();
        for sandbox in sandboxes.values() {
            sandbox.enforcement.check_frozen();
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
        let capacity = &dataplane.programs.capacity;
        let grants = sandboxes.values().map(|it| it.enforcement.gate.grant_count()).sum();
        let mut maps = vec![
            ("processes", self.processes, capacity.processes),
            ("grants", grants, capacity.grants),
            ("addresses", dataplane.egress.addresses.range_count(), capacity.ranges),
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
            frozen: sandbox.enforcement.was_frozen.get(),
            unprotected: sandbox.enforcement.unprotected.is_some(),
            has_harness: sandbox.state.engine().has_harness(),
        });
        Health {
            ring_fill: f64::from(u32::try_from(unread).unwrap_or(0)) / f64::from(RING_BYTES),
            file_sensor: Some(dataplane.programs.choice.files),
            skipped: self.skipped,
            maps: maps.collect(),
            sandboxes: sandboxes.collect(),
            ..Health::default()
        }
    }
}
