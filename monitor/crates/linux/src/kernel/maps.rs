//! Typed access to maps, and the maps that egress control uses.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{HashMap, LpmTrie, Map, MapData, MapError, lpm_trie::Key as Prefix},
};
use bytemuck::Pod;
use monitor_common::maps::{
    AddressKey, Asker, AskerKey, GrantKey, Grants, Lease, LeaseKey, LocalKey, PortKey, SocketTag,
    Stops,
};
use sandwatch_core::sync::lock;

use super::Key;

/// An address as the maps and records spell it.
pub fn words_of(addr: IpAddr) -> [u32; 4] {
    bytemuck::cast(match addr {
        IpAddr::V4(addr) => addr.to_ipv6_mapped().octets(),
        IpAddr::V6(addr) => addr.octets(),
    })
}

pub fn address_of(words: [u32; 4]) -> IpAddr {
    Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(words)).to_canonical()
}

/// Lets a layout of `monitor-common`, which can't depend on aya, be a key or a value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` does.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    let map = object.take_map(name);
    Ok(map.with_context(|| format!("the embedded object has no map {name}"))?.try_into()?)
}

/// A hash map in the kernel. Its clones are the same map.
#[derive(Clone)]
pub struct KernelMap<K, V>(Arc<Mutex<PlainMap<K, V>>>);

type PlainMap<K, V> = HashMap<MapData, Plain<K>, Plain<V>>;

impl<K: Pod, V: Pod> KernelMap<K, V> {
    pub(super) fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(take(object, name)?))))
    }

    pub(crate) fn get(&self, key: K) -> Option<V> {
        lock(&self.0).get(&Plain(key), 0).ok().map(|value| value.0)
    }

    /// `flags` are those of `BPF_MAP_UPDATE_ELEM`.
    pub(crate) fn insert(&self, key: K, value: V, flags: u64) -> Result<()> {
        Ok(lock(&self.0).insert(Plain(key), Plain(value), flags)?)
    }

    pub(crate) fn remove(&self, key: K) -> Result<()> {
        Ok(lock(&self.0).remove(&Plain(key))?)
    }

    pub(crate) fn keys(&self) -> Vec<K> {
        lock(&self.0).keys().flatten().map(|key| key.0).collect()
    }

    pub(crate) fn entries(&self) -> Vec<(K, V)> {
        lock(&self.0).iter().flatten().map(|(key, value)| (key.0, value.0)).collect()
    }

    /// Returns how many entries matched.
    pub(crate) fn remove_if(&self, matches: impl Fn(&V) -> bool) -> usize {
        let mut entries = self.entries();
        entries.retain(|(_, value)| matches(value));
        for (key, _) in &entries {
            let _ = self.remove(*key);
        }
        entries.len()
    }
}

/// Network namespaces go by their cookie.
pub struct DnsMaps {
    /// The port of loopback to which port 53 leads in each namespace.
    pub proxies: KernelMap<u64, u16>,
    /// Who sent a datagram, or opened a TCP connection, to the proxy. It has nobody outside a sandbox.
    pub askers: KernelMap<AskerKey, Asker>,
}

/// What the DNS proxy's answers have granted. An entry holds all of an address's grants.
pub type GrantMap = KernelMap<GrantKey, Grants>;

/// Leases give one call's processes egress, and stops hold new commands at their exec.
#[derive(Clone)]
pub struct LeaseMaps {
    pub leases: KernelMap<LeaseKey, Lease>,
    pub stops: KernelMap<Key, Stops>,
}

pub struct SocketTagMap {
    /// `sock_diag` reads the tags of TCP sockets, given this map's descriptor.
    pub tcp: MapData,
    /// The tag that a UDP socket had when it was last connected, by its cookie.
    pub udp: KernelMap<u64, SocketTag>,
}

/// The maps that the egress hooks judge by.
pub struct EgressMaps {
    addresses: LpmTrie<MapData, Plain<AddressKey>, u32>,
    ports: LpmTrie<MapData, Plain<PortKey>, u64>,
    /// Each network namespace's own addresses.
    pub local: KernelMap<LocalKey, u8>,
}

impl EgressMaps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            addresses: take(object, "ADDRESSES")?,
            ports: take(object, "PORTS")?,
            local: KernelMap::take(object, "LOCAL")?,
        })
    }

    /// `bits` counts bits of the address, in its IPv6 form.
    pub(crate) fn add_range(&mut self, key: AddressKey, bits: u8, port_set: u32) -> Result<()> {
        Ok(self.addresses.insert(&Prefix::new(64 + u32::from(bits), Plain(key)), port_set, 0)?)
    }

    /// `bits` counts bits of the port.
    pub(crate) fn add_ports(&mut self, key: PortKey, bits: u8, effects: u64) -> Result<()> {
        Ok(self.ports.insert(&Prefix::new(64 + u32::from(bits), Plain(key)), effects, 0)?)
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
}
