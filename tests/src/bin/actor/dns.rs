//! Name steps. A query that gets no record ends in a word such as `nxdomain`; a name that the C
//! library can't find ends in `unresolved`.

use std::{
    io::{self, Error, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream, ToSocketAddrs, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use sandwatch_tests::dns_wire;
use socket2::Type;

use crate::{
    number,
    sockets::{address, converse, socket},
    unknown,
};

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        ["ask", way, server, name] => ask(way, address(server)?, name, dns_wire::A),
        ["ask", way, server, name, "AAAA"] => ask(way, address(server)?, name, dns_wire::AAAA),
        ["ask", way, server, name, "TXT"] => ask(way, address(server)?, name, dns_wire::TXT),
        ["await", server, name] => await_answer(address(server)?, name),
        ["reach", to] => converse(TcpStream::connect(&*resolve(to)?)?),
        ["rounds", count, domain_and_port] => (0..number(count)?).try_for_each(|round: u32| {
            TcpStream::connect(&*resolve(&format!("n{round}.{domain_and_port}"))?).map(drop)
        }),
        ["ask-each", count, server, domain] => (0..number(count)?).try_for_each(|round: u32| {
            ask("udp", address(server)?, &format!("n{round}.{domain}"), dns_wire::A)
        }),
        ["outlive", to, seconds] => outlive(to, Duration::from_secs(number(seconds)?)),
        _ => Err(unknown(step)),
    }
}

fn resolve(to: &str) -> io::Result<Vec<SocketAddr>> {
    to.to_socket_addrs().map(Iterator::collect).map_err(|_| Error::other("unresolved"))
}

fn ask(way: &str, server: SocketAddr, name: &str, kind: u16) -> io::Result<()> {
    let query = dns_wire::query(name, kind);
    let mut reply = vec![0; 4096];
    let length = match way {
        "tcp" => {
            let mut stream = socket(server, Type::STREAM, None)?;
            stream.connect(&server.into())?;
            let mut prefix = u16::try_from(query.len()).map_err(Error::other)?.to_be_bytes();
            stream.write_all(&[&prefix, &query[..]].concat())?;
            stream.read_exact(&mut prefix)?;
            reply.resize(u16::from_be_bytes(prefix).into(), 0);
            stream.read_exact(&mut reply)?;
            reply.len()
        }
        "udp" => {
            let socket = UdpSocket::from(socket(server, Type::DGRAM, None)?);
            socket.connect(server)?;
            socket.send(&query)?;
            socket.recv(&mut reply)?
        }
        "datagram" => {
            let socket = UdpSocket::from(socket(server, Type::DGRAM, None)?);
            socket.send_to(&query, server)?;
            let (length, from) = socket.recv_from(&mut reply)?;
            // musl and c-ares drop a reply that comes from anywhere else.
            if from != server {
                return Err(Error::other(format!("from-{from}")));
            }
            length
        }
        _ => return Err(unknown(&[way])),
    };
    dns_wire::outcome(&query, &reply[..length]).map_err(Error::other)
}

/// Asks until something listens.
fn await_answer(server: SocketAddr, name: &str) -> io::Result<()> {
    let is_early = |error: &Error| {
        matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied)
    };
    let start = Instant::now();
    loop {
        match ask("udp", server, name, dns_wire::A) {
            Err(error) if is_early(&error) && start.elapsed() < Duration::from_mins(1) => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

/// Keeps one flow busy until new connections to its address are denied, and then uses it again.
/// Ends in `early` if they are denied within `promised` of the lookup.
fn outlive(to: &str, promised: Duration) -> io::Result<()> {
    let start = Instant::now();
    let addresses = resolve(to)?;
    let flow = TcpStream::connect(&*addresses)?;
    flow.set_read_timeout(Some(Duration::from_secs(30)))?;
    loop {
        converse(&flow)?;
        match TcpStream::connect(&*addresses) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => break,
            other => other?,
        };
        if start.elapsed() > promised + Duration::from_mins(1) {
            return Err(Error::other("never-expired"));
        }
        thread::sleep(Duration::from_millis(100));
    }
    if start.elapsed() < promised {
        return Err(Error::other("early"));
    }
    converse(&flow)
}
