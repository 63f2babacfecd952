//! The listener that harnesses outside the sandboxes post their calls to.

mod request;
mod secrets;

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use request::Post;
use rustix::event::{EventfdFlags, eventfd};
use sandwatch_core::config::CallsConfig;
use secrets::Tokens;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

const MOST_CONNECTIONS: usize = 256;
/// How many bodies are in memory at once.
const MOST_BODIES: usize = 8;
const MOST_HEAD_BYTES: usize = 32 << 10;
/// For each of a handshake, a request's head and its body.
const PATIENCE: Duration = Duration::from_secs(30);

/// Readable while posts are waiting.
pub struct Remote {
    posts: mpsc::Receiver<Post>,
    shared: Arc<Shared>,
}

struct Shared {
    config: CallsConfig,
    posts: mpsc::Sender<Post>,
    bell: OwnedFd,
    bodies: Arc<Semaphore>,
}

struct Connection {
    local: SocketAddr,
    peer: SocketAddr,
    /// A post of its has been taken.
    is_trusted: AtomicBool,
}

impl Remote {
    /// Reads the files that the config names.
    pub fn check(config: &CallsConfig) -> Result<Option<TlsAcceptor>> {
        Tokens::read(&config.token_file)?;
        config.tls.as_ref().map(secrets::acceptor).transpose()
    }

    pub fn start(config: &CallsConfig) -> Result<Self> {
        let tls = Self::check(config)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind(config.listen)).with_context(|| {
            format!("[calls] listen = \"{}\": can't listen there", config.listen)
        })?;
        let (sender, posts) = mpsc::channel();
        let shared = Arc::new(Shared {
            config: config.clone(),
            posts: sender,
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            bodies: Semaphore::new(MOST_BODIES).into(),
        });
        let serving = accept(listener, tls, shared.clone());
        thread::Builder::new().name("calls".into()).spawn(move || runtime.block_on(serving))?;
        Ok(Self { posts, shared })
    }

    pub fn take(&self) -> Vec<Post> {
        // It fails only if the bell has not rung.
        let _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
        self.posts.try_iter().collect()
    }
}

impl AsFd for Remote {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }
}

async fn accept(listener: TcpListener, mut tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let mut open: VecDeque<(JoinHandle<()>, Arc<Connection>)> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(local) = stream.local_addr() else { continue };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MOST_CONNECTIONS {
            // Those who have no token can crowd out only each other.
            let stranger = open.iter().position(|(_, it)| !it.is_trusted.load(Ordering::Relaxed));
            open.remove(stranger.unwrap_or(0)).inspect(|(task, _)| task.abort());
        }
        // In the middle of a renewal the two files may not fit each other.
        tls = shared.config.tls.as_ref().and_then(|files| secrets::acceptor(files).ok()).or(tls);
        let connection = Arc::new(Connection { local, peer, is_trusted: false.into() });
        let task = tokio::spawn(greet(stream, tls.clone(), connection.clone(), shared.clone()));
        open.push_back((task, connection));
    }
}

async fn greet(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    connection: Arc<Connection>,
    shared: Arc<Shared>,
) {
    // Without it an answer only comes later.
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve(stream, &connection, &shared).await };
    if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
        serve(stream, &connection, &shared).await;
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: &Connection,
    shared: &Shared,
) {
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(request::respond(request, connection, shared).await)
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MOST_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await;
    served.unwrap_or_else(|error| tracing::debug!("calls from {}: {error}", connection.peer));
}
