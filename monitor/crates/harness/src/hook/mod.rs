//! The hook that a harness runs around each tool call: how it is installed, what it receives, and how it answers.

mod installed;
mod receive;
mod start;

use std::{path::Path, time::Duration};

use sandwatch_core::{
    approvals::CallReply,
    model::{Status, Time},
};
use serde_json::{Value, json};

use crate::{HARNESSES, Harness};
pub use installed::{PROGRAM, SettingsFiles, is_hook};
pub(crate) use receive::receive;
pub use start::{Absence, Start};
pub(crate) use start::{Layers, is_set};

/// The route that hooks post to. The harness's command may follow it.
pub const ROUTE: &str = "/v1/hook/";
/// The hook's time-out before a call, when it may wait for a person.
pub const LONGEST_WAIT: Duration =
    Duration::from_secs(sandwatch_core::policy::Approvals::LONGEST.as_secs() + 60);
/// Where the replies of the known dialects hold a decision.
const DECISIONS: [&str; 3] =
    ["/decision", "/hookSpecificOutput/permissionDecision", "/hookSpecificOutput/decision"];

/// How one harness configures and runs hooks. A payload is the JSON that it gives a hook on standard input.
pub struct Dialect {
    /// The file in its folder at home that the hook is installed in.
    pub file: &'static str,
    /// The text of that file, if it is the hook's alone. `"@PROGRAM@"`, `"@COMMAND@"` and `"@SECONDS@"` stand for
    /// sandwatch's path, the hook's shell command and its time-out, as JSON.
    pub template: Option<&'static str>,
    /// The files in its folder in a project that may list hooks too.
    pub(crate) project_files: &'static [&'static str],
    /// The variable that tells a hook the project's folder.
    pub project_variable: Option<&'static str>,
    /// The harness resolves the symlinks in the variable that moves its folder.
    pub(crate) resolves_folder: bool,
    /// The events to hook. The first comes before a call, and the others after it.
    pub events: &'static [&'static str],
    /// How many units of a hook's `timeout` make a second.
    pub ticks_a_second: u32,
    pub trust: Option<Trust>,

    /// Reads an administrator's settings, which override the user's.
    pub(crate) managed: fn(&Start) -> Layers,
    /// Why it will not run an installed hook, given its folder at home, the managed settings, and whether those have
    /// the hook. The text follows "because".
    pub(crate) skips: fn(&Start, &Path, Layers, bool) -> Option<String>,
    /// Whether the harness is started with its log turned off.
    pub(crate) lacks_log: fn(&Start) -> bool,

    /// Whether a payload that names no harness could be its own. The last harness to claim one gets it.
    pub(crate) claims: fn(&Value) -> bool,
    /// The id of a payload's call. The time is given if the log ends the call, and may tell equal calls apart.
    pub(crate) call_id: fn(&Value, Option<Time>) -> Value,
    /// The record that its log would have for a call with this id, tool and input, before the call has started.
    pub(crate) record: fn(&Value, &Value, &Value) -> Value,
    /// Its log says more of a call's end than its hook does, and so is preferred while it is followed.
    pub(crate) log_ends_calls: bool,
    pub(crate) ending: fn(&Value) -> Ending,
    /// What the hook prints to give the harness a verdict.
    pub(crate) answer: fn(&CallReply) -> Option<Value>,
    pub prompt: Option<Prompt>,
}

impl Dialect {
    /// For a hook that is a file of its own, and that speaks as most harnesses' hooks do.
    pub(crate) const fn of_template(
        file: &'static str,
        template: &'static str,
        record: fn(&Value, &Value, &Value) -> Value,
    ) -> Self {
        Self {
            file,
            template: Some(template),
            project_files: &[],
            project_variable: None,
            resolves_folder: false,
            events: &["PreToolUse", "PostToolUse"],
            ticks_a_second: 1,
            trust: None,
            managed: |_| Vec::new(),
            skips: |_, _, _, _| None,
            lacks_log: |_| false,
            claims: |_| false,
            call_id: |payload, _| payload["tool_use_id"].clone(),
            record,
            log_ends_calls: true,
            ending: |payload| Ending::of(payload, payload["is_error"] == true),
            answer: permission_decision,
            prompt: None,
        }
    }
}

