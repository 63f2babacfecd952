//! Reads a request to a model for the results of open calls, and puts refused calls back as the model made them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use sandwatch_core::model::Status;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{STUB_TOOL, ToolCall, pieces, refusal::Stub};
use crate::json;

const MAX_OPEN: usize = 1024;
const MAX_REFUSED: usize = 64;
/// Larger arguments of a refused call are not kept, so the model sees only the reason.
const MAX_KEPT_BYTES: usize = 64 << 10;
/// Where each API has its conversation.
const CONVERSATIONS: [&str; 4] = ["/messages", "/input", "/contents", "/request/contents"];

/// What a request tells that is new.
#[derive(Debug, Default, PartialEq)]
pub struct Turn {
    /// By role: what the user has written since the model's last message, after that message.
    pub messages: Vec<(&'static str, Value)>,
    /// Each with its call's id and its output.
    pub results: Vec<(String, Status, Value)>,
}

#[derive(Default)]
pub struct Request {
    pub turn: Turn,
    /// The body to send, if that is not the one that came.
    pub restored: Option<Vec<u8>>,
    /// The tools that have required arguments.
    pub needing_arguments: Vec<String>,
}

#[derive(Clone)]
struct Refused {
    call: ToolCall,
    stub: Stub,
    reason: String,
}

/// The calls of one sandbox that a later request may speak of. Each list has the newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Exchanges {
    /// The id and tool of each call that has no result yet.
    open: VecDeque<(String, String)>,
    /// Never stored, since their arguments are not redacted.
    #[serde(skip)]
    refused: VecDeque<std::sync::Arc<Refused>>,
}

/// A result in the form of any API.
struct Outcome<'a> {
    id: Option<&'a str>,
    tool: Option<&'a str>,
    /// The JSON pointer of its output, from the item.
    output: &'static str,
    has_failed: bool,
}

impl<'a> Outcome<'a> {
    fn of(item: &'a Value) -> Option<Self> {
        let kind = item["type"].as_str().unwrap_or_default();
        let (response, has_failed) = (&item["functionResponse"], item["is_error"] == true);
        let (id, tool, output) = match item["role"].as_str() {
            _ if kind == "tool_result" => (&item["tool_use_id"], &Value::Null, "/content"),
            _ if kind.ends_with("_call_output") => (&item["call_id"], &Value::Null, "/output"),
            Some("tool" | "function") => (&item["tool_call_id"], &item["name"], "/content"),
            _ if response.is_object() => {
                (&response["id"], &response["name"], "/functionResponse/response")
            }
            _ => return None,
        };
        let has_failed = has_failed || !response["response"]["error"].is_null();
        Some(Self { id: id.as_str(), tool: tool.as_str(), output, has_failed })
    }
}

/// The messages of a request, each with its JSON pointer.
fn messages(body: &Value) -> Vec<(String, &Value)> {
    CONVERSATIONS
        .iter()
        .flat_map(|at| listed(at, body.pointer(at).unwrap_or(&Value::Null)))
        .collect()
}

fn listed<'a>(at: &str, list: &'a Value) -> Vec<(String, &'a Value)> {
    let all = list.as_array().into_iter().flatten().enumerate();
    all.map(|(index, it)| (format!("{at}/{index}"), it)).collect()
}

/// A message and its parts, any of which may be a call or a result.
fn items<'a>((at, message): &(String, &'a Value)) -> Vec<(String, &'a Value)> {
    let parts =
        ["content", "parts", "tool_calls"].map(|it| listed(&format!("{at}/{it}"), &message[it]));
    [vec![(at.clone(), *message)], parts.concat()].concat()
}

fn is_models(message: &Value) -> bool {
    matches!(message["role"].as_str(), Some("assistant" | "model"))
        || pieces::call("", message).is_some()
}

impl Exchanges {
    pub fn allow(&mut self, call: &ToolCall) {
        self.open.push_front((call.id.clone(), call.tool.clone()));
        self.open.truncate(MAX_OPEN);
    }

