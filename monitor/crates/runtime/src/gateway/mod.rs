//! The gateway: relays a sandbox's requests to its APIs, and adds the keys that the sandbox never has.
//!
//! It shares the ingest endpoint's address and thread, and keeps no state of its own. The monitor's loop admits each
//! request, and decides each tool call in a model's answer, through an [`Inbox`].

mod credentials;
mod environment;
pub(crate) mod logins;
mod model;
mod relay;
mod upstream;
mod websocket;

use std::{
    io,
    sync::{Arc, Mutex},
};

use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
};
use monitor_common::records::Header;
use sandwatch_core::policy::apis::{self, Api, Target};
use sandwatch_harness::model_api::{self, Exchanges, ToolCall, Turn};
use sandwatch_linux::kernel::Key;
use serde_json::json;
use tokio::sync::{oneshot, watch};

pub use credentials::Keys;
pub use environment::hide_keys;
pub use upstream::{Client, Network};

use crate::control::{
    Inbox, Outbox,
    ingest::{
        Caller,
        budget::{Budgets, Charge},
    },
};

const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// What a monitor serves beside the APIs of its sandboxes' policies, and how it reaches them all.
#[derive(Clone, Default)]
pub struct Settings {
    pub apis: Vec<Api>,
    pub keys: Keys,
    /// None if there is no API.
    pub client: Option<Client>,
}

/// What the gateway needs of the loop.
pub(crate) struct Asked {
    /// The process that connected, as the kernel identified it.
    pub sender: Header,
    pub question: Question,
    _charge: Charge,
}

pub(crate) enum Question {
    Admit(Head, oneshot::Sender<Admission>),
    /// Each has the session that the request's headers name.
    Turn(Option<String>, Turn),
    Call(Option<String>, ToolCall, Caller),
    /// For the requests that an earlier daemon still relays.
    Share(oneshot::Sender<Shared>),
}

/// What all of a sandbox's requests have in common.
pub(crate) struct Shared {
    pub exchanges: Arc<Mutex<Exchanges>>,
    /// Changes or closes when they must end.
    pub cut: watch::Receiver<()>,
}

pub(crate) struct Head {
    pub method: Method,
    pub target: Target,
    pub overrides_method: bool,
    /// The body is still to be searched for a field that overrides the method.
    pub has_unread_body: bool,
}

pub(crate) enum Admission {
    Granted(Box<Pass>),
    /// Ask again when the body has been searched.
    NeedsBody,
    Refused(Failure),
}

/// All that it takes to relay one request.
pub(crate) struct Pass {
    pub api: Api,
    pub keys: Keys,
    pub client: Client,
    /// Present for a request to the harness's model.
    pub model: Option<ModelPass>,
    /// Changes or closes when the request must end.
    pub cut: watch::Receiver<()>,
}

#[derive(Clone)]
pub(crate) struct ModelPass {
    pub exchanges: Arc<Mutex<Exchanges>>,
    /// The gateway is where this harness's calls are denied and held.
    pub is_gated: bool,
    pub is_known_harness: bool,
}

/// The gateway's own answer to a request that it can't relay.
#[derive(Debug)]
pub(crate) struct Failure(pub StatusCode, pub String);

impl Failure {
    fn upstream(problem: impl Into<String>) -> Self {
        Self(StatusCode::BAD_GATEWAY, problem.into())
    }

    /// In a shape from which the clients of all model APIs, and of most others, show the message.
    fn to_json(&self) -> String {
        let message = format!("sandwatch's gateway: {}", self.1);
        let error = json!({"type": "sandwatch_error", "code": self.0.as_u16(), "message": message});
        json!({"type": "error", "error": error, "message": message}).to_string()
    }

    fn into_response(self) -> Response<Body> {
        let mut response = Response::new(whole(self.to_json()));
        *response.status_mut() = self.0;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(crate) struct Gateway {
    outbox: Arc<Outbox<Asked>>,
    budgets: Budgets<Key>,
}

/// One process's line to the loop.
#[derive(Clone)]
struct Line {
    gateway: Arc<Gateway>,
    sender: Header,
}

impl Line {
    async fn send(&self, question: Question) {
        self.gateway.send(self.sender, question).await;
    }

    async fn admit(&self, head: Head) -> Result<Option<Box<Pass>>, Failure> {
        let (reply, answer) = oneshot::channel();
        self.send(Question::Admit(head, reply)).await;
        match answer.await {
            Ok(Admission::Granted(pass)) => Ok(Some(pass)),
            Ok(Admission::NeedsBody) => Ok(None),
            Ok(Admission::Refused(failure)) => Err(failure),
            Err(_) => Err(stopping()),
        }
    }
}

fn stopping() -> Failure {
    Failure(StatusCode::SERVICE_UNAVAILABLE, "the monitor is stopping".into())
}

impl Gateway {
    pub fn new() -> io::Result<(Arc<Self>, Inbox<Asked>)> {
        let inbox = Inbox::new()?;
        Ok((Arc::new(Self { outbox: inbox.outbox.clone(), budgets: Budgets::new() }), inbox))
    }

    /// Waits for a place in the loop's queue.
    pub async fn send(&self, sender: Header, question: Question) {
        let charge = self.budgets.charge(sender.sandbox).queued().await;
        self.outbox.send(Asked { sender, question, _charge: charge });
    }

    pub async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        target: Target,
        sender: Header,
    ) -> Response<Body> {
        handle(Line { gateway: self, sender }, request, target)
            .await
            .unwrap_or_else(Failure::into_response)
    }
}

async fn handle(
    line: Line,
    request: Request<Incoming>,
    mut target: Target,
) -> Result<Response<Body>, Failure> {
    let (head, incoming) = request.into_parts();
    // Clients disagree on whether Anthropic's base URL ends in `/v1`.
    if target.authority == "api.anthropic.com" && target.path == "/messages" {
        target = Target::of(&format!("{}{}/v1/messages", apis::ROUTE, target.authority))
            .unwrap_or(target);
    }
    let query = head.uri.query().unwrap_or_default();
    let overrides_method = has_override(&head.headers) || apis::overrides_method(query.as_bytes());
    let asking = |overrides_method, has_unread_body| Head {
        method: head.method.clone(),
        target: target.clone(),
        overrides_method,
        has_unread_body,
    };
    let (pass, body, _charge) = if let Some(pass) =
        line.admit(asking(overrides_method, head.method == Method::POST)).await?
    {
        (pass, relay::Content::Streamed(incoming), None)
    } else {
        let (body, charge) = relay::read_whole(incoming, &line).await?;
        let pass = line.admit(asking(apis::overrides_method(&body), false)).await?;
        (pass.ok_or_else(stopping)?, relay::Content::Whole(body), Some(charge))
    };
    let mut cut = pass.cut.clone();
    tokio::select! {
        response = relay::relay(line, *pass, head, &target, body) => response,
        _ = cut.changed() => Err(Failure(StatusCode::FORBIDDEN, "the sandbox has lost this API".into())),
    }
}

fn has_override(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| OVERRIDES.contains(&name.as_str().replace('_', "-").as_str()))
}

/// Whether a request is one that a model answers.
pub(crate) fn is_for_model(api: &Api, target: &Target) -> bool {
    !api.is_for_tools && model_api::is_model_path(&target.path)
}
