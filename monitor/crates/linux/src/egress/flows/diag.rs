//! The kernel's `sock_diag` interface: lists the sockets of a network namespace, and destroys them.

use std::{
    fs::File,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::Context;
use netlink_packet_core::{
    DefaultNla, Emitable, NLA_F_NESTED, NLA_HEADER_SIZE, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST,
    NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader, NlasIterator, Parseable,
};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, SOCK_DESTROY, SOCK_DIAG_BY_FAMILY, TCP_SYN_SENT,
    inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags},
};
use rustix::{
    io::{Errno, retry_on_intr},
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use crate::{
    egress::{Transport, netns},
    sys::on_temporary_thread,
};

// From linux/sock_diag.h and linux/inet_diag.h. The library does not know these attributes.
const INET_DIAG_REQ_SK_BPF_STORAGES: u16 = 2;
const SK_DIAG_BPF_STORAGE_REQ_MAP_FD: u16 = 1;
const INET_DIAG_SK_BPF_STORAGES: u16 = 20;
const INET_DIAG_CGROUP_ID: u16 = 21;
const SK_DIAG_BPF_STORAGE: u16 = 1;
const SK_DIAG_BPF_STORAGE_MAP_VALUE: u16 = 3;

/// The kernel puts at most this much in one datagram of a dump.
const DATAGRAM_BYTES: usize = 32 << 10;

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
    /// Its cookie keeps it from naming a later socket with the same addresses.
    pub id: SocketId,
}

/// Reaches one namespace's sockets of one protocol.
pub struct Diag(OwnedFd, Transport);

impl Diag {
    pub fn open(namespace: &File, protocol: Transport) -> anyhow::Result<Self> {
        // A socket stays in the namespace that it was made in, so only a short-lived thread enters it.
        on_temporary_thread(|| {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            let (family, diag) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
            let socket = net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, diag)?;
            Ok(Self(socket, protocol))
        })
    }

    /// The connected sockets of both families, each with its value in the socket storage `map`.
    pub fn connected(&self, map: BorrowedFd) -> io::Result<Vec<Socket>> {
        let map = attribute(SK_DIAG_BPF_STORAGE_REQ_MAP_FD, &map.as_raw_fd().to_ne_bytes());
        let maps = attribute(INET_DIAG_REQ_SK_BPF_STORAGES | NLA_F_NESTED, &map);
        let list = |any| self.ask(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &any, &maps);
        Ok([list(SocketId::new_v4())?, list(SocketId::new_v6())?].concat())
    }

    /// The socket with these ends.
    pub fn find(&self, local: SocketAddr, peer: SocketAddr) -> Option<Socket> {
        let ends = [local, peer].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
        let id = SocketId {
            source_port: local.port(),
            destination_port: peer.port(),
            source_address: ends[0].ip(),
            destination_address: ends[1].ip(),
            interface_id: 0,
            // INET_DIAG_NOCOOKIE.
            cookie: [0xff; 8],
        };
        let socket = self.ask(SOCK_DIAG_BY_FAMILY, NLM_F_ACK, &id, &[]).ok()?.pop();
        // The kernel falls back on a listener.
        socket.filter(|socket| [socket.local, socket.peer] == ends)
    }

    /// Destroys a socket, whose owner gets ECONNABORTED. Gives false if the socket had gone already.
    pub fn destroy(&self, id: &SocketId) -> io::Result<bool> {
        match self.ask(SOCK_DESTROY, NLM_F_ACK, id, &[]) {
            Ok(_) => Ok(true),
            Err(Errno::NOENT | Errno::STALE) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn ask(&self, kind: u16, flags: u16, id: &SocketId, more: &[u8]) -> Result<Vec<Socket>, Errno> {
        let message = message(kind, flags, &[&request(self.1, id), more].concat());
        retry_on_intr(|| net::send(&self.0, &message, SendFlags::empty()))?;
        let (mut buffer, mut sockets) = (vec![0; DATAGRAM_BYTES], Vec::new());
        loop {
            // The kernel queues each answer during the call before, so there is nothing to wait for.
            let flags = RecvFlags::DONTWAIT | RecvFlags::TRUNC;
            let (_, length) = net::recv(&self.0, &mut buffer[..], flags)?;
            if parse_answer(buffer.get(..length).ok_or(Errno::MSGSIZE)?, &mut sockets)? {
                return Ok(sockets);
            }
        }
    }
}

/// Checks that this kernel can end flows. It touches no socket: it asks to destroy one on port 0, which a kernel that
/// can destroy sockets reports as gone.
pub fn probe_ending() -> anyhow::Result<()> {
    let (_, namespace) = netns::own().context("can't open the network namespace")?;
    let nothing = SocketId::new_v4();
    for (protocol, module) in [(Transport::Tcp, "tcp_diag"), (Transport::Udp, "udp_diag")] {
        let diag = Diag::open(&namespace, protocol).context("can't open sock_diag")?;
        diag.ask(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &nothing, &[])
            .with_context(|| format!("it needs the kernel module {module}"))?;
        diag.destroy(&nothing)
            .context("it needs a kernel built with CONFIG_INET_DIAG_DESTROY=y")?;
    }
    Ok(())
}

fn request(protocol: Transport, id: &SocketId) -> Vec<u8> {
    // In the other states a socket has a peer and may still pass data. A connected UDP socket is ESTABLISHED.
    let idle =
        StateFlags::LISTEN | StateFlags::SYN_RECV | StateFlags::TIME_WAIT | StateFlags::CLOSE;
    emit(&InetRequest {
        family: if id.source_address.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: protocol as u8,
        extensions: ExtensionFlags::empty(),
        states: !idle,
        socket_id: id.clone(),
    })
}

fn message(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let mut header = NetlinkHeader::default();
    header.length = u32::try_from(header.buffer_len() + body.len()).unwrap_or(u32::MAX);
    (header.message_type, header.flags) = (kind, NLM_F_REQUEST | flags);
    [&emit(&header), body].concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    emit(&DefaultNla::new(kind, value.into()))
}

fn emit(part: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; part.buffer_len()];
    part.emit(&mut bytes);
    bytes
}

