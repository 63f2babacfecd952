//! Socket tags, which carry the process and its grant from a socket's syscalls to its packets.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_SK_STORAGE_GET_F_CREATE, bpf_sock, bpf_sock_addr},
    btf_maps::SkStorage,
    helpers::generated::{bpf_get_socket_cookie, bpf_sk_storage_get},
    macros::{btf_map, map},
    maps::LruHashMap,
};
use monitor_common::{
    maps::SocketTag,
    records::{Header, Inet, kind},
    syscalls::op,
};

use super::local::Ends;
use crate::{
    kernel::{atomic_or, entry, now},
    process::{self, PROCESSES},
    ring, sandbox,
};

/// A flag of a UDP socket whose connect was not allowed and not reported, so that the packet hook reports what it
/// sends. Only kernel programs read it.
pub const DEFERRED: u32 = 1 << 16;

#[btf_map]
static STAMPS: SkStorage<SocketTag> = SkStorage::new();
/// Copies of the tags of connected UDP sockets, by cookie: `sock_diag` shows only a TCP socket's storage.
#[map]
static UDP_STAMPS: LruHashMap<u64, SocketTag> = LruHashMap::with_max_entries(4096, 0);

#[inline(always)]
fn storage(socket: *mut bpf_sock, flags: u32) -> Option<&'static mut SocketTag> {
    let map = ptr::from_ref(&STAMPS).cast_mut().cast();
    // SAFETY: the storage lives as long as the socket, which outlives the program's run.
    unsafe {
        bpf_sk_storage_get(map, socket.cast(), ptr::null_mut(), flags.into())
            .cast::<SocketTag>()
            .as_mut()
    }
}

#[inline(always)]
pub fn find(socket: *mut bpf_sock) -> Option<&'static mut SocketTag> {
    storage(socket, 0)
}

/// Marks the socket as last used by `user`.
#[inline(always)]
pub fn apply(socket: *mut bpf_sock, user: &Header) -> Option<&'static mut SocketTag> {
    let tag = storage(socket, BPF_SK_STORAGE_GET_F_CREATE)?;
    (tag.header, tag.tgid) = (*user, process::current_tgid());
    Some(tag)
}

/// Atomic, since threads that share a socket must not undo each other's `STRICT`.
#[inline(always)]
pub fn add_flags(tag: &mut SocketTag, flags: u32) {
    atomic_or(&mut tag.flags, flags);
}

/// Lets a reload find the flow of a UDP socket that is being connected.
#[inline(always)]
#[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take up the stack")]
pub fn publish(context: *mut bpf_sock_addr, socket: *mut bpf_sock) {
    if let Some(tag) = find(socket) {
        // SAFETY: takes the hook's context.
        let cookie = unsafe { bpf_get_socket_cookie(context.cast()) };
        // An LRU map makes room, so this does not fail.
        let _ = UDP_STAMPS.insert(cookie, &*tag, 0);
    }
}

/// Whether a header is of a process with the harness's rights.
#[inline(always)]
pub fn is_harness(user: &Header) -> bool {
    user.lineage == 0 && user.process != 0
}

/// Fills in who is using a socket of the sandbox now. One that was handed out of the sandbox is still held to
/// its policy, under no process.
#[inline(always)]
pub fn current_user(sock: u64, user: &mut Header) -> bool {
    if let Some(process) = process::current() {
        // Brings the process's lineage up to date.
        process.is_unmarked();
        *user = process.header(kind::INET);
        // It has no mark, since it may yet open a log. Until then it has a tool's rights.
        if user.lineage == 0 && process::process_is_bystander() != 0 {
            user.lineage = user.process;
        }
        return true;
    }
    *user = ring::header(kind::INET, 0);
    sandbox::of_socket(sock).map(|key| user.sandbox = key).is_some()
}

/// Sets a saved header's time to now, and clears its process if that has exited.
#[inline(always)]
pub fn bring_up_to_date(user: &mut Header, tgid: u32) {
    user.time = now();
    if entry(PROCESSES.get_ptr_mut(tgid)).is_none_or(|process| process.id != user.process) {
        user.process = 0;
    }
}

/// Reports an attempt on `ends.to`, or with [`op::ACCEPT`] one from `ends.from`.
#[inline(never)]
pub fn report(user: &Header, ends: &Ends, op: u8, verdict: u32) {
    let addr = if op == op::ACCEPT { ends.from } else { ends.to }.0;
    let (port, protocol) = (ends.to_port, ends.protocol as u16);
    ring::send_judged(
        user.sandbox,
        &Inet { header: *user, addr, port, protocol, op: op.into(), verdict, problem: 0 },
        verdict,
    );
}
