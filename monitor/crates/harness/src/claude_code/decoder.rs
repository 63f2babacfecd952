//! Claude Code: its transcript, its shell wrapper and its own files.

use std::path::{Path, PathBuf};

use sandwatch_core::model::{Hints, Intent, Origin, Status, path::dotted_ends};
use serde_json::Value;

use super::{PROJECT_VAR, SESSION_VAR, spec::SPEC};
use crate::{
    decoder::{Decoder, Format, Launch, Problem, expand},
    exec::{self, Exec, users_code},
    paths::{self, Files},
    record::{self, Asked, Reading},
    typed,
};

/// Tools with no process or file of their own. A subagent's calls are in its own transcript.
const INERT_TOOLS: &[&str] = &[
    "Agent",
    "AskUserQuestion",
    "BashOutput",
    "EnterPlanMode",
    "ExitPlanMode",
    "ListAgents",
    "ReportFindings",
    "ScheduleWakeup",
    "SendMessage",
    "Task",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskUpdate",
    "TodoWrite",
    "ToolSearch",
    "WebFetch",
    "WebSearch",
];

/// With its sandbox on, the wrapper is quoted three more times.
const MAX_LAYERS: usize = 5;

struct ClaudeCode {
    files: Files,
    home: Option<PathBuf>,
    /// `~/.claude.json`, which has locks and temporary copies beside it.
    settings: Option<String>,
    /// If the command starts with [`PROJECT_VAR`], every child has it, and it tells nothing.
    project_inherited: bool,
}

pub fn decoder(launch: &Launch) -> Decoder {
    let format = ClaudeCode {
        settings: launch.in_home(".claude.json").map(|path| paths::text(&path)),
        files: launch.files.clone(),
        home: launch.path("HOME"),
        project_inherited: launch.var(PROJECT_VAR).is_some(),
    };
    let (package, settings) = ("@anthropic-ai/claude-code", super::hook::DIALECT.project_files);
    let mut decoder = Decoder::new(launch, &SPEC, package, "projects", settings, format);
    decoder.add_temp(&[launch.path("CLAUDE_CODE_TMPDIR"), launch.path("XDG_RUNTIME_DIR")]);
    let xdg = |name, usual, file| launch.xdg(name, usual, file);
    decoder.add_state(&[
        xdg("XDG_CACHE_HOME", ".cache", "claude"),
        xdg("XDG_CACHE_HOME", ".cache", "claude-cli-nodejs"),
        xdg("XDG_DATA_HOME", ".local/share", "claude"),
        xdg("XDG_DATA_HOME", ".local/share", "applications/claude-code-url-handler.desktop"),
        xdg("XDG_DATA_HOME", ".local/share", "applications/mimeinfo.cache"),
        xdg("XDG_CONFIG_HOME", ".config", "mimeapps.list"),
        xdg("XDG_CONFIG_HOME", ".config", "mimeapps.list.new"),
        xdg("XDG_CONFIG_HOME", ".config", "anthropic"),
        xdg("XDG_CONFIG_HOME", ".config", "git/ignore"),
        Some(launch.cwd.join(".claude/.cc-writes")),
        xdg("XDG_STATE_HOME", ".local/state", "claude"),
        launch.in_home(".local/bin").map(|bin| bin.join("claude")),
    ]);
    decoder
}

impl ClaudeCode {
    fn call(&self, asked: [&Value; 4], started: bool, log: &mut Reading) -> Result<(), Problem> {
        let [id, time, tool, input] = asked;
        let intent = self.intent(tool.as_str().unwrap_or_default(), input, log);
        let background = input["run_in_background"] == true || tool == "Monitor";
        let asked = Asked { started, background, ..Asked::new(id, time, tool, input, intent) };
        log.call(log.session(), asked)
    }

