//! Keeps the kernel's address rules in step with the policy.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv6Addr},
    ops::Range,
};

use anyhow::{Context, Result};
use monitor_common::maps::{AddressKey, PortKey, Sandbox, mode};

use super::table::Table;
use crate::{
    kernel::{EgressMaps, words_of},
    policy::{Mode, Policy},
};

const TOO_MANY: &str = "the policy's egress rules do not fit the kernel's maps";

pub struct Addresses {
    maps: EgressMaps,
    /// The table in force, and the numbers of its port sets.
    table: u32,
    port_sets: Range<u32>,
    local: HashSet<Ipv6Addr>,
}

/// A table that is in the kernel, and not yet in force.
pub struct Staged {
    pub settings: Sandbox,
    port_sets: Range<u32>,
}

impl Addresses {
    pub fn new(maps: EgressMaps) -> Self {
        Self { maps, table: 0, port_sets: 0..0, local: HashSet::new() }
    }

    pub fn table(&self) -> u32 {
        self.table
    }

    /// Writes the policy's rules beside those in force.
    pub fn stage(&mut self, policy: &Policy) -> Result<Staged> {
        let rules = Table::compile(policy.address_rules());
        let (table, first_set) = (self.table + 1, self.port_sets.end);
        for (set, blocks) in (first_set..).zip(&rules.port_sets) {
            for block in blocks {
                let key = PortKey { set, port: block.first.to_be_bytes(), unused: [0; 2] };
                self.maps.add_ports(key, block.bits, block.effects).context(TOO_MANY)?;
            }
        }
        for (net, set) in &rules.ranges {
            let v4 = matches!(net.addr(), IpAddr::V4(_));
            let key = AddressKey { table, v4: v4.into(), addr: words_of(net.addr()) };
            let bits = net.prefix_len() + if v4 { 96 } else { 0 };
            self.maps.add_range(key, bits, first_set + u32::try_from(*set)?).context(TOO_MANY)?;
        }
        let mode = match policy.mode() {
            Mode::Enforce => mode::ENFORCE,
            Mode::Audit => mode::AUDIT,
        };
        Ok(Staged {
            settings: Sandbox { mode, limits_inbound: policy.limits_inbound().into(), table },
            port_sets: first_set..first_set + u32::try_from(rules.port_sets.len())?,
        })
    }

    /// Puts a staged table in force, all at once.
    pub fn switch_to(&mut self, staged: Staged) -> Result<()> {
        self.maps.set_sandbox(staged.settings)?;
        (self.table, self.port_sets) = (staged.settings.table, staged.port_sets);
        Ok(())
    }

    /// Removes the rules that are not in force.
    pub fn tidy(&mut self) -> Result<()> {
        self.maps.keep_only(self.table, &self.port_sets)
    }

    /// Tells the kernel the host's addresses, at which the sandbox may reach its own listeners.
    pub fn refresh_local(&mut self) -> Result<()> {
        let interfaces = nix::ifaddrs::getifaddrs().context("can't list this host's addresses")?;
        let current: HashSet<Ipv6Addr> = interfaces
            .filter_map(|interface| {
                let address = interface.address?;
                let v4 = address.as_sockaddr_in().map(|address| address.ip().to_ipv6_mapped());
                v4.or(address.as_sockaddr_in6().map(nix::sys::socket::SockaddrIn6::ip))
            })
            .collect();
        for addr in self.local.clone().difference(&current) {
            self.maps.set_local(*addr, false)?;
            self.local.remove(addr);
        }
        for addr in current {
            // An address that finds the map full is merely judged as remote.
            if !self.local.contains(&addr) && self.maps.set_local(addr, true).is_ok() {
                self.local.insert(addr);
            }
        }
        Ok(())
    }
}
