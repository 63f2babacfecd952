//! The listener that harnesses outside the sandboxes post their calls to.

mod request;
mod secrets;

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use request::Post;
use sandwatch_core::config::CallsConfig;
use secrets::Tokens;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::ingest::{
    Inbox, TIMEOUT,
    budget::Budgets,
    inbox::{self, Outbox},
};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 32 << 10;

/// The loop's end of the listener. Its descriptor is readable while posts are waiting.
pub struct Remote(Inbox<Post>);

/// What all connections share.
struct Listener {
    config: CallsConfig,
    outbox: Outbox<Post>,
    /// By the peer's address and the header `Sandwatch-Sandbox`, which is all that is known before the body.
    budgets: Budgets<(IpAddr, Option<String>)>,
}

struct Connection {
    local: SocketAddr,
    peer: SocketAddr,
    /// A post on this connection has been accepted.
    is_trusted: AtomicBool,
}

impl Remote {
    /// Checks the token file and the TLS files that the config names.
    pub fn check(config: &CallsConfig) -> Result<Option<TlsAcceptor>> {
        Tokens::read(&config.token_file)?;
        config.tls.as_ref().map(secrets::acceptor).transpose()
    }

    pub fn start(config: &CallsConfig) -> Result<Self> {
        let tls = Self::check(config)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let socket = runtime.block_on(TcpListener::bind(config.listen)).with_context(|| {
            format!("[calls] listen = \"{}\": can't listen there", config.listen)
        })?;
        let (outbox, inbox) = inbox::channel()?;
        let listener = Listener { config: config.clone(), outbox, budgets: Budgets::new() };
        let serving = accept(socket, tls, Arc::new(listener));
        thread::Builder::new().name("calls".into()).spawn(move || runtime.block_on(serving))?;
        Ok(Self(inbox))
    }

    pub fn take(&self) -> Vec<Post> {
        self.0.take()
    }
}

impl AsFd for Remote {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

async fn accept(socket: TcpListener, mut tls: Option<TlsAcceptor>, listener: Arc<Listener>) {
    let mut open: VecDeque<(JoinHandle<()>, Arc<Connection>)> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = socket.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(local) = stream.local_addr() else { continue };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            // Connections that have had no post accepted go first, so clients without the token evict only each other.
            let untrusted = open.iter().position(|(_, it)| !it.is_trusted.load(Ordering::Relaxed));
            open.remove(untrusted.unwrap_or(0)).inspect(|(task, _)| task.abort());
        }
        // During a renewal the certificate and the key may not match. The previous pair then stays in use.
        tls = listener.config.tls.as_ref().and_then(|files| secrets::acceptor(files).ok()).or(tls);
        let connection = Arc::new(Connection { local, peer, is_trusted: false.into() });
        let task =
            tokio::spawn(handshake(stream, tls.clone(), connection.clone(), listener.clone()));
        open.push_back((task, connection));
    }
}

async fn handshake(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    connection: Arc<Connection>,
    listener: Arc<Listener>,
) {
    // A failure only makes answers slower.
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve(stream, &connection, &listener).await };
    if let Ok(Ok(stream)) = timeout(TIMEOUT, tls.accept(stream)).await {
        serve(stream, &connection, &listener).await;
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: &Connection,
    listener: &Listener,
) {
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(request::respond(request, connection, listener).await)
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await;
    served.unwrap_or_else(|error| tracing::debug!("calls from {}: {error}", connection.peer));
}
