//! Whose socket is at the other end of a local address.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_NETNS, BPF_F_NO_PREALLOC, bpf_sock},
    helpers::generated as helper,
    macros::map,
    maps::HashMap,
};
use monitor_common::maps::{LocalKey, MAX_KUBELETS};

use crate::{
    inet::{Address, TCP, UDP},
    kernel::{address_of, get, loaded},
    sandbox,
};

pub const TCP_LISTEN: u32 = 10;
const HERE: u64 = BPF_F_CURRENT_NETNS as u64;
/// The id that a pod's network namespace gives the one at the other end of its first link.
const NODE: u64 = 0;

/// By the key of each one's cgroup.
#[map]
static KUBELETS: HashMap<u32, u8> = HashMap::with_max_entries(MAX_KUBELETS, 0);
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

/// Gives the socket that `ends` lead to in a network namespace to `judge`. None if there is none.
#[inline(always)]
fn with_receiver(
    context: *mut c_void,
    ends: &Ends,
    netns: u64,
    judge: impl FnOnce(&bpf_sock) -> bool,
) -> Option<bool> {
    let (from, to) = (&ends.from.0, &ends.to.0);
    let ports = u32::from(ends.from_port.to_be()) | u32::from(ends.to_port.to_be()) << 16;
    // `struct bpf_sock_tuple`, whose size tells its family.
    let mut tuple = [from[0], from[1], from[2], from[3], to[0], to[1], to[2], to[3], ports];
    let mut size = 36;
    if ends.to.is_v4() {
        (tuple[0], tuple[1], tuple[2], size) = (from[3], to[3], ports, 12);
    }
    let tuple = tuple.as_mut_ptr().cast();
    // SAFETY: `size` is within the tuple, and a socket that is found is released.
    unsafe {
        let found = match ends.protocol as u16 {
            TCP => helper::bpf_sk_lookup_tcp(context, tuple, size, netns, 0),
            UDP => helper::bpf_sk_lookup_udp(context, tuple, size, netns, 0),
            _ => return Some(false),
        };
        let outcome = judge(found.as_ref()?);
        helper::bpf_sk_release(found.cast());
        Some(outcome)
    }
}

/// Only for a local destination: a wildcard listener would match any remote address on its port too.
#[inline(never)]
pub fn receiver(context: *mut c_void, ends: &Ends, sandbox: u32) -> Receiver {
    match with_receiver(context, ends, HERE, |it| sandbox::owns_socket(address_of(it), sandbox)) {
        Some(true) => Receiver::Own,
        Some(false) => Receiver::Other,
        None => Receiver::Nobody,
    }
}

/// Whether these ends, as seen from the sandbox, are those of a connection of the kubelet's. Its address would not
/// tell: traffic that the node forwards may have that too.
#[inline(never)]
pub fn leads_to_kubelet(context: *mut c_void, ends: &Ends) -> bool {
    let netns = if ends.from.same(&ends.to.0) { HERE } else { NODE };
    let is_kubelets = |it: &bpf_sock| {
        loaded(&it.state) != TCP_LISTEN
            && KUBELETS.get_ptr(sandbox::key(get!(address_of(it), sock_cgroup))).is_some()
    };
    with_receiver(context, ends, netns, is_kubelets) == Some(true)
}
