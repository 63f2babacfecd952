//! What the sandbox's lookups have answered, and the grants that follow from it.

mod answers;
mod grants;

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use monitor_common::maps::{Grant, GrantKey, Grants, effect};
use rustix::time::{ClockId, clock_gettime};
use sandwatch_core::policy::{Policy, Who};

use super::{HOOK_TIME, Rules, table::bit};
use crate::kernel::{EgressMaps, Key, address_of, words_of};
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
pub trait Store: Send + Sync {
    fn set(&self, table: u32, addr: IpAddr, grants: Grants) -> Result<()>;
    fn remove(&self, table: u32, addr: IpAddr) -> Result<()>;
}

/// One sandbox's part of the kernel's map.
impl Store for (Arc<EgressMaps>, Key) {
    fn set(&self, table: u32, addr: IpAddr, grants: Grants) -> Result<()> {
        self.0.grants.insert(GrantKey { sandbox: self.1, table, addr: words_of(addr) }, grants, 0)
    }

    fn remove(&self, table: u32, addr: IpAddr) -> Result<()> {
        self.0.grants.remove(GrantKey { sandbox: self.1, table, addr: words_of(addr) })
    }
}

/// An address, a name that led to it, and when its TTL ends.
pub type SavedAnswer = (IpAddr, Arc<str>, u64);
const MAX_SAVED_ANSWERS: usize = 512;

pub struct Names {
    pub policy: Option<Arc<Policy>>,
    table: Table,
    cache: AnswerCache,
    /// The call lists that each lineage holds.
    pub leased: BTreeMap<u64, u64>,
}

impl Names {
    pub fn new(store: impl Store + 'static, rules: &Rules, capacity: usize) -> Self {
        let table = Table::new(Arc::new(store), rules.table, capacity);
        let (cache, leased) = Default::default();
        Self { policy: rules.policy.clone(), table, cache, leased }
    }

    /// Takes over grants that are in the kernel already, and the answers that were saved with them.
    pub fn inherit(&mut self, grants: Vec<(GrantKey, Grants)>, answers: Vec<SavedAnswer>) {
        for (key, slots) in grants {
            let used = slots.into_iter().filter(|slot| slot.effect != 0);
            self.table.note(address_of(key.addr), used.collect());
        }
        for (addr, name, ends) in answers {
            self.cache.note(addr, &name, ends, (0, 0), |_| true);
        }
    }

    /// The answers that last longest, the longest last.
    pub fn latest(&self) -> Vec<SavedAnswer> {
        let mut latest: Vec<_> = self.cache.latest().take(MAX_SAVED_ANSWERS).collect();
        latest.reverse();
        latest
    }

    pub fn grant_count(&self) -> usize {
        self.table.len()
    }

    /// Removes every grant. An answer that is still on its way makes none.
    pub fn close(&mut self) {
        self.policy = Rules::closed().policy;
        self.table.close();
    }

    /// Records an answer's addresses, each with its TTL. Their grants are in the kernel when this returns. `asker` is a
    /// process and its lineage.
    pub fn learn(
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
                outcome = outcome.and(self.table.grant(addr, &wanted, now));
            }
            let slots = self.table.slots(addr);
            let backs_a_grant = |answer: &Answer| {
                slots.iter().any(|slot| slot.expires == answer.ends.saturating_add(grace))
            };
            self.cache.note(addr, &name, ends, asker, backs_a_grant);
        }
        outcome
    }

    /// The name by which a process most likely knows an address: its own lookup, or else its lineage's, or
    /// else anyone's. Among equals it is the latest that the policy allows on this port.
    pub fn name_of(&self, addr: IpAddr, port: u16, process: u64, lineage: u64) -> Option<String> {
        let addr = addr.to_canonical();
        let closest = self.cache.closest(addr, process, lineage);
        let opens_port = |answer: &&&Answer| {
            let grants = self.policy.iter().flat_map(|p| p.name_grants(&answer.name, addr));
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
        self.table.slots(addr.to_canonical()).iter().any(|grant| {
            (grant.first_port..=grant.last_port).contains(&port) && grant.effect & usable != 0
        })
    }

    /// Fills `table` with what `policy` grants for every remembered answer, calls `flip` to put it in force,
    /// and empties the old one. On error nothing changes.
    pub fn reload(
        &mut self,
        policy: Option<Arc<Policy>>,
        table: u32,
        flip: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if table == self.table.id {
            return flip().map(|()| self.policy = policy);
        }
        let mut table = self.table.sibling(table);
        let filled = policy.iter().try_for_each(|policy| fill(&mut table, &self.cache, policy));
        let outcome = filled.and_then(|()| flip());
        if outcome.is_ok() {
            std::mem::swap(&mut self.table, &mut table);
            self.policy = policy;
            if table.len() > 0 {
                std::thread::sleep(HOOK_TIME);
            }
        }
        table.close();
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
fn fill(table: &mut Table, cache: &AnswerCache, policy: &Policy) -> Result<()> {
    let mut answers: Vec<_> = cache.all().collect();
    answers.sort_unstable_by_key(|(_, answer)| Reverse(answer.ends));
    for (addr, answer) in answers {
        // At time 0 nothing has expired, so nothing is evicted.
        match table.grant(addr, &grants(policy, &answer.name, addr, answer.ends), 0) {
            Err(error) if !error.is::<Full>() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
