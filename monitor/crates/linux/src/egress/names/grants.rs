//! One table's entries in the kernel's map of grants. Expired ones stay until their room is needed, since
//! they vouch for the flows that they opened.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use monitor_common::maps::{GRANT_SLOTS, Grant, Grants};

use super::Store;

#[derive(Debug, thiserror::Error)]
pub enum Full {
    #[error(
        "the grant map is full: names hold {0} addresses open; lower `[dns] grace`, or allow a range"
    )]
    Map(usize),
    #[error(
        "the grants for {0} are full: names can open {GRANT_SLOTS} port ranges on one address; merge some"
    )]
    Address(IpAddr),
}

pub struct Table {
    pub store: Arc<dyn Store>,
    pub id: u32,
    capacity: usize,
    entries: HashMap<IpAddr, Vec<Grant>>,
    by_expiry: BTreeSet<(u64, IpAddr)>,
}

fn expiry(slots: &[Grant]) -> u64 {
    slots.iter().map(|slot| slot.expires).max().unwrap_or(0)
}

impl Table {
    pub fn new(store: Arc<dyn Store>, id: u32, capacity: usize) -> Self {
        Self { store, id, capacity, entries: HashMap::new(), by_expiry: BTreeSet::new() }
    }

    /// An empty table in the same store.
    pub fn sibling(&self, id: u32) -> Self {
        Self::new(Arc::clone(&self.store), id, self.capacity)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn slots(&self, addr: IpAddr) -> &[Grant] {
        self.entries.get(&addr).map_or(&[], Vec::as_slice)
    }

    /// Adds all of `wanted`, or none. No grant is cut short.
    pub fn grant(&mut self, addr: IpAddr, wanted: &[Grant], now: u64) -> Result<()> {
        self.set(addr, merge(self.slots(addr), wanted, now).ok_or(Full::Address(addr))?, now)
    }

    /// Gives an address the first of `wanted` that fit, in place of all that it had.
    pub fn replace(&mut self, addr: IpAddr, wanted: &[Vec<Grant>], now: u64) -> Result<()> {
        let slots =
            wanted.iter().fold(Vec::new(), |slots, more| merge(&slots, more, 0).unwrap_or(slots));
        self.set(addr, slots, now)
    }

    /// The addresses whose last grant expires at this time.
    pub fn expiring_at(&self, time: u64) -> impl Iterator<Item = IpAddr> {
        self.by_expiry.iter().rev().take_while(move |it| it.0 >= time).map(|it| it.1)
    }

    fn set(&mut self, addr: IpAddr, slots: Vec<Grant>, now: u64) -> Result<()> {
        let old = self.slots(addr);
        if slots == old {
            return Ok(());
        }
        if slots.is_empty() {
            self.by_expiry.remove(&(expiry(old), addr));
            self.entries.remove(&addr);
            return self.store.remove(self.id, addr).with_context(|| format!("can't close {addr}"));
        }
        if old.is_empty() && self.entries.len() >= self.capacity {
            let oldest = self.by_expiry.first().copied().filter(|(expires, _)| *expires < now);
            let (_, evicted) = oldest.ok_or(Full::Map(self.capacity))?;
            self.store.remove(self.id, evicted).context("can't remove an expired grant")?;
            self.by_expiry.pop_first();
            self.entries.remove(&evicted);
        }
        let mut value = Grants::zeroed();
        value[..slots.len()].copy_from_slice(&slots);
        self.store.set(self.id, addr, value).with_context(|| format!("can't grant {addr}"))?;
        self.note(addr, slots);
        Ok(())
    }

    /// Records what the kernel holds for an address.
    pub fn note(&mut self, addr: IpAddr, slots: Vec<Grant>) {
        self.by_expiry.remove(&(expiry(self.slots(addr)), addr));
        self.by_expiry.insert((expiry(&slots), addr));
        self.entries.insert(addr, slots);
    }

    /// Removes every grant, and leaves no room for more.
    pub fn close(&mut self) {
        self.capacity = 0;
        self.by_expiry.clear();
        for (addr, _) in self.entries.drain() {
            // What stays behind opens nothing, since the table is not in force.
            if let Err(error) = self.store.remove(self.id, addr) {
                tracing::debug!("can't remove the grants for {addr}: {error:#}");
            }
        }
    }
}

fn merge(old: &[Grant], wanted: &[Grant], now: u64) -> Option<Vec<Grant>> {
    let mut slots = old.to_vec();
    let what = |grant: &Grant| (grant.first_port, grant.last_port, grant.effect, grant.treatment);
    for grant in wanted {
        match slots.iter_mut().find(|slot| what(slot) == what(grant)) {
            Some(slot) => slot.expires = slot.expires.max(grant.expires),
            None => slots.push(*grant),
        }
    }
    while slots.len() > GRANT_SLOTS {
        let expired = slots.iter().enumerate().filter(|(_, slot)| slot.expires < now);
        let (oldest, _) = expired.min_by_key(|(_, slot)| slot.expires)?;
        slots.remove(oldest);
    }
    Some(slots)
}
