//! Keeps the kernel's leases in step with what one sandbox's open calls are granted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use monitor_common::maps::{Lease, LeaseKey, Stops, effect};

use super::{
    names::{self, nanos},
    warn,
};
use crate::kernel::{EgressMaps, Key};

/// How long a lease outlasts a monitor that has died or hangs.
const TERM: Duration = Duration::from_secs(10);
/// Shorter, since a process that is stopped with no monitor stays so.
const STOPS_TERM: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// A sender may exit with data still queued, which has this long to get out.
const DRAIN: Duration = Duration::from_secs(2);

/// What the open calls need. Lineages go by the kernel's mark, which is 0 for the harness.
#[derive(Clone, Default, PartialEq)]
pub struct Wanted {
    pub table: u32,
    /// For each lineage, a mask of the policy's call lists.
    pub lists: BTreeMap<u64, u64>,
    /// None if no exec is to be stopped; else whether executors' children are too.
    pub stops: Option<bool>,
    /// The children of a harness are stopped at each exec, whatever `stops` says.
    pub checks_commands: bool,
}

pub struct Leases {
    maps: Arc<EgressMaps>,
    sandbox: Key,
    pub(super) wanted: Wanted,
    /// The lists that a lineage has lost, and when their flows end.
    draining: BTreeMap<u64, (u64, u64)>,
    written: BTreeSet<(u64, u32)>,
    next_renewal: u64,
}

impl Leases {
    pub(super) fn new(maps: Arc<EgressMaps>, sandbox: Key) -> Self {
        let (wanted, draining, written) = Default::default();
        Self { maps, sandbox, wanted, draining, written, next_renewal: 0 }
    }

    /// The lists whose flows may go on.
    pub fn flowing(&self, lineage: u64) -> u64 {
        self.wanted.lists.get(&lineage).unwrap_or(&0)
            | self.draining.get(&lineage).map_or(0, |it| it.0)
    }

    /// Whether anything in the kernel must be renewed or ended in time.
    pub fn is_in_use(&self) -> bool {
        !self.written.is_empty() || self.wanted.stops.is_some()
    }

    /// The leases are in the kernel when this returns.
    pub(super) fn set(&mut self, wanted: Wanted, now: u64) {
        let old = std::mem::replace(&mut self.wanted, wanted);
        if old.table == self.wanted.table {
            for (lineage, had) in old.lists {
                let lost = had & !self.wanted.lists.get(&lineage).unwrap_or(&0);
                if lost != 0 {
                    let (lists, ends) = self.draining.entry(lineage).or_default();
                    (*lists, *ends) = (*lists | lost, now + nanos(DRAIN));
                }
            }
        } else {
            // Another table numbers its lists anew, and its reload ends the flows.
            self.draining.clear();
        }
        self.write(now);
    }

    /// Renews the leases when due. Returns whether some flows have had their time to drain, and must now be ended.
    pub fn renew(&mut self) -> bool {
        let (now, before) = (names::now(), self.draining.len());
        self.draining.retain(|_, (_, ends)| *ends > now);
        let has_drained = self.draining.len() < before;
        if has_drained
            || ((self.is_in_use() || self.wanted.checks_commands) && now >= self.next_renewal)
        {
            self.write(now);
        }
        has_drained
    }

    pub(super) fn close(&mut self) {
        (self.wanted, self.draining) = Default::default();
        self.write(0);
    }

    fn write(&mut self, now: u64) {
        let (sandbox, table, maps) = (self.sandbox, self.wanted.table, &self.maps);
        let holders = self.wanted.lists.keys().chain(self.draining.keys());
        let holders: BTreeSet<_> = holders.map(|lineage| (*lineage, table)).collect();
        for &(lineage, table) in &holders {
            let lease = Lease {
                expires: now + nanos(TERM),
                open: effect::of_lists(*self.wanted.lists.get(&lineage).unwrap_or(&0)),
                flowing: effect::of_lists(self.flowing(lineage)),
            };
            let stored = maps.leases.insert(LeaseKey { lineage, sandbox, table }, lease, 0);
            warn(stored.context("the kernel's table of calls' grants is full"));
        }
        for &(lineage, table) in self.written.difference(&holders) {
            let _ = maps.leases.remove(LeaseKey { lineage, sandbox, table });
        }
        let stops = match self.wanted.stops {
            Some(has_executors) => Some((STOPS_TERM, has_executors.into(), 0)),
            None => self.wanted.checks_commands.then_some((TERM, 0, 1)),
        };
        if let Some((term, has_executors, spares_unmarked)) = stops {
            let stops = Stops { expires: now + nanos(term), has_executors, spares_unmarked };
            let stored = maps.stops.insert(sandbox, stops, 0);
            warn(stored.context("can't stop new commands at their exec"));
        } else {
            let _ = maps.stops.remove(sandbox);
        }
        (self.written, self.next_renewal) = (holders, now + nanos(RENEW_EVERY));
    }
}
