//! Codex: its rollout, and its wrapper and sandbox.

mod code_mode;

use std::path::{Path, PathBuf};

use sandwatch_core::model::{Hints, Intent, Status};
use serde_json::Value;

use super::{CALL_VAR, spec::SPEC};
use crate::{
    configured::{Configured, members},
    decoder::{Decoder, Format, Launch, Problem},
    exec::{self, Exec},
    json, patch,
    paths::{self, Files},
    record::{self, Asked, Reading},
    typed,
};

/// Tools with no process or file of their own. What `write_stdin` types runs under the older call's id.
const INERT_TOOLS: &[&str] = &[
    "close_agent",
    "list_agent_models",
    "request_user_input",
    "resume_agent",
    "send_input",
    "spawn_agent",
    "update_plan",
    "wait",
    "wait_agent",
    "write_stdin",
];

/// How many folders above the working folder are searched for Codex's settings.
const MAX_ANCESTORS: usize = 32;
const SET_UP: &str = "--codex-run-as-process-setup";

struct Codex {
    configured: Configured,
    /// The call of another Codex, inside which the command itself was started.
    outer_call: Option<String>,
}

pub fn decoder(launch: &Launch) -> Decoder {
    let mut configured = Configured::default();
    let projects = launch.cwd.ancestors().take(MAX_ANCESTORS).map(|folder| folder.join(".codex"));
    for folder in projects.chain(launch.folder(&SPEC)).chain(["/etc/codex".into()]) {
        read_configured(&launch.files, &folder, &mut configured);
    }
    let format = Codex { configured, outer_call: launch.var(CALL_VAR).map(paths::text) };
    let hook_files = ["hooks.json", "config.toml"];
    let mut decoder = Decoder::new(launch, &SPEC, "@openai/codex", "sessions", &hook_files, format);
    decoder.add_state(&[launch.path("CODEX_SQLITE_HOME")]);
    decoder
}

