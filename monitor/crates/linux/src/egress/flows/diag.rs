//! The kernel's `sock_diag` interface: lists the sockets of a network namespace, and destroys them.

use std::{
    fs::File,
    io, iter,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    thread,
};

use anyhow::Context;
use rustix::{
    io::{Errno, retry_on_intr},
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

// From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
const HEADER_BYTES: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_ACK: u16 = 4;
const NLM_F_DUMP: u16 = 0x300;
const NLA_F_NESTED: u16 = 1 << 15;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const INET_DIAG_REQ_SK_BPF_STORAGES: u16 = 2;
const SK_DIAG_BPF_STORAGE_REQ_MAP_FD: u16 = 1;
const INET_DIAG_SK_BPF_STORAGES: u16 = 20;
const INET_DIAG_CGROUP_ID: u16 = 21;
const SK_DIAG_BPF_STORAGE: u16 = 1;
const SK_DIAG_BPF_STORAGE_MAP_VALUE: u16 = 3;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const TCP_SYN_SENT: u8 = 2;

/// ESTABLISHED (a connected UDP socket too), `SYN_SENT`, `FIN_WAIT1`, `FIN_WAIT2`, `CLOSE_WAIT`,
/// `LAST_ACK` and CLOSING: the states in which a socket has a peer and may still pass data.
const CONNECTED: u32 = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 5 | 1 << 8 | 1 << 9 | 1 << 11;

/// The kernel puts at most this much in one datagram of a dump.
const DATAGRAM_BYTES: usize = 32 << 10;

/// `struct inet_diag_sockid`: ports, addresses, interface and cookie.
type Id = [u8; 48];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
}

#[derive(Clone, Debug)]
pub struct Socket {
    /// Both ends give a mapped address as IPv4.
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub is_connecting: bool,
    /// `None` for the remains of a closed socket.
    pub cgroup: Option<u64>,
    /// What the map that was asked for keeps with this socket. The kernel tells that only for TCP.
    pub storage: Option<Vec<u8>>,
    pub handle: Handle,
}

/// Names one socket. Its cookie keeps it from naming a later one with the same addresses.
#[derive(Clone, Debug)]
pub struct Handle {
    family: u8,
    id: Id,
}

impl Handle {
    pub fn cookie(&self) -> u64 {
        let half = |at| u64::from(field(&self.id, at).map_or(0, u32::from_ne_bytes));
        half(40) | half(44) << 32
    }
}

pub struct Diag(OwnedFd);

