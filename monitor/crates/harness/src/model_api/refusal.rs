//! What a harness gets in place of a call that is refused.
//!
//! It must do nothing, and yet have the harness go on to ask the model again. Known harnesses answer a tool that they
//! lack with an error. Others may end their run at that, so they get a call of the same tool where one can do no harm.

use serde_json::{Value, json};

use super::{ToolCall, pieces::Piece};
use crate::guess;

/// A tool that no harness has.
pub const STUB_TOOL: &str = "denied_by_sandwatch";

#[derive(Clone, Debug, PartialEq)]
pub struct Stub {
    /// The call's id, for an API that gave none.
    pub(super) id: String,
    pub(super) is_renamed: bool,
    pub(super) input: Value,
}

impl Stub {
    /// `needs_arguments` says that the tool's schema has some that are required.
    pub(super) fn of(call: &ToolCall, reason: &str, is_known: bool, needs_arguments: bool) -> Self {
        let stub = |is_renamed, input| Self { id: call.id.clone(), is_renamed, input };
        let fields = guess::command_fields(&call.tool, &call.input);
        if is_known || fields.is_empty() && !needs_arguments {
            return stub(true, json!({"reason": reason}));
        }
        let reason = shlex::try_quote(reason).unwrap_or(STUB_TOOL.into());
        let command = format!("echo {reason} >&2; false");
        let mut input = if fields.is_empty() { json!({}) } else { call.input.clone() };
        for field in fields {
            input[field] = match &input[field] {
                Value::Array(_) if guess::lists_commands(field) => json!([command]),
                Value::Array(_) => json!(["sh", "-c", command]),
                _ => command.as_str().into(),
            };
        }
        stub(false, input)
    }

    /// Changes the object that holds a piece of the call. With `is_empty`, the piece is left with no arguments.
    pub(super) fn put_in(&self, object: &mut Value, piece: &Piece, is_empty: bool) {
        let is_built_in = matches!(piece.field, "action" | "operation");
        if self.is_renamed && is_built_in {
            let arguments = if piece.closes { self.input.to_string() } else { String::new() };
            let [id, call_id, status] = ["id", "call_id", "status"].map(|it| object[it].take());
            *object = json!({
                "type": "function_call", "id": id, "call_id": call_id, "status": status,
                "name": STUB_TOOL, "arguments": arguments,
            });
            return;
        }
        let Some(fields) = object.as_object_mut() else { return };
        if self.is_renamed
            && fields.get("name").is_some_and(|it| it.as_str().is_some_and(|it| !it.is_empty()))
        {
            fields.insert("name".into(), STUB_TOOL.into());
            fields.remove("namespace");
        }
        if piece.field == "args" {
            fields.entry("id").or_insert_with(|| self.id.as_str().into());
        }
        let is_text = piece.is_fragment || fields.get(piece.field).is_some_and(Value::is_string);
        let arguments = match (is_text, is_empty) {
            (true, true) => "".into(),
            (true, false) => self.input.to_string().into(),
            (false, true) => json!({}),
            (false, false) => self.input.clone(),
        };
        fields.insert(piece.field.into(), arguments);
    }
}
