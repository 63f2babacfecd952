//! Working memory, since the stack is 512 bytes.

use aya_ebpf::{
    macros::map,
    maps::{PerCpuArray, lpm_trie::Key},
};
use monitor_common::{
    maps::LogKey,
    records::{File, PATH_BYTES},
};

use crate::{
    kernel::{entry, exchange},
    path::Path,
    resolve::Lookup,
    ring,
};

/// The kernel never nests a tracepoint's program in itself on one CPU, but may preempt it for another: each has its
/// own.
#[derive(Clone, Copy)]
pub enum Owner {
    Syscall,
    Exec,
}

#[repr(C)]
pub struct Scratch {
    pub path: Path,
    pub lookup: Lookup,
    /// Too large for the stack.
    pub log: Key<LogKey>,
}

/// A record with room for two names of two parts each.
#[repr(C)]
pub struct Outgoing {
    pub file: File,
    pub bytes: [u8; 5 * PATH_BYTES],
    pub used: u32,
}

const OWNED: u32 = 2;
/// How many of [`crate::hooks`] can be at work on one CPU, each having preempted the one before.
const LENT: u32 = 3;

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(OWNED + LENT, 0);
#[map]
static OUTGOING: PerCpuArray<Outgoing> = PerCpuArray::with_max_entries(OWNED + LENT, 0);
/// 1 for each slot that is lent out.
#[map]
static LOANS: PerCpuArray<[u64; LENT as usize]> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn at(index: u32) -> Option<(&'static mut Scratch, &'static mut Outgoing)> {
    Some((entry(SCRATCH.get_ptr_mut(index))?, entry(OUTGOING.get_ptr_mut(index))?))
}

#[inline(always)]
pub fn take(owner: Owner) -> Option<(&'static mut Scratch, &'static mut Outgoing)> {
    at(owner as u32)
}

/// Lends memory to `work`, or counts an event of the sandbox as lost.
#[inline(always)]
pub fn borrow(sandbox: u32, work: impl FnOnce(&mut Scratch, &mut Outgoing)) {
    let loan = scratch_lend();
    let Some((scratch, out)) = at(OWNED + loan) else { return ring::lose(sandbox) };
    work(scratch, out);
    scratch_return(loan);
}

/// Claims a slot and returns its index, or [`LENT`] if none is free.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn scratch_lend() -> u32 {
    let Some(loans) = entry(LOANS.get_ptr_mut(0)) else { return LENT };
    loans.iter_mut().position(|loan| exchange(loan, 1) == 0).map_or(LENT, |index| index as u32)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn scratch_return(loan: u32) -> u32 {
    if let Some(loan) = entry(LOANS.get_ptr_mut(0)).and_then(|it| it.get_mut(loan as usize)) {
        *loan = 0;
    }
    0
}
