//! One request to the listener: its token, its body, and the main loop's answer.

use std::{net::SocketAddr, sync::atomic::Ordering};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    http::request::Parts,
};
use tokio::time::timeout;

use super::{Connection, Listener, secrets::Tokens};
use crate::control::ingest::{Caller, MAX_BODY, Reply, TIMEOUT, body, budget::Charge};

/// A request that carried a valid token.
pub struct Post {
    pub route: String,
    pub content_type: String,
    /// From the header `Sandwatch-Sandbox`.
    pub sandbox: Option<String>,
    /// Decompressed.
    pub body: Vec<u8>,
    /// The local and the peer address of the connection, for checking that it does not come from a sandbox. None
    /// once a post on this connection has been accepted.
    pub new_ends: Option<(SocketAddr, SocketAddr)>,
    caller: Caller,
    _charge: Charge,
}

impl Post {
    /// Gives the post's charge back, so that a call that waits for approval takes nothing from the budget.
    pub(crate) fn into_caller(self) -> Caller {
        self.caller
    }
}

pub(super) async fn respond(
    request: Request<Incoming>,
    connection: &Connection,
    listener: &Listener,
) -> Response<Full<Bytes>> {
    let (head, mut incoming) = request.into_parts();
    let answer = forward(&head, &mut incoming, connection, listener).await;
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
    listener: &Listener,
) -> Result<Reply, Reply> {
    let header = |name| str::from_utf8(head.headers.get(name)?.as_bytes()).ok();
    let tokens = Tokens::read(&listener.config.token_file).map_err(|_| {
        Reply::text(503, "the daemon can't use its token_file; run `sandwatch daemon --check`")
    })?;
    if !tokens.admit(header("authorization").unwrap_or_default()) {
        return Err(Reply::text(401, "send the token as `Authorization: Bearer TOKEN`"));
    }
    if head.method != Method::POST {
        return Err(Reply::text(405, "use POST"));
    }
    let sandbox = header("sandwatch-sandbox").map(str::to_owned);
    let mut charge = listener.budgets.charge((connection.peer.ip(), sandbox.clone()));
    let body = body::read(incoming, body::is_gzip(&head.headers)?, &mut charge).await?;
    let charge = charge.queued().await;
    let is_new = !connection.is_trusted.load(Ordering::Relaxed);
    let post = |caller| Post {
        route: head.uri.path().into(),
        content_type: header("content-type").unwrap_or_default().into(),
        sandbox,
        body,
        new_ends: is_new.then_some((connection.local, connection.peer)),
        caller,
        _charge: charge,
    };
    Ok(listener.outbox.ask(post).await)
}

/// Closing a socket with data unread resets it, and the sender may then never see why it was refused.
async fn discard(body: Incoming) {
    let mut body = Limited::new(body, MAX_BODY);
    let _ = timeout(TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
