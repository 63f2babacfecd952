//! The listener that harnesses outside the sandboxes post their calls to.

mod secrets;

use std::{
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    http::request::Parts,
};
use sandwatch_core::config::CallsConfig;
use secrets::Tokens;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    inbox::{Inbox, Outbox},
    ingest::{self, MAX_BODY, Reply, TIMEOUT, body, budget::Budgets},
};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 32 << 10;
pub(crate) const SANDBOX_HEADER: &str = "sandwatch-sandbox";

/// A request that carried a valid token. Its sender is the local and the peer address of the connection, for checking
/// that it does not come from a sandbox, or None once a post on that connection has been accepted.
pub(crate) type Post = ingest::Post<Option<(SocketAddr, SocketAddr)>>;

/// What all connections share.
struct Listener {
    config: CallsConfig,
    outbox: Arc<Outbox<Post>>,
    /// By the peer's address and the header `Sandwatch-Sandbox`, which is all that is known before the body.
    budgets: Budgets<(IpAddr, Option<String>)>,
}

struct Connection {
    listener: Arc<Listener>,
    local: SocketAddr,
    peer: SocketAddr,
    /// A post on this connection has been accepted.
    is_trusted: AtomicBool,
}

/// Checks the token file and the TLS files that the config names.
pub fn check(config: &CallsConfig) -> Result<Option<TlsAcceptor>> {
    Tokens::read(&config.token_file)?;
    config.tls.as_ref().map(secrets::acceptor).transpose()
}

/// Also gives a copy of the listening socket.
pub(crate) fn start(config: &CallsConfig) -> Result<(Inbox<Post>, OwnedFd)> {
    let tls = check(config)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let socket = runtime
        .block_on(TcpListener::bind(config.listen))
        .with_context(|| format!("[calls] listen = \"{}\": can't listen there", config.listen))?;
    let (inbox, copy) = (Inbox::new()?, socket.as_fd().try_clone_to_owned()?);
    let outbox = inbox.outbox.clone();
    let listener = Listener { config: config.clone(), outbox, budgets: Budgets::new() };
    let serving = accept(socket, tls, Arc::new(listener));
    thread::Builder::new().name("calls".into()).spawn(move || runtime.block_on(serving))?;
    Ok((inbox, copy))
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
        let (listener, is_trusted) = (listener.clone(), false.into());
        let connection = Arc::new(Connection { listener, local, peer, is_trusted });
        let task = tokio::spawn(serve(stream, tls.clone(), connection.clone()));
        open.push_back((task, connection));
    }
}

async fn serve(stream: TcpStream, tls: Option<TlsAcceptor>, connection: Arc<Connection>) {
    // A failure only makes answers slower.
    let _ = stream.set_nodelay(true);
    let respond = |request| respond(request, &connection);
    let served = if let Some(tls) = tls {
        let Ok(Ok(stream)) = timeout(TIMEOUT, tls.accept(stream)).await else { return };
        ingest::serve(stream, MAX_HEAD_BYTES, respond).await
    } else {
        ingest::serve(stream, MAX_HEAD_BYTES, respond).await
    };
    served.unwrap_or_else(|error| tracing::debug!("calls from {}: {error}", connection.peer));
}

async fn respond(request: Request<Incoming>, connection: &Connection) -> Response<Full<Bytes>> {
    let (head, mut incoming) = request.into_parts();
    let answer = forward(&head, &mut incoming, connection).await;
    if answer.as_ref().is_err_and(|refusal| refusal.status != 408) {
        discard(incoming).await;
    }
    let (Ok(reply) | Err(reply)) = answer;
    let (status, mut response) = (reply.status, reply.into_response());
    let mut set =
        |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    if status == 401 {
        set(header::WWW_AUTHENTICATE, "Bearer");
    }
    if status == 200 {
        connection.is_trusted.store(true, Ordering::Relaxed);
    } else {
        set(header::CONNECTION, "close");
    }
    response
}

/// Gives the loop's answer, or as an error the refusal of a request that did not get that far.
async fn forward(
    head: &Parts,
    incoming: &mut Incoming,
    connection: &Connection,
) -> Result<Reply, Reply> {
    let listener = &connection.listener;
    let header = |name| ingest::header(&head.headers, name);
    let tokens = Tokens::read(&listener.config.token_file).map_err(|_| {
        Reply::text(503, "the daemon can't use its token_file; run `sandwatch daemon --check`")
    })?;
    if !tokens.admit(header("authorization").unwrap_or_default()) {
        return Err(Reply::text(401, "send the token as `Authorization: Bearer TOKEN`"));
    }
    if head.method != Method::POST {
        return Err(Reply::text(405, "use POST"));
    }
    let sandbox = header(SANDBOX_HEADER).map(str::to_owned);
    let mut charge = listener.budgets.charge((connection.peer.ip(), sandbox));
    let body = body::read(incoming, body::is_gzip(&head.headers)?, &mut charge).await?;
    let is_new = !connection.is_trusted.load(Ordering::Relaxed);
    let ends = is_new.then_some((connection.local, connection.peer));
    Ok(listener.outbox.ask(ends, head, Some(body), charge).await)
}

/// Closing a socket with data unread resets it, and the sender may then never see why it was refused.
async fn discard(body: Incoming) {
    let mut body = Limited::new(body, MAX_BODY);
    let _ = timeout(TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
