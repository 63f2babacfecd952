//! The ingest endpoint: the HTTP server to which harnesses, hooks and MCP proxies in a sandbox post their calls.
//!
//! [`Endpoint`] reads requests on a server thread, and hands each to the monitor's loop through an [`super::Inbox`]. Every
//! sandbox has a budget of its own for that, so one that floods or stalls delays only itself. The listener for
//! harnesses outside the sandboxes, in [`super::remote`], is built from the same parts.

pub(super) mod body;
pub(crate) mod budget;
mod client;
mod endpoint;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, convert::Infallible, error::Error, time::Duration};

use budget::Charge;
pub use client::{is_gated, post};
pub(crate) use endpoint::Endpoint;
use http_body_util::Full;
use hyper::{
    HeaderMap, Request, Response, StatusCode,
    body::{Body, Bytes, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    http::request::Parts,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::oneshot,
};

use super::inbox::Outbox;

/// The largest body in bytes, both before and after decompression.
pub const MAX_BODY: usize = 16 << 20;
/// The time allowed for each of a TLS handshake, a request's head and its body.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
/// Present if a person is at the terminal of the sender's harness.
pub(crate) const INTERACTIVE_HEADER: &str = "sandwatch-interactive";
/// The status that answers a [`Post`] with no body yet: the sender is trusted, so its body may be read.
pub(crate) const GO_ON: u16 = 100;

/// A request that waits for the loop. `S` is what its server knows of the sender.
pub(crate) struct Post<S> {
    pub sender: S,
    pub route: String,
    pub headers: HeaderMap,
    /// Decompressed. None if the loop is only asked whether it trusts the sender, before a large body is read.
    pub body: Option<Vec<u8>>,
    /// It outlives the charge, so that a call that waits for approval takes nothing from the budget.
    pub caller: Caller,
    _charge: Charge,
}

impl<S> Outbox<Post<S>> {
    /// Waits for a place in the loop's queue, and then for the loop's answer.
    pub(super) async fn ask(
        &self,
        sender: S,
        head: &Parts,
        body: Option<Vec<u8>>,
        charge: Charge,
    ) -> Reply {
        let (route, headers) = (head.uri.path().into(), head.headers.clone());
        let (charge, (caller, answer)) = (charge.queued().await, oneshot::channel());
        self.send(Post { sender, route, headers, body, caller, _charge: charge });
        answer.await.unwrap_or_else(|_| Reply::text(503, "the monitor is stopping"))
    }
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// Serves one connection until it ends or times out.
pub(super) async fn serve<
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
    F: Future<Output = Response<B>>,
>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    max_head_bytes: usize,
    respond: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()> {
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(request).await) });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(TIMEOUT).max_buf_size(max_head_bytes);
    server.serve_connection(TokioIo::new(stream), service).with_upgrades().await
}

/// The client that waits for the answer to a post. Sending fails only if it has hung up.
pub type Caller = oneshot::Sender<Reply>;

pub struct Reply {
    pub status: u16,
    pub content_type: Cow<'static, str>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(status: u16, text: &str) -> Self {
        Self { status, content_type: "text/plain".into(), body: format!("{text}\n").into_bytes() }
    }

    pub(super) fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::new(self.body.into());
        *response.status_mut() =
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        let content_type = HeaderValue::from_str(&self.content_type).ok();
        response.headers_mut().extend(content_type.map(|it| (CONTENT_TYPE, it)));
        response
    }
}
