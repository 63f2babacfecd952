//! New sockets. Only the kinds whose every packet can be judged may be created.

use core::hint::black_box;

use aya_ebpf::{
    macros::{cgroup_sock, lsm},
    programs::{LsmContext, SockContext},
};
use monitor_common::{
    maps::{mode, tag as mark},
    records::{RAW_PROTOCOL, kind, verdict},
    syscalls::op,
};

use super::{PASS, REFUSE, local::Ends, rules, tag};
use crate::{
    hooks::arguments,
    inet::{AF_INET, Address, ICMP, ICMP6, MPTCP, TCP, UDP},
    kernel::{address_of, loaded},
    process, ring, sandbox,
};

const SOCK_RAW: u32 = 3;
const AF_PACKET: u32 = 17;
const AF_XDP: u32 = 44;
const EACCES: i32 = 13;

#[cgroup_sock(sock_create)]
fn on_create(context: SockContext) -> i32 {
    // SAFETY: the kernel passes a valid context.
    let socket = unsafe { &*context.sock };
    let protocol = if loaded(&socket.type_) == SOCK_RAW {
        RAW_PROTOCOL
    } else {
        loaded(&socket.protocol) as u16
    };
    if matches!(protocol, TCP | UDP | MPTCP) {
        return PASS;
    }
    let user = &mut ring::header(kind::INET, 0);
    if !tag::current_user(address_of(context.sock), user) {
        return PASS;
    }
    let Some(settings) = sandbox::settings(user.sandbox) else { return PASS };
    if matches!(protocol, ICMP | ICMP6) {
        // A ping's sends pass no hook but the packet's, which needs to know whose they are.
        let Some(tag) = tag::apply(context.sock, user) else {
            return if settings.mode == mode::ENFORCE { REFUSE } else { PASS };
        };
        tag::add_flags(tag, mark::STRICT);
        return PASS;
    }
    let anywhere = if loaded(&socket.family) == u32::from(AF_INET) {
        Address::from_v4(0)
    } else {
        Address([0; 4])
    };
    let ends =
        Ends { from: anywhere, to: anywhere, from_port: 0, to_port: 0, protocol: protocol.into() };
    let verdict = rules::refusal(settings);
    tag::report(user, &ends, op::CONNECT, verdict);
    if verdict == verdict::DENIED { REFUSE } else { PASS }
}

/// These sockets write to a link directly, and no cgroup hook sees them.
#[lsm]
fn lsm_link_socket(context: LsmContext) -> i32 {
    let [family] = arguments(&context);
    let is_refused = matches!(family as u32, AF_PACKET | AF_XDP) && refuses_link_socket();
    // The verifier must see that the result is an errno. EPERM would compile to a negation, which hides that.
    if black_box(is_refused) { -EACCES } else { 0 }
}

#[inline(always)]
fn refuses_link_socket() -> bool {
    let Some(process) = process::current() else { return false };
    let Some(settings) = sandbox::settings(process.sandbox) else { return false };
    let verdict = rules::refusal(settings);
    if sandbox::is_active() {
        let anywhere = Address([0; 4]);
        let ends = Ends {
            from: anywhere,
            to: anywhere,
            from_port: 0,
            to_port: 0,
            protocol: RAW_PROTOCOL.into(),
        };
        tag::report(&process.header(kind::INET), &ends, op::CONNECT, verdict);
    }
    verdict == verdict::DENIED
}
