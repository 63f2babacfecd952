//! A synchronous source's side of a decision: what it asked, uncut, and the answer in its own form.

use sandwatch_core::model::{CallId, Via};
use serde_json::{Value, json};

use super::{Posted, json, mcp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Claude Code's, which Codex has taken over.
    Hook,
    GeminiHook,
    Mcp,
    Native,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Told {
    Go,
    Refused(String),
    /// The harness is to put this question to its user.
    Ask(String),
}

/// What a post holds beyond its calls' records.
pub struct Asking {
    pub form: Form,
    /// The arguments of each call, in order.
    pub inputs: Vec<Value>,
    /// Where the calls would run, if the source says.
    pub cwd: Option<String>,
    /// The harness is in a mode in which it asks its user.
    pub has_prompt: bool,
}

impl Asking {
    pub fn of(posted: &Posted, via: Via) -> Self {
        let mut asking =
            Self { form: Form::of(via), inputs: Vec::new(), cwd: None, has_prompt: false };
        if via == Via::Remote {
            let lines = posted.body.split(|byte| *byte == b'\n').map(json::trimmed);
            let calls = lines.filter_map(json::parse).filter(|it| it["type"] == "call");
            asking.inputs = calls.map(|mut it| it["input"].take()).collect();
        } else if let Some(mut news) = json::parse(posted.body).filter(Value::is_object) {
            asking.inputs.push(news[if via == Via::Mcp { "input" } else { "tool_input" }].take());
            asking.cwd = news["cwd"].as_str().map(json::text);
            if news["hook_event_name"] == "BeforeTool" {
                asking.form = Form::GeminiHook;
            }
            asking.has_prompt = posted.route == "/v1/hook/claude"
                && matches!(news["permission_mode"].as_str(), Some("default" | "acceptEdits"));
        }
        asking
    }
}

impl Form {
    pub fn of(via: Via) -> Self {
        match via {
            Via::Hook => Self::Hook,
            Via::Mcp => Self::Mcp,
            Via::Remote | Via::Log | Via::Otlp | Via::Keyboard => Self::Native,
        }
    }

    pub fn answer(self, calls: &[(CallId, Told)]) -> Vec<u8> {
        let hook = |decision: &str, reason: &str| {
            json!({"hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": decision,
                "permissionDecisionReason": reason,
            }})
        };
        let native = |(id, told): &(CallId, Told)| match told {
            Told::Go => json!({"id": id, "allowed": true}),
            Told::Refused(why) | Told::Ask(why) => {
                json!({"id": id, "allowed": false, "reason": why})
            }
        };
        let answer = match (self, calls.first().map_or(&Told::Go, |(_, told)| told)) {
            (Self::Native, _) => json!({"calls": calls.iter().map(native).collect::<Vec<_>>()}),
            (Self::Mcp, Told::Go) => return mcp::ACCEPTED.into(),
            (Self::Hook | Self::GeminiHook, Told::Go) => return Vec::new(),
            (Self::Hook, Told::Refused(why)) => hook("deny", why),
            (Self::Hook, Told::Ask(question)) => hook("ask", question),
            (Self::GeminiHook, Told::Refused(why) | Told::Ask(why)) => {
                json!({"decision": "deny", "reason": why})
            }
            (Self::Mcp, Told::Refused(why) | Told::Ask(why)) => json!({mcp::REFUSED: why}),
        };
        answer.to_string().into()
    }
}
