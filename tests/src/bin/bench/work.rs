//! The client whose work is timed, and its servers.

use std::{
    io::{self, Error, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use sandwatch_tests::{Network, dns_wire};
use socket2::{Domain, SockRef, Socket, Type};

use crate::table::quartiles;

pub const DOMAIN: &str = "bench.example.com";
pub const CONNECT_PORT: u16 = 5000;
pub const BULK_PORT: u16 = 5001;
pub const LOOKUPS: u32 = 500;
/// Fewer than the listener's backlog, so that no SYN is ever dropped and sent again.
const CONNECTS: u32 = 4000;
const BACKLOG: i32 = 4096;
const BULK_TIME: Duration = Duration::from_millis(500);
const CHUNK: u32 = 128 * 1024;

/// Microseconds for a connection, gigabits in a second, and microseconds for a lookup.
pub type Sample = [f64; 3];

pub fn serve() -> io::Result<()> {
    let connects = TcpListener::bind((Network::FAR, CONNECT_PORT))?;
    SockRef::from(&connects).listen(BACKLOG)?;
    thread::spawn(move || connects.incoming().for_each(drop));
    let bulk = TcpListener::bind((Network::FAR, BULK_PORT))?;
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK as usize];
        for mut stream in bulk.incoming().flatten() {
            while let Ok(1..) = stream.read(&mut buffer) {}
        }
    });
    Ok(())
}

pub fn measure() -> io::Result<Sample> {
    let server = |port| {
        let mut found = (format!("server.{DOMAIN}"), port).to_socket_addrs()?;
        found.next().ok_or_else(|| Error::other("the server has no address"))
    };
    // Throughput goes first, which also lets the monitor finish with the client's start.
    let throughput = throughput(server(BULK_PORT)?)?;
    Ok([connect_cost(server(CONNECT_PORT)?)?, throughput, lookup_latency()?])
}

fn connect_cost(server: SocketAddr) -> io::Result<f64> {
    let start = Instant::now();
    for _ in 0..CONNECTS {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        // Closes with a reset: sockets left in TIME_WAIT would slow later rounds.
        socket.set_linger(Some(Duration::ZERO))?;
        socket.connect(&server.into())?;
    }
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(CONNECTS))
}

fn throughput(server: SocketAddr) -> io::Result<f64> {
    let mut stream = TcpStream::connect(server)?;
    let (chunk, mut bytes, start) = (vec![1; CHUNK as usize], 0.0, Instant::now());
    while start.elapsed() < BULK_TIME {
        stream.write_all(&chunk)?;
        bytes += f64::from(CHUNK);
    }
    // The server closes once it has read everything.
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_end(&mut Vec::new())?;
    Ok(bytes * 8.0 / 1e9 / start.elapsed().as_secs_f64())
}

fn lookup_latency() -> io::Result<f64> {
    let look_up = |index| {
        let (query, mut reply) =
            (dns_wire::query(&format!("n{index}.{DOMAIN}"), dns_wire::A), [0; 512]);
        let start = Instant::now();
        let socket = UdpSocket::bind("0.0.0.0:0")?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        socket.connect((Network::FAR, 53))?;
        socket.send(&query)?;
        let length = socket.recv(&mut reply)?;
        let latency = start.elapsed().as_secs_f64() * 1e6;
        dns_wire::outcome(&query, &reply[..length]).map(|()| latency).map_err(Error::other)
    };
    Ok(quartiles((0..LOOKUPS).map(look_up).collect::<io::Result<_>>()?)[1])
}