/// For a harness that gives its hooks no call id. Without `time`, the one made here is the same after the call.
pub(crate) fn made_up_id(payload: &Value, time: Option<Time>) -> Value {
    let call = format!("{}{}{time:?}", payload["tool_name"], payload["tool_input"]);
    format!("~{}", &blake3::hash(call.as_bytes()).to_hex()[..16]).into()
}

/// A file in which a harness records the hooks that the user trusts, and without which it runs none.
pub struct Trust {
    /// Relative to its folder at home.
    pub file: &'static str,
    /// The new text of that file, if it must change.
    pub update: fn(&str, &Change) -> anyhow::Result<Option<String>>,
}

/// An edit of the hooks for `events` in a settings file.
pub struct Change<'a> {
    pub file: &'a Path,
    pub events: &'a [&'a str],
    pub old: &'a Value,
    pub new: &'a Value,
}

/// When a hook can have the harness put a question to its user.
pub struct Prompt {
    /// A variable and its value, which show a hook that a user is there.
    pub variable: (&'static str, &'static str),
    /// The values of a payload's `permission_mode` in which it asks.
    pub(crate) modes: &'static [&'static str],
}

/// What the payload after a call says of it.
pub(crate) struct Ending<'a> {
    /// What the model is shown.
    pub output: Option<&'a Value>,
    pub status: Status,
    pub background: bool,
}

impl<'a> Ending<'a> {
    pub fn of(payload: &'a Value, has_failed: bool) -> Self {
        Self {
            output: payload.get("tool_response").or(payload.get("error")),
            status: if has_failed { Status::Error } else { Status::Ok },
            background: false,
        }
    }
}

/// The answer of the harnesses whose event before a call is `PreToolUse`.
pub(crate) fn permission_decision(reply: &CallReply) -> Option<Value> {
    let (decision, reason) = match reply {
        CallReply::Go => return None,
        CallReply::Refused(why) => ("deny", why),
        CallReply::Ask(question) => ("ask", question),
    };
    Some(json!({"hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": decision,
        "permissionDecisionReason": reason,
    }}))
}

/// What the hook after a call prints to have the model read `text` with the result. All known harnesses take this.
pub(crate) fn note(event: &str, text: &str) -> String {
    json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}).to_string()
}

/// A reply's note for the model, with nothing else that the reply holds.
pub fn note_in(reply: &[u8]) -> Option<String> {
    let reply = serde_json::from_slice::<Value>(reply).ok()?;
    let output = &reply["hookSpecificOutput"];
    Some(note(output["hookEventName"].as_str()?, output["additionalContext"].as_str()?))
}

/// The harness that a payload is from, going by its shape.
pub fn sender(payload: &Value) -> &'static Harness {
    HARNESSES.iter().rfind(|it| (it.hook.claims)(payload)).unwrap_or(&HARNESSES[0])
}

/// The dialect in which to answer a payload. None unless it comes before a call.
///
/// The event counts for more than the `named` harness, since users copy hooks from one harness's settings to another's.
pub fn before_call(named: Option<&'static Harness>, payload: &Value) -> Option<&'static Dialect> {
    let likely = named.unwrap_or_else(|| sender(payload));
    let mut dialects = [likely].into_iter().chain(HARNESSES.iter().copied()).map(|it| &it.hook);
    dialects.find(|it| payload["hook_event_name"] == it.events[0])
}

/// Whether a reply holds this decision, and no other.
pub fn says_only(reply: &[u8], decision: &str) -> bool {
    let Ok(reply) = serde_json::from_slice::<Value>(reply) else { return false };
    let mut found =
        DECISIONS.iter().filter_map(|it| reply.pointer(it)).filter(|it| !it.is_null()).peekable();
    found.peek().is_some() && found.all(|it| it == decision)
}
