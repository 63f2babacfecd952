//! Asks resolvers, from a sandbox's network namespace.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use itertools::Itertools;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest},
    net::{TcpSocket, UdpSocket},
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::message;
use crate::egress::{Transport, lock, netns::Net};

/// How long a resolver has to itself before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(400);
const RESEND: Duration = Duration::from_secs(1);
/// Under the five seconds after which glibc and musl give up.
const DEADLINE: Duration = Duration::from_secs(4);
/// After a fallback resolver has answered, it is asked first for this long.
const PREFER_FALLBACK: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Exchange {
    /// The proxy's own query: over UDP, then over TCP if the answer is truncated.
    Checked,
    /// The client's bytes, which need not be DNS at all, over the client's transport.
    Verbatim(Transport),
}

pub struct Upstream {
    /// Bounds the monitor's descriptors.
    exchanges: Semaphore,
    fallback: Mutex<Option<(SocketAddr, Instant)>>,
}

impl Upstream {
    pub fn new(max_exchanges: usize) -> Self {
        Self { exchanges: Semaphore::new(max_exchanges), fallback: Mutex::default() }
    }

    /// The first good answer of any of `servers`; failing that, a bad one; failing that, what went wrong.
    pub async fn ask(
        &self,
        net: &Net,
        servers: &[SocketAddr],
        query: &[u8],
        how: Exchange,
    ) -> Result<Vec<u8>, String> {
        let mut outcome = Err("timed out".to_owned());
        let query = Arc::<[u8]>::from(query);
        let race = async {
            let _permit = self.exchanges.acquire().await;
            let fallback = lock(&self.fallback).filter(|(_, at)| at.elapsed() < PREFER_FALLBACK);
            let mut order = servers.to_vec();
            order.sort_by_key(|server| fallback.is_none_or(|(first, _)| *server != first));
            let (mut waiting, mut asked) = (order.iter().copied(), JoinSet::new());
            loop {
                if let Some(server) = waiting.next() {
                    let (net, query) = (net.clone(), Arc::clone(&query));
                    asked.spawn(async move { (server, exchange(&net, server, &query, how).await) });
                }
                let finished = tokio::select! {
                    finished = asked.join_next() => finished,
                    () = sleep(HEAD_START), if waiting.len() > 0 => continue,
                };
                match finished {
                    Some(Ok((_, Ok(answer)))) if message::is_failure(&answer) => {
                        outcome = Ok(answer);
                    }
                    Some(Ok((server, Ok(answer)))) => {
                        if order.first() != Some(&server) {
                            *lock(&self.fallback) = Some((server, Instant::now()));
                        }
                        outcome = Ok(answer);
                        return;
                    }
                    Some(Ok((_, Err(error)))) if outcome.is_err() => {
                        outcome = Err(error.to_string());
                    }
                    Some(_) => {}
                    None => return,
                }
            }
        };
        let _ = timeout(DEADLINE, race).await;
        let servers = servers.iter().format(" or ");
        outcome.map_err(|why| format!("no answer from the resolver at {servers}: {why}"))
    }
}

async fn exchange(
    net: &Net,
    server: SocketAddr,
    query: &[u8],
    how: Exchange,
) -> io::Result<Vec<u8>> {
    match how {
        Exchange::Verbatim(Transport::Udp) => over_udp(net, server, query, |_| true).await,
        Exchange::Verbatim(Transport::Tcp) => over_tcp(net, server, query).await,
        Exchange::Checked => {
            let answer =
                over_udp(net, server, query, |bytes| message::answers(query, bytes)).await?;
            if !message::is_truncated(&answer) {
                return Ok(answer);
            }
            let answer = over_tcp(net, server, query).await?;
            if message::answers(query, &answer) {
                Ok(answer)
            } else {
                Err(io::Error::other("its answer does not match the query"))
            }
        }
    }
}