    fn intent(&self, tool: &str, input: &Value, log: &Reading) -> Intent {
        let path = |field: &str| input[field].as_str().map(|path| expand(path, self.home.as_ref()));
        match tool {
            "Bash" | "Monitor" => record::run(&input["command"]),
            "Read" => {
                let file = path("file_path");
                // It has poppler's programs turn a PDF's pages into images.
                let extension = file.as_deref().and_then(Path::extension);
                let spawns = extension.is_some_and(|found| found.eq_ignore_ascii_case("pdf"));
                Intent::Read { paths: log.paths(file), spawns }
            }
            "Glob" | "Grep" => {
                let mut folder = path("path").unwrap_or_default();
                if let Some(pattern) = path("pattern").filter(|p| tool == "Glob" && p.is_absolute())
                {
                    let plain = |part: &&std::ffi::OsStr| {
                        !part.to_string_lossy().contains(['*', '?', '[', '{'])
                    };
                    folder = pattern.iter().take_while(plain).collect();
                }
                Intent::Read { paths: log.paths([folder]), spawns: true }
            }
            "Edit" | "MultiEdit" | "NotebookEdit" | "Write" => {
                let file = path("file_path").or_else(|| path("notebook_path"));
                Intent::Write { paths: log.paths(file), spawns: false }
            }
            _ if INERT_TOOLS.contains(&tool) => Intent::Nothing,
            _ => Intent::Unknown,
        }
    }

    fn hook_or_server(&self, exec: &Exec) -> Option<Hints> {
        if self.project_inherited || exec.var("CLAUDECODE").is_none() {
            return None;
        }
        exec.var(PROJECT_VAR)?;
        let server = exec.var("CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS").is_some()
            && exec.var("CLAUDE_PID").is_none();
        Some(users_code(if server { Origin::Server } else { Origin::Hook }))
    }
}

impl Format for ClaudeCode {
    fn named(&self, log: &Path) -> bool {
        let stem = log.file_stem().unwrap_or_default().to_string_lossy();
        let in_folder = |up, name| log.ancestors().nth(up).is_some_and(|path| path.ends_with(name));
        (record::is_uuid(&stem) && in_folder(2, "projects"))
            || (stem.starts_with("agent-") && in_folder(1, "subagents"))
    }

    fn version<'a>(&self, record: &'a Value) -> Option<&'a str> {
        record["version"].as_str()
    }

    fn wrote(&self, record: &Value) -> bool {
        record["type"].as_str().is_some_and(|it| it != "message")
            && (record["sessionId"].is_string() || record["message"]["content"].is_array())
    }

    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem> {
        // A subagent's records name its parent's session.
        log.enter(&record["sessionId"], &record["cwd"]);
        let time = &record["timestamp"];
        let kind = record["type"].as_str().unwrap_or_default();
        if kind == "call-started" {
            let asked = [&record["toolUseId"], time, &record["name"], &record["input"]];
            return self.call(asked, true, log);
        }
        // A subagent's messages are its parent's call and result, and no part of the talk with the user.
        if record["isSidechain"] != true {
            if kind == "user" {
                read_typed(record, log)?;
            }
            log.message(log.session(), kind, time, &record["message"]["content"]);
            // What the user typed while it worked, and a file named with `@`.
            let attached = &record["attachment"];
            for text in [&attached["prompt"], &attached["content"]["file"]["content"]] {
                log.message(log.session(), "user", time, text);
            }
        }
        let mut outcome = Ok(());
        for block in record["message"]["content"].as_array().into_iter().flatten() {
            if block["type"] == "tool_result" {
                log.output(Some(log.session()), &block["tool_use_id"], time, &block["content"]);
            }
            outcome = outcome.and(match (kind, block["type"].as_str()) {
                ("assistant", Some("tool_use")) => {
                    self.call([&block["id"], time, &block["name"], &block["input"]], false, log)
                }
                ("user", Some("tool_result")) => {
                    let background = record["toolUseResult"]["backgroundTaskId"].is_string();
                    log.end(&block["tool_use_id"], time, status(record, block), background)
                }
                _ => Ok(()),
            });
        }
        outcome
    }

    fn hints(&self, exec: &Exec) -> Option<Hints> {
        wrapper(exec, &self.files).or_else(|| self.hook_or_server(exec))
    }

    fn is_temp_entry(&self, name: &str) -> bool {
        is_temp_entry(name)
    }

    fn also_keeps(&self, path: &str) -> bool {
        let with_copies = |rest: &str| rest.is_empty() || rest.starts_with('.');
        let beside = self.settings.as_ref().and_then(|file| path.strip_prefix(file));
        beside.is_some_and(with_copies)
            || dotted_ends(path)
                .find_map(|it| it.strip_prefix(".claude/settings.local.json"))
                .is_some_and(with_copies)
    }
}

