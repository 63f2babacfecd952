//! Serves the connections that sandboxed processes make to the ingest endpoint, and hands those for an API to the
//! gateway.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use http_body_util::BodyExt;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONNECTION, HeaderValue},
    http::request::Parts,
};
use monitor_common::records::Header;
use sandwatch_core::policy::apis::Target;
use sandwatch_linux::kernel::Key;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    GO_ON, Post, Reply,
    body::{self, MAX_FREE_BODY},
    budget::Budgets,
};
use crate::{
    control::inbox::{Inbox, Outbox},
    gateway::{Body, Gateway},
};

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Each post's sender is the process that connected, as the kernel identified it.
pub struct Endpoint {
    outbox: Arc<Outbox<Post<Header>>>,
    budgets: Budgets<Key>,
    pub gateway: Arc<Gateway>,
    is_leaving: AtomicBool,
}

impl Endpoint {
    pub fn new(gateway: Arc<Gateway>) -> io::Result<(Arc<Self>, Inbox<Post<Header>>)> {
        let inbox = Inbox::new()?;
        Ok((
            Arc::new(Self {
                outbox: inbox.outbox.clone(),
                budgets: Budgets::new(),
                gateway,
                is_leaving: false.into(),
            }),
            inbox,
        ))
    }

    /// Serves one connection until it ends or times out. Whoever accepts connections limits them per sandbox.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        sender: Header,
    ) {
        let respond = |request: Request<Incoming>| async {
            let mut response = self.respond(request, sender).await;
            if self.is_leaving.load(Ordering::Relaxed)
                && response.status() != StatusCode::SWITCHING_PROTOCOLS
            {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            response
        };
        let _ = super::serve(stream, MAX_HEAD_BYTES, respond).await;
    }

    /// Ends each connection after its next answer, so that its client moves on to the next daemon.
    pub fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    /// Puts a post that an earlier daemon has read before the loop.
    pub async fn ask(&self, sender: Header, head: &Parts, body: Option<Vec<u8>>) -> Reply {
        self.outbox.ask(sender, head, body, self.budgets.charge(sender.sandbox)).await
    }

    async fn respond(&self, request: Request<Incoming>, sender: Header) -> Response<Body> {
        if let Some(target) = Target::of(request.uri().path()) {
            return self.gateway.clone().respond(request, target, sender).await;
        }
        let (Ok(reply) | Err(reply)) = self.handle(request, sender).await;
        reply.into_response().map(|it| it.map_err(|never| match never {}).boxed_unsync())
    }

    async fn handle(&self, request: Request<Incoming>, sender: Header) -> Result<Reply, Reply> {
        let (head, mut incoming) = request.into_parts();
        if head.method != Method::POST {
            return Err(Reply::text(405, "use POST"));
        }
        let ask = |body, charge| self.outbox.ask(sender, &head, body, charge);
        let (is_gzip, length) = (body::is_gzip(&head.headers)?, body::declared_length(&incoming));
        body::check_length(length.unwrap_or(0))?;
        // Only a trusted sender may use the sandbox's budget, or a tool could lock out its harness.
        if is_gzip || length.is_none_or(|length| length > MAX_FREE_BODY) {
            let reply = ask(None, self.budgets.charge(sender.sandbox)).await;
            if reply.status != GO_ON {
                return Err(reply);
            }
        }
        let mut charge = self.budgets.charge(sender.sandbox);
        let body = body::read(&mut incoming, is_gzip, &mut charge).await?;
        Ok(ask(Some(body), charge).await)
    }
}
