//! What the old daemon asks the new one about its last connections. Each line is a number, a space and a message of
//! the control socket's form. An answer has the number of its question.

use sandwatch_core::{
    model::Status,
    policy::apis::{Api, Target},
};
use sandwatch_harness::model_api::ToolCall;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::control::wire;

/// Each is sent with the bytes of its sender's `Header`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Its body is in base64.
    Post {
        route: String,
        headers: Vec<(String, Vec<u8>)>,
        body: Option<String>,
    },
    Admit {
        method: String,
        target: Target,
        overrides_method: bool,
        has_unread_body: bool,
    },
    /// Each message has whether it is the user's.
    Turn {
        session: Option<String>,
        messages: Vec<(bool, Value)>,
        results: Vec<(String, Status, Value)>,
    },
    Call {
        session: Option<String>,
        call: ToolCall,
    },
    /// Is answered when the sandbox's requests must end.
    Cut,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Reply {
        status: u16,
        content_type: String,
        body: Vec<u8>,
    },
    Granted {
        api: Api,
        model: Option<Model>,
    },
    NeedsBody,
    Refused {
        status: u16,
        problem: String,
    },
    /// Also for a question that is not understood, whose request then fails.
    #[default]
    Nothing,
}

#[derive(Serialize, Deserialize)]
pub struct Model {
    pub is_gated: bool,
    pub is_known_harness: bool,
}

pub fn encode(number: u64, message: &impl Serialize) -> Vec<u8> {
    let message = wire::encode(message).unwrap_or_else(|_| b"\n".into());
    [format!("{number} ").into_bytes(), message].concat()
}

pub fn decode<T: DeserializeOwned>(line: &str) -> Option<(u64, Option<T>)> {
    let (number, message) = line.split_once(' ')?;
    Some((number.parse().ok()?, wire::decode(message.as_bytes()).ok()))
}
