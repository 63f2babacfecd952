//! The maps of leases, which give one call's processes egress, and of stops at exec.

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use monitor_common::maps::{Lease, LeaseKey, Stops};

use super::{
    Key,
    maps::{Plain, take},
};

pub struct LeaseMaps {
    leases: HashMap<MapData, Plain<LeaseKey>, Plain<Lease>>,
    stops: HashMap<MapData, Key, Plain<Stops>>,
}

impl LeaseMaps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self { leases: take(object, "LEASES")?, stops: take(object, "STOPS")? })
    }

    pub fn set(&mut self, key: LeaseKey, lease: Lease) -> Result<()> {
        let stored = self.leases.insert(Plain(key), Plain(lease), 0);
        stored.context("the kernel's table of calls' grants is full")
    }

    pub fn remove(&mut self, key: LeaseKey) {
        let _ = self.leases.remove(&Plain(key));
    }

    pub(crate) fn set_stops(&mut self, sandbox: Key, stops: Option<Stops>) -> Result<()> {
        let Some(stops) = stops else {
            let _ = self.stops.remove(&sandbox);
            return Ok(());
        };
        self.stops.insert(sandbox, Plain(stops), 0).context("can't stop new commands at their exec")
    }

    /// Removes what has lapsed by `now`, as an earlier daemon's entries do.
    pub fn sweep(&mut self, now: u64) {
        for (key, _) in
            self.leases.iter().flatten().filter(|it| it.1.0.expires < now).collect::<Vec<_>>()
        {
            let _ = self.leases.remove(&key);
        }
        for (key, _) in
            self.stops.iter().flatten().filter(|it| it.1.0.expires < now).collect::<Vec<_>>()
        {
            let _ = self.stops.remove(&key);
        }
    }
}
