//! Serves the connections that sandboxed processes make to the ingest endpoint.

use std::{convert::Infallible, io, sync::Arc};

use hyper::{
    HeaderMap, Method, Request, body::Incoming, header::CONTENT_TYPE, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use monitor_common::records::Header;
use sandwatch_linux::kernel::Key;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    Caller, INTERACTIVE_HEADER, Reply, TIMEOUT,
    body::{self, MAX_FREE_BODY},
    budget::{Budgets, Charge},
    inbox::{self, Inbox, Outbox},
};

const MAX_HEAD_BYTES: usize = 64 << 10;

pub struct Endpoint {
    outbox: Outbox<Post>,
    budgets: Budgets<Key>,
}

pub struct Post {
    /// The process that connected, as the kernel identified it.
    pub sender: Header,
    pub route: String,
    headers: HeaderMap,
    /// Decompressed. None if the loop is only asked whether it trusts the sender, before a large body is read.
    pub body: Option<Vec<u8>>,
    caller: Caller,
    _charge: Charge,
}

impl Post {
    pub fn content_type(&self) -> &str {
        self.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default()
    }

    /// Whether the sender says that a person is at its harness's terminal.
    pub fn has_user(&self) -> bool {
        self.headers.contains_key(INTERACTIVE_HEADER)
    }

    /// Gives the post's charge back, so that a call that waits for approval takes nothing from the budget.
    pub fn into_caller(self) -> Caller {
        self.caller
    }
}

impl Endpoint {
    pub fn new() -> io::Result<(Arc<Self>, Inbox<Post>)> {
        let (outbox, inbox) = inbox::channel()?;
        Ok((Arc::new(Self { outbox, budgets: Budgets::new() }), inbox))
    }

    /// Serves one connection until it ends or times out. Whoever accepts connections limits them per sandbox.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        sender: Header,
    ) {
        let service = service_fn(|request| async {
            let (Ok(reply) | Err(reply)) = self.handle(request, sender).await;
            Ok::<_, Infallible>(reply.into_response())
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn handle(&self, request: Request<Incoming>, sender: Header) -> Result<Reply, Reply> {
        let (head, mut incoming) = request.into_parts();
        if head.method != Method::POST {
            return Err(Reply::text(405, "use POST"));
        }
        let ask = async |body, charge: Charge| {
            let (route, headers) = (head.uri.path().into(), head.headers.clone());
            let charge = charge.queued().await;
            let post = |caller| Post { sender, route, headers, body, caller, _charge: charge };
            self.outbox.ask(post).await
        };
        let (is_gzip, length) = (body::is_gzip(&head.headers)?, body::declared_length(&incoming));
        body::check_length(length.unwrap_or(0))?;
        // Only a trusted sender may use the sandbox's budget, or a tool could lock out its harness.
        if is_gzip || length.is_none_or(|length| length > MAX_FREE_BODY) {
            let reply = ask(None, self.budgets.charge(sender.sandbox)).await;
            if reply.status != Reply::go_on().status {
                return Err(reply);
            }
        }
        let mut charge = self.budgets.charge(sender.sandbox);
        let body = body::read(&mut incoming, is_gzip, &mut charge).await?;
        Ok(ask(Some(body), charge).await)
    }
}
