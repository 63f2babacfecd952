//! Connections to Unix sockets, and inbound ones.

use aya_ebpf::{
    macros::{fentry, lsm},
    programs::{FEntryContext, LsmContext},
};
use monitor_common::syscalls::op;

use super::{arguments, security_hook};
use crate::{
    inet::{AF_INET, AF_INET6},
    kernel::get,
    process::{self, Process},
    sandbox, scratch, socket,
};

security_hook!(lsm_unix_connect, fexit_unix_connect, |process, [_, listener]| {
    reached(process, listener, listener);
});
security_hook!(lsm_unix_send, fexit_unix_send, |process, [sender, receiver]| {
    let (sender, receiver) = (get!(sender, socket_sock), get!(receiver, socket_sock));
    // Otherwise its connect was reported.
    if get!(sender, unix_peer) != receiver {
        reached(process, sender, receiver);
    }
});

#[inline(always)]
fn reached(process: &Process, credentials: u64, peer: u64) {
    scratch::borrow(process.sandbox, |scratch, out| {
        socket::unix_connected(process, credentials, peer, scratch, out);
    });
}

// A hook that can't refuse has no result to wait for. It also comes after `accept` has stopped waiting, where a
// program on that syscall's end would miss a call that began before it was attached.
#[lsm]
fn lsm_accept(context: LsmContext) -> i32 {
    accepted(&context);
    0
}

#[fentry]
fn fentry_accept(context: FEntryContext) -> u32 {
    accepted(&context);
    0
}

#[inline(always)]
fn accepted(context: &impl aya_ebpf::EbpfContext) {
    if let Some(process) = process::current()
        && let [sock] = arguments(context)
        && matches!(get!(sock, sock_family as u16), AF_INET | AF_INET6)
        && sandbox::is_on_duty()
    {
        socket::inbound(process, sock, op::ACCEPT);
    }
}
