//! Typed access to maps, and the maps of address rules.

use std::net::IpAddr;

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{HashMap, LpmTrie, Map, MapData, MapError, lpm_trie::Key},
};
use monitor_common::maps::{AddressKey, LocalKey, PortKey};

use super::{address_of, words_of};

/// Lets a layout of `monitor-common`, which can't depend on aya, be a key or a value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    Ok(object
        .take_map(name)
        .with_context(|| format!("the embedded object has no map {name}"))?
        .try_into()?)
}

/// The maps that the egress hooks judge by.
pub struct EgressMaps {
    addresses: LpmTrie<MapData, Plain<AddressKey>, u32>,
    ports: LpmTrie<MapData, Plain<PortKey>, u64>,
    local: HashMap<MapData, Plain<LocalKey>, u8>,
}

impl EgressMaps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            addresses: take(object, "ADDRESSES")?,
            ports: take(object, "PORTS")?,
            local: take(object, "LOCAL")?,
        })
    }

    /// `bits` counts bits of the address, in its IPv6 form.
    pub(crate) fn add_range(&mut self, key: AddressKey, bits: u8, port_set: u32) -> Result<()> {
        Ok(self.addresses.insert(&Key::new(64 + u32::from(bits), Plain(key)), port_set, 0)?)
    }

    /// `bits` counts bits of the port.
    pub(crate) fn add_ports(&mut self, key: PortKey, bits: u8, effects: u64) -> Result<()> {
        Ok(self.ports.insert(&Key::new(64 + u32::from(bits), Plain(key)), effects, 0)?)
    }

    /// Removes the address and port entries of the other tables.
    pub(crate) fn retain_tables(&mut self, is_wanted: impl Fn(u32) -> bool) -> Result<()> {
        for key in self.addresses.keys().collect::<Result<Vec<_>, _>>()? {
            if !is_wanted(key.data().0.table) {
                self.addresses.remove(&key)?;
            }
        }
        for key in self.ports.keys().collect::<Result<Vec<_>, _>>()? {
            if !is_wanted(key.data().0.table) {
                self.ports.remove(&key)?;
            }
        }
        Ok(())
    }

    /// Each with the cookie of its network namespace.
    pub(crate) fn local_addresses(&self) -> Vec<(u64, IpAddr)> {
        self.local.keys().flatten().map(|Plain(key)| (key.netns, address_of(key.addr))).collect()
    }

    pub(crate) fn set_local(&mut self, netns: u64, addr: IpAddr, is_local: bool) -> Result<()> {
        let key = Plain(LocalKey { netns, addr: words_of(addr) });
        Ok(if is_local { self.local.insert(key, 1, 0) } else { self.local.remove(&key) }?)
    }
}
