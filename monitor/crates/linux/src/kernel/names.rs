//! The maps of the DNS proxy, of the grants that its answers make, and of socket tags.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, BorrowedFd},
    sync::Mutex,
};

use anyhow::{Result, bail};
use aya::{
    Ebpf,
    maps::{HashMap, Map, MapData},
};
use monitor_common::maps::{Asker, AskerKey, GrantKey, Grants, SocketTag};
use sandwatch_core::{model::Proto, sync::lock};

use super::{
    Key,
    maps::{Plain, take},
};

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

/// Where the DNS proxy listens, and who has asked it. Network namespaces go by their cookie.
pub struct DnsMaps {
    proxies: Mutex<HashMap<MapData, u64, u16>>,
    askers: HashMap<MapData, Plain<AskerKey>, Plain<Asker>>,
}

impl DnsMaps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self { proxies: Mutex::new(take(object, "PROXIES")?), askers: take(object, "ASKERS")? })
    }

    /// From now on, port 53 in that namespace leads to this port of loopback.
    pub(crate) fn set_proxy(&self, netns: u64, port: u16) -> Result<()> {
        Ok(lock(&self.proxies).insert(netns, port, 0)?)
    }

    pub fn proxies(&self) -> Vec<u64> {
        lock(&self.proxies).keys().flatten().collect()
    }

    pub(crate) fn remove_proxy(&self, netns: u64) -> Result<()> {
        Ok(lock(&self.proxies).remove(&netns)?)
    }

    /// Who sent a datagram, or opened a TCP connection, from this address. None for anyone outside the sandbox.
    pub(crate) fn asker(&self, netns: u64, proto: Proto, from: SocketAddr) -> Option<Asker> {
        let protocol =
            if proto == Proto::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP }.cast_unsigned();
        let key = AskerKey { netns, addr: words_of(from.ip()), port: from.port().into(), protocol };
        self.askers.get(&Plain(key), 0).ok().map(|asker| asker.0)
    }
}

pub struct GrantMap(HashMap<MapData, Plain<GrantKey>, Plain<Grants>>);

impl GrantMap {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        take(object, "GRANTS").map(Self)
    }

    /// Replaces all of an address's grants at once.
    pub fn set(&mut self, sandbox: Key, table: u32, addr: IpAddr, grants: Grants) -> Result<()> {
        let key = GrantKey { sandbox, table, addr: words_of(addr) };
        Ok(self.0.insert(Plain(key), Plain(grants), 0)?)
    }

    pub fn remove(&mut self, sandbox: Key, table: u32, addr: IpAddr) -> Result<()> {
        Ok(self.0.remove(&Plain(GrantKey { sandbox, table, addr: words_of(addr) }))?)
    }

    pub fn all(&self) -> Vec<(GrantKey, Grants)> {
        self.0.iter().flatten().map(|(key, grants)| (key.0, grants.0)).collect()
    }
}

/// The socket tags. `sock_diag` reads those of TCP sockets, given this map's descriptor.
pub struct SocketTagMap {
    storage: MapData,
    udp: HashMap<MapData, u64, Plain<SocketTag>>,
}

impl SocketTagMap {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        match object.take_map("STAMPS") {
            Some(Map::SkStorage(storage)) => Ok(Self { storage, udp: take(object, "UDP_STAMPS")? }),
            _ => bail!("the embedded object has no map STAMPS"),
        }
    }

    /// The socket tag that a UDP socket had when it was last connected.
    pub(crate) fn of_udp_socket(&self, cookie: u64) -> Option<SocketTag> {
        self.udp.get(&cookie, 0).ok().map(|tag| tag.0)
    }
}

impl AsFd for SocketTagMap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.storage.fd().as_fd()
    }
}
