//! Keys and tokens: the text that may hold one, and what is told of one that was found.

use serde::{Deserialize, Serialize};

use super::{CallId, SessionId, Time, Via, event::named};

named! {
    /// Where a key was found.
    KeyPlace { Prompt = "prompt", Call = "call", Result = "result", Environment = "environment" }
}

/// All that is kept of a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub place: KeyPlace,
    /// Such as `GitHub token`.
    pub what: String,
    /// What redaction puts in its place.
    pub hash: String,
    /// The name that it was assigned to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    /// Whether the agent's last message before the prompt asked for one, if that message was seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<bool>,
}

/// Where in a conversation some text stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub time: Time,
    pub session: Option<SessionId>,
    pub call: Option<CallId>,
    pub via: Via,
}

/// Part of a conversation, on its way to the redactor. It goes no further, and can't be serialized.
#[derive(Clone, Debug, PartialEq)]
pub struct Conversation {
    pub turn: Turn,
    /// None for the agent's own message.
    pub place: Option<KeyPlace>,
    pub text: String,
}