/// Each query has a connected socket of its own: the kernel picks a random port, and checks the source.
async fn over_udp(
    net: &Net,
    server: SocketAddr,
    query: &[u8],
    is_answer: impl Fn(&[u8]) -> bool,
) -> io::Result<Vec<u8>> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = net.within(|| std::net::UdpSocket::bind((any, 0)))?;
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    socket.connect(server).await?;
    let mut answer = Vec::with_capacity(u16::MAX.into());
    loop {
        socket.send(query).await?;
        let receive = async {
            loop {
                // A closed port shows as an error on the socket, which is not readiness to read.
                if socket.ready(Interest::READABLE | Interest::ERROR).await?.is_error() {
                    return Err(socket.take_error()?.unwrap_or(io::ErrorKind::Other.into()));
                }
                answer.clear();
                match socket.try_recv_buf(&mut answer) {
                    Ok(_) if is_answer(&answer) => return Ok(answer.clone()),
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                    _ => tokio::task::yield_now().await,
                }
            }
        };
        if let Ok(received) = timeout(RESEND, receive).await {
            return received;
        }
    }
}

async fn over_tcp(net: &Net, server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket =
        net.within(if server.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 })?;
    let mut stream = socket.connect(server).await?;
    write_frame(&mut stream, query).await?;
    read_frame(&mut stream, u16::MAX).await
}

pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), limit: u16) -> io::Result<Vec<u8>> {
    let length = stream.read_u16().await?;
    if length > limit {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const QUERY: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x07example\x03com\0\0\x01\0\x01";
    const GOOD: [u8; 4] = [0, 7, 0x81, 0x80];
    const OTHER_ID: [u8; 4] = [0, 8, 0x81, 0x80];
    const REFUSED: [u8; 4] = [0, 7, 0x81, 0x85];
    const TRUNCATED: [u8; 4] = [0, 7, 0x83, 0x80];

    fn response(start: [u8; 4]) -> Vec<u8> {
        [&start, &QUERY[4..]].concat()
    }

    /// Sends these for each query over UDP, and a good answer over TCP.
    async fn resolver(responses: &'static [[u8; 4]]) -> SocketAddr {
        let (udp, tcp) = loop {
            let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
            if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()).await {
                break (udp, tcp);
            }
        };
        let addr = udp.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((_, peer)) = udp.recv_from(&mut [0; 512]).await {
                for start in responses {
                    udp.send_to(&response(*start), peer).await.unwrap();
                }
            }
        });
        tokio::spawn(async move {
            let (mut stream, _) = tcp.accept().await.unwrap();
            assert_eq!(read_frame(&mut stream, 512).await.unwrap(), QUERY);
            write_frame(&mut stream, &response(GOOD)).await.unwrap();
        });
        addr
    }

    async fn ask(servers: &[SocketAddr], how: Exchange) -> Result<Vec<u8>, String> {
        Upstream::new(1).ask(&Net::default(), servers, QUERY, how).await
    }

    #[tokio::test]
    async fn a_silent_or_refusing_resolver_is_passed_over_and_a_stray_answer_ignored() {
        let refusing = resolver(&[REFUSED]).await;
        let servers = [resolver(&[]).await, refusing, resolver(&[OTHER_ID, GOOD]).await];
        assert_eq!(ask(&servers, Exchange::Checked).await, Ok(response(GOOD)));
        assert_eq!(ask(&[refusing], Exchange::Checked).await, Ok(response(REFUSED)));
    }

    #[tokio::test]
    async fn only_the_proxys_own_query_is_repeated_over_tcp() {
        let servers = [resolver(&[TRUNCATED]).await];
        let verbatim = Exchange::Verbatim(Transport::Udp);
        assert_eq!(ask(&servers, verbatim).await, Ok(response(TRUNCATED)));
        assert_eq!(ask(&servers, Exchange::Checked).await, Ok(response(GOOD)));
    }

    #[tokio::test]
    async fn a_closed_port_is_noticed_without_waiting() {
        // A socket that is connected elsewhere keeps the port ours, and takes nothing from others.
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let addr = socket.local_addr().unwrap();
        socket.connect(addr).await.unwrap();
        let error = ask(&[addr], Exchange::Checked).await.unwrap_err();
        assert!(error.contains(&format!("{addr}: Connection refused")), "{error}");
    }
}