impl Format for Codex {
    fn named(&self, log: &Path) -> bool {
        log.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"rollout-"))
    }

    fn version<'a>(&self, record: &'a Value) -> Option<&'a str> {
        record["payload"]["cli_version"].as_str()
    }

    fn wrote(&self, record: &Value) -> bool {
        let kind = record["type"].as_str();
        matches!(kind, Some("session_meta" | "turn_context" | "response_item" | "event_msg"))
            && record["payload"].is_object()
    }

    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem> {
        let (payload, time) = (&record["payload"], &record["timestamp"]);
        match (record["type"].as_str().unwrap_or_default(), payload["type"].as_str()) {
            ("session_meta", _) => {
                // A subagent has its own `id`, and its parent's `session_id`.
                let session = payload.get("session_id").filter(|id| id.is_string());
                log.enter(session.unwrap_or(&payload["id"]), &payload["cwd"]);
            }
            ("turn_context", _) => log.enter(&Value::Null, &payload["cwd"]),
            ("response_item", Some("function_call")) => {
                // The model writes the arguments, so they need not be JSON.
                let arguments = &payload["arguments"];
                let parsed = arguments.as_str().and_then(|text| json::parse(text.as_bytes()));
                let input = parsed.as_ref().unwrap_or(arguments);
                code_mode::note_wait(payload, input, log);
                call(payload, time, input, log)?;
            }
            ("response_item", Some("custom_tool_call")) => {
                call(payload, time, &payload["input"], log)?;
            }
            ("response_item", Some("message")) => {
                let role = payload["role"].as_str().unwrap_or_default();
                log.message(log.session(), role, time, &payload["content"]);
            }
            ("response_item", Some("function_call_output" | "custom_tool_call_output")) => {
                log.output(Some(log.session()), &payload["call_id"], time, &payload["output"]);
                if code_mode::goes_on(payload, time, log)? {
                    return Ok(());
                }
                let runs = log.open_call_runs(&payload["call_id"]);
                if let Some(status) = runs.and_then(|runs| output_status(&payload["output"], runs))
                {
                    log.end(&payload["call_id"], time, status, false)?;
                }
            }
            ("event_msg", Some("item_completed")) => {
                let item = &payload["item"];
                let status = match item["status"].as_str() {
                    Some("declined") => Status::Denied,
                    Some("failed") => Status::Error,
                    _ => Status::Ok,
                };
                code_mode::read_item(payload, log)?;
                if item["source"] == "user_shell"
                    && let Some(command) = item["command"][2].as_str()
                {
                    typed::began(&item["id"], &payload["started_at_ms"], command, log)?;
                }
                if log.open_call_runs(&item["id"]).is_some() {
                    log.end(&item["id"], time, status, false)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn hints(&self, exec: &Exec) -> Option<Hints> {
        let call = exec.var(CALL_VAR).filter(|id| Some(*id) != self.outer_call.as_deref());
        let plumbing = is_plumbing(exec);
        if call.is_none() && !plumbing {
            return self.configured.hints(exec);
        }
        // The id comes one stage later. Going by the command until then would mix up calls with the same command.
        let awaits_id = call.is_none() && exec.argv.get(1).is_some_and(|word| word == SET_UP);
        let script = exec.shell_command().filter(|_| !awaits_id);
        let command = script.map(|script| unwrap_exec(script).unwrap_or_else(|| script.to_owned()));
        // A command that the user types has no id, and none of the stages before the shell.
        let is_typed = call.is_none() && exec.script().is_some();
        let typed =
            is_typed.then(|| typed::deferred_call(exec, "history.jsonl", "CODEX_THREAD_ID"));
        let deferred_call = code_mode::deferred_call(exec, call).or(typed);
        let call = call.map(Into::into);
        Some(Hints { call, command, plumbing, deferred_call, ..Hints::default() })
    }

    fn leaves_running(&self, output: &Value) -> bool {
        output_status(output, true).is_none()
    }

    fn is_temp_entry(&self, name: &str) -> bool {
        name.starts_with("codex-bwrap-") || name.starts_with("codex-daemon-")
    }
}

fn call(payload: &Value, time: &Value, input: &Value, log: &mut Reading) -> Result<(), Problem> {
    let tool = payload["name"].as_str().unwrap_or_default();
    let command_field = if tool == "exec_command" { "cmd" } else { "command" };
    let intent = match tool {
        // Tools of MCP servers have a namespace, and any name.
        _ if payload["namespace"].as_str().is_some_and(|n| n.starts_with("mcp")) => Intent::Unknown,
        "exec_command" | "shell" | "shell_command" => {
            let workdir = record::path(input["workdir"].as_str().unwrap_or_default());
            match input[command_field].as_str().and_then(patch_in_command) {
                Some((folder, patch)) => patch::intent(patch, &workdir.join(folder), log),
                None => record::run(&input[command_field]),
            }
        }
        "apply_patch" => {
            let patch = input.as_str().or(input["input"].as_str()).unwrap_or_default();
            patch::intent(patch, Path::new(""), log)
        }
        "exec" if input.is_string() => Intent::Script,
        "view_image" => Intent::Read {
            paths: log.paths(input["path"].as_str().map(record::path)),
            spawns: true,
        },
        _ if INERT_TOOLS.contains(&tool) => Intent::Nothing,
        _ => Intent::Unknown,
    };
    let asked = Asked::new(&payload["call_id"], time, &payload["name"], input, intent);
    log.call(log.session(), Asked { command_field, ..asked })
}

/// The folder and patch in `[cd FOLDER &&] apply_patch <<EOF`, which Codex applies without a shell.
fn patch_in_command(command: &str) -> Option<(PathBuf, &str)> {
    let (first, rest) = command.trim().split_once('\n')?;
    let (words, marker) = first.split_once("<<")?;
    let marker = marker.trim().trim_matches(['\'', '"']);
    let patch = rest.strip_suffix(marker).filter(|patch| !patch.lines().any(|l| l == marker))?;
    match shlex::split(words)?.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["apply_patch"] => Some((PathBuf::new(), patch)),
        ["cd", folder, "&&", "apply_patch"] => Some((record::path(folder), patch)),
        _ => None,
    }
}

fn output_text(output: &Value) -> &str {
    output.as_str().or(output[0]["text"].as_str()).unwrap_or_default()
}

/// How a call ended, going by its output; none if its command is still running.
fn output_status(output: &Value, runs: bool) -> Option<Status> {
    let text = output_text(output);
    // What follows this line is the command's own text.
    let header = || text.lines().take(8).take_while(|line| *line != "Output:");
    if runs && header().any(|line| line.starts_with("Process running with session ID")) {
        return None;
    }
    let code = header().find_map(|line| {
        line.strip_prefix("Process exited with code ").or(line.strip_prefix("Exit code: "))
    });
    let first = header().next().unwrap_or_default();
    Some(match code {
        Some("0") => Status::Ok,
        Some(_) => Status::Error,
        None if first.contains("blocked by PreToolUse hook") || first.contains("rejected") => {
            Status::Denied
        }
        None if runs || first.contains("failed") || first.starts_with("unable to") => Status::Error,
        None => Status::Ok,
    })
}

/// CMD, from a script that restores the shell snapshot and ends in `exec SHELL -c CMD`.
fn unwrap_exec(script: &str) -> Option<String> {
    let (before, command) = exec::split_last_word(script)?;
    let (before, _shell) = exec::split_last_word(before.strip_suffix(" -c")?)?;
    let before = before.strip_suffix("\nexec")?;
    (before.starts_with("__CODEX_SNAPSHOT") || before.contains("/shell_snapshots/"))
        .then_some(command)
}

fn is_plumbing(exec: &Exec) -> bool {
    let second = exec.argv.get(1).map_or("", String::as_str);
    // Codex puts the folder of its helpers on PATH, for itself and all that it starts.
    let ours = || exec.var("PATH").is_some_and(|path| path.contains("/codex-arg0"));
    match exec.program() {
        "codex-linux-sandbox" => true,
        "bwrap" => second == "--as-pid-1" || (second == "--help" && ours()),
        "true" => exec.argv.len() == 1 && exec.argv[0] == "/usr/bin/true" && ours(),
        _ => second == SET_UP || exec.script().and_then(unwrap_exec).is_some(),
    }
}

/// Codex itself reports a file that is not valid.
fn read_configured(files: &Files, folder: &Path, configured: &mut Configured) {
    let hooks = paths::read_config(&**files, &folder.join("hooks.json"));
    let config = paths::read_config(&**files, &folder.join("config.toml"));
    let hooks = hooks.and_then(|text| json::parse(text.as_bytes())).unwrap_or_default();
    let config: Value = config.and_then(|text| toml::from_str(&text).ok()).unwrap_or_default();
    let groups = members(&hooks["hooks"]).chain(members(&config["hooks"])).flat_map(members);
    for hook in groups.flat_map(|group| members(&group["hooks"])) {
        configured.add_hook(&hook["command"]);
    }
    configured.add_notifier(&config["notify"]);
    configured.add_servers(&config["mcp_servers"]);
}
