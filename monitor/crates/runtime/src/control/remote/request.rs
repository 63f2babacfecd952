//! One request to the listener: its token, its body, and the main loop's answer.

use std::{io::Read, net::SocketAddr, sync::atomic::Ordering};

use flate2::read::MultiGzDecoder;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
};
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::timeout,
};

use super::{Connection, PATIENCE, Shared, secrets::Tokens};
use crate::control::door::{Caller, Reply};

const MOST_BODY_BYTES: usize = 16 << 20;

/// A request that had the token.
pub struct Post {
    pub route: String,
    pub content_type: String,
    /// From the header `Sandwatch-Sandbox`.
    pub sandbox: Option<String>,
    /// Decompressed.
    pub body: Vec<u8>,
    /// Our end of its connection and the sender's, unless an earlier post on that has been taken.
    pub new_ends: Option<(SocketAddr, SocketAddr)>,
    caller: Caller,
    /// Given back with the body, so that a call that waits for a person takes none.
    _room: OwnedSemaphorePermit,
}

impl Post {
    pub fn into_caller(self) -> Caller {
        self.caller
    }
}

pub(super) async fn respond(
    request: Request<Incoming>,
    connection: &Connection,
    shared: &Shared,
) -> Response<Full<Bytes>> {
    let answer = pass_on(request, connection, shared).await.unwrap_or_else(|refusal| refusal);
    let mut response = Response::new(answer.body.into());
    *response.status_mut() = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::BAD_REQUEST);
    let mut set =
        |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    set(header::CONTENT_TYPE, answer.content_type);
    if answer.status == 401 {
        set(header::WWW_AUTHENTICATE, "Bearer");
    }
    if answer.status == 200 {
        connection.is_trusted.store(true, Ordering::Relaxed);
    } else {
        set(header::CONNECTION, "close");
    }
    response
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

async fn pass_on(
    request: Request<Incoming>,
    connection: &Connection,
    shared: &Shared,
) -> Result<Reply, Reply> {
    let (head, body) = request.into_parts();
    let header = |name| text(&head.headers, name);
    let refusal = match Tokens::read(&shared.config.token_file) {
        Err(_) => {
            Some((503, "the daemon can't use its token_file; run `sandwatch daemon --check`"))
        }
        Ok(tokens) if !tokens.admit(header("authorization").unwrap_or_default()) => {
            Some((401, "send the token as `Authorization: Bearer TOKEN`"))
        }
        Ok(_) => (head.method != Method::POST).then_some((405, "use POST")),
    };
    if let Some((status, problem)) = refusal {
        discard(body).await;
        return Err(Reply::text(status, problem));
    }
    let stopping = || Reply::text(503, "the daemon is stopping");
    let room = shared.bodies.clone().acquire_owned().await.map_err(|_| stopping())?;
    let (reply, answer) = oneshot::channel();
    let is_new = !connection.is_trusted.load(Ordering::Relaxed);
    let post = Post {
        route: head.uri.path().into(),
        content_type: header("content-type").unwrap_or_default().into(),
        sandbox: header("sandwatch-sandbox").map(Into::into),
        body: read(body, header("content-encoding").unwrap_or("identity")).await?,
        new_ends: is_new.then_some((connection.local, connection.peer)),
        caller: Caller(reply),
        _room: room,
    };
    shared.posts.send(post).map_err(|_| stopping())?;
    rustix::io::write(&shared.bell, &1u64.to_ne_bytes()).map_err(|_| stopping())?;
    answer.await.map_err(|_| stopping())
}

/// Closing a socket with data unread resets it, and the sender may then never see why it was refused.
async fn discard(body: Incoming) {
    let mut body = Limited::new(body, MOST_BODY_BYTES);
    let _ = timeout(PATIENCE, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

async fn read(body: Incoming, encoding: &str) -> Result<Vec<u8>, Reply> {
    let too_large = || Reply::text(413, "a body is at most 16 MiB");
    let bytes = match timeout(PATIENCE, Limited::new(body, MOST_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(_)) => return Err(Reply::text(400, "the body was cut short")),
        Err(_) => return Err(Reply::text(408, "the body took too long")),
    };
    match encoding.to_ascii_lowercase().as_str() {
        "identity" => Ok(bytes.into()),
        "gzip" => {
            let mut plain = Vec::new();
            let mut decoder = MultiGzDecoder::new(&*bytes).take(MOST_BODY_BYTES as u64 + 1);
            decoder.read_to_end(&mut plain).map_err(|_| Reply::text(400, "not valid gzip"))?;
            if plain.len() > MOST_BODY_BYTES { Err(too_large()) } else { Ok(plain) }
        }
        _ => Err(Reply::text(415, "the only Content-Encoding is gzip")),
    }
}
