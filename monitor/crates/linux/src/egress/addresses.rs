//! Keeps the kernel's rules for addresses and names in step with the policies.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Context, Result};
use monitor_common::maps::{
    AddressKey, LocalKey, NAME_KEY_BYTES, NameKey, PortKey, Sandbox, TREATMENTS, mode, sandbox_flag,
};
use sandwatch_core::{
    harness::Specs,
    policy::{Mode, Policy},
};

use super::table::Table;
use crate::kernel::{EgressMaps, address_of, words_of};

const TOO_MANY: &str = "the policy's egress rules do not fit the kernel's maps";
/// How much of a key comes before its port, or its address in IPv6 form.
const KEY_BITS: u32 = 64;

pub struct Addresses {
    maps: Arc<EgressMaps>,
    /// The tables that this process has written, each with its number of ranges.
    tables: HashMap<u32, usize>,
    /// By network namespace.
    local: HashMap<u64, HashSet<IpAddr>>,
}

/// A policy whose address rules are in the kernel. The default is to have none.
#[derive(Clone, Default)]
pub struct Rules {
    pub table: u32,
    pub policy: Option<Arc<Policy>>,
}

impl Rules {
    /// Rules that allow nothing.
    pub fn closed() -> Self {
        Self { table: 0, policy: Some(Arc::new(Policy::empty(Specs::default()))) }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.policy.as_ref().map(|policy| policy.mode())
    }

    pub fn settings(&self) -> Sandbox {
        let mode = match self.mode() {
            None => mode::OPEN,
            Some(Mode::Audit) => mode::AUDIT,
            Some(Mode::Enforce) => mode::ENFORCE,
        };
        let limits_inbound = self.policy.as_ref().is_some_and(|it| it.limits_inbound).into();
        let flags = self.policy.as_ref().filter(|_| mode == mode::ENFORCE).map_or(0, |policy| {
            let gated = if policy.gates_calls() { sandbox_flag::GATED } else { 0 };
            gated | if policy.files().confines() { sandbox_flag::JAILED } else { 0 }
        });
        Sandbox { mode, limits_inbound, table: self.table, flags, ..Sandbox::default() }
    }
}

/// A table is numbered by its content, so a restart or a reload that changes no rule disturbs no grant or flow.
fn number(policy: &Policy, rules: &Table) -> u32 {
    let mut hasher = DefaultHasher::new();
    let sets: Vec<_> = rules.port_sets.iter().map(|it| &it.effects).collect();
    (&rules.ranges, sets, policy.dns_grace()).hash(&mut hasher);
    for entry in policy.entries() {
        (&entry.endpoint, entry.effect).hash(&mut hasher);
    }
    u32::try_from(hasher.finish() >> 32).unwrap_or_default().max(1)
}

impl Addresses {
    pub(super) fn new(maps: Arc<EgressMaps>) -> Self {
        let mut local: HashMap<_, HashSet<_>> = HashMap::new();
        for LocalKey { netns, addr } in maps.local.keys() {
            local.entry(netns).or_default().insert(address_of(addr));
        }
        Self { maps, tables: HashMap::new(), local }
    }

    pub(super) fn stage(&mut self, policy: Option<Arc<Policy>>) -> Result<Rules> {
        let Some(policy) = policy else { return Ok(Rules::default()) };
        let mut rules = Table::compile(&policy.address_rules);
        let table = number(&policy, &rules);
        if !self.tables.contains_key(&table) {
            rules.add_names(&policy);
            self.write(table, &rules).context(TOO_MANY)?;
            self.tables.insert(table, rules.ranges.len());
        }
        Ok(Rules { table, policy: Some(policy) })
    }

    fn write(&mut self, table: u32, rules: &Table) -> Result<()> {
        let sets = (0..).zip(&rules.port_sets);
        for (set, blocks) in
            sets.flat_map(|(n, it)| [(n, &it.effects), (n | TREATMENTS, &it.treatments)])
        {
            for block in blocks {
                let key = PortKey { table, set, port: block.first.to_be_bytes(), unused: [0; 2] };
                self.maps.ports.insert(key, KEY_BITS + u32::from(block.bits), block.effects)?;
            }
        }
        for (net, set) in &rules.ranges {
            let v4 = matches!(net.addr(), IpAddr::V4(_));
            let key = AddressKey { table, v4: v4.into(), addr: words_of(net.addr()) };
            let bits = KEY_BITS + u32::from(net.prefix_len()) + if v4 { 96 } else { 0 };
            self.maps.addresses.insert(key, bits, u32::try_from(*set)?)?;
        }
        for (start, set) in &rules.names {
            let mut key = NameKey { table, name: [0; NAME_KEY_BYTES] };
            key.name[..start.len()].copy_from_slice(start);
            let bits = u32::BITS + 8 * u32::try_from(start.len())?;
            self.maps.names.insert(key, bits, u32::try_from(*set)?)?;
        }
        Ok(())
    }

    pub(super) fn retain(&mut self, tables: &[u32]) -> Result<()> {
        self.tables.retain(|table, _| tables.contains(table));
        self.maps.addresses.retain(|key| tables.contains(&key.table))?;
        self.maps.names.retain(|key| tables.contains(&key.table))?;
        self.maps.ports.retain(|key| tables.contains(&key.table))
    }

    pub fn range_count(&self) -> usize {
        self.tables.values().sum()
    }

    /// Tells the kernel a namespace's addresses, at which a sandbox in it may reach its own listeners.
    pub(super) fn set_local(&mut self, netns: u64, mut current: HashSet<IpAddr>) {
        let known = self.local.remove(&netns).unwrap_or_default();
        let key = |addr: &IpAddr| LocalKey { netns, addr: words_of(*addr) };
        for addr in known.difference(&current) {
            let _ = self.maps.local.remove(key(addr));
        }
        // An address that finds the map full is merely judged as remote.
        current.retain(|it| known.contains(it) || self.maps.local.insert(key(it), 1, 0).is_ok());
        if !current.is_empty() {
            self.local.insert(netns, current);
        }
    }

    pub(super) fn retain_local(&mut self, namespaces: &HashSet<u64>) {
        let gone: Vec<_> =
            self.local.keys().copied().filter(|it| !namespaces.contains(it)).collect();
        for netns in gone {
            self.set_local(netns, HashSet::new());
        }
    }
}
