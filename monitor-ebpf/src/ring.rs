//! The ring to userspace, and each sandbox's share of it. Whatever does not get on it is counted.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_CONS_POS},
    helpers::generated::bpf_ringbuf_output,
    macros::map,
    maps::RingBuf,
};
use monitor_common::records::RING_BYTES;

use crate::{
    kernel::{add, increment, masked},
    sandbox,
};

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

const SIZE: u64 = RING_BYTES as u64;
/// While less than this waits, nobody is short of room and no share is counted.
const PLENTY: u64 = SIZE / 16;

/// A sandbox has a share for each, so that its flood of one hides no other.
#[derive(Clone, Copy)]
pub enum Rank {
    Read,
    Change,
    Other,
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

/// Whether a record of `len` bytes is within the sandbox's share, to which it is then added.
#[inline(always)]
pub fn admits(sandbox: u32, rank: Rank, len: usize) -> bool {
    ring_admits(sandbox, rank as u32, len as u64) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn ring_admits(sandbox: u32, rank: u32, len: u64) -> u32 {
    let waiting = EVENTS.query(BPF_RB_AVAIL_DATA.into());
    if waiting < PLENTY {
        return 1;
    }
    let Some(counters) = sandbox::counters(sandbox) else { return 1 };
    let share = &mut counters.shares[masked::<3>(rank as usize)];
    let consumed = EVENTS.query(BPF_RB_CONS_POS.into());
    // CPUs that race here miscount one batch, which is forgotten with the next.
    if consumed > share.ends[0] {
        let growing = if consumed > share.ends[1] { 0 } else { share.bytes[1] };
        (share.bytes, share.ends[0]) = ([growing, 0], share.ends[1]);
    }
    // No share outgrows the room that is still free. So one flood stops at half of the ring, several get equal parts,
    // and room is always left for whoever has little waiting.
    if share.bytes[0] + share.bytes[1] + len > SIZE.saturating_sub(waiting) {
        return 0;
    }
    add(&mut share.bytes[1], len);
    share.ends[1] = consumed + waiting;
    1
}

/// Puts the first `len` bytes of a record on the ring, and tells whether there was room.
#[inline(always)]
pub fn output<T>(record: &T, len: usize) -> bool {
    let ring = ptr::from_ref(&EVENTS).cast_mut().cast();
    // SAFETY: the verifier refuses a length that could pass the end of the record.
    unsafe { bpf_ringbuf_output(ring, ptr::from_ref(record).cast_mut().cast(), len as u64, 0) == 0 }
}

#[inline(always)]
pub fn send<T>(sandbox: u32, record: &T) {
    let len = size_of::<T>();
    count_record(sandbox, (admits(sandbox, Rank::Other, len) && output(record, len)).into());
}
