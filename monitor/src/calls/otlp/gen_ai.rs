//! `execute_tool` spans, as the `gen_ai` semantic conventions have them.

use serde_json::{Value, json};

use super::{Item, SESSION};
use crate::calls::{
    harness::{Harness, Problem},
    native::Native,
    record::{self, Reading},
};

pub const ATTRIBUTES: &[&str] = &[
    "error.type",
    "gen_ai.conversation.id",
    "gen_ai.operation.name",
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.id",
    "gen_ai.tool.name",
    "session.id",
];
/// The native format's arguments, and what else tools call them.
const SYNONYMS: [(&str, &str); 2] = [("command", "cmd"), ("path", "file_path")];

/// None if the item is no such span.
pub fn read(item: &Item, log: &mut Reading) -> Option<Result<(), Problem>> {
    if item.get("gen_ai.operation.name") != "execute_tool" {
        return None;
    }
    let (start, end) = item.start.zip(item.end)?;
    let id = record::name(item.get("gen_ai.tool.call.id"));
    let id = id.unwrap_or_else(|| format!("~{}", item.span_id));
    let session = record::name(item.get("gen_ai.conversation.id"))
        .or_else(|| record::name(item.get("session.id")))
        .unwrap_or_else(|| SESSION.into());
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
    });
    Some(Native.read(&call, log).and_then(|()| Native.read(&result, log)))
}
