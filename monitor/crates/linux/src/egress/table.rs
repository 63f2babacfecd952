//! Turns overlapping address and port rules into two longest-prefix lookups: an address gives a set of ports,
//! and a port in that set gives the effects of every rule that covers both.

use std::collections::{BTreeMap, HashMap};

use ipnet::IpNet;
use monitor_common::maps::effect;
use sandwatch_core::policy::{AddressRule, Effect};

/// The ports that share their first `bits` bits with `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortBlock {
    pub first: u16,
    pub bits: u8,
    pub effects: u64,
}

pub struct Table {
    /// Each range with its index in `port_sets`.
    pub ranges: Vec<(IpNet, usize)>,
    pub port_sets: Vec<Vec<PortBlock>>,
}

/// An effect's bit in the kernel's maps.
pub fn bit(effect: Effect) -> u64 {
    match effect {
        Effect::Allow => effect::ALLOW,
        Effect::AllowHarness => effect::ALLOW_HARNESS,
        Effect::AllowCall(list) => effect::of_lists(1 << list),
        Effect::Deny => effect::DENY,
        Effect::Inbound => effect::INBOUND,
    }
}

impl Table {
    pub fn compile(rules: &[AddressRule]) -> Self {
        let mut by_range: BTreeMap<IpNet, Vec<&AddressRule>> = BTreeMap::new();
        for rule in rules {
            by_range.entry(rule.net.trunc()).or_default().push(rule);
        }
        let mut table = Self { ranges: Vec::new(), port_sets: Vec::new() };
        let mut known_sets = HashMap::new();
        for net in by_range.keys() {
            // The kernel finds only the narrowest range, so that one carries the rules of those around it.
            let around = std::iter::successors(Some(*net), IpNet::supernet);
            let blocks =
                port_blocks(around.filter_map(|net| by_range.get(&net)).flatten().copied());
            let set = *known_sets.entry(blocks).or_insert_with_key(|blocks| {
                table.port_sets.push(blocks.clone());
                table.port_sets.len() - 1
            });
            table.ranges.push((*net, set));
        }
        table
    }
}

fn port_blocks<'a>(rules: impl Iterator<Item = &'a AddressRule>) -> Vec<PortBlock> {
    let mut changes: BTreeMap<u32, Vec<(Effect, i32)>> = BTreeMap::new();
    for rule in rules {
        changes.entry((*rule.ports.start()).into()).or_default().push((rule.effect, 1));
        changes.entry(u32::from(*rule.ports.end()) + 1).or_default().push((rule.effect, -1));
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
            .and_then(|(_, set)| table.port_sets[*set].iter().find(covers))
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
