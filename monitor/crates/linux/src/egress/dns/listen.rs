//! The proxy's sockets in one network namespace, and the loops that serve them.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use itertools::Itertools;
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

/// A UDP and a TCP socket for each loopback address, all on one port.
pub struct Sockets(Vec<(Arc<UdpSocket>, Arc<TcpListener>)>);

/// The sockets that an earlier daemon has passed on, by the cookie of their namespace.
#[derive(Default)]
pub struct Inherited(HashMap<u64, Vec<OwnedFd>>);

fn cookie(socket: &OwnedFd) -> io::Result<u64> {
    Ok(socket_option(socket, libc::SO_NETNS_COOKIE, 0)?)
}

impl Inherited {
    /// They are in the order of [`Sockets::copies`].
    pub fn new(sockets: Vec<OwnedFd>) -> Self {
        Self(sockets.into_iter().filter_map(|it| Some((cookie(&it).ok()?, it))).into_group_map())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Sockets {
    fn new(sockets: Vec<OwnedFd>) -> io::Result<Self> {
        let pair = |(udp, tcp): (OwnedFd, OwnedFd)| {
            Ok((UdpSocket::from_std(udp.into())?.into(), TcpListener::from_std(tcp.into())?.into()))
        };
        sockets.into_iter().tuples().map(pair).collect::<io::Result<_>>().map(Self)
    }

    pub fn copies(&self) -> io::Result<Vec<OwnedFd>> {
        let all = self.0.iter().flat_map(|(udp, tcp)| [udp.as_fd(), tcp.as_fd()]);
        all.map(|it| it.try_clone_to_owned()).collect()
    }
}

/// Serves a namespace until the tasks are dropped. The kernel redirects its queries when this returns.
pub fn start(
    net: Net,
    shared: Arc<ProxyState>,
    inherited: &mut Inherited,
) -> Result<(Arc<Resolver>, Sockets, JoinSet<()>)> {
    let open = || {
        let netns = cookie(&socket(AddressFamily::INET, SocketType::DGRAM)?)?;
        Ok((netns, Sockets::new(inherited.0.remove(&netns).map_or_else(bind_all, Ok)?)?))
    };
    let (netns, sockets) = net.within(open).context("can't listen on loopback")?;
    let (first, _) = sockets.0.first().context("the earlier daemon passed on too few sockets")?;
    shared.maps.proxies.insert(netns, first.local_addr()?.port(), 0)?;
    let resolver = Arc::new(Resolver { shared, netns, is_trusted: net.is_owned_by_host(), net });
    let (phases, mut tasks) = (&resolver.shared.phases, JoinSet::new());
    for (udp, tcp) in sockets.0.clone() {
        tasks.spawn(phases.listening(serve_udp(udp, Arc::clone(&resolver))));
        tasks.spawn(phases.listening(serve_tcp(tcp, Arc::clone(&resolver))));
    }
    Ok((resolver, sockets, tasks))
}

/// Finds a port that is free for UDP and TCP on both loopback addresses.
fn bind_all() -> io::Result<Vec<OwnedFd>> {
    let bind_any = |_| {
        let (port, v4) = bind_pair(Ipv4Addr::LOCALHOST.into(), 0)?;
        match bind_pair(Ipv6Addr::LOCALHOST.into(), port) {
            Ok((_, v6)) => Ok(v4.into_iter().chain(v6).collect()),
            Err(it) if it.raw_os_error() == Some(libc::EAFNOSUPPORT) => Ok(v4.into()),
            Err(error) => Err(error),
        }
    };
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    let found = (0..64).map(bind_any).find(|tried| !tried.as_ref().is_err_and(is_taken));
    found.unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
}

fn bind_pair(addr: IpAddr, port: u16) -> io::Result<(u16, [OwnedFd; 2])> {
    let udp = std::net::UdpSocket::from(bind(SocketAddr::new(addr, port), SocketType::DGRAM)?);
    let bound = udp.local_addr()?;
    let tcp = bind(bound, SocketType::STREAM)?;
    rustix::net::listen(&tcp, 1024)?;
    Ok((bound.port(), [udp.into(), tcp]))
}

fn socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

fn bind(addr: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if addr.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket(family, kind)?;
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
        let phases = &resolver.shared.phases;
        let (socket, resolver) = (Arc::clone(&socket), Arc::clone(&resolver));
        let query = buffer[..length].to_vec();
        tokio::spawn(phases.answering(async move {
            if let Some(client) = resolver.client(Transport::Udp, asker).await
                && let Some(answer) = client.answer(&query).await
            {
                // The client may be gone.
                let _ = socket.send_to(&answer, peer).await;
            }
            drop(permit);
        }));
    }
}

async fn serve_tcp(listener: Arc<TcpListener>, resolver: Arc<Resolver>) {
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
        let _ = stream.set_nodelay(true);
        let serving = if address_of(asker.resolver) == INGEST_ADDRESS {
            (resolver.shared.ingest)(stream, asker.header)
        } else {
            Box::pin(resolver.shared.phases.answering(serve_connection(stream, client)))
        };
        tokio::spawn(async move {
            serving.await;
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