    /// Gives what the harness is to get. `is_known` says that it is one that answers a tool it lacks with an error.
    pub fn refuse(
        &mut self,
        mut call: ToolCall,
        reason: String,
        is_known: bool,
        needs_arguments: bool,
    ) -> Stub {
        let stub = Stub::of(&call, &reason, is_known, needs_arguments);
        let mut kept = stub.clone();
        if call.input.to_string().len() > MAX_KEPT_BYTES {
            (call.input, kept.input) = (json!({}), json!({}));
        }
        self.open.retain(|(id, _)| *id != call.id);
        self.refused.push_front(Refused { call, stub: kept, reason }.into());
        self.refused.truncate(MAX_REFUSED);
        stub
    }

    pub fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Forgets the calls whose results have come.
    pub fn close(&mut self, turn: &Turn) {
        self.open.retain(|(id, _)| turn.results.iter().all(|(ended, ..)| ended != id));
    }

    pub fn read(&self, bytes: &[u8]) -> Request {
        let Some(body) = json::parse(bytes) else { return Request::default() };
        let messages = messages(&body);
        let news = messages.iter().rposition(|(_, it)| is_models(it)).map_or(0, |at| at + 1);
        let mut turn = Turn::default();
        let said = |message: &Value| message.get("content").unwrap_or(&message["parts"]).clone();
        let prompts = messages[news..].iter().filter(|(_, it)| it["role"] == "user");
        let prompts = prompts.map(|(_, it)| said(it)).chain(body["input"].as_str().map(Into::into));
        let before = messages[..news].last().map(|(_, it)| ("assistant", said(it)));
        turn.messages.extend(before.into_iter().chain(prompts.map(|it| ("user", it))));

        // From the end, since an id may have been used before.
        let mut open: Vec<_> = self.open.iter().collect();
        for (index, message) in messages.iter().enumerate().rev() {
            for (_, item) in items(message).into_iter().rev() {
                let Some(outcome) = Outcome::of(item) else { continue };
                let is_it = |(id, tool): &&(String, String)| {
                    outcome.id == Some(id)
                        || id.starts_with('~') && index >= news && outcome.tool == Some(tool)
                };
                let Some(at) = open.iter().position(is_it) else { continue };
                let status = if outcome.has_failed { Status::Error } else { Status::Ok };
                let output = item.pointer(outcome.output).cloned().unwrap_or_default();
                turn.results.insert(0, (open.remove(at).0.clone(), status, output));
            }
        }
        let edits = if self.has_refusals() { self.edits(&messages) } else { Vec::new() };
        let restored = (!edits.is_empty()).then(|| splice(bytes, edits)).flatten();
        Request { turn, restored, needing_arguments: needing_arguments(&body) }
    }

    /// The stubs and their results, each as the model is to see it.
    fn edits(&self, messages: &[(String, &Value)]) -> Vec<(String, Value)> {
        let (mut edits, mut latest) = (Vec::new(), BTreeMap::new());
        for (at, item) in messages.iter().flat_map(items) {
            if let Some(piece) = pieces::call("", item) {
                let (Some(id), Some(object)) = (piece.id, item.pointer(&piece.at)) else {
                    continue;
                };
                let mut alike = self.refused.iter().filter(|it| it.call.id == id);
                let refused = alike.find(|it| it.is_stub(object, piece.field));
                let restored = refused.and_then(|it| it.as_made(object, piece.field));
                edits.extend(restored.map(|it| (format!("{at}{}", piece.at), it)));
                latest.insert(id, refused);
            } else if let Some(outcome @ Outcome { id: Some(id), .. }) = Outcome::of(item) {
                // The server keeps the conversation, if the request does not repeat the call.
                let unseen = || {
                    let is_allowed = self.open.iter().any(|(open, _)| open == id);
                    self.refused.iter().find(|it| it.call.id == id && !is_allowed)
                };
                let refused = latest.get(id).copied().unwrap_or_else(unseen);
                edits
                    .extend(refused.and_then(|it| it.as_result(item, &outcome)).map(|it| (at, it)));
            }
        }
        edits
    }
}

