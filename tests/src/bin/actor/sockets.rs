//! Socket steps. Each client sends `hello` and, where the protocol has replies, waits for its echo.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, UnixDatagram, UnixListener, UnixStream},
    },
    thread,
    time::Duration,
};

use socket2::{Domain, Protocol, Socket, Type};

use crate::{number, unknown};

pub const HELLO: &[u8] = b"hello";
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(30));

pub fn address(text: &str) -> io::Result<SocketAddr> {
    text.to_socket_addrs()?.next().ok_or_else(|| io::Error::other("no address"))
}

pub fn socket(to: SocketAddr, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), kind, protocol)?;
    socket.set_read_timeout(TIMEOUT)?;
    Ok(socket)
}

pub fn converse(mut stream: impl Read + Write) -> io::Result<()> {
    stream.write_all(HELLO)?;
    stream.read_exact(&mut [0; HELLO.len()])
}

fn unix_address(text: &str) -> io::Result<net::SocketAddr> {
    text.strip_prefix('@')
        .map_or_else(|| net::SocketAddr::from_pathname(text), net::SocketAddr::from_abstract_name)
}

fn connect(to: &str, kind: Type, protocol: Option<Protocol>) -> io::Result<()> {
    let to = address(to)?;
    let socket = socket(to, kind, protocol)?;
    socket.connect(&to.into())?;
    converse(socket)
}

fn listen(on: &str, protocol: Option<Protocol>) -> io::Result<()> {
    let on = address(on)?;
    let socket = Socket::new(Domain::for_address(on), Type::STREAM, protocol)?;
    socket.bind(&on.into())?;
    socket.listen(16)?;
    thread::spawn(move || {
        for stream in TcpListener::from(socket).incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    Ok(())
}

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        ["tcp", to] => converse(TcpStream::connect(to)?),
        ["mptcp", to] => connect(to, Type::STREAM, Some(Protocol::MPTCP)),
        ["udp", to] => connect(to, Type::DGRAM, None),
        ["tcp-from", from, to] => {
            let socket = socket(address(to)?, Type::STREAM, None)?;
            socket.bind(&address(from)?.into())?;
            socket.connect(&address(to)?.into())?;
            converse(socket)
        }
        ["fast-open", to] => {
            let to = address(to)?;
            let mut socket = socket(to, Type::STREAM, None)?;
            socket.send_to_with_flags(HELLO, &to.into(), libc::MSG_FASTOPEN)?;
            socket.read_exact(&mut [0; HELLO.len()])
        }
        ["datagram", to] => {
            let to = address(to)?;
            let mut socket = socket(to, Type::DGRAM, None)?;
            socket.send_to(HELLO, &to.into())?;
            socket.read_exact(&mut [0; HELLO.len()])
        }
        ["route-query", to] => {
            socket(address(to)?, Type::DGRAM, None)?.connect(&address(to)?.into())
        }
        ["socket", domain, kind, protocol] => {
            let protocol = Some(number::<i32>(protocol)?.into());
            Socket::new(number::<i32>(domain)?.into(), number::<i32>(kind)?.into(), protocol)
                .map(drop)
        }
        ["listen", on] => listen(on, None),
        ["mptcp-listen", on] => listen(on, Some(Protocol::MPTCP)),
        ["udp-listen", on] => {
            let socket = UdpSocket::bind(on)?;
            thread::spawn(move || {
                let mut buffer = [0; 64];
                while let Ok((len, from)) = socket.recv_from(&mut buffer) {
                    let _ = socket.send_to(&buffer[..len], from);
                }
            });
            Ok(())
        }
        ["unix-listen", on] => UnixListener::bind_addr(&unix_address(on)?).map(std::mem::forget),
        ["unix-receive", on] => UnixDatagram::bind_addr(&unix_address(on)?).map(std::mem::forget),
        ["unix", to] => UnixStream::connect_addr(&unix_address(to)?).map(drop),
        ["unix-send", to] => {
            UnixDatagram::unbound()?.send_to_addr(HELLO, &unix_address(to)?).map(drop)
        }
        ["unix-sendmsg", to] => {
            let (to, parts) = (socket2::SockAddr::unix(to)?, [io::IoSlice::new(HELLO)]);
            Socket::new(Domain::UNIX, Type::DGRAM, None)?.send_to_vectored(&parts, &to).map(drop)
        }
        _ => Err(unknown(step)),
    }
}
