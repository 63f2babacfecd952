//! Ends the live flows that a new policy no longer allows.
//!
//! The kernel programs already drop the packets of outbound ones. Destroying the sockets turns that
//! stall into an error. Nothing else stops an inbound flow that is open.

mod diag;

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
    path::Path,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use monitor_common::maps::{SocketTag, tag};

use super::{Transport, netns};
use crate::kernel::{EgressMaps, address_of, cgroups};
pub use diag::probe_ending;
use diag::{Diag, Socket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Outbound {
        addr: IpAddr,
        port: u16,
        /// As in a record's header.
        process: u64,
        lineage: u64,
    },
    /// `port` is the sandbox's.
    Inbound { peer: IpAddr, port: u16 },
    /// It has named a host that it may not reach.
    Cut,
}

/// The ids of the sandbox's cgroups, and of those whose sockets count as its own.
struct Cgroups {
    own: HashSet<u64>,
    pod: HashSet<u64>,
}

/// Destroys the sandbox's sockets whose flows are not allowed, and gives their number.
///
/// A failure spares only the sockets that it concerns; the first one is given at the end.
pub fn end<'a>(
    namespaces: impl Iterator<Item = &'a File>,
    (cgroup, pod): (&Path, &Path),
    protocols: &[Transport],
    maps: &EgressMaps,
    is_allowed: impl Fn(&Flow) -> bool,
) -> Result<usize> {
    let cgroups = Cgroups { own: tree(cgroup), pod: tree(pod) };
    let end_in = |(namespace, protocol)| {
        let diag = Diag::open(namespace, protocol);
        let diag = diag.context("can't open sock_diag in the sandbox's network")?;
        let mut sockets = diag.connected(maps.tcp_tags.fd().as_fd()).context(match protocol {
            Transport::Tcp => "can't list TCP sockets, which needs the kernel module tcp_diag",
            Transport::Udp => "can't list UDP sockets, which needs the kernel module udp_diag",
        })?;
        if protocol == Transport::Udp {
            for socket in &mut sockets {
                let tag = maps.udp_tags.get(u64::from_le_bytes(socket.id.cookie));
                socket.storage = tag.map(|tag| bytemuck::bytes_of(&tag).to_vec());
            }
        }
        let refused = flows(&sockets, protocol, &cgroups).filter(|(_, flow)| !is_allowed(flow));
        try_all(refused.map(|(socket, _)| Ok(diag.destroy(&socket.id)?.into()))).context(
            "can't destroy a socket, which needs a kernel built with CONFIG_INET_DIAG_DESTROY",
        )
    };
    try_all(namespaces.cartesian_product(protocols.iter().copied()).map(end_in))
        .context("can't end flows that the policy no longer allows; outbound ones stall, and inbound ones go on")
}

/// Makes every attempt, even after one has failed, and gives their sum or the first failure.
fn try_all(attempts: impl Iterator<Item = Result<usize>>) -> Result<usize> {
    attempts.collect_vec().into_iter().sum()
}

/// Those of one namespace's sockets that the sandbox's policy governs.
fn flows<'a>(
    sockets: &'a [Socket],
    protocol: Transport,
    cgroups: &Cgroups,
) -> impl Iterator<Item = (&'a Socket, Flow)> {
    let owners: HashMap<(SocketAddr, SocketAddr), u64> = sockets
        .iter()
        .filter_map(|socket| Some(((socket.local, socket.peer), socket.cgroup?)))
        .collect();
    let leaves = move |Socket { local, peer, .. }: &Socket| match owners.get(&(*peer, *local)) {
        Some(owner) => !cgroups.pod.contains(owner),
        // A local end that is not listed has closed, or is still opening, and may be the sandbox's.
        None => !peer.ip().is_loopback() && peer.ip() != local.ip(),
    };
    let own =
        sockets.iter().filter(|socket| socket.cgroup.is_some_and(|it| cgroups.own.contains(&it)));
    own.filter_map(move |socket| {
        let is_foreign_tcp = protocol == Transport::Tcp && leaves(socket);
        let flow = match &socket.storage {
            Some(tag) => {
                let tag = bytemuck::try_pod_read_unaligned(tag).ok()?;
                outbound(socket, protocol, &tag, is_foreign_tcp)
            }
            None => (is_foreign_tcp && !socket.is_connecting)
                .then_some(Flow::Inbound { peer: socket.peer.ip(), port: socket.local.port() }),
        };
        Some((socket, flow?))
    })
}

fn outbound(
    socket: &Socket,
    protocol: Transport,
    tag: &SocketTag,
    is_foreign_tcp: bool,
) -> Option<Flow> {
    if tag.flags & tag::CUT != 0 {
        return Some(Flow::Cut);
    }
    let is_granted = tag.flags & tag::GRANTED != 0;
    // Audit mode let this flow through. A flow to a pod's neighbour or to the DNS proxy would have flags.
    let was_tolerated = is_foreign_tcp && tag.flags == 0;
    let (addr, port) = if is_granted {
        (address_of(tag.addr), tag.port)
    } else {
        (socket.peer.ip(), socket.peer.port())
    };
    // A UDP socket may last have sent to an address other than its peer's. Each of its datagrams is judged then.
    let is_for_peer = protocol == Transport::Tcp || socket.peer == (addr, port).into();
    (is_for_peer && (is_granted || was_tolerated)).then_some(Flow::Outbound {
        addr,
        port,
        process: tag.header.process,
        lineage: tag.header.lineage,
    })
}

