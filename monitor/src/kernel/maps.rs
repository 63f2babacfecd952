//! Typed access to the maps and the ring.

use std::{
    net::Ipv6Addr,
    ops::Range,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, LpmTrie, Map, MapData, MapError, RingBuf, lpm_trie::Key},
};
use monitor_common::maps::{
    AddressKey, Counters, LOG_PATH_BYTES, LocalKey, LogKey, PortKey, Sandbox, log,
};

use super::SLOT;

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

pub struct Ring(RingBuf<MapData>);

impl Ring {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        take(object, "EVENTS").map(Self)
    }

    /// Hands over the next record, if there is one.
    pub fn next<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.0.next().map(|record| read(&record))
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What the sensors need to know of the sandbox, and what they count for it.
pub struct SandboxMaps {
    cgroups: HashMap<MapData, u64, u32>,
    logs: LpmTrie<MapData, Plain<LogKey>, u32>,
    counters: Array<MapData, Plain<Counters>>,
}

impl SandboxMaps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            cgroups: take(object, "CGROUPS")?,
            logs: take(object, "LOGS")?,
            counters: take(object, "COUNTERS")?,
        })
    }

    pub fn watch(&mut self, cgroup_id: u64) -> Result<()> {
        Ok(self.cgroups.insert(cgroup_id, SLOT, 0)?)
    }

    /// From now on, an unmarked process that opens this file, or a `*.jsonl` below this folder, for writing
    /// becomes a harness.
    pub fn add_log(&mut self, path: &Path, is_folder: bool) -> Result<()> {
        let mut name = path.as_os_str().as_bytes().to_vec();
        if !(is_folder && name.ends_with(b"/")) {
            name.push(if is_folder { b'/' } else { 0 });
        }
        anyhow::ensure!(
            name.len() <= LOG_PATH_BYTES,
            "{}: the path of a tool-call log or its folder must be under {LOG_PATH_BYTES} bytes",
            path.display()
        );
        let mut key = LogKey { sandbox: SLOT, path: [0; LOG_PATH_BYTES] };
        key.path[..name.len()].copy_from_slice(&name);
        let bits = u32::try_from(8 * (size_of_val(&key.sandbox) + name.len()))?;
        Ok(self.logs.insert(
            &Key::new(bits, Plain(key)),
            if is_folder { log::FOLDER } else { log::FILE },
            0,
        )?)
    }

    /// How many events the kernel has had to drop so far.
    pub fn lost(&self) -> Result<u64> {
        Ok(self.counters.get(&SLOT, 0)?.0.lost)
    }
}

/// The maps that the egress hooks judge by.
pub struct EgressMaps {
    sandboxes: Array<MapData, Plain<Sandbox>>,
    addresses: LpmTrie<MapData, Plain<AddressKey>, u32>,
    ports: LpmTrie<MapData, Plain<PortKey>, u32>,
    local: HashMap<MapData, Plain<LocalKey>, u8>,
}

impl EgressMaps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            sandboxes: take(object, "SANDBOXES")?,
            addresses: take(object, "ADDRESSES")?,
            ports: take(object, "PORTS")?,
            local: take(object, "LOCAL")?,
        })
    }

    pub fn set_sandbox(&mut self, settings: Sandbox) -> Result<()> {
        Ok(self.sandboxes.set(SLOT, Plain(settings), 0)?)
    }

    /// `bits` counts bits of the address, in its IPv6 form.
    pub fn add_range(&mut self, key: AddressKey, bits: u8, port_set: u32) -> Result<()> {
        Ok(self.addresses.insert(&Key::new(64 + u32::from(bits), Plain(key)), port_set, 0)?)
    }

    /// `bits` counts bits of the port.
    pub fn add_ports(&mut self, key: PortKey, bits: u8, effects: u32) -> Result<()> {
        Ok(self.ports.insert(&Key::new(32 + u32::from(bits), Plain(key)), effects, 0)?)
    }

    /// Removes every address and port entry but those of one table and its port sets.
    pub fn keep_only(&mut self, table: u32, port_sets: &Range<u32>) -> Result<()> {
        for key in self.addresses.keys().collect::<Result<Vec<_>, _>>()? {
            if key.data().0.table != table {
                self.addresses.remove(&key)?;
            }
        }
        for key in self.ports.keys().collect::<Result<Vec<_>, _>>()? {
            if !port_sets.contains(&key.data().0.set) {
                self.ports.remove(&key)?;
            }
        }
        Ok(())
    }

    pub fn set_local(&mut self, addr: Ipv6Addr, is_local: bool) -> Result<()> {
        let key = Plain(LocalKey { sandbox: SLOT, addr: bytemuck::cast(addr.octets()) });
        Ok(if is_local { self.local.insert(key, 1, 0) } else { self.local.remove(&key) }?)
    }
}
