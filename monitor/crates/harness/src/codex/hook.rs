//! Codex's hooks, and the settings that turn them off.

use std::path::Path;

use serde_json::{Value, json};

use super::trust;
use crate::hook::{Dialect, Ending, Layers, Start, Trust, is_set, permission_decision};

pub const DIALECT: Dialect = Dialect {
    file: "hooks.json",
    template: None,
    project_files: &["hooks.json"],
    project_variable: None,
    resolves_folder: true,
    events: &["PreToolUse", "PostToolUse"],
    ticks_a_second: 1,
    trust: Some(Trust { file: "config.toml", update: trust::update }),
    managed,
    skips,
    lacks_log: |start| start.has_flag("--ephemeral"),
    claims: |payload| payload["turn_id"].is_string(),
    call_id: |payload, _| payload["tool_use_id"].clone(),
    record,
    // Codex gives its hooks no exit code.
    log_ends_calls: true,
    ending: |payload| Ending::of(payload, false),
    answer: permission_decision,
    prompt: None,
};

/// Codex describes shell calls and patches to its hooks in Claude Code's terms.
fn record(id: &Value, tool: &Value, input: &Value) -> Value {
    let (kind, tool, field, input) = match (tool.as_str(), &input["command"]) {
        (Some("Bash"), command) => {
            ("function_call", &json!("exec_command"), "arguments", &json!({"cmd": command}))
        }
        (Some("apply_patch"), patch) if input.is_object() => {
            ("custom_tool_call", tool, "input", patch)
        }
        _ => ("function_call", tool, "arguments", input),
    };
    let payload = json!({"type": kind, "call_id": id, "name": tool, field: input});
    json!({"type": "response_item", "payload": payload})
}

fn managed(start: &Start) -> Layers {
    start.layers(
        ["managed_config.toml", "requirements.toml"].map(|it| start.etc.join("codex").join(it)),
    )
}

fn skips(start: &Start, folder: &Path, managed: Layers, is_managed: bool) -> Option<String> {
    let only_managed = is_set(&managed, "/allow_managed_hooks_only", true).filter(|_| !is_managed);
    let mut all = start.layers([start.etc.join("codex/config.toml"), folder.join("config.toml")]);
    let projects = &all[1].1["projects"];
    // It reads a project's own settings only if the user trusts the project.
    let is_trusted = |it: &Path| projects[&*it.to_string_lossy()]["trust_level"] == "trusted";
    let depth = start.cwd.ancestors().position(is_trusted).map_or(0, |at| at + 1);
    let project: Vec<_> = start.cwd.ancestors().take(depth).collect();
    all.extend(start.layers(project.iter().rev().map(|it| it.join(".codex/config.toml"))));
    let mut give = |flag: &str, line: &str| {
        all.push((flag.into(), toml::from_str(line).unwrap_or_default()));
    };
    for flag in ["-c", "--config"] {
        start.values(flag).into_iter().for_each(|line| give(flag, line));
    }
    for (flag, value) in [("--enable", true), ("--disable", false)] {
        if start.values(flag).contains(&"hooks") {
            give(flag, &format!("features.hooks = {value}"));
        }
    }
    all.extend(managed);
    let is_disabled = || {
        let (source, config) = &all[1];
        let hooks = start.files.parsed(&folder.join("hooks.json"));
        let keys = trust::own_keys(&folder.join("hooks.json"), &DIALECT.events[..1], &hooks);
        let is_off = |key: &String| config["hooks"]["state"][key]["enabled"] == false;
        (!is_managed && keys.iter().all(is_off)).then(|| format!("{source} disables it"))
    };
    only_managed.or_else(|| is_set(&all, "/features/hooks", false)).or_else(is_disabled)
}
