//! The ring to userspace, and each sandbox's share of it. Whatever does not get on it is counted.

use core::ptr;

use aya_ebpf::{
    bindings::{
        BPF_RB_AVAIL_DATA, BPF_RB_CONS_POS, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_PROD_POS,
    },
    helpers::generated::bpf_ringbuf_output,
    macros::map,
    maps::RingBuf,
};
use monitor_common::{
    records::{File, Header, RING_BYTES, verdict},
    syscalls::op,
};

use crate::{
    kernel::{add, increment, masked, now},
    sandbox,
};

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

const SIZE: u64 = RING_BYTES as u64;
/// While fewer bytes than this are unread, there is room for all and no share is counted.
const SHARE_THRESHOLD: u64 = SIZE / 16;
/// Files and allowed connections wake the monitor only once this much waits, which is about 800 records. A wake-up costs
/// it as much as dozens of records do, and its next tick reads them anyway.
const WAKEUP_THRESHOLD: u64 = 128 << 10;

/// A position in the record that last woke the monitor. Until that has been read, no other needs to.
static mut WAKER: u64 = 0;

/// The flags for putting a record on the ring.
#[derive(Clone, Copy)]
pub struct Wakeup(pub u64);

impl Wakeup {
    pub const NOW: Self = Self(BPF_RB_FORCE_WAKEUP as u64);
}

/// The class of a record. A sandbox has a share of the ring for each, so that a flood of one hides no other.
#[derive(Clone, Copy)]
pub enum Rank {
    Read,
    Change,
    Other,
}

/// The header of a record that is of no process.
#[inline(always)]
pub fn header(kind: u32, sandbox: u32) -> Header {
    Header { time: now(), process: 0, parent: 0, lineage: 0, sandbox, pid: 0, kind, flags: 0 }
}

#[inline(always)]
pub fn lose(sandbox: u32) {
    count_record(sandbox, 0);
}

/// Counts a record as sent or as lost.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_record(sandbox: u32, is_sent: u32) -> u32 {
    if let Some(counters) = sandbox::counters(sandbox) {
        increment(if is_sent == 0 { &mut counters.lost } else { &mut counters.sent });
    }
    0
}

/// Charges a record of `len` bytes to the sandbox's share. None if it does not fit.
#[inline(always)]
pub fn admit(sandbox: u32, rank: Rank, len: usize) -> Option<Wakeup> {
    admit_as(sandbox, rank as u32, len, 1)
}

/// Most file records can wait. For an unresolved path or a new name, the monitor must look at the disk before that
/// changes.
#[inline(always)]
pub fn admit_file(file: &File, rank: u32, len: usize) -> Option<Wakeup> {
    const NAMING: u32 = (1 << op::RENAME) | (1 << op::LINK) | (1 << op::SYMLINK);
    // With no branch, which the verifier would follow through every caller.
    let is_naming = (NAMING >> (u32::from(file.op) % u32::BITS)) & 1;
    let is_other = rank / Rank::Other as u32;
    admit_as(
        file.header.sandbox,
        rank,
        len,
        file.path.stuck | file.from.stuck | is_naming | is_other,
    )
}

#[inline(always)]
fn admit_as(sandbox: u32, rank: u32, len: usize, is_urgent: u32) -> Option<Wakeup> {
    let flags = ring_admit(sandbox, rank, len as u64, is_urgent);
    (flags != 0).then_some(Wakeup(flags.into()))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn ring_admit(sandbox: u32, rank: u32, len: u64, is_urgent: u32) -> u32 {
    let waiting = EVENTS.query(BPF_RB_AVAIL_DATA.into());
    if waiting < WAKEUP_THRESHOLD && is_urgent == 0 {
        return BPF_RB_NO_WAKEUP;
    }
    let consumed = EVENTS.query(BPF_RB_CONS_POS.into());
    if waiting >= SHARE_THRESHOLD && !add_to_share(sandbox, rank, len, consumed, waiting) {
        return 0;
    }
    // SAFETY: a whole word of a map. A race can only put off a record until the monitor's next tick.
    unsafe {
        if consumed < ptr::read_volatile(&raw const WAKER) {
            return BPF_RB_NO_WAKEUP;
        }
        ptr::write_volatile(&raw mut WAKER, EVENTS.query(BPF_RB_PROD_POS.into()) + 1);
    }
    BPF_RB_FORCE_WAKEUP
}

#[inline(always)]
fn add_to_share(sandbox: u32, rank: u32, len: u64, consumed: u64, waiting: u64) -> bool {
    let Some(counters) = sandbox::counters(sandbox) else { return true };
    let share = &mut counters.shares[masked::<3>(rank as usize)];
    // CPUs that race here miscount one batch, which is forgotten with the next.
    if consumed > share.ends[0] {
        let growing = if consumed > share.ends[1] { 0 } else { share.bytes[1] };
        (share.bytes, share.ends[0]) = ([growing, 0], share.ends[1]);
    }
    // No share outgrows the room that is still free. So one flood stops at half of the ring, several get equal parts,
    // and room is always left for whoever has little waiting.
    if share.bytes[0] + share.bytes[1] + len > SIZE.saturating_sub(waiting) {
        return false;
    }
    add(&mut share.bytes[1], len);
    share.ends[1] = consumed + waiting;
    true
}

/// Puts the first `len` bytes of a record on the ring, and tells whether there was room.
#[inline(always)]
pub fn output<T>(record: &T, len: usize, Wakeup(flags): Wakeup) -> bool {
    let ring = ptr::from_ref(&EVENTS).cast_mut().cast();
    // SAFETY: the verifier refuses a length that could pass the end of the record.
    unsafe {
        bpf_ringbuf_output(ring, ptr::from_ref(record).cast_mut().cast(), len as u64, flags) == 0
    }
}

#[inline(always)]
pub fn send<T>(sandbox: u32, record: &T) {
    send_as(sandbox, record, 1);
}

/// For the record of a connection, which can wait if that was allowed.
#[inline(always)]
pub fn send_judged<T>(sandbox: u32, record: &T, verdict: u32) {
    send_as(sandbox, record, verdict ^ verdict::ALLOWED);
}

#[inline(always)]
fn send_as<T>(sandbox: u32, record: &T, is_urgent: u32) {
    let len = size_of::<T>();
    let admitted = admit_as(sandbox, Rank::Other as u32, len, is_urgent);
    count_record(sandbox, admitted.is_some_and(|wakeup| output(record, len, wakeup)).into());
}
