//! Every packet that a socket of the sandbox sends.

use aya_ebpf::{macros::cgroup_skb, programs::SkBuffContext};
use monitor_common::{
    maps::{Sandbox, SocketTag, effect, mode, tag as mark},
    records::verdict,
    syscalls::op,
};

use super::{
    PASS, REFUSE, dns,
    local::{self, Ends, Receiver},
    packet::Packet,
    quic, rules, stream, tag,
};
use crate::{
    inet::{Address, TCP, UDP},
    kernel::{address_of, loaded, now},
    sandbox,
};

#[cgroup_skb]
fn on_packet_out(context: SkBuffContext) -> i32 {
    let packet = Packet(context.skb.skb);
    let Some(socket) = packet.socket() else { return PASS };
    let protocol = loaded(&socket.protocol);
    if sandbox::node().is_some_and(|node| node.isolated != 0)
        && is_cut_off(packet, address_of(socket), protocol)
    {
        return REFUSE;
    }
    let passes = match tag::find(socket) {
        Some(tag) if tag.flags & mark::CUT != 0 => packet.resets_connection(),
        Some(tag) => sandbox::settings(tag.header.sandbox).is_none_or(|settings| {
            judge(packet, protocol, tag, settings)
                && match protocol as u16 {
                    TCP => stream::passes(packet, socket, tag, settings),
                    UDP => settings.mode == mode::OPEN || quic::passes(packet, tag, settings),
                    _ => true,
                }
        }),
        // A reply on an inbound connection, or any packet where there is no policy.
        None => {
            packet.is_plain(protocol)
                || !sandbox::of_socket(address_of(socket)).is_some_and(is_enforcing)
        }
    };
    if passes { PASS } else { REFUSE }
}

#[inline(always)]
fn is_enforcing(key: u32) -> bool {
    sandbox::settings(key).is_some_and(|settings| settings.mode == mode::ENFORCE)
}

/// Isolation also stops the flows that were never judged: inbound ones, and those from before any policy.
#[inline(always)]
fn is_cut_off(packet: Packet, sock: u64, protocol: u32) -> bool {
    let Some(key) = sandbox::of_socket(sock) else { return false };
    sandbox::settings(key).is_some_and(|settings| settings.isolated != 0)
        && !(protocol == u32::from(TCP) && packet.resets_connection())
        && !is_spared(packet, protocol, key)
}

/// What stays inside, and the answers to a kubelet's probes, which have no tag. The DNS proxy counts as inside: it
/// refuses every name, and says so.
#[inline(always)]
fn is_spared(packet: Packet, protocol: u32, key: u32) -> bool {
    let ends = packet.ends(protocol);
    let tag = packet.socket().and_then(|socket| tag::find(socket));
    let is_reply = tag.is_none() && protocol == u32::from(TCP) && packet.is_plain(protocol);
    is_reply && local::leads_to_kubelet(packet.0.cast(), &ends)
        || packet.is_on_loopback()
            && (tag.is_some_and(|tag| dns::is_for_proxy(tag, &ends.to, ends.to_port))
                || local::receiver(packet.0.cast(), &ends, key) != Receiver::Other)
}

#[inline(always)]
fn judge(packet: Packet, protocol: u32, tag: &mut SocketTag, settings: Sandbox) -> bool {
    let enforcing = settings.mode == mode::ENFORCE;
    let is_tcp = protocol == u32::from(TCP);
    if enforcing && !packet.is_plain(protocol) {
        return refuse(tag, &packet.ends(protocol), settings);
    }
    let may_have_lapsed = tag.table != settings.table || tag.flags & mark::LEASED != 0;
    if enforcing && tag.flags & mark::GRANTED != 0 && may_have_lapsed {
        // Userspace will end a flow that is no longer allowed; until then, or if it can't, nothing gets out but
        // the reset.
        let effects = rules::effects(
            tag.header.sandbox,
            settings.table,
            &Address(tag.addr),
            tag.port,
            rules::EVER,
        );
        let granted = rules::allow(effects, &tag.header, settings.table, true);
        if granted != 0 {
            tag.table = settings.table;
            tag::add_flags(tag, granted);
        } else if is_tcp {
            return packet.resets_connection();
        } else {
            tag::add_flags(tag, mark::STRICT);
        }
    }
    // The syscall hooks have judged these. Their packets may since have been through NAT, and are not judged again.
    if tag.flags & mark::STRICT == 0 || (is_tcp && !packet.opens_connection()) {
        return true;
    }
    judge_destination(packet, &packet.ends(protocol), tag, settings)
}

/// For a socket that was let through to a local peer, which may since have changed hands, or that was never judged.
#[inline(always)]
fn judge_destination(packet: Packet, ends: &Ends, tag: &mut SocketTag, settings: Sandbox) -> bool {
    let is_ping = !matches!(ends.protocol as u16, TCP | UDP);
    if packet.is_on_loopback() && dns::note_query(tag, ends) {
        return true;
    }
    let was_granted =
        tag.flags & mark::GRANTED != 0 && tag.port == ends.to_port && ends.to.same(&tag.addr);
    let effects = rules::effects(
        tag.header.sandbox,
        settings.table,
        &ends.to,
        ends.to_port,
        if was_granted { rules::EVER } else { now() },
    );
    if settings.mode == mode::OPEN
        || rules::allow(effects, &tag.header, settings.table, was_granted) != 0
    {
        if is_ping && !was_granted || tag.flags & tag::DEFERRED != 0 && starts_flow(tag, ends) {
            report(tag, ends, verdict::ALLOWED);
        }
        return true;
    }
    if packet.is_on_loopback() {
        let is_harmless = match local::receiver(packet.0.cast(), ends, tag.header.sandbox) {
            Receiver::Own => true,
            Receiver::Nobody => effects & effect::DENY == 0,
            // The kernel itself answers a ping.
            Receiver::Other => is_ping && ends.to.is_loopback(),
        };
        if is_harmless {
            return true;
        }
    }
    // An audit reports a flow once, and not each of its packets.
    if settings.mode != mode::ENFORCE && tag.flags & tag::DEFERRED != 0 && !starts_flow(tag, ends) {
        return true;
    }
    refuse(tag, ends, settings)
}

/// Whether a packet goes elsewhere than the socket's last reported one. Notes its destination.
#[inline(always)]
fn starts_flow(tag: &mut SocketTag, ends: &Ends) -> bool {
    let is_known = tag.port != 0 && tag.port == ends.to_port && ends.to.same(&tag.addr);
    (tag.addr, tag.port) = (ends.to.0, ends.to_port);
    !is_known
}

/// Reports a packet that the policy does not allow. Returns whether it goes out anyway, as in audit mode.
#[inline(always)]
fn refuse(tag: &SocketTag, ends: &Ends, settings: Sandbox) -> bool {
    report(tag, ends, rules::refusal(settings));
    settings.mode != mode::ENFORCE
}

#[inline(always)]
fn report(tag: &SocketTag, ends: &Ends, verdict: u32) {
    let mut user = tag.header;
    tag::bring_up_to_date(&mut user, tag.tgid);
    tag::report(&user, ends, op::CONNECT, verdict);
}
