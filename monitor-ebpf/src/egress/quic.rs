//! Closes QUIC where only a name has opened an address, since its server name is encrypted. Clients fall back to TCP.

use aya_ebpf::bindings::__sk_buff;
use monitor_common::{
    maps::{Sandbox, SocketTag, mode, tag as mark},
    records::{Inet, kind},
    stream::{Opener, Problem, opens_quic},
    syscalls::op,
};

use super::{packet::Packet, rules, tag};
use crate::{
    inet::{Address, UDP},
    kernel::loaded,
    ring,
};

const PORT: u16 = 443;
const UDP_HEADER: u32 = 8;
/// The kernel cuts one send into at most this many datagrams.
const MAX_SEGMENTS: u32 = 128;

#[inline(always)]
pub fn passes(packet: Packet, tag: &SocketTag, settings: Sandbox) -> bool {
    let is_enforced = settings.mode == mode::ENFORCE;
    let ends = packet.ends(UDP.into());
    // An audit reports a connection once, and not each of its packets.
    if !(is_enforced && ends.to_port == PORT || has_quic_opening(packet.0) != 0) {
        return true;
    }
    let is_by_name =
        |addr, port| rules::opener(&tag.header, settings.table, addr, port) == Opener::Name;
    // NAT may have changed the address that was granted.
    let (addr, port) = if is_by_name(&ends.to, ends.to_port) {
        (ends.to.0, ends.to_port)
    } else if tag.flags & (mark::GRANTED | mark::STRICT) == mark::GRANTED
        && is_by_name(&Address(tag.addr), tag.port)
    {
        (tag.addr, tag.port)
    } else {
        return true;
    };
    let (header, verdict) = (tag.header, rules::refusal(settings));
    let problem = Problem::Quic as u32;
    let mut record =
        Inet { header, addr, problem, port, protocol: UDP, op: op::CONNECT.into(), verdict };
    record.header.kind = kind::INET;
    tag::bring_up_to_date(&mut record.header, tag.tgid);
    ring::send(record.header.sandbox, &record);
    !is_enforced
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn has_quic_opening(context: *mut __sk_buff) -> u32 {
    let packet = Packet(context);
    let (mut at, end) = (packet.transport() + UDP_HEADER, packet.len());
    let segment = packet.segment_size();
    for _ in 0..MAX_SEGMENTS {
        let left = end.saturating_sub(at);
        let len = if segment == 0 { left } else { left.min(segment) };
        if len < monitor_common::stream::MIN_QUIC_BYTES {
            break;
        }
        if opens_quic(packet.byte(at), u32::from_be(packet.word(at + 1))) {
            return 1;
        }
        at = loaded(&(at + len));
    }
    0
}
