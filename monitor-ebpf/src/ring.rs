//! The ring to userspace. Whatever does not get on it is counted.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE},
    helpers::generated::bpf_ringbuf_output,
    macros::map,
    maps::RingBuf,
};

use crate::{kernel::increment, sandbox};

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(16 << 20, 0);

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

/// Puts the first `len` bytes of a record on the ring, and tells whether there was room.
#[inline(always)]
pub fn output<T>(record: &T, len: usize) -> bool {
    let ring = ptr::from_ref(&EVENTS).cast_mut().cast();
    // SAFETY: the verifier refuses a length that could pass the end of the record.
    unsafe { bpf_ringbuf_output(ring, ptr::from_ref(record).cast_mut().cast(), len as u64, 0) == 0 }
}

#[inline(always)]
pub fn send_part<T>(sandbox: u32, record: &T, len: usize) {
    count_record(sandbox, output(record, len).into());
}

#[inline(always)]
pub fn send<T>(sandbox: u32, record: &T) {
    send_part(sandbox, record, size_of::<T>());
}

/// File events leave the last quarter of the ring free, so that a flood of them hides no exec or connection.
#[inline(always)]
pub fn has_room_for_files() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < EVENTS.query(BPF_RB_RING_SIZE.into()) / 4 * 3
}