/// Whether the other end of a connection to the monitor is in one of these cgroups. False where the kernel can't tell,
/// as when an address was translated on the way.
pub fn comes_from(cgroups: &[&Path], local: SocketAddr, peer: SocketAddr) -> bool {
    let look = |namespace: &File| Diag::open(namespace, Transport::Tcp).ok()?.find(peer, local);
    let in_theirs = || {
        let all: HashMap<_, _> = cgroups.iter().flat_map(|it| netns::of_cgroup(it)).collect();
        all.values().find_map(look)
    };
    let found = netns::own().ok().and_then(|(_, own)| look(&own)).or_else(in_theirs);
    // A sender that has closed its socket already has shed its cgroup too, and wants no answer.
    found.is_some_and(|socket| {
        socket.cgroup.is_none_or(|id| cgroups.iter().any(|it| tree(it).contains(&id)))
    })
}

fn tree(cgroup: &Path) -> HashSet<u64> {
    cgroups::tree(cgroup).iter().filter_map(|cgroup| cgroups::id(cgroup)).collect()
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use monitor_common::records::Header;

    use super::{diag::tests::socket, *};
    use crate::kernel::words_of;

    const OURS: u64 = 7;
    const NESTED: u64 = 8;
    const FOREIGN: u64 = 1;

    fn found(protocol: Transport, sockets: &[Socket]) -> Vec<Flow> {
        let own = HashSet::from([OURS, NESTED]);
        flows(sockets, protocol, &Cgroups { pod: own.clone(), own }).map(|(_, flow)| flow).collect()
    }

    fn inbound(peer: &str, port: u16) -> Flow {
        Flow::Inbound { peer: peer.parse().unwrap(), port }
    }

    #[test]
    fn an_outbound_flow_is_one_whose_tag_is_granted() {
        let addr = words_of([192, 0, 2, 2].into());
        let tagged = |flags, process, lineage| {
            let header = Header { process, lineage, ..Header::zeroed() };
            let tag = SocketTag { header, addr, port: 443, flags, ..SocketTag::zeroed() };
            let storage = Some(bytemuck::bytes_of(&tag).to_vec());
            Socket { storage, ..socket("192.0.2.1:40000", "192.0.2.2:443", OURS) }
        };
        let sockets = [
            tagged(tag::GRANTED, 5, 0),
            tagged(tag::GRANTED, 5, 9),
            tagged(tag::GRANTED, 0, 0),
            tagged(tag::STRICT, 5, 9),
        ];
        let expected = [(5, 0), (5, 9), (0, 0)].map(|(process, lineage)| Flow::Outbound {
            addr: [192, 0, 2, 2].into(),
            port: 443,
            process,
            lineage,
        });
        assert_eq!(found(Transport::Tcp, &sockets), expected);
        assert_eq!(found(Transport::Udp, &sockets), expected);

        assert_eq!(found(Transport::Tcp, &[tagged(0, 5, 9)]), expected[1..2]);
        let elsewhere = [Socket { peer: "192.0.2.3:443".parse().unwrap(), ..sockets[0].clone() }];
        assert_eq!(found(Transport::Tcp, &elsewhere), expected[..1]);
        assert_eq!(found(Transport::Udp, &elsewhere), []);
    }

    #[test]
    fn a_connection_from_outside_the_sandbox_is_an_inbound_flow() {
        let sockets = [
            socket("192.0.2.1:80", "198.51.100.1:40000", NESTED),
            socket("[::ffff:127.0.0.1]:81", "[::ffff:127.0.0.1]:40001", OURS),
            socket("127.0.0.1:40001", "127.0.0.1:81", FOREIGN),
        ];
        let expected = [inbound("198.51.100.1", 80), inbound("127.0.0.1", 81)];
        assert_eq!(found(Transport::Tcp, &sockets), expected);
        assert_eq!(found(Transport::Udp, &sockets), []);
    }

    #[test]
    fn connections_within_the_sandbox_and_those_of_others_are_no_flows() {
        let sockets = [
            socket("192.0.2.1:80", "192.0.2.2:40000", OURS),
            socket("192.0.2.2:40000", "192.0.2.1:80", NESTED),
            socket("127.0.0.2:80", "127.0.0.1:40001", OURS),
            socket("192.0.2.1:80", "192.0.2.1:40002", OURS),
            Socket { is_connecting: true, ..socket("192.0.2.1:40003", "192.0.2.2:80", OURS) },
            socket("192.0.2.1:22", "198.51.100.1:40004", FOREIGN),
        ];
        assert_eq!(found(Transport::Tcp, &sockets), []);
    }
}
