//! Claude Code's hooks, and the settings that turn them off.

use std::path::Path;

use serde_json::{Value, json};

use crate::hook::{Dialect, Ending, Layers, Prompt, Start, is_set, permission_decision};

pub const DIALECT: Dialect = Dialect {
    file: "settings.json",
    template: None,
    project_files: &["settings.json", "settings.local.json"],
    project_variable: Some(super::PROJECT_VAR),
    resolves_folder: false,
    events: &["PreToolUse", "PostToolUse", "PostToolUseFailure"],
    ticks_a_second: 1,
    trust: None,
    managed,
    skips,
    lacks_log: |start| {
        start.has_flag("--no-session-persistence")
            || start.var("CLAUDE_CODE_SKIP_PROMPT_HISTORY").is_some()
    },
    // The other harnesses' payloads are modelled on Claude Code's, so it is the fallback.
    claims: |_| true,
    call_id: |payload, _| payload["tool_use_id"].clone(),
    record,
    log_ends_calls: false,
    ending,
    answer: permission_decision,
    // The variable has other values with `-p` and under its SDK, where nobody is there to be asked.
    prompt: Some(Prompt {
        variable: ("CLAUDE_CODE_ENTRYPOINT", "cli"),
        modes: &["default", "acceptEdits"],
    }),
};

fn record(id: &Value, tool: &Value, input: &Value) -> Value {
    let block = json!({"type": "tool_use", "id": id, "name": tool, "input": input});
    json!({"type": "assistant", "message": {"content": [block]}})
}

fn ending(payload: &Value) -> Ending<'_> {
    let response = &payload["tool_response"];
    let ending = Ending::of(payload, payload["hook_event_name"] == "PostToolUseFailure");
    // After an edit, it gives its hooks the whole file, and the model none of it.
    let output = ending.output.filter(|_| response.get("structuredPatch").is_none());
    Ending { output, background: response["backgroundTaskId"].is_string(), ..ending }
}

fn managed(start: &Start) -> Layers {
    let folder = start.etc.join("claude-code");
    let mut more = start.files.list(&folder.join("managed-settings.d"));
    more.retain(|path| path.extension().is_some_and(|it| it == "json"));
    more.sort();
    start.layers([folder.join("managed-settings.json")].into_iter().chain(more))
}

fn skips(start: &Start, folder: &Path, managed: Layers, is_managed: bool) -> Option<String> {
    if is_managed {
        return is_set(&managed, "/disableAllHooks", true);
    }
    let only_managed = is_set(&managed, "/allowManagedHooksOnly", true);
    let sources = start.values("--setting-sources").pop().unwrap_or("user,project,local");
    let is_restricted =
        start.has_flag("--restricted") || start.is_var("CLAUDE_CODE_RESTRICTED", &["1", "true"]);
    let is_loaded = |source| !is_restricted && sources.split(',').any(|it| it.trim() == source);
    let files = [
        ("user", folder.join("settings.json")),
        ("project", start.cwd.join(".claude/settings.json")),
        ("local", start.cwd.join(".claude/settings.local.json")),
    ];
    let mut all =
        start.layers(files.into_iter().filter(|(it, _)| is_loaded(*it)).map(|(_, it)| it));
    all.extend(start.values("--settings").into_iter().map(|given| {
        let parsed = serde_json::from_str(given)
            .unwrap_or_else(|_| start.files.parsed(&start.cwd.join(given)));
        ("--settings".into(), parsed)
    }));
    all.extend(managed);
    let is_left_out = !all.iter().any(|(_, it)| DIALECT.is_in(it));
    let flag = ["--bare", "--safe-mode"].into_iter().find(|flag| start.has_flag(flag));
    let variable = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"]
        .into_iter()
        .find(|name| start.is_var(name, &["1", "true"]));
    only_managed
        .or_else(|| is_set(&all, "/disableAllHooks", true))
        .or_else(|| flag.or(variable).map(|it| format!("{it} turns hooks off")))
        .or_else(|| is_left_out.then(|| "its arguments leave out the user's settings".into()))
}