/// A command that the user typed is one message, and its output is the next.
fn read_typed(record: &Value, log: &mut Reading) -> Result<(), Problem> {
    let (time, parent) = (&record["timestamp"], &record["parentUuid"]);
    let text = record["message"]["content"].as_str().unwrap_or_default();
    if log.open_call_runs(parent).is_some() {
        return log.end(parent, time, Status::Ok, text.contains("backgrounded by user"));
    }
    let command = text.strip_prefix("<bash-input>").and_then(|it| it.strip_suffix("</bash-input>"));
    // A prompt may have the same text, but is no local row.
    match command.filter(|_| record["rowSource"] == "local") {
        Some(command) => typed::began(&record["uuid"], time, command, log),
        None => Ok(()),
    }
}

fn status(record: &Value, block: &Value) -> Status {
    if record["permissionDecision"]["decision"] == "reject" {
        Status::Denied
    } else if block["is_error"] == true {
        Status::Error
    } else {
        Status::Ok
    }
}

fn is_temp_entry(name: &str) -> bool {
    let Some(rest) = name.strip_prefix("claude-") else {
        return ["cc-daemon-", "cc-socks", "srt-mux-"].iter().any(|kind| name.starts_with(kind));
    };
    rest.parse::<u32>().is_ok()
        || rest.ends_with("-cwd")
        || ["host-", "http-", "socks-", "ssh-config-"].iter().any(|kind| rest.starts_with(kind))
}

/// The command and the cwd file in `… && eval CMD < /dev/null && pwd -P >| FILE`.
fn unwrap_eval(script: &str) -> Option<(String, String)> {
    let (before, file) = exec::split_last_word(script)?;
    let before = before.strip_suffix(" && pwd -P >|")?;
    let before = before.strip_suffix(" < /dev/null").unwrap_or(before);
    let (before, command) = exec::split_last_word(before)?;
    before.ends_with(" eval").then_some((command, file))
}

fn wrapper(exec: &Exec, files: &Files) -> Option<Hints> {
    if let Some([listen, connect]) = exec.args_of("socat").as_deref() {
        let relays =
            connect.starts_with("UNIX-CONNECT:") && is_temp_entry(exec::file_name(connect));
        let plumbing = relays && listen.contains("-LISTEN:");
        return plumbing.then(|| Hints { plumbing, ..Hints::default() });
    }
    let last = exec.argv.last().filter(|last| last.contains(" && pwd -P >| "))?;
    let inner = |script: &String| exec::split_last_word(script).map(|(_, word)| word);
    let mut layers = std::iter::successors(Some(last.clone()), inner).take(MAX_LAYERS).enumerate();
    let (depth, (command, file)) =
        layers.find_map(|(depth, script)| Some((depth, unwrap_eval(&script)?)))?;
    let scratch = paths::spellings(files, file);
    // The shell that holds the `eval` runs the command's builtins itself.
    let plumbing = depth > 0 || exec.script().is_none();
    let deferred_call = Some(typed::deferred_call(exec, "history.jsonl", SESSION_VAR));
    Some(Hints { command: Some(command), scratch, plumbing, deferred_call, ..Hints::default() })
}
