//! What the sandbox's lookups have answered, and the grants that follow from it.

mod answers;
mod grants;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use monitor_common::maps::{Grant, Grants, effect};
use rustix::time::{ClockId, clock_gettime};
use sandwatch_core::policy::{Policy, Who};

use super::{HOOK_TIME, Rules, lock, table::bit};
use crate::kernel::{GrantMap, Key};
use answers::{Answer, AnswerCache};
use grants::{Full, Table};

/// `CLOCK_BOOTTIME` in nanoseconds, which the kernel's hooks go by.
pub(super) fn now() -> u64 {
    nanos(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
}

pub(super) fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Where grants take effect.
trait Store: Send {
    fn set(&mut self, table: u32, addr: IpAddr, grants: Grants) -> Result<()>;
    fn remove(&mut self, table: u32, addr: IpAddr) -> Result<()>;
}

/// One sandbox's part of the kernel's map.
type Share = (Arc<Mutex<GrantMap>>, Key);

impl Store for Share {
    fn set(&mut self, table: u32, addr: IpAddr, grants: Grants) -> Result<()> {
        lock(&self.0).set(self.1, table, addr, grants)
    }

    fn remove(&mut self, table: u32, addr: IpAddr) -> Result<()> {
        lock(&self.0).remove(self.1, table, addr)
    }
}

/// An address, a name that led to it, and when its TTL ends.
pub type SavedAnswer = (IpAddr, Arc<str>, u64);
const MAX_SAVED_ANSWERS: usize = 512;

#[derive(Clone)]
pub struct Names(Arc<Mutex<State>>);

struct State {
    store: Box<dyn Store>,
    policy: Option<Arc<Policy>>,
    table: Table,
    cache: AnswerCache,
    /// The call lists that each lineage holds.
    leased: BTreeMap<u64, u64>,
}

impl Names {
    pub fn new(share: Share, rules: &Rules, capacity: usize) -> Self {
        Self::on(Box::new(share), rules.policy.clone(), Table::new(rules.table, capacity))
    }

    /// Takes over grants that are in the kernel already.
    pub fn inherit(&self, grants: Vec<(IpAddr, Grants)>) {
        let mut state = self.lock();
        for (addr, slots) in grants {
            state.table.note(addr, slots.into_iter().filter(|slot| slot.effect != 0).collect());
        }
    }

    pub fn recall(&self, answers: Vec<SavedAnswer>) {
        let mut state = self.lock();
        for (addr, name, ends) in answers {
            state.cache.note(addr, &name, ends, (0, 0), |_| true);
        }
    }

    pub fn latest(&self, may_keep: impl Fn(&str) -> bool) -> Vec<SavedAnswer> {
        let latest: Vec<_> = self.lock().cache.latest().take(MAX_SAVED_ANSWERS).collect();
        latest.into_iter().rev().filter(|(_, name, _)| may_keep(name)).collect()
    }

    pub fn grant_count(&self) -> usize {
        self.lock().table.len()
    }

    /// Removes every grant. An answer that is still on its way makes none.
    pub fn close(&self) {
        let state = &mut *self.lock();
        state.policy = Rules::closed().policy;
        std::mem::replace(&mut state.table, Table::new(0, 0)).clear(&mut *state.store);
    }

    fn on(store: Box<dyn Store>, policy: Option<Arc<Policy>>, table: Table) -> Self {
        let (cache, leased) = Default::default();
        Self(Arc::new(Mutex::new(State { store, policy, table, cache, leased })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub(super) fn policy(&self) -> Option<Arc<Policy>> {
        self.lock().policy.clone()
    }

    pub(super) fn set_leased(&self, leased: &BTreeMap<u64, u64>) {
        self.lock().leased.clone_from(leased);
    }

    pub(super) fn leased(&self, lineage: u64) -> u64 {
        self.lock().leased.get(&lineage).copied().unwrap_or(0)
    }

    /// Records an answer's addresses, each with its TTL. Their grants are in the kernel when this returns.
    pub(super) fn learn(
        &self,
        name: &str,
        addrs: &[(IpAddr, Duration)],
        process: u64,
        lineage: u64,
    ) -> Result<()> {
        self.lock().learn(name, addrs, (process, lineage), now())
    }

    /// The name by which a process most likely knows an address: its own lookup, or else its lineage's, or
    /// else anyone's. Among equals it is the latest that the policy allows on this port.
    pub fn name_of(&self, addr: IpAddr, port: u16, process: u64, lineage: u64) -> Option<String> {
        let (state, addr) = (self.lock(), addr.to_canonical());
        let closest = state.cache.closest(addr, process, lineage);
        let opens_port = |answer: &&&Answer| {
            let grants = state.policy.iter().flat_map(|p| p.name_grants(&answer.name, addr));
            grants.into_iter().any(|(ports, _)| ports.contains(&port))
        };
        let chosen = if closest.len() > 1 { closest.iter().find(opens_port) } else { None };
        chosen.or(closest.first()).map(|answer| answer.name.to_string())
    }

    /// Whether a grant, expired or not, lets a flow that is open go on.
    pub fn keeps_open(&self, addr: IpAddr, port: u16, who: Who) -> bool {
        let usable = effect::ALLOW
            | match who {
                Who::Harness => effect::ALLOW_HARNESS,
                Who::Tool => 0,
                Who::Call(lists) => effect::of_lists(lists),
            };
        self.lock().table.slots(addr.to_canonical()).iter().any(|grant| {
            (grant.first_port..=grant.last_port).contains(&port) && grant.effect & usable != 0
        })
    }

    /// Fills `table` with what `policy` grants for every remembered answer, calls `flip` to put it in force,
    /// and empties the old one. On error nothing changes.
    pub fn reload(
        &self,
        policy: Option<Arc<Policy>>,
        table: u32,
        flip: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let state = &mut *self.lock();
        if table == state.table.id {
            return flip().map(|()| state.policy = policy);
        }
        let mut table = Table::new(table, state.table.capacity);
        let filled =
            policy.iter().try_for_each(|it| fill(&mut table, &mut *state.store, &state.cache, it));
        let outcome = filled.and_then(|()| flip());
        if outcome.is_ok() {
            std::mem::swap(&mut state.table, &mut table);
            state.policy = policy;
            if table.len() > 0 {
                std::thread::sleep(HOOK_TIME);
            }
        }
        table.clear(&mut *state.store);
        outcome
    }
}

impl State {
    fn learn(
        &mut self,
        name: &str,
        addrs: &[(IpAddr, Duration)],
        asker: (u64, u64),
        now: u64,
    ) -> Result<()> {
        let name = Arc::from(name);
        let mut outcome = Ok(());
        for (addr, ttl) in addrs {
            let (addr, ends) = (addr.to_canonical(), now.saturating_add(nanos(*ttl)));
            let grace = self.policy.as_ref().map_or(0, |policy| nanos(policy.dns_grace()));
            if let Some(policy) = &self.policy {
                let wanted = grants(policy, &name, addr, ends);
                outcome = outcome.and(self.table.grant(&mut *self.store, addr, &wanted, now));
            }
            let slots = self.table.slots(addr);
            let backs_a_grant = |answer: &Answer| {
                slots.iter().any(|slot| slot.expires == answer.ends.saturating_add(grace))
            };
            self.cache.note(addr, &name, ends, asker, backs_a_grant);
        }
        outcome
    }
}

fn grants(policy: &Policy, name: &str, addr: IpAddr, ttl_ends: u64) -> Vec<Grant> {
    let expires = ttl_ends.saturating_add(nanos(policy.dns_grace()));
    let mut grants: Vec<Grant> = Vec::new();
    for (ports, granted) in policy.name_grants(name, addr) {
        let ((first_port, last_port), effect) = (ports.into_inner(), bit(granted));
        // Many calls' lists may name one host, and an address has few slots.
        match grants.iter_mut().find(|it| (it.first_port, it.last_port) == (first_port, last_port))
        {
            Some(grant) => grant.effect |= effect,
            None => grants.push(Grant { expires, effect, first_port, last_port, unused: 0 }),
        }
    }
    grants
}

/// Expired answers count too, for the flows that they opened. What does not fit is left out, oldest first:
/// the sandbox must not be able to hold a reload up by making lookups.
fn fill(
    table: &mut Table,
    store: &mut dyn Store,
    cache: &AnswerCache,
    policy: &Policy,
) -> Result<()> {
    let mut answers: Vec<_> = cache.all().collect();
    answers.sort_unstable_by_key(|(_, answer)| Reverse(answer.ends));
    for (addr, answer) in answers {
        // At time 0 nothing has expired, so nothing is evicted.
        match table.grant(store, addr, &grants(policy, &answer.name, addr, answer.ends), 0) {
            Err(error) if !error.is::<Full>() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
