//! Turns overlapping rules into two longest-prefix lookups: an address or a name gives a set of ports, and a port in
//! that set gives the effects of every rule that covers both.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use monitor_common::maps::{NAME_KEY_BYTES, effect, treatment};
use sandwatch_core::policy::{AddressRule, Effect, Host, Policy};

/// The ports that share their first `bits` bits with `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortBlock {
    pub first: u16,
    pub bits: u8,
    pub effects: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PortSet {
    pub effects: Vec<PortBlock>,
    pub treatments: Vec<PortBlock>,
}

#[derive(Default)]
pub struct Table {
    /// Each range with its index in `port_sets`.
    pub ranges: Vec<(IpNet, usize)>,
    /// The same for the start of each key of a name.
    pub names: Vec<(Vec<u8>, usize)>,
    pub port_sets: Vec<PortSet>,
    indexes: HashMap<PortSet, usize>,
}

/// An effect's bit in the kernel's maps.
pub fn bit(effect: Effect) -> u64 {
    match effect {
        Effect::Allow => effect::ALLOW,
        Effect::AllowHarness => effect::ALLOW_HARNESS,
        Effect::AllowCall(list) => effect::of_lists(1 << list),
        Effect::Deny => effect::DENY,
        Effect::Inbound => effect::INBOUND,
        Effect::Proxy | Effect::Unchecked => 0,
    }
}

pub fn treatment_bit(effect: Effect) -> u32 {
    match effect {
        Effect::Proxy => treatment::PROXY,
        Effect::Unchecked => treatment::UNCHECKED,
        _ => 0,
    }
}

type Rule<'a> = (&'a RangeInclusive<u16>, Effect);

impl Table {
    /// The kernel finds only the narrowest range or name, so that one carries the rules of those around it.
    pub fn compile(rules: &[AddressRule]) -> Self {
        let mut by_range: BTreeMap<IpNet, Vec<Rule>> = BTreeMap::new();
        for rule in rules {
            by_range.entry(rule.net.trunc()).or_default().push((&rule.ports, rule.effect));
        }
        let mut table = Self::default();
        for net in by_range.keys() {
            let around = std::iter::successors(Some(*net), IpNet::supernet);
            let set = table.index(around.filter_map(|net| by_range.get(&net)).flatten().copied());
            table.ranges.push((*net, set));
        }
        table
    }

    pub fn add_names(&mut self, policy: &Policy) {
        for (host, entries) in policy.name_rules() {
            let (name, end) = match host {
                Host::Name(name) => (name, 0),
                Host::Below(name) => (name, b'.'),
                Host::Net(_) => continue,
            };
            let set = self.index(entries.map(|it| (&it.endpoint.ports, it.effect)));
            self.names.push((name.bytes().rev().chain([end]).take(NAME_KEY_BYTES).collect(), set));
        }
    }

    fn index<'a>(&mut self, rules: impl Iterator<Item = Rule<'a>>) -> usize {
        let rules: Vec<_> = rules.collect();
        let treatments = port_blocks(&rules, |it| treatment_bit(it).into());
        let set = PortSet { effects: port_blocks(&rules, bit), treatments };
        *self.indexes.entry(set).or_insert_with_key(|set| {
            self.port_sets.push(set.clone());
            self.port_sets.len() - 1
        })
    }
}

fn port_blocks(rules: &[Rule], bit: fn(Effect) -> u64) -> Vec<PortBlock> {
    let mut changes: BTreeMap<u32, Vec<(Effect, i32)>> = BTreeMap::new();
    for (ports, effect) in rules.iter().filter(|(_, effect)| bit(*effect) != 0) {
        changes.entry((*ports.start()).into()).or_default().push((*effect, 1));
        changes.entry(u32::from(*ports.end()) + 1).or_default().push((*effect, -1));
    }
    let mut blocks = Vec::new();
    let (mut from, mut open) = (0, BTreeMap::<Effect, i32>::new());
    for (port, changes) in changes {
        let effects = open
            .iter()
            .filter(|(_, open)| **open > 0)
            .fold(0, |all, (effect, _)| all | bit(*effect));
        while effects != 0
            && from < port
            && let Ok(first) = u16::try_from(from)
        {
            let width = first.trailing_zeros().min((port - from).ilog2());
            blocks.push(PortBlock { first, bits: u8::try_from(16 - width).unwrap_or(16), effects });
            from += 1 << width;
        }
        from = port;
        for (changed, by) in changes {
            *open.entry(changed).or_default() += by;
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use proptest::prelude::*;

    use super::*;

    const EFFECTS: [Effect; 6] = [
        Effect::Allow,
        Effect::AllowHarness,
        Effect::AllowCall(0),
        Effect::AllowCall(effect::MAX_LISTS - 1),
        Effect::Deny,
        Effect::Inbound,
    ];

    fn look_up(table: &Table, addr: IpAddr, port: u16) -> u64 {
        let narrowest = table
            .ranges
            .iter()
            .filter(|(net, _)| net.contains(&addr))
            .max_by_key(|(net, _)| net.prefix_len());
        let covers = |block: &&PortBlock| u32::from(block.first ^ port) >> (16 - block.bits) == 0;
        narrowest
            .and_then(|(_, set)| table.port_sets[*set].effects.iter().find(covers))
            .map_or(0, |block| block.effects)
    }

    fn port() -> impl Strategy<Value = u16> {
        prop_oneof![0..20u16, 65530..=65535u16]
    }

    fn rule() -> impl Strategy<Value = AddressRule> {
        (0..16u8, 27..=32u8, port(), port(), 0..EFFECTS.len()).prop_map(
            |(host, bits, a, b, effect)| AddressRule {
                net: IpNet::new(Ipv4Addr::new(192, 0, 2, host).into(), bits).unwrap(),
                ports: a.min(b)..=a.max(b),
                effect: EFFECTS[effect],
            },
        )
    }

    proptest! {
        #[test]
        fn two_lookups_give_the_effects_of_every_covering_rule(
            rules in prop::collection::vec(rule(), 0..12), host in 0..16u8, port in port()
        ) {
            let addr = Ipv4Addr::new(192, 0, 2, host).into();
            let applies = |effect| rules.iter().any(|r| r.effect == effect && r.net.contains(&addr) && r.ports.contains(&port));
            let expected: u64 = EFFECTS.into_iter().filter(|effect| applies(*effect)).map(bit).sum();
            prop_assert_eq!(look_up(&Table::compile(&rules), addr, port), expected);
        }
    }
}