/// Adds the sockets of one datagram, and tells whether it is the answer's last.
fn parse_answer(mut datagram: &[u8], sockets: &mut Vec<Socket>) -> Result<bool, Errno> {
    while !datagram.is_empty() {
        let message = NetlinkBuffer::new_checked(datagram).map_err(|_| Errno::BADMSG)?;
        let body = message.payload();
        match message.message_type() {
            SOCK_DIAG_BY_FAMILY => sockets.push(parse_socket(body).ok_or(Errno::BADMSG)?),
            NLMSG_ERROR | NLMSG_DONE => {
                return match body.first_chunk().copied().map(i32::from_ne_bytes) {
                    Some(0) => Ok(true),
                    Some(error @ -4095..0) => Err(Errno::from_raw_os_error(-error)),
                    _ => Err(Errno::BADMSG),
                };
            }
            _ => {}
        }
        let length = (message.length() as usize).next_multiple_of(4);
        datagram = datagram.get(length..).unwrap_or_default();
    }
    Ok(false)
}

fn find_attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(bytes).map_while(Result::ok).find(|it| it.kind() == wanted)?;
    let end = found.length().into();
    found.into_inner().get(NLA_HEADER_SIZE..end)
}

fn parse_socket(body: &[u8]) -> Option<Socket> {
    let header = InetResponseHeader::parse(body).ok()?;
    let (attributes, id) = (body.get(header.buffer_len()..)?, header.socket_id);
    let end = |addr: IpAddr, port| SocketAddr::new(addr.to_canonical(), port);
    let cgroup = find_attribute(attributes, INET_DIAG_CGROUP_ID).and_then(<[u8]>::first_chunk);
    let storage = [INET_DIAG_SK_BPF_STORAGES, SK_DIAG_BPF_STORAGE, SK_DIAG_BPF_STORAGE_MAP_VALUE]
        .into_iter()
        .try_fold(attributes, find_attribute);
    Some(Socket {
        local: end(id.source_address, id.source_port),
        peer: end(id.destination_address, id.destination_port),
        is_connecting: header.state == TCP_SYN_SENT,
        cgroup: cgroup.copied().map(u64::from_ne_bytes),
        storage: storage.map(<[u8]>::to_vec),
        id,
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
        assert!(request(Transport::Tcp, &sockets[0].id).ends_with(b"a cookie"));
    }

    #[test]
    fn a_request_has_the_kernels_layout() {
        let connected: u32 = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 5 | 1 << 8 | 1 << 9 | 1 << 11;
        let expected = [&[10, 17, 0, 0][..], &connected.to_ne_bytes(), &[0; 48]].concat();
        assert_eq!(request(Transport::Udp, &SocketId::new_v6()), expected);
        let nested = attribute(2 | NLA_F_NESTED, &attribute(1, &[7]));
        assert_eq!(nested, [12, 0, 2, 0x80, 5, 0, 1, 0, 7, 0, 0, 0]);
        let header = [17, 0, 0, 0, 20, 0, 1, 3, 0, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(message(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &[9]), [&header[..], &[9]].concat());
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
