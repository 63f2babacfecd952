//! Claude Code's tool events and spans, read as the records that its transcript has for the same calls.

use std::time::Duration;

use sandwatch_core::model::Status;
use serde_json::{Value, json};

use crate::{
    decoder::{Decoder, Problem},
    otlp::{Finished, Item, SESSION, Telemetry},
    record::{self, Reading},
};

pub const TELEMETRY: Telemetry = Telemetry {
    attributes: ATTRIBUTES,
    call_markers: &["tool_decision", "tool_result", "claude_code.tool"],
    read,
};

const ATTRIBUTES: &[&str] = &[
    "decision",
    "duration_ms",
    "file_path",
    "full_command",
    "prompt",
    "success",
    "tool_input",
    "tool_name",
    "tool_parameters",
    "tool_use_id",
];
/// Claude Code's clock counts whole milliseconds.
const STEP: Duration = Duration::from_millis(1);
const MAX_FINISHED: usize = 256;

fn read(
    item: &Item,
    harnesses: &[Decoder],
    finished: &mut Finished,
    log: &mut Reading,
) -> Option<Result<(), Problem>> {
    let kind = item.name.strip_prefix("claude_code.")?;
    let end = item.end?;
    let failed = item.failed || text(item.get("success")) == "false";
    let session = record::name(item.get("session.id")).unwrap_or_else(|| SESSION.into());
    let (start, status) = match kind {
        "user_prompt" => {
            log.message(session.as_str().into(), "user", &json!(end), item.get("prompt"));
            return Some(Ok(()));
        }
        "tool_decision" => (end, (item.get("decision") == "reject").then_some(Status::Denied)),
        "tool_result" | "tool" => {
            let took = Duration::from_millis(text(item.get("duration_ms")).parse().unwrap_or(0));
            let status = if failed { Status::Error } else { Status::Ok };
            (item.start.unwrap_or(end - took - STEP), Some(status))
        }
        _ => return None,
    };
    let input = input(item);
    // Only the result names a file tool's path.
    if status.is_none() && input["command"].is_null() {
        return Some(Ok(()));
    }
    let id = record::name(item.get("tool_use_id"));
    let Some(id) = id.or_else(|| record::name(item.get("gen_ai.tool.call.id"))) else {
        return Some(Err("a Claude Code event has no tool_use_id; update Claude Code"));
    };
    let call = json!({
        "type": "call-started", "sessionId": session, "timestamp": start, "toolUseId": id,
        "name": item.get("tool_name"), "input": input,
    });
    let key = (session, id);
    if !finished.0.contains(&key) {
        let harness = harnesses.iter().find(|harness| harness.format.wrote(&call))?;
        if let Err(problem) = harness.format.read(&call, log) {
            return Some(Err(problem));
        }
        if status.is_some() {
            finished.0.push_front(key.clone());
            finished.0.truncate(MAX_FINISHED);
        }
    }
    let (session, background) = (Some(key.0.as_str().into()), input["run_in_background"] == true);
    Some(log.result(session, &call["toolUseId"], &json!(end + STEP), status?, background))
}

/// Numbers and flags come as text in some versions.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn input(item: &Item) -> Value {
    let mut input = item.object("tool_input").unwrap_or_default();
    let parameters = item.object("tool_parameters").unwrap_or_default();
    // `tool_input` has its long strings cut, and `bash_command` is only the first word.
    let command = parameters.get("full_command").unwrap_or(item.get("full_command"));
    for (name, value) in [("command", command), ("file_path", item.get("file_path"))] {
        if value.is_string() {
            input.insert(name.into(), value.clone());
        }
    }
    input.into()
}
