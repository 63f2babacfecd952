//! Working memory, since the stack is 512 bytes.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use monitor_common::{
    maps::LogKey,
    records::{File, PATH_BYTES},
};

use crate::{kernel::entry, path::Path, resolve::Lookup};

/// The kernel never nests a program in itself on one CPU, but may preempt it for another: each has its own.
#[derive(Clone, Copy)]
pub enum Owner {
    Syscall,
    Exec,
}

#[repr(C)]
pub struct Scratch {
    pub path: Path,
    pub lookup: Lookup,
    pub log_prefix: u32,
    pub log: LogKey,
}

/// A record with room for two names of two parts each.
#[repr(C)]
pub struct Outgoing {
    pub file: File,
    pub bytes: [u8; 5 * PATH_BYTES],
    pub used: u32,
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(2, 0);
#[map]
static OUTGOING: PerCpuArray<Outgoing> = PerCpuArray::with_max_entries(2, 0);

#[inline(always)]
pub fn take(owner: Owner) -> Option<(&'static mut Scratch, &'static mut Outgoing)> {
    Some((entry(SCRATCH.get_ptr_mut(owner as u32))?, entry(OUTGOING.get_ptr_mut(owner as u32))?))
}
