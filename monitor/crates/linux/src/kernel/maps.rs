//! Typed access to maps, and the maps that egress control uses.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Mutex,
};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf,
    maps::{HashMap, LpmTrie, Map, MapData, MapError, lpm_trie::Key as Prefix},
};
use bytemuck::Pod;
use monitor_common::maps::{
    AddressKey, Asker, AskerKey, GrantKey, Grants, Lease, LeaseKey, LocalKey, NameKey, PortKey,
    ShortNameKey, SocketTag, Stops,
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

/// A hash map in the kernel.
pub struct KernelMap<K, V>(Mutex<HashMap<MapData, Plain<K>, Plain<V>>>);

impl<K: Pod, V: Pod> KernelMap<K, V> {
    pub(super) fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        Ok(Self(Mutex::new(take(object, name)?)))
    }

    pub fn get(&self, key: K) -> Option<V> {
        lock(&self.0).get(&Plain(key), 0).ok().map(|value| value.0)
    }

    /// `flags` are those of `BPF_MAP_UPDATE_ELEM`.
    pub(crate) fn insert(&self, key: K, value: V, flags: u64) -> Result<()> {
        Ok(lock(&self.0).insert(Plain(key), Plain(value), flags)?)
    }

    pub fn remove(&self, key: K) -> Result<()> {
        Ok(lock(&self.0).remove(&Plain(key))?)
    }

    pub fn keys(&self) -> Vec<K> {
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

/// A longest-prefix map in the kernel.
pub(crate) struct KernelTrie<K: Pod, V>(Mutex<LpmTrie<MapData, Plain<K>, V>>);

impl<K: Pod, V: aya::Pod> KernelTrie<K, V> {
    pub(super) fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        Ok(Self(Mutex::new(take(object, name)?)))
    }

    /// The entry is for every key that starts with the first `bits` bits of `key`.
    pub fn insert(&self, key: K, bits: u32, value: V) -> Result<()> {
        Ok(lock(&self.0).insert(&Prefix::new(bits, Plain(key)), value, 0)?)
    }

    pub fn retain(&self, is_wanted: impl Fn(K) -> bool) -> Result<()> {
        let mut trie = lock(&self.0);
        let keys: Vec<_> = trie.keys().collect::<Result<_, _>>()?;
        Ok(keys.iter().filter(|it| !is_wanted(it.data().0)).try_for_each(|it| trie.remove(it))?)
    }
}

/// The maps that the egress hooks judge by. Network namespaces go by their cookie.
pub struct EgressMaps {
    pub(crate) addresses: KernelTrie<AddressKey, u32>,
    pub(crate) names: KernelTrie<NameKey, u32>,
    pub(crate) short_names: KernelMap<ShortNameKey, NameKey>,
    pub(crate) ports: KernelTrie<PortKey, u64>,
    /// Each network namespace's own addresses.
    pub(crate) local: KernelMap<LocalKey, u8>,
    /// The port of loopback to which port 53 leads in each namespace.
    pub(crate) proxies: KernelMap<u64, u16>,
    /// Who sent a datagram, or opened a TCP connection, to the proxy. It has nobody outside a sandbox.
    pub(crate) askers: KernelMap<AskerKey, Asker>,
    /// What the DNS proxy's answers have granted. An entry holds all of an address's grants.
    pub(crate) grants: KernelMap<GrantKey, Grants>,
    /// Leases give one call's processes egress, and stops hold new commands at their exec.
    pub(crate) leases: KernelMap<LeaseKey, Lease>,
    pub(crate) stops: KernelMap<Key, Stops>,
    /// `sock_diag` reads the tags of TCP sockets, given this map's descriptor.
    pub(crate) tcp_tags: MapData,
    /// The tag that a UDP socket had when it was last connected, by its cookie.
    pub(crate) udp_tags: KernelMap<u64, SocketTag>,
}

impl EgressMaps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        let Some(Map::SkStorage(tcp_tags)) = object.take_map("STAMPS") else {
            bail!("the embedded object has no map STAMPS");
        };
        Ok(Self {
            addresses: KernelTrie::take(object, "ADDRESSES")?,
            names: KernelTrie::take(object, "NAMES")?,
            short_names: KernelMap::take(object, "SHORT_NAMES")?,
            ports: KernelTrie::take(object, "PORTS")?,
            local: KernelMap::take(object, "LOCAL")?,
            proxies: KernelMap::take(object, "PROXIES")?,
            askers: KernelMap::take(object, "ASKERS")?,
            grants: KernelMap::take(object, "GRANTS")?,
            leases: KernelMap::take(object, "LEASES")?,
            stops: KernelMap::take(object, "STOPS")?,
            tcp_tags,
            udp_tags: KernelMap::take(object, "UDP_STAMPS")?,
        })
    }
}
