//! Whose socket is at the other end of a local address.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_NETNS, BPF_F_NO_PREALLOC},
    helpers::generated as helper,
    macros::map,
    maps::HashMap,
};
use monitor_common::maps::LocalKey;

use crate::{
    inet::{Address, TCP, UDP},
    kernel::address_of,
    sandbox,
};

#[map]
static LOCAL: HashMap<LocalKey, u8> = HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ends {
    pub from: Address,
    pub to: Address,
    pub from_port: u16,
    pub to_port: u16,
    pub protocol: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Receiver {
    Own,
    Other,
    Nobody,
}

#[inline(always)]
pub fn is_local(context: *mut c_void, addr: &Address) -> bool {
    // SAFETY: takes the hook's context.
    let netns = unsafe { helper::bpf_get_netns_cookie(context) };
    addr.is_loopback() || LOCAL.get_ptr(LocalKey { netns, addr: addr.0 }).is_some()
}

/// Only for a local destination: a wildcard listener would match any remote address on its port too.
#[inline(never)]
pub fn receiver(context: *mut c_void, ends: &Ends, sandbox: u32) -> Receiver {
    let (from, to) = (&ends.from.0, &ends.to.0);
    let ports = u32::from(ends.from_port.to_be()) | u32::from(ends.to_port.to_be()) << 16;
    // `struct bpf_sock_tuple`, whose size tells its family.
    let mut tuple = [from[0], from[1], from[2], from[3], to[0], to[1], to[2], to[3], ports];
    let mut size = 36;
    if ends.to.is_v4() {
        (tuple[0], tuple[1], tuple[2], size) = (from[3], to[3], ports, 12);
    }
    let (tuple, here) = (tuple.as_mut_ptr().cast(), BPF_F_CURRENT_NETNS as u64);
    // SAFETY: `size` is within the tuple, and a socket that is found is released.
    let is_own = unsafe {
        let found = match ends.protocol as u16 {
            TCP => helper::bpf_sk_lookup_tcp(context, tuple, size, here, 0),
            UDP => helper::bpf_sk_lookup_udp(context, tuple, size, here, 0),
            _ => return Receiver::Other,
        };
        if found.is_null() {
            return Receiver::Nobody;
        }
        let is_own = sandbox::owns_socket(address_of(found), sandbox);
        helper::bpf_sk_release(found.cast());
        is_own
    };
    if is_own { Receiver::Own } else { Receiver::Other }
}
