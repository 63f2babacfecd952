//! `execute_tool` spans, as the `gen_ai` semantic conventions have them.

use serde_json::{Value, json};

use super::{Item, SESSION};
use crate::{
    decoder::{Format, Problem},
    native::Native,
    record::{self, Reading},
};

pub const ATTRIBUTES: &[&str] = &[
    "error.type",
    "gen_ai.conversation.id",
    "gen_ai.input.messages",
    "gen_ai.operation.name",
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.id",
    "gen_ai.tool.call.result",
    "gen_ai.tool.name",
    "session.id",
];
/// The native format's arguments, and what else tools call them.
const SYNONYMS: [(&str, &str); 2] = [("command", "cmd"), ("path", "file_path")];

/// None if the item is no such span.
pub fn read(item: &Item, log: &mut Reading) -> Option<Result<(), Problem>> {
    let session = record::name(item.get("gen_ai.conversation.id"))
        .or_else(|| record::name(item.get("session.id")))
        .unwrap_or_else(|| SESSION.into());
    if item.get("gen_ai.operation.name") != "execute_tool" {
        read_prompt(item, &session, log);
        return None;
    }
    let (start, end) = item.start.zip(item.end)?;
    let id = record::name(item.get("gen_ai.tool.call.id"));
    let id = id.unwrap_or_else(|| format!("~{}", item.span_id));
    let tool = record::name(item.get("gen_ai.tool.name"))
        .or_else(|| Some(item.name.strip_prefix("execute_tool ")?.to_owned()));
    let mut input = item.object("gen_ai.tool.call.arguments").map_or(Value::Null, Value::Object);
    for (name, synonym) in SYNONYMS {
        if input[name].is_null() && !input[synonym].is_null() {
            input[name] = input[synonym].clone();
        }
    }
    let status = if item.failed || !item.get("error.type").is_null() { "error" } else { "ok" };
    let call = json!({
        "type": "call", "id": id, "session": session, "time": start, "tool": tool, "input": input,
    });
    let result = json!({
        "type": "result", "id": id, "session": session, "time": end.max(start), "status": status,
        "output": item.get("gen_ai.tool.call.result"),
    });
    Some(Native.read(&call, log).and_then(|()| Native.read(&result, log)))
}

/// Each request to the model repeats the conversation. What is new in it follows the agent's last message.
fn read_prompt(item: &Item, session: &str, log: &mut Reading) {
    let Some(Value::Array(messages)) = item.parsed("gen_ai.input.messages") else { return };
    let last = messages.iter().rposition(|it| it["role"] == "assistant").unwrap_or(0);
    for message in &messages[last..] {
        let role = message["role"].as_str().unwrap_or_default();
        log.message(session.into(), role, &json!(item.start), &message["parts"]);
    }
}
