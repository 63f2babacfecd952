//! Gemini CLI: its chat log and its shell wrapper.

use std::{cell::RefCell, collections::VecDeque, path::Path};

use sandwatch_core::model::{Hints, Intent, Origin, SessionId, Status};
use serde_json::Value;

use super::{CHILD_VAR, HOOK_VAR, spec::SPEC};
use crate::{
    decoder::{Decoder, Format, Launch, Problem},
    exec::{self, Exec, users_code},
    paths::{self, Files},
    record::{self, Asked, Reading},
    typed,
};

/// Tools with no process or file of their own. A subagent's calls are in its own log.
const INERT_TOOLS: &[&str] = &[
    "activate_skill",
    "ask_user",
    "complete_task",
    "enter_plan_mode",
    "exit_plan_mode",
    "get_internal_docs",
    "google_web_search",
    "invoke_agent",
    "list_background_processes",
    "list_mcp_resources",
    "read_background_output",
    "read_mcp_resource",
    "update_topic",
    "web_fetch",
    "write_todos",
];

/// Set for commands alone.
const SHELL_VAR: &str = "GEMINI_CLI_IN_SHELL";
/// How many ended calls are remembered.
const MAX_ENDED: usize = 256;
/// How many nested `bash -c` Gemini CLI strips from a command.
const MAX_LAYERS: usize = 5;
const TEMP_ENTRIES: &[&str] = &["gemini-cli-", "gemini-client-error-", "gemini-shell-"];

type Reported = (SessionId, Option<String>, Option<String>);

struct GeminiCli {
    files: Files,
    /// If the command starts with [`HOOK_VAR`] or [`CHILD_VAR`], every child has it, and it tells nothing.
    inherited: Vec<&'static str>,
    /// The calls already reported as ended, since each change to a message logs all of its calls again.
    ended: RefCell<VecDeque<Reported>>,
}

pub fn decoder(launch: &Launch) -> Decoder {
    let inherited = [HOOK_VAR, CHILD_VAR].into_iter().filter(|it| launch.var(it).is_some());
    let files = launch.files.clone();
    let format = GeminiCli { files, inherited: inherited.collect(), ended: RefCell::default() };
    let (package, settings) = ("@google/gemini-cli", super::hook::DIALECT.project_files);
    Decoder::new(launch, &SPEC, package, "tmp", settings, format)
}

impl GeminiCli {
    fn call(&self, call: &Value, answered: &Value, log: &mut Reading) -> Result<(), Problem> {
        let (id, time, tool, input) =
            (&call["id"], &call["timestamp"], &call["name"], &call["args"]);
        let status = status(call);
        let mark = (log.session(), record::name(id), record::name(time));
        if status.is_some() && self.ended.borrow().contains(&mark) {
            return Ok(());
        }
        let background = input["is_background"] == true;
        // The end overwrites the time, so only a call's first record says when it was asked for.
        if log.open_call_runs(id).is_none() {
            let intent = intent(tool.as_str().unwrap_or_default(), input, log);
            // Some releases log a call only when it has ended.
            let time = if status.is_some() && !answered.is_null() { answered } else { time };
            let asked = Asked { background, ..Asked::new(id, time, tool, input, intent) };
            log.call(log.session(), asked)?;
        }
        let Some(status) = status else { return Ok(()) };
        let mut ended = self.ended.borrow_mut();
        ended.push_front(mark);
        ended.truncate(MAX_ENDED);
        log.output(Some(log.session()), id, time, &call["result"]);
        log.started_as(id, self, &call["result"]);
        log.end(id, time, status, background)
    }

    fn hook_or_server(&self, exec: &Exec) -> Option<Hints> {
        let is_set = |name| !self.inherited.contains(&name) && exec.var(name).is_some();
        let script = exec.script();
        // A command in a wrapper of a new shape must not pass for either.
        if exec.var(SHELL_VAR).is_some() || script.is_some_and(|it| it.starts_with("shopt ")) {
            None
        } else if is_set(HOOK_VAR) && script.is_some() {
            Some(users_code(Origin::Hook))
        } else {
            is_set(CHILD_VAR).then(|| users_code(Origin::Server))
        }
    }
}

impl Format for GeminiCli {
    fn named(&self, log: &Path) -> bool {
        log.parent().is_some_and(|folder| folder.ends_with("chats"))
            && log.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"session-"))
    }

    fn wrote(&self, record: &Value) -> bool {
        record["type"] == "gemini"
            || record["$set"].is_object()
            || (record["type"] == "user" && record["content"].is_array())
            || (record["sessionId"].is_string() && record["projectHash"].is_string())
    }

    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem> {
        log.enter(&record.get("$set").unwrap_or(record)["sessionId"], &Value::Null);
        if let Some(command) = typed_command(record) {
            typed::began(&record["id"], &record["timestamp"], &command, log)?;
            log.end(&record["id"], &record["timestamp"], Status::Ok, false)?;
        }
        let role = record["type"].as_str().map(|it| if it == "gemini" { "assistant" } else { it });
        let (time, content) = (&record["timestamp"], &record["content"]);
        log.message(log.session(), role.unwrap_or_default(), time, content);
        let mut outcome = Ok(());
        for call in record["toolCalls"].as_array().into_iter().flatten() {
            outcome = outcome.and(self.call(call, time, log));
        }
        outcome
    }

    fn hints(&self, exec: &Exec) -> Option<Hints> {
        wrapper(exec, &self.files)
            .or_else(|| typed_wrapper(exec, &self.files))
            .or_else(|| self.hook_or_server(exec))
    }

    fn start_number(&self, output: &str) -> Option<u64> {
        record::number_after(output, "Process Group PGID: ")
    }

    fn is_temp_entry(&self, name: &str) -> bool {
        TEMP_ENTRIES.iter().any(|kind| name.starts_with(kind))
    }
}

