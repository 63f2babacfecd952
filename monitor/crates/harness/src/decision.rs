//! What a decision on a posted call needs: the call's uncut input, and the form in which its sender expects the answer.

use sandwatch_core::{
    approvals::CallReply,
    model::{CallId, Via},
};
use serde_json::{Value, json};

use super::{Posted, hook, json, mcp};

#[derive(Clone, Copy)]
pub enum Form {
    Hook(&'static hook::Dialect),
    Mcp,
    Native,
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
        } else if let Some(mut payload) = json::parse(posted.body).filter(Value::is_object) {
            asking
                .inputs
                .push(payload[if via == Via::Mcp { "input" } else { "tool_input" }].take());
            asking.cwd = payload["cwd"].as_str().map(json::text);
            let named = posted.route.strip_prefix(hook::ROUTE).and_then(crate::by_command);
            let dialect = hook::before_call(named, &payload).filter(|_| via == Via::Hook);
            asking.form = dialect.map_or(asking.form, Form::Hook);
            let prompt = named.and_then(|it| it.hook.prompt.as_ref());
            asking.has_prompt = prompt
                .is_some_and(|it| it.modes.iter().any(|mode| payload["permission_mode"] == *mode));
        }
        asking
    }
}

impl Form {
    pub fn of(via: Via) -> Self {
        match via {
            Via::Hook => Self::Hook(&crate::HARNESSES[0].hook),
            Via::Mcp => Self::Mcp,
            Via::Remote | Via::Log | Via::Otlp | Via::Keyboard => Self::Native,
        }
    }

    pub fn answer(self, calls: &[(CallId, CallReply)]) -> Vec<u8> {
        let native = |(id, reply): &(CallId, CallReply)| match reply {
            CallReply::Go => json!({"id": id, "allowed": true}),
            CallReply::Refused(why) | CallReply::Ask(why) => {
                json!({"id": id, "allowed": false, "reason": why})
            }
        };
        let answer = match (self, calls.first().map_or(&CallReply::Go, |(_, reply)| reply)) {
            (Self::Native, _) => json!({"calls": calls.iter().map(native).collect::<Vec<_>>()}),
            (Self::Mcp, CallReply::Go) => return mcp::ACCEPTED.into(),
            (Self::Hook(dialect), reply) => {
                return (dialect.answer)(reply).map(|it| it.to_string().into()).unwrap_or_default();
            }
            (Self::Mcp, CallReply::Refused(why) | CallReply::Ask(why)) => {
                json!({mcp::REFUSED: why})
            }
        };
        answer.to_string().into()
    }
}
