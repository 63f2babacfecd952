//! Calls that are posted to the monitor rather than logged.

use std::path::Path;

use sandwatch_core::{
    approvals::Details,
    model::{CallId, Input, Steps, Time, Via, file_view::FileView},
};

use super::{
    Decoder, Form, hook, mcp,
    otlp::{self, Finished},
    record::{Clock, Context, Reading},
    remote,
};

/// What is known of the sandbox that a request is about.
pub struct Ingest<'a> {
    pub harnesses: &'a [Decoder],
    /// What relative paths start from.
    pub cwd: &'a Path,
    pub files: &'a dyn FileView,
    pub steps: Steps,
    /// The harnesses whose logs are being followed.
    pub logged: &'a [&'static str],
    pub finished: &'a mut Finished,
}

pub struct Posted<'a> {
    pub route: &'a str,
    pub content_type: &'a str,
    /// Decompressed.
    pub body: &'a [u8],
    pub now: Time,
    /// The policy gates calls, so their [`Details`] are kept.
    pub is_gated: bool,
}

#[derive(Default)]
pub struct Received {
    pub inputs: Vec<Input>,
    /// One for each call among `inputs` of a gated post, in order. An OTLP export has none.
    pub details: Vec<Details>,
    pub form: Form,
    /// The id and tool of the call whose end a hook reports.
    pub ended: Option<(CallId, String)>,
    /// The harness whose hook sent the request.
    pub hooked: Option<&'static str>,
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

/// Reports a post's records to the [`Reading`], and returns all but [`Received::inputs`].
type Handler = fn(&mut Ingest, &Posted, &mut Reading) -> Result<Received, Refusal>;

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
        let (context, mut inputs) = (&mut Context::new(session.into(), self.cwd), Vec::new());
        let (files, clock) = (self.files, Clock::at(posted.now));
        let log = &mut Reading { context, files, via, clock, out: &mut inputs };
        let received = handler(self, posted, log)?;
        Ok(Received { inputs, ..received })
    }
}

/// Decodes a request about a sandbox that has no files.
#[cfg(test)]
pub fn receive(posted: &Posted) -> Result<Received, Refusal> {
    let files = std::sync::Arc::new(sandwatch_core::model::file_view::NoFiles);
    let cwd = Path::new("/");
    let harnesses = &crate::decoders(&crate::Launch::new(&[], cwd, files.clone()));
    let (steps, finished) = (Steps::default(), &mut Finished::default());
    Ingest { harnesses, cwd, files: &*files, steps, logged: &[], finished }.receive(posted)
}