fn intent(tool: &str, input: &Value, log: &Reading) -> Intent {
    let path = |field: &str| input[field].as_str().map(record::path);
    match tool {
        "run_shell_command" => record::run(&input["command"].as_str().map(without_shell).into()),
        "read_file" => Intent::Read { paths: log.paths(path("file_path")), spawns: false },
        "glob" | "grep_search" | "list_directory" | "read_many_files" => Intent::Read {
            paths: log.paths([path("dir_path").unwrap_or_default()]),
            spawns: tool == "grep_search",
        },
        "replace" | "write_file" => {
            Intent::Write { paths: log.paths(path("file_path")), spawns: false }
        }
        _ if INERT_TOOLS.contains(&tool) || tool.starts_with("tracker_") => Intent::Nothing,
        // Among them the tools of MCP servers, `mcp_SERVER_TOOL`.
        _ => Intent::Unknown,
    }
}

/// Gemini CLI has a shell already, so it runs only the CMD of `bash -c CMD`.
fn without_shell(command: &str) -> String {
    let layers =
        std::iter::successors(Some(command.trim().to_owned()), |outer| inner_command(outer));
    layers.take(1 + MAX_LAYERS).last().unwrap_or_default()
}

fn inner_command(outer: &str) -> Option<String> {
    let (shell, rest) = outer.trim().split_once(char::is_whitespace)?;
    let (flag, rest) = rest.trim_start().split_once(char::is_whitespace)?;
    if flag != "-c" || !matches!(exec::file_name(shell), "bash" | "sh" | "zsh") {
        return None;
    }
    let rest = rest.trim_start();
    if let Some(quoted) = rest.strip_prefix('\'') {
        quoted.strip_suffix('\'').filter(|inner| !inner.contains('\'')).map(str::to_owned)
    } else if rest.starts_with('"') {
        let [inner] = <[String; 1]>::try_from(shlex::split(rest)?).ok()?;
        rest.ends_with('"').then_some(inner)
    } else {
        (!rest.starts_with(['-', '+', '$', '<', '>'])).then(|| rest.to_owned())
    }
}

/// How a call ended; none while it has not.
fn status(call: &Value) -> Option<Status> {
    // A command's own text is never here: it goes in `output`.
    let error = call["result"][0]["functionResponse"]["response"]["error"].as_str();
    let is_refusal = |text: &str| {
        text.starts_with("Tool execution blocked")
            || text.starts_with("Tool execution denied")
            || text.starts_with("[Operation Cancelled] Reason: User denied")
    };
    match call["status"].as_str()? {
        "success" => Some(Status::Ok),
        "error" | "cancelled" if error.is_some_and(is_refusal) => Some(Status::Denied),
        "error" | "cancelled" => Some(Status::Error),
        _ => None,
    }
}

fn wrapper(exec: &Exec, files: &Files) -> Option<Hints> {
    let (_, rest) =
        exec.shell_command()?.strip_prefix("shopt -u ")?.split_once("; _bgpids_file=")?;
    let (file, rest) = rest.split_once("\n(\n  trap 'jobs -p > \"$_bgpids_file\"' EXIT\n")?;
    let command = rest.strip_suffix("\n)\n__code=$?\nexit $__code")?;
    wrapped(exec, command, file, files)
}

fn typed_wrapper(exec: &Exec, files: &Files) -> Option<Hints> {
    let (_, rest) = exec.script()?.strip_prefix("shopt -u ")?.split_once("; {\n")?;
    let (command, file) =
        rest.strip_suffix("; exit $__code")?.rsplit_once("\n}\n__code=$?; pwd > ")?;
    let deferred_call = Some(typed::deferred_call(exec, "shell_history", "GEMINI_SESSION_ID"));
    Some(Hints { deferred_call, ..wrapped(exec, command, file, files)? })
}

/// The command in the message with which it tells the model what the user ran.
fn typed_command(record: &Value) -> Option<String> {
    let text = record["content"][0]["text"].as_str().filter(|_| record["type"] == "user")?;
    let rest = text.strip_prefix("I ran the following shell command:\n```sh\n")?;
    let (escaped, _) = rest.split_once("\n```\n")?;
    Some(escaped.replace("\\`", "`").replace(r"\\", r"\"))
}

/// `file` is the wrapper's own, as a shell's word.
fn wrapped(exec: &Exec, command: &str, file: &str, files: &Files) -> Option<Hints> {
    let scratch = paths::spellings(files, shlex::split(file)?.pop()?);
    let plumbing = exec.script().is_none();
    Some(Hints { command: Some(command.to_owned()), scratch, plumbing, ..Hints::default() })
}
