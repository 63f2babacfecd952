//! `connect`, and sends with an address: each attempt is judged and reported, or sent to the DNS proxy.

use aya_ebpf::{
    bindings::{bpf_sock, bpf_sock_addr},
    helpers::generated as helper,
    macros::cgroup_sock_addr,
    programs::SockAddrContext,
};
use monitor_common::{
    maps::{
        GATED_ERRNO, GATED_PORT, INGEST_ADDRESS, Sandbox, effect, mode, sandbox_flag, tag as mark,
    },
    records::{Header, kind, verdict},
    syscalls::op,
};

use super::{
    PASS, REFUSE, dns,
    local::{self, Ends, Receiver},
    rules, stream, tag,
};
use crate::{
    inet::{Address, ECONNREFUSED, TCP, UDP},
    kernel::{address_of, get, loaded, store},
    ring, sandbox,
};

const TCP_ESTABLISHED: u32 = 1;

#[cgroup_sock_addr(connect4)]
fn on_connect4(context: SockAddrContext) -> i32 {
    hook::<false>(context.sock_addr, true)
}

#[cgroup_sock_addr(connect6)]
fn on_connect6(context: SockAddrContext) -> i32 {
    hook::<true>(context.sock_addr, true)
}

#[cgroup_sock_addr(sendmsg4)]
fn on_send4(context: SockAddrContext) -> i32 {
    hook::<false>(context.sock_addr, false)
}

#[cgroup_sock_addr(sendmsg6)]
fn on_send6(context: SockAddrContext) -> i32 {
    hook::<true>(context.sock_addr, false)
}

/// The address that a hook is asked about. The verifier lets a hook touch only its own family's fields, and
/// only a word at a time.
pub struct Peer<const V6: bool>(pub *mut bpf_sock_addr);

impl<const V6: bool> Peer<V6> {
    #[inline(always)]
    #[expect(
        clippy::mut_from_ref,
        reason = "the context is the kernel's, and this only points to it"
    )]
    fn fields(&self) -> &mut bpf_sock_addr {
        // SAFETY: the kernel passes a valid context.
        unsafe { &mut *self.0 }
    }

    #[inline(always)]
    pub fn socket(&self) -> *mut bpf_sock {
        // SAFETY: the union has only this member.
        unsafe { self.fields().__bindgen_anon_1.sk }
    }

    #[inline(always)]
    pub fn addr(&self) -> Address {
        let ip6 = &self.fields().user_ip6;
        if V6 {
            Address([loaded(&ip6[0]), loaded(&ip6[1]), loaded(&ip6[2]), loaded(&ip6[3])])
        } else {
            Address::from_v4(loaded(&self.fields().user_ip4))
        }
    }

    #[inline(always)]
    pub fn port(&self) -> u16 {
        u16::from_be(loaded(&self.fields().user_port) as u16)
    }

    #[inline(always)]
    pub fn set(&self, addr: &Address, port: u16) {
        let fields = self.fields();
        if V6 {
            store(&mut fields.user_ip6[0], addr.0[0]);
            store(&mut fields.user_ip6[1], addr.0[1]);
            store(&mut fields.user_ip6[2], addr.0[2]);
            store(&mut fields.user_ip6[3], addr.0[3]);
        } else {
            store(&mut fields.user_ip4, addr.0[3]);
        }
        store(&mut fields.user_port, port.to_be().into());
    }
}

#[inline(always)]
fn hook<const V6: bool>(context: *mut bpf_sock_addr, is_connect: bool) -> i32 {
    let peer = Peer::<V6>(context);
    let user = &mut ring::header(kind::INET, 0);
    let sock = address_of(peer.socket());
    // A hook on a parent cgroup also runs for workloads that are not selected.
    if !tag::current_user(sock, user) {
        return PASS;
    }
    let Some(settings) = sandbox::settings(user.sandbox) else { return PASS };
    let (mut to, to_port, protocol) = (peer.addr(), peer.port(), loaded(&peer.fields().protocol));
    if to.is_unspecified() {
        // The kernel would send this to loopback, or to the address that the socket is bound to. Pinning it to
        // the first makes the address that is judged the one that is reached.
        to = to.loopback();
        peer.set(&to, to_port);
    }

    // An IPv6 socket that is connected to an IPv4 address comes here again for each datagram, with the address
    // that it was redirected to.
    if !is_connect
        && tag::find(peer.socket()).is_some_and(|tag| dns::is_for_proxy(tag, &to, to_port))
    {
        tag::apply(peer.socket(), user);
        return PASS;
    }

    if protocol == u32::from(TCP) {
        stream::forget(peer.socket());
    }
    let mut ends = Ends { from: to, to, from_port: 0, to_port, protocol };
    let mut receiver = Receiver::Other;
    if local::is_local(context.cast(), &to) {
        // The source matters when a datagram answers a client whose socket is connected.
        let bound = Address::of_socket(sock);
        if !bound.is_unspecified() {
            ends.from = bound;
        }
        ends.from_port = get!(sock, sock_port as u16);
        receiver = local::receiver(context.cast(), &ends, user.sandbox);
    }
    let is_ingest = protocol == u32::from(TCP)
        && to.same(&Address::from_v4(u32::from_ne_bytes(INGEST_ADDRESS)).0);
    if is_ingest && to_port == GATED_PORT && settings.flags & sandbox_flag::GATED != 0 {
        // SAFETY: takes a number.
        unsafe { helper::bpf_set_retval(-GATED_ERRNO) };
        return REFUSE;
    }
    let is_query =
        to_port == dns::PORT && receiver != Receiver::Own && matches!(protocol as u16, TCP | UDP);
    let passes = if is_ingest || is_query {
        dns::redirect(&peer, user, &mut ends, settings)
    } else {
        let passes = judge(peer.socket(), user, &ends, receiver, settings, is_connect);
        if passes && is_connect && protocol == u32::from(UDP) {
            tag::publish(context, peer.socket());
        }
        passes
    };
    if passes { PASS } else { REFUSE }
}

