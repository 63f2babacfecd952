//! The text of prompts, calls and results, for the redactor to search for keys.

use sandwatch_core::model::{Conversation, Input, KeyPlace, SessionId, Turn};
use serde_json::Value;

use super::{
    json,
    record::{self, Reading},
};

/// No key that is looked for in a call or a result is shorter.
const MIN_KEY_LENGTH: usize = 20;
/// How often JSON that is held in a string is parsed in turn.
const MAX_LAYERS: usize = 2;
/// A longer string is searched as it is, since parsing may take many times its size.
const MAX_PARSED: usize = 1 << 20;

/// The strings in `content`, each on a line after its field's name.
fn flatten(name: &str, content: &Value, layers: usize, out: &mut String) {
    match content {
        Value::String(text) => {
            let may_nest = layers > 0 && text.len() <= MAX_PARSED && text.starts_with(['{', '[']);
            if let Some(inner) = may_nest.then(|| json::parse(text.as_bytes())).flatten() {
                return flatten(name, &inner, layers - 1, out);
            }
            out.extend([name, ": ", text, "\n"]);
        }
        Value::Array(items) => items.iter().for_each(|item| flatten(name, item, layers, out)),
        Value::Object(fields) => {
            for (name, field) in fields {
                flatten(name, field, layers, out);
            }
        }
        _ => {}
    }
}

/// A call's input or its result.
pub fn of_call(turn: Turn, place: KeyPlace, content: &Value) -> Option<Input> {
    let mut text = String::new();
    flatten("", content, MAX_LAYERS, &mut text);
    (text.len() >= MIN_KEY_LENGTH).then_some(Input::Conversation(Conversation {
        turn,
        place: Some(place),
        text,
    }))
}

/// A message is a string, or a list of blocks of which some are text.
fn prose(content: &Value) -> String {
    let blocks = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
    let texts = blocks.iter().filter_map(|block| {
        let as_gen_ai = || block["content"].as_str().filter(|_| block["type"] == "text");
        block.as_str().or(block["text"].as_str()).or_else(as_gen_ai)
    });
    texts.collect::<Vec<_>>().join("\n")
}

impl Reading<'_> {
    /// A message of the `user` or of the `assistant`. Those of other roles are left out.
    pub fn message(&mut self, session: SessionId, role: &str, time: &Value, content: &Value) {
        let place = match role {
            "user" => Some(KeyPlace::Prompt),
            "assistant" => None,
            _ => return,
        };
        let text = prose(content);
        if !text.trim().is_empty() {
            let (time, session) = (self.clock.read(time), Some(session));
            let turn = Turn { time, session, call: None, via: self.via };
            self.out.push(Input::Conversation(Conversation { turn, place, text }));
        }
    }

    /// What the call with this id gave back to the model.
    pub fn output(
        &mut self,
        session: Option<SessionId>,
        id: &Value,
        time: &Value,
        content: &Value,
    ) {
        let call = record::name(id).map(|id| id.as_str().into());
        let turn = Turn { time: self.clock.read(time), session, call, via: self.via };
        self.out.extend(of_call(turn, KeyPlace::Result, content));
    }
}
