//! HTTP for calls that are posted: a server that hands each request to the monitor's loop, and a small client.

use std::{
    cell::LazyCell,
    convert::Infallible,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use flate2::read::MultiGzDecoder;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use monitor_common::maps::{GATED_ERRNO, GATED_PORT};
use rustix::event::{EventfdFlags, eventfd};
use sandwatch_core::model::DOOR;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::timeout,
};

/// Also after decompression.
pub const MAX_BODY: usize = 16 << 20;
/// Bodies that are being read or wait for the monitor are granted their length from this.
const MAX_HELD: usize = 4 * MAX_BODY;
const PATIENCE: Duration = Duration::from_secs(30);
/// Outside a sandbox the address is plain loopback, where only root can listen on this port.
const PORT: u16 = 1;
const HAS_USER: &str = "sandwatch-interactive";

/// Where requests wait for the monitor's loop. `S` says who sent one.
pub struct Inbox<S> {
    posts: mpsc::Receiver<Post<S>>,
    slot: Slot<S>,
}

/// The servers' end of an [`Inbox`].
pub struct Slot<S> {
    posts: mpsc::Sender<Post<S>>,
    bell: Arc<OwnedFd>,
    room: Arc<Semaphore>,
}

pub struct Post<S> {
    pub sender: S,
    pub route: String,
    pub headers: HeaderMap,
    /// None when the monitor is only asked whether it will hear this sender: the body has not been read yet.
    pub body: Option<Vec<u8>>,
    caller: Caller,
    /// Given back with the body, so that a call that waits for a person takes none.
    _room: Option<OwnedSemaphorePermit>,
}

/// Whoever waits for the answer to a post.
pub struct Caller(pub(super) oneshot::Sender<Reply>);

impl Caller {
    pub fn answer(self, reply: Reply) {
        // The client may be gone.
        let _ = self.0.send(reply);
    }

    pub fn has_hung_up(&self) -> bool {
        self.0.is_closed()
    }
}

pub struct Reply {
    pub status: u16,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(status: u16, text: &str) -> Self {
        Self { status, content_type: "text/plain", body: format!("{text}\n").into_bytes() }
    }

    /// The answer to a post with no body that lets the body be read.
    pub fn go_on() -> Self {
        Self::text(100, "")
    }
}

impl<S> Post<S> {
    pub fn content_type(&self) -> &str {
        self.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default()
    }

    /// The sender says that someone is at its harness's terminal.
    pub fn has_user(&self) -> bool {
        self.headers.contains_key(HAS_USER)
    }

    pub fn into_caller(self) -> Caller {
        self.caller
    }
}

impl<S> Inbox<S> {
    pub fn new() -> io::Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, posts) = mpsc::channel();
        Ok(Self {
            posts,
            slot: Slot { posts: sender, bell, room: Arc::new(Semaphore::new(MAX_HELD)) },
        })
    }

    pub fn slot(&self) -> Slot<S> {
        self.slot.clone()
    }

    /// Those that wait now. Never blocks.
    pub fn take(&self) -> Vec<Post<S>> {
        let _ = rustix::io::read(&self.slot.bell, &mut [0; 8]);
        self.posts.try_iter().collect()
    }
}

impl<S> AsFd for Inbox<S> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.slot.bell.as_fd()
    }
}

impl<S> Clone for Slot<S> {
    fn clone(&self) -> Self {
        Self {
            posts: self.posts.clone(),
            bell: Arc::clone(&self.bell),
            room: Arc::clone(&self.room),
        }
    }
}

