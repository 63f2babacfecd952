//! What a harness tells its hooks. Each piece of news is restated as the record that the harness would log for it and
//! read by that harness's file, so a call has the same id, session and intent from both.

use sandwatch_core::model::{Input, Status, Time, Via};
use serde_json::{Value, json};

use super::{
    Ingest, Posted, Received, Refusal, json,
    record::{self, Clock, Ended, Reading},
};

pub const ROUTE: &str = "/v1/hook/";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Claude,
    Codex,
    Gemini,
}

impl Kind {
    fn of(word: &str, news: &Value) -> Option<Self> {
        Some(match (word, news["hook_event_name"].as_str()) {
            ("gemini", _) | ("", Some("BeforeTool" | "AfterTool")) => Self::Gemini,
            ("codex", _) => Self::Codex,
            ("", _) if news["turn_id"].is_string() => Self::Codex,
            ("claude" | "", _) => Self::Claude,
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini-cli",
        }
    }

    /// Gemini CLI gives none. `time` tells equal calls apart; without it, the id is the same after the call.
    fn id(self, news: &Value, time: Option<Time>) -> Value {
        if self != Self::Gemini {
            return news["tool_use_id"].clone();
        }
        let call = format!("{}{}{time:?}", news["tool_name"], news["tool_input"]);
        format!("~{}", &blake3::hash(call.as_bytes()).to_hex()[..16]).into()
    }

    /// None says that the call has started: the harness may yet ask the user.
    fn record(self, id: &Value, tool: &Value, input: &Value) -> Value {
        match self {
            Self::Claude => {
                let block = json!({"type": "tool_use", "id": id, "name": tool, "input": input});
                json!({"type": "assistant", "message": {"content": [block]}})
            }
            Self::Codex => {
                // It gives its hooks the shell and patches in Claude Code's terms.
                let (kind, tool, field, input) = match (tool.as_str(), &input["command"]) {
                    (Some("Bash"), command) => (
                        "function_call",
                        &json!("exec_command"),
                        "arguments",
                        &json!({"cmd": command}),
                    ),
                    (Some("apply_patch"), patch) => ("custom_tool_call", tool, "input", patch),
                    _ => ("function_call", tool, "arguments", input),
                };
                let payload = json!({"type": kind, "call_id": id, "name": tool, field: input});
                json!({"type": "response_item", "payload": payload})
            }
            Self::Gemini => {
                let call = json!({"id": id, "name": tool, "args": input, "status": "scheduled"});
                json!({"id": id, "type": "gemini", "toolCalls": [call]})
            }
        }
    }
}

pub fn receive(ingest: &mut Ingest, posted: &Posted) -> Result<Received, Refusal> {
    let bad = |problem: &str| Refusal { status: 400, problem: problem.into() };
    let news = json::parse(posted.body).filter(|news| news["hook_event_name"].is_string());
    let news = news.ok_or_else(|| {
        bad(json::problem(posted.body, "this is not the JSON that a harness gives to a hook"))
    })?;
    let kind = Kind::of(posted.route.strip_prefix(ROUTE).unwrap_or_default(), &news);
    let found = kind.and_then(|kind| {
        Some((kind, ingest.harnesses.iter().find(|harness| harness.name() == kind.name())?))
    });
    let (kind, harness) =
        found.ok_or_else(|| Refusal { status: 404, problem: "there is no such harness".into() })?;
    let session = record::name(&news["session_id"]).ok_or_else(|| bad("it names no session"))?;

    let mut context = ingest.context(&session);
    let mut inputs = Vec::new();
    let mut log = Reading { context: &mut context, clock: Clock::at(posted.now), out: &mut inputs };
    log.enter(&Value::Null, &news["cwd"]);
    // Codex tells its hooks no exit code, and Gemini CLI not which of two equal calls has ended. Their logs do.
    let log_ends_it = kind != Kind::Claude && ingest.logged.contains(&kind.name());
    let id = &kind.id(&news, log_ends_it.then_some(posted.now));
    match news["hook_event_name"].as_str().unwrap_or_default() {
        "PreToolUse" | "BeforeTool" => {
            harness.read(&kind.record(id, &news["tool_name"], &news["tool_input"]), &mut log)
        }
        event @ ("PostToolUse" | "PostToolUseFailure" | "AfterTool") if !log_ends_it => {
            let response = &news["tool_response"];
            // After an edit, Claude Code gives its hooks the whole file, and the model none of it.
            if response.get("structuredPatch").is_none() {
                let output = news.get("tool_response").unwrap_or(&news["error"]);
                log.output(Some(log.session()), id, &Value::Null, output);
            }
            let has_failed = event == "PostToolUseFailure"
                || (kind == Kind::Gemini && !response["error"].is_null());
            log.result(Ended {
                id,
                time: &Value::Null,
                session: Some(log.session()),
                status: if has_failed { Status::Error } else { Status::Ok },
                background: response["backgroundTaskId"].is_string(),
            })
        }
        _ => Ok(()),
    }
    .map_err(bad)?;

    for input in &mut inputs {
        match input {
            Input::Call(call) => call.via = Via::Hook,
            Input::Result(result) => result.via = Via::Hook,
            Input::Said(said) => said.turn.via = Via::Hook,
            _ => {}
        }
    }
    ingest.hooked = Some(kind.name());
    Ok(Received { inputs, content_type: "application/json", reply: Vec::new() })
}
