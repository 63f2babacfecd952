//! Who may connect to the sandbox's TCP listeners.

use aya_ebpf::{
    macros::{cgroup_skb, map},
    maps::LruHashMap,
    programs::SkBuffContext,
};
use monitor_common::{
    maps::effect,
    records::{Header, kind, verdict},
    syscalls::op,
};

use super::{
    PASS, REFUSE,
    local::{self, Ends, Receiver, TCP_LISTEN},
    packet::Packet,
    rules, tag,
};
use crate::{
    inet::TCP,
    kernel::{address_of, entry, loaded},
    process, ring, sandbox,
};

/// Who called `listen`, by the socket's address, for naming in a denial.
#[map]
static LISTENERS: LruHashMap<u64, (Header, u64)> = LruHashMap::with_max_entries(1024, 0);

#[inline(always)]
pub fn note_listener(sock: u64, owner: &Header) {
    // An LRU map makes room, so this does not fail.
    let _ = LISTENERS.insert(sock, (*owner, process::current_tgid().into()), 0);
}

#[cgroup_skb]
fn on_packet_in(context: SkBuffContext) -> i32 {
    let packet = Packet(context.skb.skb);
    let Some(socket) = packet.socket().filter(|socket| loaded(&socket.state) == TCP_LISTEN) else {
        return PASS;
    };
    let sock = address_of(socket);
    let Some(key) = sandbox::of_socket(sock) else { return PASS };
    let Some(settings) = sandbox::settings(key).filter(|settings| settings.limits_inbound != 0)
    else {
        return PASS;
    };

    let ends = packet.ends(TCP.into());
    // With an extension header, what was read as the port is not one.
    let is_plain = packet.is_plain(TCP.into());
    if is_plain
        && rules::effects(key, settings.table, &ends.from, ends.to_port, rules::EVER)
            & effect::INBOUND
            != 0
    {
        return PASS;
    }
    if is_plain {
        let back = Ends {
            from: ends.to,
            to: ends.from,
            from_port: ends.to_port,
            to_port: ends.from_port,
            ..ends
        };
        if packet.is_on_loopback() && local::receiver(packet.0.cast(), &back, key) == Receiver::Own
            || local::leads_to_kubelet(packet.0.cast(), &back)
        {
            return PASS;
        }
    }
    let verdict = rules::refusal(settings);
    if packet.opens_connection() {
        let user = &mut ring::header(kind::INET, 0);
        user.sandbox = key;
        if let Some((owner, tgid)) = entry(LISTENERS.get_ptr_mut(sock)) {
            *user = *owner;
            tag::bring_up_to_date(user, *tgid as u32);
        }
        tag::report(user, &ends, op::ACCEPT, verdict);
    }
    if verdict == verdict::DENIED { REFUSE } else { PASS }
}
