//! Copilot CLI: its log of events, and its shell.

use std::path::{Path, PathBuf};

use sandwatch_core::model::{Hints, Intent, Origin, Status};
use serde_json::{Value, json};

use super::{HOOK_FILE, HOOK_VAR, spec::SPEC};
use crate::{
    configured::{Configured, members},
    decoder::{Decoder, Format, Launch, Problem, expand},
    exec::{Exec, users_code},
    hook::Ending,
    patch,
    record::{self, Asked, Reading},
};

/// Tools with no process or file of their own. A subagent's calls are in the same log.
const INERT_TOOLS: &[&str] = &[
    "ask_user",
    "fetch_copilot_cli_documentation",
    "list_agents",
    "list_bash",
    "read_agent",
    "read_bash",
    "report_intent",
    "skill",
    "sql",
    "stop_bash",
    "task",
    "task_complete",
    "update_todo",
    "web_fetch",
    "web_search",
    "write_agent",
    "write_bash",
];
/// What it calls its tools when it speaks to a hook.
const HOOK_NAMES: [(&str, &str); 6] = [
    ("Bash", "bash"),
    ("Read", "view"),
    ("Write", "create"),
    ("Edit", "edit"),
    ("Grep", "grep"),
    ("Glob", "glob"),
];

struct Copilot {
    home: Option<PathBuf>,
    configured: Configured,
    /// If the command starts with [`HOOK_VAR`], every child has it, and it tells nothing.
    is_hook_var_inherited: bool,
}

pub fn decoder(launch: &Launch) -> Decoder {
    let (mut configured, folder) = (Configured::default(), launch.folder(&SPEC));
    for file in
        folder.iter().map(|it| it.join("mcp-config.json")).chain([launch.cwd.join(".mcp.json")])
    {
        configured.add_servers(&launch.json(&file)["mcpServers"]);
    }
    let format = Copilot {
        home: launch.path("HOME"),
        configured,
        is_hook_var_inherited: launch.var(HOOK_VAR).is_some(),
    };
    let mut decoder =
        Decoder::new(launch, &SPEC, "@github/copilot", "session-state", &[HOOK_FILE], format);
    // It opens its log only after its first command has started.
    decoder.marker = folder.map(|it| it.join("session-store.db"));
    decoder.add_state(
        &["copilot", "Microsoft/DeveloperTools"]
            .map(|it| launch.xdg("XDG_CACHE_HOME", ".cache", it)),
    );
    decoder
}

pub fn record(id: &Value, tool: &Value, input: &Value) -> Value {
    let own = HOOK_NAMES
        .iter()
        .find(|(name, _)| tool == name)
        .map_or_else(|| tool.clone(), |(_, it)| (*it).into());
    json!({"type": "tool.execution_start", "data": {"toolCallId": id, "toolName": own, "arguments": input}})
}

pub fn ending(payload: &Value) -> Ending<'_> {
    let result = &payload["tool_result"];
    Ending { output: Some(result), ..Ending::of(payload, result["result_type"] != "success") }
}

impl Copilot {
    fn call(
        &self,
        call: &Value,
        tool: &Value,
        time: &Value,
        log: &mut Reading,
    ) -> Result<(), Problem> {
        let (id, input) = (&call["toolCallId"], &call["arguments"]);
        if log.open_call_runs(id).is_some() {
            return Ok(());
        }
        let paths = |field: &str| {
            let given = members(&input[field]).chain([&input[field]]).filter_map(Value::as_str);
            given.map(|it| expand(it, self.home.as_ref())).collect::<Vec<_>>()
        };
        let intent = match tool.as_str().unwrap_or_default() {
            "bash" => record::run(&input["command"]),
            "view" => Intent::Read { paths: log.paths(paths("path")), spawns: false },
            "grep" | "rg" | "glob" => {
                let given = [paths("paths"), paths("path")].concat();
                Intent::Read {
                    paths: log.paths(if given.is_empty() { vec![PathBuf::new()] } else { given }),
                    spawns: true,
                }
            }
            "create" | "edit" => Intent::Write { paths: log.paths(paths("path")), spawns: false },
            "apply_patch" => patch::intent(
                input.as_str().or(input["input"].as_str()).unwrap_or_default(),
                Path::new(""),
                log,
            ),
            tool if INERT_TOOLS.contains(&tool) => Intent::Nothing,
            _ => Intent::Unknown,
        };
        let background = input["mode"] == "async" || input["detach"] == true;
        log.call(log.session(), Asked { background, ..Asked::new(id, time, tool, input, intent) })
    }
}

impl Format for Copilot {
    fn named(&self, log: &Path) -> bool {
        log.ends_with("events.jsonl")
            && log.ancestors().nth(2).is_some_and(|it| it.ends_with("session-state"))
    }

    fn version<'a>(&self, record: &'a Value) -> Option<&'a str> {
        record["data"]["copilotVersion"].as_str()
    }

    fn wrote(&self, record: &Value) -> bool {
        let group = record["type"].as_str().and_then(|it| it.split_once('.'));
        matches!(group, Some(("session" | "user" | "assistant" | "tool", _)))
            && record["data"].is_object()
    }

    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem> {
        let (data, time) = (&record["data"], &record["timestamp"]);
        match record["type"].as_str().unwrap_or_default() {
            "session.start" | "session.resume" => {
                log.enter(&data["sessionId"], &data["context"]["cwd"]);
            }
            "session.context_changed" => log.enter(&Value::Null, &data["cwd"]),
            "user.message" => log.message(log.session(), "user", time, &data["content"]),
            "assistant.message" => {
                log.message(log.session(), "assistant", time, &data["content"]);
                members(&data["toolRequests"])
                    .try_for_each(|it| self.call(it, &it["name"], time, log))?;
            }
            "tool.execution_start" => self.call(data, &data["toolName"], time, log)?,
            "tool.execution_complete" => {
                let (id, output) = (&data["toolCallId"], &data["result"]["content"]);
                let status = match data["error"]["code"].as_str() {
                    Some("denied" | "rejected") => Status::Denied,
                    _ if data["success"] == true
                        && data["shellExecution"]["exitCode"].as_i64().is_none_or(|it| it == 0) =>
                    {
                        Status::Ok
                    }
                    _ => Status::Error,
                };
                log.output(Some(log.session()), id, time, output);
                log.end(id, time, status, self.leaves_running(output))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The last line is its own, whatever the command has printed.
    fn leaves_running(&self, output: &Value) -> bool {
        let last = output.as_str().and_then(|it| it.trim_end().lines().next_back());
        last.is_some_and(|it| {
            it.starts_with("<command with shellId") && it.contains("is still running")
        })
    }

    fn hints(&self, exec: &Exec) -> Option<Hints> {
        if !self.is_hook_var_inherited && exec.var(HOOK_VAR).is_some() {
            return Some(users_code(Origin::Hook));
        }
        let is_its_shell = exec.argv.get(1..3).is_some_and(|it| it == ["--norc", "--noprofile"]);
        let command = exec.script().filter(|_| is_its_shell);
        command
            .map(|it| Hints { command: Some(it.into()), ..Hints::default() })
            .or_else(|| self.configured.hints(exec))
    }

    fn is_temp_entry(&self, name: &str) -> bool {
        name.contains("copilot-")
    }
}
