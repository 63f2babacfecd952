//! Follows one answer of a model: puts its calls together, and holds their events back until they are decided.

use std::collections::VecDeque;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Event, MAX_EVENT, ToolCall,
    pieces::{self, Piece},
    refusal::Stub,
};
use crate::{Problem, json};

const MAX_CALLS: usize = 4096;
const TOO_LARGE: Problem =
    "the tool calls of the model's answer are over 16 MiB, or more than 4096";

#[derive(Default)]
struct Assembly {
    slot: String,
    id: Option<String>,
    tool: String,
    whole: Option<Value>,
    fragments: String,
    stage: Stage,
    has_fragments: bool,
    /// A fragment has gone out with all of the stub's arguments.
    is_stub_sent: bool,
}

#[derive(Default)]
enum Stage {
    #[default]
    Open,
    /// It is complete, and not yet decided.
    Waiting,
    Allowed,
    Refused(Stub),
}

impl Assembly {
    fn input(&self) -> Value {
        let parse = |text: &str| match text.trim() {
            "" => serde_json::json!({}),
            _ => {
                json::parse(text.as_bytes()).filter(Value::is_object).unwrap_or_else(|| text.into())
            }
        };
        match &self.whole {
            _ if !self.fragments.is_empty() => parse(&self.fragments),
            Some(Value::String(text)) => parse(text),
            Some(value) => value.clone(),
            None => parse(""),
        }
    }

    /// A client of chat completions may run a call as soon as its arguments are JSON.
    fn has_whole_arguments(&self) -> bool {
        self.fragments.trim_end().ends_with('}')
            && !self.tool.is_empty()
            && serde_json::from_str::<IgnoredAny>(&self.fragments).is_ok()
    }
}

/// An event, with the pieces in it and the index of each one's call.
struct Held(Event, Vec<(usize, Piece)>);

pub struct Answer {
    /// Calls may be refused, so no part of one may reach the harness before it is decided.
    is_gated: bool,
    /// Makes the ids of calls that have none.
    nonce: u64,
    calls: Vec<Assembly>,
    held: VecDeque<Held>,
    held_bytes: usize,
    call_bytes: usize,
}

impl Answer {
    pub fn new(is_gated: bool, nonce: u64) -> Self {
        Self {
            is_gated,
            nonce,
            calls: Vec::new(),
            held: VecDeque::new(),
            held_bytes: 0,
            call_bytes: 0,
        }
    }

    /// Takes the next event, and gives the calls that it completes. Each must be decided, by its number.
    pub fn take(&mut self, event: Event) -> Result<Vec<(usize, ToolCall)>, Problem> {
        let data = event.data();
        let value = json::parse(&data);
        // The harness's parser may find a call where this one fails.
        if self.is_gated && (value.is_none() && data.contains(&b'{') || event.has_stray_json()) {
            return Err(if json::is_modest(&data) {
                "tool rules can't judge the model's answer, since it is not the JSON that its content type says"
            } else {
                "an event of the model's answer holds more than a million JSON values"
            });
        }
        let (value, mut found, mut complete) = (value.unwrap_or_default(), Vec::new(), Vec::new());
        for piece in pieces::of(&value) {
            let object = value.pointer(&piece.at).unwrap_or(&Value::Null);
            if self.is_gated && object.get("willContinue").is_some() {
                return Err("tool rules can't judge a Gemini call whose arguments are streamed");
            }
            if piece.field.is_empty() {
                complete.extend(self.close(|it| it.slot.starts_with(&piece.slot)));
            } else if let Some(index) = self.index_of(&piece) {
                self.add(index, &piece, object);
                let call = &self.calls[index];
                if piece.closes || piece.opens && piece.is_fragment && call.has_whole_arguments() {
                    complete.extend(self.close_one(index));
                }
                found.push((index, piece));
            }
        }
        if self.call_bytes > MAX_EVENT || self.calls.len() > MAX_CALLS {
            return Err(TOO_LARGE);
        }
        if self.held_bytes > MAX_EVENT {
            return Err("over 16 MiB of the model's answer wait for the end of one tool call");
        }
        self.held_bytes += event.bytes.len();
        self.held.push_back(Held(event, found));
        Ok(complete)
    }

    /// The answer has ended. Gives the calls that it left open.
    pub fn finish(&mut self) -> Vec<(usize, ToolCall)> {
        self.close(|_| true)
    }