impl Diag {
    pub fn open(namespace: BorrowedFd) -> io::Result<Self> {
        // A socket stays in the namespace that it was made in, so only a short-lived thread enters it.
        let open = || {
            move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))?;
            let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
            Ok(Self(net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
        };
        thread::scope(|scope| {
            let opening = thread::Builder::new().spawn_scoped(scope, open)?;
            opening.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The connected sockets of both families, each with its value in the socket storage `map`.
    pub fn connected(&self, protocol: Protocol, map: BorrowedFd) -> io::Result<Vec<Socket>> {
        let map = attribute(SK_DIAG_BPF_STORAGE_REQ_MAP_FD, &map.as_raw_fd().to_ne_bytes());
        let maps = attribute(INET_DIAG_REQ_SK_BPF_STORAGES | NLA_F_NESTED, &map);
        let mut sockets = Vec::new();
        for family in [AF_INET, AF_INET6] {
            let body = [request(protocol, &Handle { family, id: [0; 48] }), maps.clone()].concat();
            self.ask(&message(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &body), &mut sockets)?;
        }
        Ok(sockets)
    }

    /// The TCP socket with these ends.
    pub fn find(&self, local: SocketAddr, peer: SocketAddr) -> Option<Socket> {
        let ends = [local, peer].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
        let mut id = [0; 48];
        for (index, end) in ends.iter().enumerate() {
            id[2 * index..][..2].copy_from_slice(&end.port().to_be_bytes());
            match end.ip() {
                IpAddr::V4(ip) => id[4 + 16 * index..][..4].copy_from_slice(&ip.octets()),
                IpAddr::V6(ip) => id[4 + 16 * index..][..16].copy_from_slice(&ip.octets()),
            }
        }
        // INET_DIAG_NOCOOKIE.
        id[40..].fill(0xff);
        let family = if ends[0].is_ipv4() { AF_INET } else { AF_INET6 };
        let body = request(Protocol::Tcp, &Handle { family, id });
        let mut sockets = Vec::new();
        self.ask(&message(SOCK_DIAG_BY_FAMILY, NLM_F_ACK, &body), &mut sockets).ok()?;
        // The kernel falls back on a listener.
        sockets.pop().filter(|socket| [socket.local, socket.peer] == ends)
    }

    /// Destroys a socket, whose owner gets ECONNABORTED. Gives false if the socket had gone already.
    pub fn destroy(&self, protocol: Protocol, handle: &Handle) -> io::Result<bool> {
        let message = message(SOCK_DESTROY, NLM_F_ACK, &request(protocol, handle));
        match self.ask(&message, &mut Vec::new()) {
            Ok(()) => Ok(true),
            Err(Errno::NOENT | Errno::STALE) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn ask(&self, message: &[u8], sockets: &mut Vec<Socket>) -> Result<(), Errno> {
        retry_on_intr(|| net::send(&self.0, message, SendFlags::empty()))?;
        let mut buffer = vec![0; DATAGRAM_BYTES];
        loop {
            // The kernel queues each answer during the call before, so there is nothing to wait for.
            let flags = RecvFlags::DONTWAIT | RecvFlags::TRUNC;
            let (_, length) = net::recv(&self.0, &mut buffer[..], flags)?;
            if parse_answer(buffer.get(..length).ok_or(Errno::MSGSIZE)?, sockets)? {
                return Ok(());
            }
        }
    }
}

/// Checks that this kernel can end flows. It touches no socket: it asks to destroy one on port 0, which a kernel that
/// can destroy sockets reports as gone.
pub fn probe_ending() -> anyhow::Result<()> {
    let namespace =
        File::open("/proc/thread-self/ns/net").context("can't open the network namespace")?;
    let diag = Diag::open(namespace.as_fd()).context("can't open sock_diag")?;
    let nothing = Handle { family: AF_INET, id: [0; 48] };
    for (protocol, module) in [(Protocol::Tcp, "tcp_diag"), (Protocol::Udp, "udp_diag")] {
        let list = message(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &request(protocol, &nothing));
        diag.ask(&list, &mut Vec::new())
            .with_context(|| format!("it needs the kernel module {module}"))?;
        diag.destroy(protocol, &nothing)
            .context("it needs a kernel built with CONFIG_INET_DIAG_DESTROY=y")?;
    }
    Ok(())
}

/// `struct inet_diag_req_v2`.
fn request(protocol: Protocol, handle: &Handle) -> Vec<u8> {
    [&[handle.family, protocol as u8, 0, 0][..], &CONNECTED.to_ne_bytes(), &handle.id].concat()
}

fn message(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(HEADER_BYTES + body.len()).unwrap_or(u32::MAX);
    let flags = NLM_F_REQUEST | flags;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + value.len()).unwrap_or(u16::MAX);
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Adds the sockets of one datagram, and tells whether it is the answer's last.
fn parse_answer(mut datagram: &[u8], sockets: &mut Vec<Socket>) -> Result<bool, Errno> {
    while !datagram.is_empty() {
        let (kind, body) = take_message(&mut datagram).ok_or(Errno::BADMSG)?;
        match kind {
            SOCK_DIAG_BY_FAMILY => sockets.push(parse_socket(body).ok_or(Errno::BADMSG)?),
            NLMSG_ERROR | NLMSG_DONE => {
                return match field(body, 0).map(i32::from_ne_bytes) {
                    Some(0) => Ok(true),
                    Some(error @ -4095..0) => Err(Errno::from_raw_os_error(-error)),
                    _ => Err(Errno::BADMSG),
                };
            }
            _ => {}
        }
    }
    Ok(false)
}

fn take_message<'a>(datagram: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = usize::try_from(u32::from_ne_bytes(field(datagram, 0)?)).ok()?;
    let message = (u16::from_ne_bytes(field(datagram, 4)?), datagram.get(HEADER_BYTES..length)?);
    *datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(message)
}

fn find_attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    let mut attributes = iter::from_fn(|| {
        let length = usize::from(u16::from_ne_bytes(field(bytes, 0)?));
        let attribute = (u16::from_ne_bytes(field(bytes, 2)?), bytes.get(4..length)?);
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(attribute)
    });
    attributes.find(|(kind, _)| kind & !NLA_F_NESTED == wanted).map(|(_, value)| value)
}

/// `struct inet_diag_msg`, and the attributes after it.
fn parse_socket(body: &[u8]) -> Option<Socket> {
    let ([family, state], id, attributes) = (field(body, 0)?, field(body, 4)?, body.get(72..)?);
    let end = |port, addr| {
        let addr = match family {
            AF_INET => IpAddr::from(field::<4>(&id, addr)?),
            AF_INET6 => IpAddr::from(field::<16>(&id, addr)?).to_canonical(),
            _ => return None,
        };
        Some(SocketAddr::new(addr, u16::from_be_bytes(field(&id, port)?)))
    };
    let cgroup = find_attribute(attributes, INET_DIAG_CGROUP_ID).and_then(|id| field(id, 0));
    let storage = [INET_DIAG_SK_BPF_STORAGES, SK_DIAG_BPF_STORAGE, SK_DIAG_BPF_STORAGE_MAP_VALUE]
        .into_iter()
        .try_fold(attributes, find_attribute);
    Some(Socket {
        local: end(0, 4)?,
        peer: end(2, 20)?,
        is_connecting: state == TCP_SYN_SENT,
        cgroup: cgroup.map(u64::from_ne_bytes),
        storage: storage.map(<[u8]>::to_vec),
        handle: Handle { family, id },
    })
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// What the kernel says of an established socket. Both ends are of one family.
    fn description(local: &str, peer: &str, attributes: &[u8]) -> Vec<u8> {
        let mut body = vec![0; 72];
        for (end, port, addr) in [(local, 4, 8), (peer, 6, 24)] {
            let end: SocketAddr = end.parse().unwrap();
            let (family, octets) = match end.ip() {
                IpAddr::V4(ip) => (AF_INET, ip.octets().to_vec()),
                IpAddr::V6(ip) => (AF_INET6, ip.octets().to_vec()),
            };
            body[..2].copy_from_slice(&[family, 1]);
            body[port..port + 2].copy_from_slice(&end.port().to_be_bytes());
            body[addr..addr + octets.len()].copy_from_slice(&octets);
        }
        body[44..52].copy_from_slice(b"a cookie");
        body.extend(attributes);
        body
    }

    pub fn socket(local: &str, peer: &str, cgroup: u64) -> Socket {
        let cgroup = attribute(INET_DIAG_CGROUP_ID, &cgroup.to_ne_bytes());
        parse_socket(&description(local, peer, &cgroup)).unwrap()
    }

    #[test]
    fn a_dump_gives_each_sockets_ends_cgroup_and_storage() {
        let (map_id, value) =
            (attribute(2, &[9; 4]), attribute(SK_DIAG_BPF_STORAGE_MAP_VALUE, b"stamp"));
        let storage = attribute(SK_DIAG_BPF_STORAGE | NLA_F_NESTED, &[map_id, value].concat());
        let attributes = [
            attribute(8, &[0]),
            attribute(INET_DIAG_CGROUP_ID, &77_u64.to_ne_bytes()),
            attribute(INET_DIAG_SK_BPF_STORAGES | NLA_F_NESTED, &storage),
        ];
        let datagram = [
            description("192.0.2.1:40000", "192.0.2.2:443", &attributes.concat()),
            description("[::ffff:192.0.2.1]:80", "[2001:db8::2]:50000", &[]),
        ]
        .map(|body| message(SOCK_DIAG_BY_FAMILY, 0, &body));

        let mut sockets = Vec::new();
        assert_eq!(parse_answer(&datagram.concat(), &mut sockets), Ok(false));
        assert_eq!(parse_answer(&message(NLMSG_DONE, 0, &[0; 4]), &mut sockets), Ok(true));
        let ends: Vec<_> = sockets.iter().map(|s| format!("{} {}", s.local, s.peer)).collect();
        assert_eq!(ends, ["192.0.2.1:40000 192.0.2.2:443", "192.0.2.1:80 [2001:db8::2]:50000"]);
        assert_eq!((sockets[0].cgroup, sockets[1].cgroup), (Some(77), None));
        assert_eq!(sockets[0].storage.as_deref(), Some(&b"stamp"[..]));
        assert_eq!(sockets[1].storage, None);
        assert!(request(Protocol::Tcp, &sockets[0].handle).ends_with(b"a cookie"));
    }

    #[test]
    fn an_error_is_given_whichever_message_carries_it() {
        for kind in [NLMSG_ERROR, NLMSG_DONE] {
            let refusal = message(kind, 0, &(-libc::ENOENT).to_ne_bytes());
            assert_eq!(parse_answer(&refusal, &mut Vec::new()), Err(Errno::NOENT));
        }
    }

    #[test]
    fn a_message_that_is_cut_short_is_an_error() {
        let whole = message(SOCK_DIAG_BY_FAMILY, 0, &description("[::1]:1", "[::1]:2", &[]));
        for length in 1..whole.len() {
            assert_eq!(parse_answer(&whole[..length], &mut Vec::new()), Err(Errno::BADMSG));
        }
    }

    proptest! {
        #[test]
        fn odd_attributes_do_not_hide_a_socket(attributes in vec(0..24_u8, 0..64)) {
            let socket = parse_socket(&description("[::1]:1", "[::1]:2", &attributes));
            prop_assert_eq!(socket.map(|socket| socket.peer.port()), Some(2));
        }
    }
}
