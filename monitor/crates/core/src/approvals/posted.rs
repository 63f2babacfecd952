//! A call whose source waits to learn whether it may run, and the reply.

use serde_json::Value;

use crate::{
    model::{Call, Command, Input, Intent},
    redact::Redactor,
};

const MAX_SUBJECT_BYTES: usize = 4096;

/// Tells one posted call from the others of its sandbox, so that its reply finds its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Clone)]
pub struct PostedCall {
    pub ticket: Ticket,
    pub call: Call,
    pub details: Details,
}

/// What a person who is asked about a call needs beyond its record.
#[derive(Clone, Default)]
pub struct Details {
    /// The call's arguments, neither cut nor redacted.
    pub input: Value,
    /// The folder that the call would run in, if its source gave one.
    pub cwd: Option<String>,
    /// The harness could put the question to a user at its terminal.
    pub can_prompt: bool,
}

/// The reply to the source of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallReply {
    Go,
    Refused(String),
    /// The harness is to put this question to its user.
    Ask(String),
}

impl CallReply {
    pub fn refusal(reason: &str) -> Self {
        Self::Refused(format!("sandwatch denied this call: {}.", reason.trim_end_matches('.')))
    }
}

impl PostedCall {
    /// The call as records may show it, and whether that leaves anything out.
    pub(super) fn subject(&self, redactor: &Redactor) -> (String, bool) {
        let text = |call: &Call| match &call.intent {
            Intent::Run(Command::Shell(command) | Command::Cut { cut: command }) => command.clone(),
            _ => call.input.to_string(),
        };
        let whole = Call { input: self.details.input.clone(), ..self.call.clone() };
        let exact = text(&whole);
        let mut input = Input::Call(whole);
        redactor.input(&mut input);
        let mut shown = if let Input::Call(call) = &input { text(call) } else { String::new() };
        shown.truncate(shown.floor_char_boundary(MAX_SUBJECT_BYTES));
        let is_partial = shown != exact;
        (shown, is_partial)
    }
}
