//! Connections to Unix sockets, which the LSM programs can refuse, and inbound ones.

use core::hint::black_box;

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_F_NO_PREALLOC,
    macros::{fentry, fexit, lsm, map},
    maps::HashMap,
    programs::{FEntryContext, FExitContext, LsmContext},
};
use monitor_common::{maps::OTHER_SOCKETS_ARE_CLOSED, records::flag, syscalls::op};

use super::{arguments, has_succeeded};
use crate::{
    egress::resolvers::is_closed_resolver,
    inet::{AF_INET, AF_INET6, ECONNREFUSED},
    kernel::{at, get},
    path::Place,
    process::{self, Process},
    sandbox, scratch, socket,
};

/// Only `run` fills this, and its load has one sandbox.
#[map]
static OPEN_SOCKETS: HashMap<u64, u8> = HashMap::with_max_entries(1024, BPF_F_NO_PREALLOC);

#[lsm]
fn lsm_unix_connect(context: LsmContext) -> i32 {
    process::current().map_or(0, |process| connects(process, &context, true))
}

#[fexit]
fn fexit_unix_connect(context: FExitContext) {
    if let Some(process) = process::current().filter(|_| has_succeeded(&context)) {
        connects(process, &context, false);
    }
}

#[lsm]
fn lsm_unix_send(context: LsmContext) -> i32 {
    process::current().map_or(0, |process| sends(process, &context, true))
}

#[fexit]
fn fexit_unix_send(context: FExitContext) {
    if let Some(process) = process::current().filter(|_| has_succeeded(&context)) {
        sends(process, &context, false);
    }
}

#[inline(always)]
fn connects(process: &Process, context: &impl EbpfContext, can_refuse: bool) -> i32 {
    let [_, listener] = arguments(context);
    reach(process, listener, listener, can_refuse)
}

#[inline(always)]
fn sends(process: &Process, context: &impl EbpfContext, can_refuse: bool) -> i32 {
    let [sender, receiver] = arguments(context);
    let (sender, receiver) = (get!(sender, socket_sock), get!(receiver, socket_sock));
    // A send to the connected peer was judged at the connect.
    if get!(sender, unix_peer) == receiver {
        0
    } else {
        reach(process, sender, receiver, can_refuse)
    }
}

/// Reports the attempt, and gives the hook's result.
#[inline(always)]
fn reach(process: &Process, credentials: u64, peer: u64, can_refuse: bool) -> i32 {
    let is_refused = can_refuse && is_closed(process, peer);
    if sandbox::is_active() {
        scratch::borrow(process.sandbox, |scratch, out| {
            let flags = u32::from(is_refused) * flag::REFUSED;
            socket::unix_connected(process, credentials, peer, flags, scratch, out);
        });
    }
    // The verifier must see that the result is an errno.
    if black_box(is_refused) { -ECONNREFUSED } else { 0 }
}

/// An abstract socket has no file, and is Landlock's to refuse.
#[inline(always)]
fn is_closed(process: &Process, peer: u64) -> bool {
    let file = Place::from_path(at!(peer, unix_path)).dentry;
    let is_shut = || match OPEN_SOCKETS.get_ptr(OTHER_SOCKETS_ARE_CLOSED) {
        Some(_) => OPEN_SOCKETS.get_ptr(get!(get!(file, dentry_inode), inode_number)).is_none(),
        None => is_closed_resolver(file, process.sandbox) != 0,
    };
    file != 0 && is_shut() && !sandbox::owns_socket(peer, process.sandbox)
}

// A hook that can't refuse has no result to wait for. It also comes after `accept` has stopped waiting, where a
// program on that syscall's end would miss a call that began before it was attached.
#[lsm]
fn lsm_accept(context: LsmContext) -> i32 {
    accepted(&context);
    0
}

#[fentry]
fn fentry_accept(context: FEntryContext) {
    accepted(&context);
}

#[inline(always)]
fn accepted(context: &impl EbpfContext) {
    if let Some(process) = process::current()
        && let [sock] = arguments(context)
        && matches!(get!(sock, sock_family as u16), AF_INET | AF_INET6)
        && sandbox::is_active()
    {
        socket::inbound(process, sock, op::ACCEPT);
    }
}