#[inline(always)]
fn judge(
    socket: *mut bpf_sock,
    user: &Header,
    ends: &Ends,
    receiver: Receiver,
    settings: Sandbox,
    is_connect: bool,
) -> bool {
    let is_closed = receiver == Receiver::Nobody && ends.to.is_loopback();
    let mut verdict = match receiver {
        Receiver::Own => verdict::OWN,
        _ if is_closed => verdict::CLOSED,
        _ => verdict::ALLOWED,
    };
    let mut granted = mark::GRANTED;
    if verdict != verdict::OWN && settings.mode != mode::OPEN {
        let time =
            if !is_connect && is_flowing(socket, user, ends) { rules::EVER } else { user.time };
        let effects = rules::effects(user.sandbox, settings.table, &ends.to, ends.to_port, time);
        granted = rules::allow(effects, user, settings.table, time == rules::EVER);
        if granted != 0 {
            verdict = verdict::ALLOWED;
        } else if effects & effect::DENY != 0 || !is_closed {
            verdict = rules::refusal(settings);
        }
    }

    // Resolvers connect a UDP socket to learn which source address a route has, and send nothing. So a connect that
    // the policy does not allow is let through unreported, and the packet hook judges whatever is sent after all.
    // Isolation drops packets unreported, so it refuses the connect.
    let is_udp_connect = is_connect && ends.protocol == u32::from(UDP);
    let is_deferred = is_udp_connect
        && matches!(verdict, verdict::DENIED | verdict::WOULD_DENY)
        && settings.isolated == 0;
    let is_route_query = is_deferred || is_udp_connect && matches!(ends.to_port, 0 | u16::MAX);
    if !is_route_query {
        tag::report(user, ends, op::CONNECT, verdict);
        if verdict == verdict::DENIED {
            return false;
        }
    }
    let is_stream = ends.protocol == u32::from(TCP)
        && matches!(verdict, verdict::ALLOWED | verdict::WOULD_DENY);
    if is_stream {
        let opener = rules::opener(user, settings.table, &ends.to, ends.to_port);
        if !stream::begin(socket, user, ends, opener) && settings.mode == mode::ENFORCE {
            return false;
        }
    }
    if settings.mode == mode::OPEN {
        // The packet hook reads only the streams of sockets that have a tag.
        if is_stream && let Some(tag) = tag::apply(socket, user) {
            tag.flags = 0;
        }
        return true;
    }
    if verdict == verdict::CLOSED
        && settings.mode == mode::ENFORCE
        && ends.protocol == u32::from(TCP)
    {
        // The answer that the port would give, so that a test waiting for its server sees nothing odd. It is
        // given here because a host service could open the port next, or NAT lead elsewhere.
        // SAFETY: takes a number.
        unsafe { helper::bpf_set_retval(-ECONNREFUSED) };
        return false;
    }
    let Some(tag) = tag::apply(socket, user) else { return settings.mode != mode::ENFORCE };
    if ends.protocol == u32::from(TCP) {
        tag.flags = 0;
    }
    // A connected socket that also sends elsewhere has two destinations, and the socket tag has room for one.
    // SAFETY: the kernel passes a valid socket.
    if !is_connect && loaded(unsafe { &(*socket).state }) == TCP_ESTABLISHED {
        tag::add_flags(tag, mark::STRICT);
    }
    if verdict == verdict::ALLOWED {
        (tag.addr, tag.port, tag.table) = (ends.to.0, ends.to_port, settings.table);
        tag::add_flags(tag, granted);
    } else if is_deferred {
        tag.port = 0;
        tag::add_flags(tag, mark::STRICT | tag::DEFERRED);
    } else if verdict != verdict::WOULD_DENY || is_route_query {
        tag::add_flags(tag, mark::STRICT);
    }
    true
}

/// Whether this process's last datagram on the socket was allowed to go to the same place. Such a flow, as
/// QUIC's, goes on after its name's grant has expired.
#[inline(always)]
fn is_flowing(socket: *mut bpf_sock, user: &Header, ends: &Ends) -> bool {
    tag::find(socket).is_some_and(|tag| {
        tag.flags & mark::GRANTED != 0
            && tag.header.process == user.process
            && tag.port == ends.to_port
            && ends.to.same(&tag.addr)
    })
}
