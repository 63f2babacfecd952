//! The proxy's sockets in one network namespace, and the loops that serve them.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    ProxyState,
    resolver::{Client, Resolver},
    upstream::{read_frame, write_frame},
};

use sandwatch_core::model::INGEST_ADDRESS;

use crate::{
    egress::{Transport, netns::Net},
    kernel::address_of,
    sys::socket_option,
};

const MAX_QUERY_BYTES: u16 = 4096;
/// For each UDP socket. Further queries wait in its buffer.
const MAX_QUERIES: usize = 1024;
/// For each TCP connection.
const MAX_PIPELINED: usize = 16;
const IDLE: Duration = Duration::from_secs(10);
/// The pause after an error that may last, such as having no descriptor left.
const BACK_OFF: Duration = Duration::from_millis(20);

/// A UDP and a TCP socket for each loopback address.
type Sockets = Vec<(UdpSocket, TcpListener)>;

/// Serves a namespace until the tasks are dropped. The kernel redirects its queries when this returns.
pub fn start(net: Net, shared: Arc<ProxyState>) -> Result<(Arc<Resolver>, JoinSet<()>)> {
    let (port, netns, sockets) = net.within(bind_all).context("can't listen on loopback")?;
    shared.maps.proxies.insert(netns, port, 0)?;
    let resolver = Arc::new(Resolver { shared, netns, is_trusted: net.is_owned_by_host(), net });
    let mut tasks = JoinSet::new();
    for (udp, tcp) in sockets {
        tasks.spawn(serve_udp(Arc::new(udp), Arc::clone(&resolver)));
        tasks.spawn(serve_tcp(tcp, Arc::clone(&resolver)));
    }
    Ok((resolver, tasks))
}

/// Finds a port that is free for UDP and TCP on both loopback addresses. Gives it with the namespace's cookie.
fn bind_all() -> io::Result<(u16, u64, Sockets)> {
    let bind_any = |_| {
        let v4 = bind_pair(Ipv4Addr::LOCALHOST.into(), 0)?;
        let port = v4.0.local_addr()?.port();
        let netns = socket_option(&v4.0, libc::SO_NETNS_COOKIE, 0)?;
        match bind_pair(Ipv6Addr::LOCALHOST.into(), port) {
            Ok(v6) => Ok((port, netns, vec![v4, v6])),
            Err(it) if it.raw_os_error() == Some(libc::EAFNOSUPPORT) => Ok((port, netns, vec![v4])),
            Err(error) => Err(error),
        }
    };
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    let found = (0..64).map(bind_any).find(|tried| !tried.as_ref().is_err_and(is_taken));
    found.unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
}

fn bind_pair(addr: IpAddr, port: u16) -> io::Result<(UdpSocket, TcpListener)> {
    let udp = UdpSocket::from_std(bind(SocketAddr::new(addr, port), SocketType::DGRAM)?.into())?;
    let tcp = bind(udp.local_addr()?, SocketType::STREAM)?;
    rustix::net::listen(&tcp, 1024)?;
    Ok((udp, TcpListener::from_std(tcp.into())?))
}

fn bind(addr: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if addr.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, kind, flags, None)?;
    // A new namespace's loopback device is down, and has no address yet. The option serves both families.
    sockopt::set_ip_freebind(&socket, true)?;
    if kind == SocketType::DGRAM {
        // Room for a burst of queries is welcome, but not needed.
        let _ = sockopt::set_socket_recv_buffer_size_force(&socket, 1 << 20);
    }
    rustix::net::bind(&socket, &addr)?;
    Ok(socket)
}

async fn serve_udp(socket: Arc<UdpSocket>, resolver: Arc<Resolver>) {
    let queries = Arc::new(Semaphore::new(MAX_QUERIES));
    let mut buffer = vec![0; usize::from(MAX_QUERY_BYTES) + 1];
    while let Ok(permit) = Arc::clone(&queries).acquire_owned().await {
        let Ok((length, peer)) = socket.recv_from(&mut buffer).await else {
            sleep(BACK_OFF).await;
            continue;
        };
        let asker = resolver.asker(Transport::Udp, peer);
        let Some(asker) = asker.filter(|_| length < buffer.len()) else { continue };
        let (socket, resolver) = (Arc::clone(&socket), Arc::clone(&resolver));
        let query = buffer[..length].to_vec();
        tokio::spawn(async move {
            if let Some(client) = resolver.client(Transport::Udp, asker).await
                && let Some(answer) = client.answer(&query).await
            {
                // The client may be gone.
                let _ = socket.send_to(&answer, peer).await;
            }
            drop(permit);
        });
    }
}

async fn serve_tcp(listener: TcpListener, resolver: Arc<Resolver>) {
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        let Some(asker) = resolver.asker(Transport::Tcp, peer) else { continue };
        let Some(client) = resolver.client(Transport::Tcp, asker).await else { continue };
        // Waiting for room here would hold up every other sandbox in this namespace.
        let Some(permit) = client.tenant.connection_permit(asker.header.lineage) else {
            continue;
        };
        let resolver = Arc::clone(&resolver);
        let _ = stream.set_nodelay(true);
        tokio::spawn(async move {
            if address_of(asker.resolver) == INGEST_ADDRESS {
                (resolver.shared.ingest)(stream, asker.header).await;
            } else {
                serve_connection(stream, client).await;
            }
            drop(permit);
        });
    }
}

/// Answers each query as soon as it can, in any order, until the client has finished or stalls.
async fn serve_connection(mut stream: TcpStream, client: Client) {
    let (reader, mut writer) = stream.split();
    // The read is kept across turns of the loop, since dropping it would lose part of a message.
    let read = async |mut reader| {
        let query = timeout(IDLE, read_frame(&mut reader, MAX_QUERY_BYTES)).await;
        query.ok()?.ok().map(|query| (query, reader))
    };
    let mut next = std::pin::pin!(read(reader));
    let (mut pending, mut is_open) = (JoinSet::new(), true);
    loop {
        tokio::select! {
            query = &mut next, if is_open && pending.len() < MAX_PIPELINED => {
                is_open = query.is_some();
                if let Some((query, reader)) = query {
                    let client = client.clone();
                    pending.spawn(async move { client.answer(&query).await });
                    next.set(read(reader));
                }
            }
            Some(answer) = pending.join_next() => {
                let Ok(Some(answer)) = answer else { return };
                if !matches!(timeout(IDLE, write_frame(&mut writer, &answer)).await, Ok(Ok(()))) {
                    return;
                }
            }
            else => return,
        }
    }
}