impl Refused {
    /// A harness may have turned the call of a tool that it lacks into one that says so.
    fn is_stub(&self, object: &Value, field: &str) -> bool {
        if self.stub.is_renamed {
            return object.to_string().contains(STUB_TOOL);
        }
        let parsed = object[field].as_str().and_then(|it| json::parse(it.as_bytes()));
        *parsed.as_ref().unwrap_or(&object[field]) == self.stub.input
    }

    fn as_made(&self, object: &Value, field: &str) -> Option<Value> {
        let ToolCall { tool, input, .. } = &self.call;
        let mut object = object.clone();
        let is_text = object[field].is_string() && !input.is_string();
        let fields = object.as_object_mut()?;
        fields.insert(field.into(), if is_text { input.to_string().into() } else { input.clone() });
        fields.get_mut("name").into_iter().for_each(|it| *it = tool.as_str().into());
        Some(object)
    }

    fn as_result(&self, item: &Value, outcome: &Outcome) -> Option<Value> {
        let mut item = item.clone();
        match item["type"].as_str() {
            Some("tool_result") => item["is_error"] = true.into(),
            // Its output has a shape of its own, and holds the reason already.
            Some("shell_call_output" | "local_shell_call_output") => return None,
            _ => {}
        }
        let name = item.pointer_mut("/functionResponse/name");
        let is_gemini = name.map(|it| *it = self.call.tool.as_str().into()).is_some();
        *item.pointer_mut(outcome.output)? =
            if is_gemini { json!({"error": self.reason}) } else { self.reason.as_str().into() };
        Some(item)
    }
}

fn needing_arguments(body: &Value) -> Vec<String> {
    let tools = body["tools"].as_array().into_iter().flatten();
    let tools = tools.flat_map(|it| {
        it["functionDeclarations"].as_array().map_or(std::slice::from_ref(it), Vec::as_slice)
    });
    let needs = |tool: &&Value| {
        let schemas = ["input_schema", "parameters", "parametersJsonSchema"];
        schemas.iter().any(|it| !tool[it]["required"][0].is_null())
    };
    let tools = tools.map(|it| it.get("function").unwrap_or(it)).filter(needs);
    tools.filter_map(|it| Some(it["name"].as_str()?.to_owned())).collect()
}

/// The text with other values at these JSON pointers. All else stays byte for byte, so the model's cache still holds.
fn splice(bytes: &[u8], edits: Vec<(String, Value)>) -> Option<Vec<u8>> {
    let text = str::from_utf8(bytes).ok()?;
    let mut found = BTreeMap::from([(String::new(), text)]);
    let mut spans: Vec<(Range<usize>, Value)> = Vec::new();
    for (pointer, value) in edits {
        let ends =
            pointer.match_indices('/').map(|(at, _)| at).chain([pointer.len()]).collect::<Vec<_>>();
        for pair in ends.windows(2) {
            let (parent, child) = (&pointer[..pair[0]], &pointer[..pair[1]]);
            if !found.contains_key(child) {
                let all = children(found.get(parent)?)?;
                found.extend(all.into_iter().map(|(key, it)| (format!("{parent}/{key}"), it)));
            }
        }
        let part = found.get(&pointer)?;
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        spans.push((start..start + part.len(), value));
    }
    spans.sort_by_key(|(span, _)| span.start);
    let (mut out, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for (span, value) in spans {
        out.extend(bytes.get(done..span.start)?);
        out.extend(value.to_string().bytes());
        done = span.end;
    }
    out.extend(&bytes[done..]);
    Some(out)
}

fn children(text: &str) -> Option<Vec<(String, &str)>> {
    if text.trim_start().starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        return Some(
            items.iter().enumerate().map(|(index, it)| (index.to_string(), it.get())).collect(),
        );
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    Some(
        fields
            .into_iter()
            .filter(|(key, _)| !key.contains('/'))
            .map(|(key, it)| (key, it.get()))
            .collect(),
    )
}