impl<S: Clone> Slot<S> {
    /// Serves one connection until it ends or is idle for long.
    pub async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin, sender: S) {
        let service = service_fn(|request| {
            let (slot, sender) = (self.clone(), sender.clone());
            async move {
                let (Ok(reply) | Err(reply)) = slot.handle(request, sender).await;
                let mut response = Response::new(Full::new(Bytes::from(reply.body)));
                *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or_default();
                response
                    .headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static(reply.content_type));
                Ok::<_, Infallible>(response)
            }
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn handle(&self, request: Request<Incoming>, sender: S) -> Result<Reply, Reply> {
        const SMALL: usize = 64 << 10;
        let (head, body) = request.into_parts();
        if head.method != Method::POST {
            return Err(Reply::text(405, "only POST is taken here"));
        }
        let ask = async |body, room| {
            let (reply, replied) = oneshot::channel();
            let (sender, route, headers) =
                (sender.clone(), head.uri.path().into(), head.headers.clone());
            let post = Post { sender, route, headers, body, caller: Caller(reply), _room: room };
            let _ = self.posts.send(post);
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
            replied.await.map_err(|_| Reply::text(503, "the monitor is stopping"))
        };
        let is_gzip = match head.headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes) {
            None | Some(b"identity") => false,
            Some(b"gzip") => true,
            Some(_) => return Err(Reply::text(415, "the only encoding is gzip")),
        };
        let too_large = || Reply::text(413, "a body is at most 16 MiB");
        let length =
            hyper::body::Body::size_hint(&body).exact().and_then(|it| usize::try_from(it).ok());
        if length.is_some_and(|length| length > MAX_BODY) {
            return Err(too_large());
        }
        // Only a sender that will be heard may take up room, or a tool could keep the hooks out.
        let mut room = None;
        if is_gzip || length.is_none_or(|length| length > SMALL) {
            let leave = ask(None, None).await?;
            if leave.status != Reply::go_on().status {
                return Err(leave);
            }
            let wanted = length.filter(|_| !is_gzip).unwrap_or(MAX_BODY);
            let wanted = u32::try_from(wanted).unwrap_or(u32::MAX);
            room = Arc::clone(&self.room).acquire_many_owned(wanted).await.ok();
        }
        let read = timeout(PATIENCE, Limited::new(body, MAX_BODY).collect()).await;
        let bytes = read
            .map_err(|_| Reply::text(408, "the body took too long"))?
            .map_err(|_| too_large())?
            .to_bytes();
        let mut body = Vec::new();
        if is_gzip {
            let unzipped =
                MultiGzDecoder::new(&*bytes).take(MAX_BODY as u64 + 1).read_to_end(&mut body);
            unzipped.map_err(|_| Reply::text(400, "the body is not valid gzip"))?;
        } else {
            body = bytes.into();
        }
        if body.len() > MAX_BODY {
            return Err(too_large());
        }
        ask(Some(body), room).await
    }
}

/// Whether this process is in a sandbox whose policy holds or denies calls. The kernel answers, with or without a monitor.
pub fn is_gated() -> bool {
    let probe = TcpStream::connect_timeout(
        &SocketAddr::from((DOOR, GATED_PORT)),
        Duration::from_millis(100),
    );
    probe.is_err_and(|error| error.raw_os_error() == Some(GATED_ERRNO))
}

/// Posts JSON to the monitor of the sandbox that this process is in, and gives the status and the body of its answer.
/// `patience` is how long that may take in all. It is asked for only if the answer does not come at once.
pub fn ask(
    route: &str,
    body: &[u8],
    has_user: bool,
    patience: impl FnOnce() -> Duration,
) -> io::Result<(u16, Vec<u8>)> {
    const AT_ONCE: Duration = Duration::from_millis(200);
    let (began, patience) = (Instant::now(), LazyCell::new(patience));
    let left = || match began.elapsed() {
        spent if spent < AT_ONCE / 2 => Ok(AT_ONCE),
        spent if spent < *patience => Ok(patience.saturating_sub(spent)),
        _ => Err(io::Error::from(io::ErrorKind::TimedOut)),
    };
    let is_slow = |error: &io::Error| {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        matches!(error.kind(), Interrupted | TimedOut | WouldBlock)
    };
    let mut stream = loop {
        match TcpStream::connect_timeout(&SocketAddr::from((DOOR, PORT)), left()?) {
            Err(error) if is_slow(&error) => {}
            other => break other?,
        }
    };
    let user = if has_user { format!("{HAS_USER}: 1\r\n") } else { String::new() };
    let head = format!(
        "POST {route} HTTP/1.1\r\nHost: {DOOR}\r\nConnection: close\r\n{user}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let request = [head.as_bytes(), body].concat();
    let mut rest = request.as_slice();
    while !rest.is_empty() {
        stream.set_write_timeout(Some(left()?))?;
        match stream.write(rest) {
            Err(error) if is_slow(&error) => {}
            sent => rest = &rest[sent?..],
        }
    }
    let (mut answer, mut piece) = (Vec::new(), [0; 4096]);
    while answer.len() < MAX_BODY {
        stream.set_read_timeout(Some(left()?))?;
        match stream.read(&mut piece) {
            Ok(0) => break,
            Err(error) if is_slow(&error) => {}
            length => answer.extend(&piece[..length?]),
        }
    }
    let status = answer.get(9..12).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let start = memchr::memmem::find(&answer, b"\r\n\r\n");
    let (status, start) = status.zip(start).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((status, answer.split_off(start + 4)))
}

#[cfg(test)]
mod tests;
