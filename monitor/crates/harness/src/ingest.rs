//! Calls that are posted to the monitor rather than logged.

use std::path::Path;

use sandwatch_core::model::{Input, Steps, Time, Via};

use super::{
    decoder::Decoder,
    hook, mcp,
    otlp::{self, Finished},
    paths::Files,
    record::{Clock, Context, Reading},
    remote,
};

/// What is known of the sandbox that a request is about.
pub struct Ingest<'a> {
    pub harnesses: &'a [Box<dyn Decoder>],
    /// What relative paths start from.
    pub cwd: &'a Path,
    pub files: Files,
    pub steps: Steps,
    /// The harnesses whose logs are being followed.
    pub logged: &'a [&'static str],
    pub finished: &'a mut Finished,
    /// Set to the harness whose hook sent the request.
    pub hooked: Option<&'static str>,
}

pub struct Posted<'a> {
    pub route: &'a str,
    pub content_type: &'a str,
    /// Decompressed.
    pub body: &'a [u8],
    pub now: Time,
}

pub struct Received {
    pub inputs: Vec<Input>,
    pub content_type: &'static str,
    pub reply: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: u16,
    /// Never holds text from the body.
    pub problem: String,
}

impl Refusal {
    pub fn new(status: u16, problem: impl Into<String>) -> Self {
        Self { status, problem: problem.into() }
    }
}

pub(crate) const JSON: &str = "application/json";

/// A reply's content type and body.
pub(crate) type Reply = (&'static str, &'static [u8]);
type Handler = fn(&mut Ingest, &Posted, &mut Reading) -> Result<Reply, Refusal>;

fn handler(route: &str) -> Option<(Via, Handler)> {
    Some(match route {
        "/v1/calls" => (Via::Remote, remote::receive),
        otlp::LOGS | otlp::TRACES => (Via::Otlp, otlp::receive),
        mcp::ROUTE => (Via::Mcp, mcp::receive),
        _ if route.starts_with(hook::ROUTE) => (Via::Hook, hook::receive),
        _ => return None,
    })
}

pub fn via(route: &str) -> Option<Via> {
    handler(route).map(|(via, _)| via)
}

/// Whether a post may hold tool calls. Any instrumented program exports to the OTLP endpoint that it inherits, and most
/// exports hold none.
pub fn may_hold_calls(via: Via, body: Option<&[u8]>) -> bool {
    let holds = |body| {
        let own = otlp::telemetries().flat_map(|it| it.call_markers);
        own.chain(&["execute_tool"])
            .any(|name| memchr::memmem::find(body, name.as_bytes()).is_some())
    };
    via != Via::Otlp || body.is_some_and(holds)
}

impl Ingest<'_> {
    pub fn receive(&mut self, posted: &Posted) -> Result<Received, Refusal> {
        let unknown = || Refusal::new(404, "there is no such route");
        let (via, handler) = handler(posted.route).ok_or_else(unknown)?;
        let session = if via == Via::Otlp { otlp::SESSION } else { remote::SESSION };
        let context =
            &mut Context { via, ..Context::new(session.into(), self.cwd, self.files.clone()) };
        let mut inputs = Vec::new();
        let log = &mut Reading { context, clock: Clock::at(posted.now), out: &mut inputs };
        let (content_type, reply) = handler(self, posted, log)?;
        Ok(Received { inputs, content_type, reply: reply.into() })
    }
}

/// Decodes a request about a sandbox that has no files.
#[cfg(test)]
pub fn receive(posted: &Posted) -> Result<Received, Refusal> {
    let files: Files = std::sync::Arc::new(sandwatch_core::model::file_view::NoFiles);
    let cwd = Path::new("/");
    let harnesses = &crate::decoders(&crate::Launch::new(&[], cwd, files.clone()));
    let (steps, finished) = (Steps::default(), &mut Finished::default());
    Ingest { harnesses, cwd, files, steps, logged: &[], finished, hooked: None }.receive(posted)
}
