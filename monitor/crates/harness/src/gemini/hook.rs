//! Gemini CLI's hooks, and the settings that turn them off.

use std::path::Path;

use sandwatch_core::approvals::CallReply;
use serde_json::{Value, json};

use crate::hook::{Dialect, Ending, Layers, Start, is_hook, is_set, made_up_id};

const EVENTS: &[&str] = &["BeforeTool", "AfterTool"];

pub const DIALECT: Dialect = Dialect {
    file: "settings.json",
    template: None,
    project_files: &["settings.json"],
    project_variable: Some(super::HOOK_VAR),
    resolves_folder: false,
    events: EVENTS,
    ticks_a_second: 1000,
    trust: None,
    managed,
    skips,
    lacks_log: |_| false,
    claims: |payload| EVENTS.iter().any(|it| payload["hook_event_name"] == *it),
    call_id: made_up_id,
    record,
    // Gemini CLI does not tell its hooks which of two equal calls has ended.
    log_ends_calls: true,
    ending: |payload| Ending::of(payload, !payload["tool_response"]["error"].is_null()),
    answer,
    prompt: None,
};

fn record(id: &Value, tool: &Value, input: &Value) -> Value {
    let call = json!({"id": id, "name": tool, "args": input, "status": "scheduled"});
    json!({"id": id, "type": "gemini", "toolCalls": [call]})
}

fn answer(reply: &CallReply) -> Option<Value> {
    let (CallReply::Refused(why) | CallReply::Ask(why)) = reply else { return None };
    Some(json!({"decision": "deny", "reason": why}))
}

fn managed(start: &Start) -> Layers {
    let moved = start.var("GEMINI_CLI_SYSTEM_SETTINGS_PATH");
    start.layers([moved.map_or_else(|| start.etc.join("gemini-cli/settings.json"), Into::into)])
}

fn skips(start: &Start, folder: &Path, managed: Layers, _is_managed: bool) -> Option<String> {
    let mut all = start.layers([folder.join("settings.json")]);
    all.extend(managed);
    if let Some(cause) = distrust(start, folder, &all) {
        return Some(cause);
    }
    all.splice(1..1, start.layers([start.cwd.join(".gemini/settings.json")]));
    let lists_hook = |(_, it): &&(String, Value)| {
        let names = it["hooksConfig"]["disabled"].as_array().into_iter().flatten();
        names.filter_map(Value::as_str).any(is_hook)
    };
    is_set(&all, "/hooksConfig/enabled", false).or_else(|| {
        let (source, _) = all.iter().find(lists_hook)?;
        Some(format!("{source} lists it in hooksConfig.disabled"))
    })
}

/// In a folder that it does not trust, Gemini CLI runs no hook from any settings.
fn distrust(start: &Start, folder: &Path, all: &Layers) -> Option<String> {
    let cause = || format!("it does not trust the folder {}", start.cwd.display());
    let is_skipped = start.has_flag("--skip-trust");
    if start.is_var("GEMINI_RESTRICTED_MODE", &["true"])
        || start.is_var("GEMINI_CLI_TRUST_WORKSPACE", &["false"]) && !is_skipped
    {
        return Some(cause());
    }
    if is_skipped
        || start.is_var("GEMINI_CLI_TRUST_WORKSPACE", &["true"])
        || is_set(all, "/security/folderTrust/enabled", false).is_some()
    {
        return None;
    }
    let file = start.var("GEMINI_CLI_TRUSTED_FOLDERS_PATH");
    let rules =
        start.files.parsed(&file.map_or_else(|| folder.join("trustedFolders.json"), Into::into));
    let covers = |(path, level): &(&String, &Value)| {
        let path = Path::new(path);
        let path = path.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(path);
        start.cwd.starts_with(start.files.resolve(path))
    };
    let rule =
        rules.as_object().into_iter().flatten().filter(covers).max_by_key(|(it, _)| it.len());
    rule.is_none_or(|(_, level)| level == "DO_NOT_TRUST").then(cause)
}
