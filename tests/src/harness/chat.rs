//! The chat completions API.

use serde_json::{Value, json};

use super::Call;

fn message(calls: &[Call], closing: &str) -> (Value, &'static str) {
    let call = |(index, it): (usize, &Call)| {
        let function = json!({"name": it.tool, "arguments": it.input.to_string()});
        json!({"index": index, "id": it.id, "type": "function", "function": function})
    };
    if calls.is_empty() {
        return (json!({"role": "assistant", "content": closing}), "stop");
    }
    let calls: Value = calls.iter().enumerate().map(call).collect();
    (json!({"role": "assistant", "content": null, "tool_calls": calls}), "tool_calls")
}

fn completion(serial: usize, object: &str, choice: Value) -> Value {
    let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
    json!({"id": format!("chat_{serial}"), "object": object, "created": 1, "model": "scripted", "choices": [choice], "usage": usage})
}

pub(super) fn answer(serial: usize, calls: &[Call], closing: &str) -> Vec<Value> {
    let (message, reason) = message(calls, closing);
    [
        json!({"index": 0, "delta": message}),
        json!({"index": 0, "delta": {}, "finish_reason": reason}),
    ]
    .map(|it| completion(serial, "chat.completion.chunk", it))
    .into()
}

pub(super) fn whole_answer(serial: usize, calls: &[Call], closing: &str) -> Vec<Value> {
    let (message, reason) = message(calls, closing);
    vec![completion(
        serial,
        "chat.completion",
        json!({"index": 0, "message": message, "finish_reason": reason}),
    )]
}

pub(super) fn result_in<'a>(request: &'a Value, id: &str) -> Option<&'a Value> {
    request["messages"].as_array()?.iter().find(|it| it["tool_call_id"] == id)
}
