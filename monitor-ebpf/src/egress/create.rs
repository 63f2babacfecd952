//! New IP sockets. Only the kinds whose every packet can be judged may be created.

use aya_ebpf::{macros::cgroup_sock, programs::SockContext};
use monitor_common::{
    maps::{mode, tag as mark},
    records::{RAW_PROTOCOL, kind, verdict},
    syscalls::op,
};

use super::{PASS, REFUSE, local::Ends, rules, tag};
use crate::{
    inet::{AF_INET, Address, ICMP, ICMP6, MPTCP, TCP, UDP},
    kernel::{address_of, loaded},
    ring, sandbox,
};

const SOCK_RAW: u32 = 3;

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
