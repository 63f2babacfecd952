//! Ways for a packet to leave that `connect` alone does not settle.

use std::{
    io::{self, Read, Write},
    net::SocketAddr,
    os::fd::AsRawFd,
};

use socket2::{Protocol, Socket, Type};

use crate::{
    checked,
    sockets::{HELLO, address, socket},
    unknown,
};

/// Routes the socket's packets by way of another host, with a segment routing header.
fn route_through(socket: &Socket, hop: SocketAddr) -> io::Result<()> {
    let SocketAddr::V6(hop) = hop else { return Err(io::Error::other("not IPv6")) };
    // Length in 8 bytes, type 4, one segment left, the last at index 1; the kernel fills in the first.
    let header = [&[0, 4, 4, 1, 1, 0, 0, 0], &[0; 16][..], &hop.ip().octets()].concat();
    // SAFETY: the length is the header's, which outlives the call.
    checked(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IPV6,
            libc::IPV6_RTHDR,
            header.as_ptr().cast(),
            40,
        )
    })
}

fn ping(to: SocketAddr) -> io::Result<Socket> {
    let (protocol, request) =
        if to.is_ipv4() { (Protocol::ICMPV4, 8) } else { (Protocol::ICMPV6, 128) };
    let socket = socket(to, Type::DGRAM, Some(protocol))?;
    socket.send_to(&[request, 0, 0, 0, 0, 0, 0, 1], &to.into())?;
    Ok(socket)
}

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        ["ping", to] => ping(address(to)?)?.read_exact(&mut [0; 8]),
        ["send-ping", to] => ping(address(to)?).map(drop),
        ["through", hop, to] => {
            let to = address(to)?;
            let socket = socket(to, Type::DGRAM, None)?;
            route_through(&socket, address(hop)?).map_err(|_| io::Error::other("no-header"))?;
            socket.send_to(HELLO, &to.into()).map(drop)
        }
        // Connects to a listener of its own that shares a port with another's, closes that, and sends.
        ["hand-over", to] => {
            let to = address(to)?;
            let (own, mut client) =
                (socket(to, Type::DGRAM, None)?, socket(to, Type::DGRAM, None)?);
            own.set_reuse_address(true)?;
            own.bind(&to.into())?;
            client.connect(&to.into())?;
            drop(own);
            client.write_all(HELLO)
        }
        ["connect-then-send", to, ref between @ ..] => {
            let to = address(to)?;
            let mut client = socket(to, Type::DGRAM, None)?;
            client.connect(&to.into())?;
            println!("ok");
            crate::perform(between)?;
            client.write_all(HELLO)
        }
        _ => Err(unknown(step)),
    }
}
