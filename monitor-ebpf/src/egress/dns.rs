//! Sends port 53 to the proxy in sandwatch, and hides that from the client.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, bpf_sock_addr},
    helpers::generated::bpf_get_netns_cookie,
    macros::{cgroup_sock_addr, map},
    maps::{HashMap, LruHashMap},
    programs::SockAddrContext,
};
use monitor_common::{
    maps::{Asker, AskerKey, Sandbox, SocketTag, mode, tag as mark},
    records::{Header, kind},
};

use super::{
    PASS,
    connect::Peer,
    local::{self, Ends, Receiver},
    tag,
};
use crate::{
    inet::Address,
    kernel::{current_task, entry, get},
    process::Process,
    ring,
};

pub const PORT: u16 = 53;

/// The proxy's port on loopback, by network namespace.
#[map]
static PROXIES: HashMap<u64, u16> = HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);
#[map]
static ASKERS: LruHashMap<AskerKey, Asker> = LruHashMap::with_max_entries(8192, 0);

#[inline(always)]
fn ask_for_proxy(user: &Header) {
    ring::send(user.sandbox, &Header { kind: kind::NETWORK, ..*user });
}

/// Tells userspace early that a namespace needs a proxy, so that one is listening by the first query.
#[inline(always)]
pub fn check_namespace(process: &Process) {
    let netns = get!(get!(get!(current_task(), task_namespaces), namespaces_net), net_cookie);
    if PROXIES.get_ptr(netns).is_none() {
        ask_for_proxy(&process.header(kind::NETWORK));
    }
}

/// Rewrites the destination to the proxy's. Returns whether the syscall may go on.
#[inline(always)]
pub fn redirect<const V6: bool>(
    peer: &Peer<V6>,
    user: &Header,
    ends: &mut Ends,
    settings: Sandbox,
) -> bool {
    // SAFETY: takes the hook's context.
    let netns = unsafe { bpf_get_netns_cookie(peer.0.cast()) };
    let Some(&mut port) = entry(PROXIES.get_ptr_mut(netns)) else {
        ask_for_proxy(user);
        return settings.mode != mode::ENFORCE;
    };
    let resolver = ends.to;
    (ends.to, ends.to_port) = (resolver.loopback(), port);
    // Where nothing is enforced, names must still resolve while the daemon is down.
    if settings.mode != mode::ENFORCE
        && local::receiver(peer.0.cast(), ends, user.sandbox) != Receiver::Other
    {
        return true;
    }
    let Some(tag) = tag::apply(peer.socket(), user) else {
        return settings.mode != mode::ENFORCE;
    };
    (tag.resolver, tag.netns, tag.proxy_port) = (resolver.0, netns, port);
    tag::add_flags(tag, mark::DNS | mark::STRICT);
    peer.set(&ends.to, port);
    true
}

/// Whether the socket was sent to the proxy before, and this is the proxy's address.
#[inline(always)]
pub fn is_for_proxy(tag: &SocketTag, to: &Address, port: u16) -> bool {
    tag.flags & mark::DNS != 0 && port == tag.proxy_port && to.same(&to.loopback().0)
}

/// If the packet is for the proxy, notes who sent it.
#[inline(always)]
pub fn note_query(tag: &SocketTag, ends: &Ends) -> bool {
    let is_query = is_for_proxy(tag, &ends.to, ends.to_port);
    if is_query {
        let key = AskerKey {
            netns: tag.netns,
            addr: ends.from.0,
            port: ends.from_port.into(),
            protocol: ends.protocol,
        };
        // An LRU map makes room, so this does not fail.
        let _ = ASKERS.insert(key, Asker { header: tag.header, resolver: tag.resolver }, 0);
    }
    is_query
}

/// musl and c-ares drop an answer that does not come from the resolver that they asked.
#[inline(always)]
fn disguise<const V6: bool>(context: *mut bpf_sock_addr) -> i32 {
    let peer = Peer::<V6>(context);
    if let Some(tag) = tag::find(peer.socket())
        && tag.flags & mark::DNS != 0
        && peer.port() == tag.proxy_port
        && peer.addr().is_loopback()
    {
        peer.set(&Address(tag.resolver), PORT);
    }
    PASS
}

#[cgroup_sock_addr(recvmsg4)]
fn on_receive4(context: SockAddrContext) -> i32 {
    disguise::<false>(context.sock_addr)
}

#[cgroup_sock_addr(recvmsg6)]
fn on_receive6(context: SockAddrContext) -> i32 {
    disguise::<true>(context.sock_addr)
}

#[cgroup_sock_addr(getpeername4)]
fn on_peer_name4(context: SockAddrContext) -> i32 {
    disguise::<false>(context.sock_addr)
}

#[cgroup_sock_addr(getpeername6)]
fn on_peer_name6(context: SockAddrContext) -> i32 {
    disguise::<true>(context.sock_addr)
}
