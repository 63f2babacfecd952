//! Keeps the kernel's egress maps in step with the policy.

pub mod dns;
pub mod flows;
pub mod names;
mod table;

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv6Addr},
};

use anyhow::{Context, Result};
use monitor_common::maps::{AddressKey, PortKey, Sandbox, mode};

use crate::{
    kernel::EgressMaps,
    policy::{Mode, Policy},
};
use table::Table;

pub struct Egress {
    maps: EgressMaps,
    local: HashSet<Ipv6Addr>,
}

fn as_v6(addr: IpAddr) -> Ipv6Addr {
    match addr {
        IpAddr::V4(addr) => addr.to_ipv6_mapped(),
        IpAddr::V6(addr) => addr,
    }
}

impl Egress {
    pub fn start(maps: EgressMaps, policy: Option<&Policy>) -> Result<Self> {
        let mut egress = Self { maps, local: HashSet::new() };
        if let Some(policy) = policy {
            egress
                .install(policy)
                .context("the policy's egress rules do not fit the kernel's maps")?;
        }
        egress.refresh_local_addresses()?;
        Ok(egress)
    }

    fn install(&mut self, policy: &Policy) -> Result<()> {
        const TABLE: u32 = 1;
        let table = Table::compile(policy.address_rules());
        for (set, blocks) in (0..).zip(&table.port_sets) {
            for block in blocks {
                let key = PortKey { set, port: block.first.to_be_bytes(), unused: [0; 2] };
                self.maps.add_ports(key, block.bits, block.effects)?;
            }
        }
        for (net, set) in &table.ranges {
            let v4 = net.addr().is_ipv4();
            let key = AddressKey {
                table: TABLE,
                v4: v4.into(),
                addr: bytemuck::cast(as_v6(net.addr()).octets()),
            };
            self.maps.add_range(
                key,
                net.prefix_len() + if v4 { 96 } else { 0 },
                u32::try_from(*set)?,
            )?;
        }
        let mode = match policy.mode() {
            Mode::Enforce => mode::ENFORCE,
            Mode::Audit => mode::AUDIT,
        };
        self.maps.set_sandbox(Sandbox { mode, limits_inbound: 0, table: TABLE })
    }

    /// Tells the kernel the host's addresses, at which the sandbox may reach its own listeners.
    pub fn refresh_local_addresses(&mut self) -> Result<()> {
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
