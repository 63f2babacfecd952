//! The ingest endpoint: the HTTP server to which harnesses, hooks and MCP proxies in a sandbox post their calls.
//!
//! [`Endpoint`] reads requests on a server thread, and hands each to the monitor's loop through an [`Inbox`]. Every
//! sandbox has a budget of its own for that, so one that floods or stalls delays only itself. The listener for
//! harnesses outside the sandboxes, in [`super::remote`], is built from the same parts.

pub(super) mod body;
pub(super) mod budget;
mod client;
mod endpoint;
pub(super) mod inbox;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use client::{is_gated, post};
pub(crate) use endpoint::{Endpoint, Post};
use http_body_util::Full;
use hyper::{
    Response, StatusCode,
    body::Bytes,
    header::{CONTENT_TYPE, HeaderValue},
};
pub(crate) use inbox::Inbox;
use tokio::sync::oneshot;

/// The largest body in bytes, both before and after decompression.
pub const MAX_BODY: usize = 16 << 20;
/// The time allowed for each of a TLS handshake, a request's head and its body.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
/// Present if a person is at the terminal of the sender's harness.
const INTERACTIVE_HEADER: &str = "sandwatch-interactive";

/// The client that waits for the answer to a post.
pub struct Caller(oneshot::Sender<Reply>);

impl Caller {
    pub fn answer(self, reply: Reply) {
        // The client may have hung up.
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

    /// Answers a [`Post`] that has no body yet: the sender is trusted, so its body may be read.
    pub(crate) fn go_on() -> Self {
        Self::text(100, "")
    }

    pub(super) fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::new(self.body.into());
        *response.status_mut() =
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(self.content_type));
        response
    }
}
