//! Serves the connections that sandboxed processes make to the ingest endpoint, and hands those for an API to the
//! gateway.

use std::{io, sync::Arc};

use http_body_util::BodyExt;
use hyper::{Method, Request, body::Incoming};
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
    gateway::Gateway,
};

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Each post's sender is the process that connected, as the kernel identified it.
pub struct Endpoint {
    outbox: Arc<Outbox<Post<Header>>>,
    budgets: Budgets<Key>,
    gateway: Arc<Gateway>,
}

impl Endpoint {
    pub fn new(gateway: Arc<Gateway>) -> io::Result<(Arc<Self>, Inbox<Post<Header>>)> {
        let inbox = Inbox::new()?;
        Ok((
            Arc::new(Self { outbox: inbox.outbox.clone(), budgets: Budgets::new(), gateway }),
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
            if let Some(target) = Target::of(request.uri().path()) {
                return self.gateway.clone().respond(request, target, sender).await;
            }
            let (Ok(reply) | Err(reply)) = self.handle(request, sender).await;
            reply.into_response().map(|it| it.map_err(|never| match never {}).boxed_unsync())
        };
        let _ = super::serve(stream, MAX_HEAD_BYTES, respond).await;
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
