//! What the sandbox's lookups have answered, and the grants that follow from it.

mod answers;
mod grants;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use monitor_common::maps::{
    Grant, GrantKey, Grants, NAME_KEY_BYTES, NameKey, SHORT_NAME_BYTES, ShortNameKey, effect,
};
use rustix::time::{ClockId, clock_gettime};
use sandwatch_core::policy::{NameGrant, Policy, Resolved, Who, is_private};

use super::{
    HOOK_TIME, Rules,
    table::{bit, treatment_bit},
};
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
    /// Has a client that names `short` on this address judged as if it had named `whole`.
    fn abbreviate(&self, addr: IpAddr, short: &str, whole: &str) -> Result<()>;
}

/// One sandbox's part of the kernel's map.
impl Store for (Arc<EgressMaps>, Key) {
    fn set(&self, table: u32, addr: IpAddr, grants: Grants) -> Result<()> {
        self.0.grants.insert(GrantKey { sandbox: self.1, table, addr: words_of(addr) }, grants, 0)
    }

    fn remove(&self, table: u32, addr: IpAddr) -> Result<()> {
        self.0.grants.remove(GrantKey { sandbox: self.1, table, addr: words_of(addr) })
    }

    fn abbreviate(&self, addr: IpAddr, short: &str, whole: &str) -> Result<()> {
        let key =
            ShortNameKey { sandbox: self.1, addr: words_of(addr), name: padded(short.bytes()) };
        self.0.short_names.insert(
            key,
            NameKey { table: 0, name: padded::<NAME_KEY_BYTES>(whole.bytes().rev()) },
            0,
        )
    }
}