    fn index_of(&mut self, piece: &Piece) -> Option<usize> {
        let by_id = || self.calls.iter().rposition(|it| it.id.is_some() && it.id == piece.id);
        let is_last_word = piece.opens && piece.closes;
        let in_slot = self.calls.iter().rposition(|it| it.slot == piece.slot).filter(|at| {
            let call = &self.calls[*at];
            let is_other = piece.id.is_some() && call.id.is_some() && piece.id != call.id;
            !is_other && (matches!(call.stage, Stage::Open) || !piece.opens || piece.is_fragment)
        });
        // The Responses API repeats its calls at its end. Any other repeat of an id is a call of its own.
        let is_repeat = is_last_word && piece.at.starts_with("/response/output/");
        in_slot.or_else(|| by_id().filter(|_| is_repeat)).or_else(|| {
            piece.opens.then(|| {
                self.calls.push(Assembly { slot: piece.slot.clone(), ..Assembly::default() });
                self.calls.len() - 1
            })
        })
    }

    fn add(&mut self, index: usize, piece: &Piece, object: &Value) {
        let call = &mut self.calls[index];
        if !matches!(call.stage, Stage::Open) {
            return;
        }
        call.id = call.id.take().or(piece.id.clone());
        let name = object["name"]
            .as_str()
            .or(object["type"].as_str().and_then(|it| it.strip_suffix("_call")));
        if let Some(name) = name.filter(|it| piece.opens && !it.is_empty()) {
            // Hooks and rules know an MCP tool by its server too.
            let server = object["namespace"].as_str().filter(|it| it.starts_with("mcp"));
            let server = server.map(|it| format!("{}__", it.trim_end_matches('_')));
            call.tool = server.unwrap_or_default() + name;
        }
        match &object[piece.field] {
            Value::Null => {}
            Value::String(text) if piece.is_fragment => {
                self.call_bytes += text.len();
                call.fragments.push_str(text);
                call.has_fragments = true;
            }
            value => {
                self.call_bytes = self.call_bytes.saturating_sub(call.fragments.len());
                (call.whole, call.fragments) = (Some(value.clone()), String::new());
            }
        }
    }

    fn close(&mut self, test: impl Fn(&Assembly) -> bool) -> Vec<(usize, ToolCall)> {
        let chosen: Vec<_> = (0..self.calls.len()).filter(|at| test(&self.calls[*at])).collect();
        chosen.into_iter().filter_map(|at| self.close_one(at)).collect()
    }

    fn close_one(&mut self, index: usize) -> Option<(usize, ToolCall)> {
        let call = Some(&mut self.calls[index]).filter(|it| matches!(it.stage, Stage::Open))?;
        let id = call.id.clone().unwrap_or_else(|| format!("~{:x}-{index}", self.nonce));
        let whole = ToolCall { id, tool: std::mem::take(&mut call.tool), input: call.input() };
        (call.stage, call.whole) = (Stage::Waiting, None);
        call.fragments = String::new();
        Some((index, whole))
    }

    /// With a stub, the call is refused, and the harness gets that in its place.
    pub fn decide(&mut self, number: usize, stub: Option<Stub>) {
        self.calls[number].stage = stub.map_or(Stage::Allowed, Stage::Refused);
    }

    /// The next event that may go to the harness.
    pub fn next_event(&mut self) -> Option<Event> {
        let is_undecided = |(index, _): &(usize, Piece)| match self.calls[*index].stage {
            Stage::Open => self.is_gated,
            Stage::Waiting => true,
            Stage::Allowed | Stage::Refused(_) => false,
        };
        let Held(mut event, pieces) =
            self.held.pop_front_if(|it| !it.1.iter().any(is_undecided))?;
        self.held_bytes -= event.bytes.len();
        let mut value = None;
        for (index, piece) in pieces {
            let Assembly { stage: Stage::Refused(stub), is_stub_sent, has_fragments, .. } =
                &mut self.calls[index]
            else {
                continue;
            };
            let value = value.get_or_insert_with(|| json::parse(&event.data()).unwrap_or_default());
            // A client adds up the fragments, so the arguments go in the first, and not in what comes before it.
            let is_empty = if piece.is_fragment {
                std::mem::replace(is_stub_sent, true)
            } else {
                piece.opens && !piece.closes && *has_fragments
            };
            if let Some(object) = value.pointer_mut(&piece.at) {
                stub.put_in(object, &piece, is_empty);
            }
        }
        if let Some(value) = value {
            event.set_data(&value.to_string());
        }
        Some(event)
    }
}
