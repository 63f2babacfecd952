//! The records of IP sockets, and of the hosts that are named on them.

use monitor_common::{
    records::{self, verdict},
    stream::{Problem, Source},
    syscalls::op,
};
use sandwatch_core::model::{
    Connect, Detail, Listen, Local, NamedIn, Proto, Unreadable, Verdict, text,
};

use crate::kernel::address_of;

const PROBLEMS: [(Problem, Unreadable); 7] = [
    (Problem::NoName, Unreadable::NoName),
    (Problem::Malformed, Unreadable::Malformed),
    (Problem::Http2, Unreadable::Http2),
    (Problem::Quic, Unreadable::Quic),
    (Problem::LateName, Unreadable::LateName),
    (Problem::ZeroCopy, Unreadable::ZeroCopy),
    (Problem::NoTarget, Unreadable::NoTarget),
];
const SOURCES: [(Source, NamedIn); 3] =
    [(Source::Tls, NamedIn::Tls), (Source::Http, NamedIn::Http), (Source::Socks, NamedIn::Socks)];

pub fn socket(record: &records::Inet) -> Detail {
    let addr = address_of(record.addr).to_string();
    let proto = match i32::from(record.protocol) {
        libc::IPPROTO_TCP | libc::IPPROTO_MPTCP => Proto::Tcp,
        libc::IPPROTO_UDP => Proto::Udp,
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => Proto::Icmp,
        _ if record.protocol == records::RAW_PROTOCOL => Proto::Raw,
        _ => Proto::Other,
    };
    let port = matches!(proto, Proto::Tcp | Proto::Udp).then_some(record.port);
    if record.op == u32::from(op::LISTEN) {
        return Detail::Listen(Listen { proto, addr, port });
    }
    let (verdict, local) = match record.verdict {
        verdict::DENIED => (Verdict::Denied, None),
        verdict::WOULD_DENY => (Verdict::WouldDeny, None),
        verdict::OWN => (Verdict::Allowed, Some(Local::Own)),
        verdict::CLOSED => (Verdict::Allowed, Some(Local::Closed)),
        _ => (Verdict::Allowed, None),
    };
    let inbound = record.op == u32::from(op::ACCEPT);
    let unreadable = PROBLEMS.iter().find(|it| it.0 as u32 == record.problem).map(|it| it.1);
    Detail::Connect(Connect {
        local,
        inbound,
        unreadable,
        ..Connect::plain(proto, addr, port, verdict)
    })
}

/// None if the record adds nothing to that of the connection.
pub fn named(record: &records::Named) -> Option<Detail> {
    let Detail::Connect(mut connect) = socket(&record.peer) else { return None };
    let named_in = SOURCES.iter().find(|it| it.0 as u8 == record.source).map(|it| it.1);
    if record.is_proxied != 0 {
        connect.proxy = Some(connect.peer());
        connect.port = Some(record.port);
    }
    if named_in.is_some() && record.is_address == 0 {
        connect.domain = Some(text::from_bytes(&record.name[..record.name_len.into()]));
        connect.named_in = named_in;
    } else if record.is_proxied != 0 {
        connect.addr = address_of(record.addr).to_string();
    } else if connect.verdict != Verdict::Allowed {
        connect.unreadable.get_or_insert(Unreadable::NoName);
    }
    connect.is_of_stream().then_some(Detail::Connect(connect))
}
