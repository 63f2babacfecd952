//! Calls that are posted to the monitor rather than logged.

use std::path::Path;

use sandwatch_core::model::{Input, Steps, Time, Via};

use super::{decoder::Decoder, otlp::Finished, paths::Files, record::Context};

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

/// Sets the source of `inputs`, which the decoders report as if they came from a log.
pub fn set_via(inputs: &mut [Input], via: Via) {
    for input in inputs {
        match input {
            Input::Call(call) => call.via = via,
            Input::Result(result) => result.via = via,
            Input::Conversation(conversation) => conversation.turn.via = via,
            _ => {}
        }
    }
}

type Handler = fn(&mut Ingest, &Posted) -> Result<Received, Refusal>;

/// A route that ends in a slash also stands for those below it.
const ROUTES: &[(&str, Via, Handler)] = &[
    (super::hook::ROUTE, Via::Hook, super::hook::receive),
    ("/v1/calls", Via::Remote, super::remote::receive),
    ("/v1/logs", Via::Otlp, super::otlp::logs),
    ("/v1/traces", Via::Otlp, super::otlp::traces),
    (super::mcp::ROUTE, Via::Mcp, super::mcp::receive),
];

fn find(route: &str) -> Option<&'static (&'static str, Via, Handler)> {
    ROUTES
        .iter()
        .find(|(known, ..)| route == *known || known.ends_with('/') && route.starts_with(known))
}

pub fn via(route: &str) -> Option<Via> {
    find(route).map(|(_, via, _)| *via)
}

/// Whether a post may hold tool calls. Any instrumented program exports to the OTLP endpoint that it inherits, and most
/// exports hold none.
pub fn may_hold_calls(via: Via, body: Option<&[u8]>) -> bool {
    let holds = |body| {
        let own = crate::otlp::telemetries().flat_map(|it| it.call_markers);
        own.chain(&["execute_tool"])
            .any(|name| memchr::memmem::find(body, name.as_bytes()).is_some())
    };
    via != Via::Otlp || body.is_some_and(holds)
}

impl Ingest<'_> {
    pub(crate) fn context(&self, session: &str) -> Context {
        Context::new(session.into(), self.cwd, self.files.clone())
    }

    pub fn receive(&mut self, posted: &Posted) -> Result<Received, Refusal> {
        let unknown = || Refusal::new(404, "there is no such route");
        let (.., handler) = find(posted.route).ok_or_else(unknown)?;
        handler(self, posted)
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