fn padded<const N: usize>(mut bytes: impl Iterator<Item = u8>) -> [u8; N] {
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

/// An address, a name that led to it, and when its TTL ends.
pub type SavedAnswer = (IpAddr, Arc<str>, u64);
const MAX_SAVED_ANSWERS: usize = 512;

/// The names that `/etc/hosts` gives each address.
pub type Hosts = BTreeMap<IpAddr, Vec<String>>;
/// When the grants of those names expire.
const NEVER: u64 = u64::MAX;

pub struct Names {
    /// The resolvers' search domains.
    pub search: BTreeSet<String>,
    hosts: Hosts,
    pub policy: Option<Arc<Policy>>,
    table: Table,
    cache: AnswerCache,
    /// The call lists that each lineage holds.
    pub leased: BTreeMap<u64, u64>,
}

impl Names {
    pub fn new(store: impl Store + 'static, rules: &Rules, capacity: usize) -> Self {
        let table = Table::new(Arc::new(store), rules.table, capacity);
        let (cache, leased, search, hosts) = Default::default();
        Self { search, hosts, policy: rules.policy.clone(), table, cache, leased }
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
                let wanted = grants(policy, &name, self.resolved(&name), addr, ends);
                outcome = outcome.and(self.table.grant(addr, &wanted, now));
                // On a shared public address, a name with a dot may be another site's.
                let is_own = |it: &&str| {
                    it.len() < SHORT_NAME_BYTES && (is_private(addr) || !it.contains('.'))
                };
                for short in self.short_forms(&name).filter(is_own).filter(|_| !wanted.is_empty()) {
                    outcome = outcome.and(self.table.store.abbreviate(addr, short, &name));
                }
            }
            let slots = self.table.slots(addr);
            let backs_a_grant = |answer: &Answer| {
                slots.iter().any(|slot| slot.expires == answer.ends.saturating_add(grace))
            };
            self.cache.note(addr, &name, ends, asker, backs_a_grant);
        }
        outcome
    }

    /// The names that a search domain completes to this one.
    fn short_forms<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let starts =
            self.search.iter().filter_map(|domain| name.strip_suffix(domain)?.strip_suffix('.'));
        starts.filter(|it| !it.ends_with('\\'))
    }

    pub fn resolved(&self, name: &str) -> Resolved {
        if self.short_forms(name).next().is_some() { Resolved::Locally } else { Resolved::Publicly }
    }

    /// Replaces what `/etc/hosts` has opened.
    pub fn set_hosts(&mut self, hosts: Hosts) -> Result<()> {
        self.hosts = hosts;
        let addresses: BTreeSet<_> =
            self.table.expiring_at(NEVER).chain(self.hosts.keys().copied()).collect();
        addresses.into_iter().try_for_each(|addr| self.rebuild(addr))
    }

    /// When an answer's grants expire. None if it has none.
    pub fn expiry_of(&self, name: &str, addr: IpAddr) -> Option<u64> {
        let answer = self.cache.of(addr).iter().find(|it| *it.name == *name)?;
        Some(
            grants(self.policy.as_ref()?, name, self.resolved(name), addr, answer.ends)
                .first()?
                .expires,
        )
    }

    /// Suspends an answer while its name no longer has the address, or restores it.
    pub fn confirm(&mut self, name: &str, addr: IpAddr, is_current: bool) -> Result<()> {
        if self.cache.set_stale(addr, name, !is_current) { self.rebuild(addr) } else { Ok(()) }
    }

    /// What `policy` grants on an address, the longest first. Expired answers count too, for the flows that they opened.
    fn grants_on(&self, addr: IpAddr, policy: &Policy) -> Vec<Vec<Grant>> {
        let listed = self.hosts.get(&addr).into_iter().flatten();
        let mut all: Vec<_> =
            listed.map(|it| grants(policy, it, Resolved::ByHostsFile, addr, NEVER)).collect();
        let answers = self.cache.of(addr).iter().filter(|it| !it.is_stale);
        all.extend(
            answers.map(|it| grants(policy, &it.name, self.resolved(&it.name), addr, it.ends)),
        );
        all.retain(|it| !it.is_empty());
        all.sort_by_key(|it| Reverse(it[0].expires));
        all
    }

    fn rebuild(&mut self, addr: IpAddr) -> Result<()> {
        let wanted = self.policy.as_ref().map(|it| self.grants_on(addr, it)).unwrap_or_default();
        self.table.replace(addr, &wanted, now())
    }

    /// What does not fit is left out, oldest first: the sandbox must not be able to hold a reload up by making lookups.
    fn fill(&self, table: &mut Table, policy: &Policy) -> Result<()> {
        let addresses: BTreeSet<_> =
            self.cache.addresses().chain(self.hosts.keys().copied()).collect();
        let mut all: Vec<_> =
            addresses.into_iter().map(|it| (it, self.grants_on(it, policy))).collect();
        all.sort_by_key(|(_, wanted)| Reverse(wanted.first().map(|it| it[0].expires)));
        // At time 0 nothing has expired, so nothing is evicted.
        all.iter().try_for_each(|(addr, wanted)| match table.replace(*addr, wanted, 0) {
            Err(error) if error.is::<Full>() => Ok(()),
            other => other,
        })
    }

    /// The name by which a process most likely knows an address: its own lookup, or else its lineage's, or
    /// else anyone's. Among equals it is the latest that the policy allows on this port.
    pub fn name_of(&self, addr: IpAddr, port: u16, process: u64, lineage: u64) -> Option<String> {
        let addr = addr.to_canonical();
        let closest = self.cache.closest(addr, process, lineage);
        let opens = |name: &str, resolved| {
            let mut grants = self.policy.iter().flat_map(|it| it.name_grants(name, addr, resolved));
            grants.any(|it| it.ports.contains(&port))
        };
        let opens_port = |answer: &&&Answer| opens(&answer.name, self.resolved(&answer.name));
        let chosen = if closest.len() > 1 { closest.iter().find(opens_port) } else { None };
        chosen.or(closest.first()).map(|answer| answer.name.to_string()).or_else(|| {
            let listed = self.hosts.get(&addr)?;
            // Loopback has many names, which say nothing of a connection that none of them opened.
            let first = listed.first().filter(|_| !addr.is_loopback());
            listed.iter().find(|it| opens(it, Resolved::ByHostsFile)).or(first).cloned()
        })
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
        let filled = policy.iter().try_for_each(|policy| self.fill(&mut table, policy));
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

fn grants(
    policy: &Policy,
    name: &str,
    resolved: Resolved,
    addr: IpAddr,
    ttl_ends: u64,
) -> Vec<Grant> {
    let expires = ttl_ends.saturating_add(nanos(policy.dns_grace()));
    let mut grants: Vec<Grant> = Vec::new();
    for NameGrant { ports, effect, treatment } in policy.name_grants(name, addr, resolved) {
        let ((first_port, last_port), effect) = (ports.into_inner(), bit(effect));
        let treatment = treatment.map_or(0, treatment_bit);
        let is_alike = |it: &&mut Grant| {
            (it.first_port, it.last_port, it.treatment) == (first_port, last_port, treatment)
        };
        // Many calls' lists may name one host, and an address has few slots.
        match grants.iter_mut().find(is_alike) {
            Some(grant) => grant.effect |= effect,
            None => grants.push(Grant { expires, effect, first_port, last_port, treatment }),
        }
    }
    grants
}

#[cfg(test)]
mod tests;
