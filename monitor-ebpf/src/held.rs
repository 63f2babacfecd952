//! Records that wait for the result of their operation, which a security hook comes too early to know.

use core::ptr;

use aya_ebpf::{
    bindings::BPF_NOEXIST, helpers::bpf_get_current_pid_tgid, macros::map, maps::HashMap,
};
use monitor_common::{
    records::{File, PATH_BYTES},
    syscalls::op,
};

use crate::{
    kernel::{entry, masked, now},
    refusal::ENOENT,
    ring::{self, Rank},
    scratch::Outgoing,
};

/// Laid over the start of an [`Outgoing`].
#[repr(C)]
pub struct Held {
    file: File,
    bytes: [u8; 2 * PATH_BYTES],
    /// The dentry whose attributes are to change, or 0.
    pub target: u64,
    /// 0 until the operation may have taken effect.
    pub has_begun: u32,
    rank: u32,
}

/// By thread id.
#[map]
static HELD: HashMap<u32, Held> = HashMap::with_max_entries(128, 0);

#[inline(always)]
fn thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
pub fn current() -> Option<&'static mut Held> {
    entry(HELD.get_ptr_mut(thread()))
}

/// Holds the record for the current thread.
#[inline(always)]
pub fn keep(out: &mut Outgoing, rank: Rank, target: u64) {
    flush();
    const { assert!(size_of::<Held>() <= core::mem::offset_of!(Outgoing, used)) }
    // SAFETY: both are `repr(C)` and start with a `File` that bytes follow, and the two names end before `target`.
    let held = unsafe { &mut *ptr::from_mut(out).cast::<Held>() };
    (held.target, held.has_begun, held.rank) = (target, (target == 0).into(), rank as u32);
    if HELD.insert(thread(), &*held, BPF_NOEXIST.into()).is_err() {
        // Threads that wait in an operation must not be a way to hide others.
        out.send(rank);
    }
}

/// Sends a record whose result never came, since the kernel can skip a program at a function's end. Reporting an
/// operation that may have failed is better than hiding one that succeeded.
#[unsafe(export_name = "held_flush")]
#[inline(never)]
pub extern "C" fn flush() -> u32 {
    if let Some(held) = current() {
        held.release(true);
    }
    0
}

impl Held {
    /// Sends or drops the record when an open, or a change to a name, returns. `errno` is 0 on success.
    #[inline(always)]
    pub fn end(&mut self, is_open: bool, errno: u32) {
        // Either shows that the record is of an earlier operation, whose end was skipped: a missing file passes no
        // hook.
        if is_open != (self.file.op == op::OPEN.into()) || errno == ENOENT {
            self.release(true);
        } else {
            self.finish(errno == 0);
        }
    }

    #[inline(always)]
    pub fn finish(&mut self, has_succeeded: bool) {
        self.file.header.time = now();
        self.release(has_succeeded);
    }

    #[inline(always)]
    fn release(&self, is_done: bool) {
        if is_done && self.has_begun != 0 {
            let File { header, path, from, .. } = &self.file;
            let names = path.resolved_len + from.resolved_len + from.rest_len;
            let len = || size_of::<File>() + masked::<{ 2 * PATH_BYTES - 1 }>(names.into());
            let is_sent = ring::admit_file(&self.file, self.rank, len())
                .is_some_and(|wakeup| ring::output(self, len(), wakeup));
            ring::count_record(header.sandbox, is_sent.into());
        }
        let _ = HELD.remove(thread());
    }
}
