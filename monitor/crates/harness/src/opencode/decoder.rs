//! The parts of messages in OpenCode's database, as `parts.sql` gives them.

use std::path::Path;

use sandwatch_core::model::{Hints, Intent, Status};
use serde_json::{Value, json};

use super::{CALL_VAR, HOOK_FILE, spec::SPEC};
use crate::{
    configured::Configured,
    decoder::{Decoder, Format, Launch, Problem},
    exec::Exec,
    patch, paths,
    record::{self, Asked, Reading},
};

/// Tools with no process or file of their own. A subagent's calls are in the same database.
const INERT_TOOLS: &[&str] = &[
    "codesearch",
    "invalid",
    "question",
    "task",
    "todoread",
    "todowrite",
    "webfetch",
    "websearch",
];

struct OpenCode {
    configured: Configured,
    /// The call of another OpenCode, inside which the command itself was started.
    outer_call: Option<String>,
}

pub fn decoder(launch: &Launch) -> Decoder {
    let mut configured = Configured::default();
    for folder in
        launch.folder(&SPEC).into_iter().chain([launch.cwd.join(".opencode"), launch.cwd.clone()])
    {
        for name in ["opencode.json", "opencode.jsonc"] {
            configured.add_servers(&launch.json(&folder.join(name))["mcp"]);
        }
    }
    let format = OpenCode { configured, outer_call: launch.var(CALL_VAR).map(paths::text) };
    let mut decoder = Decoder::new(launch, &SPEC, "opencode-", "", &[HOOK_FILE], format);
    let data =
        launch.xdg("XDG_DATA_HOME", ".local/share", "opencode").map(|it| launch.resolve(&it));
    let [database, marker] =
        ["opencode.db", "opencode.db-wal"].map(|name| Some(data.as_ref()?.join(name)));
    (decoder.logs, decoder.database, decoder.marker) = (None, database, marker);
    decoder.add_state(&[
        data,
        launch.xdg("XDG_STATE_HOME", ".local/state", "opencode"),
        launch.xdg("XDG_CACHE_HOME", ".cache", "opencode"),
    ]);
    decoder
}

pub fn record(id: &Value, tool: &Value, input: &Value) -> Value {
    json!({"part": {"type": "tool", "callID": id, "tool": tool, "state": {"status": "running", "input": input}}})
}

fn intent(tool: &str, input: &Value, log: &Reading) -> Intent {
    let path = |field: &str| input[field].as_str().map(record::path);
    match tool {
        "bash" => record::run(&input["command"]),
        "read" => Intent::Read { paths: log.paths(path("filePath")), spawns: false },
        "glob" | "grep" | "list" => {
            Intent::Read { paths: log.paths([path("path").unwrap_or_default()]), spawns: true }
        }
        // It runs the project's formatter on what it has written.
        "write" | "edit" | "multiedit" => {
            Intent::Write { paths: log.paths(path("filePath")), spawns: true }
        }
        "apply_patch" => {
            patch::intent(input["patchText"].as_str().unwrap_or_default(), Path::new(""), log)
        }
        _ if INERT_TOOLS.contains(&tool) => Intent::Nothing,
        _ => Intent::Unknown,
    }
}

impl Format for OpenCode {
    fn version<'a>(&self, record: &'a Value) -> Option<&'a str> {
        record["version"].as_str()
    }

    fn wrote(&self, record: &Value) -> bool {
        record["part"]["type"].is_string() && record["session"].is_string()
    }

    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem> {
        log.enter(&record["session"], &record["cwd"]);
        let (part, time) = (&record["part"], &record["time"]);
        let (id, tool, state) = (&part["callID"], &part["tool"], &part["state"]);
        if part["type"] == "text" && part["synthetic"] != true {
            log.message(
                log.session(),
                record["role"].as_str().unwrap_or_default(),
                time,
                &part["text"],
            );
        }
        // The arguments of a pending call are still on their way.
        if part["type"] != "tool" || state["status"] == "pending" {
            return Ok(());
        }
        if log.open_call_runs(id).is_none() {
            let intent = intent(tool.as_str().unwrap_or_default(), &state["input"], log);
            log.call(log.session(), Asked::new(id, time, tool, &state["input"], intent))?;
        }
        let error = state["error"].as_str().unwrap_or_default();
        let status = match state["status"].as_str() {
            Some("completed") if state["metadata"]["exit"].as_i64().is_none_or(|it| it == 0) => {
                Status::Ok
            }
            Some("error")
                if error.starts_with("The user rejected")
                    || error.starts_with("The user has specified a rule") =>
            {
                Status::Denied
            }
            Some("completed" | "error") => Status::Error,
            _ => return Ok(()),
        };
        log.output(Some(log.session()), id, &state["time"]["end"], &state["output"]);
        log.end(id, &state["time"]["end"], status, false)
    }

    fn hints(&self, exec: &Exec) -> Option<Hints> {
        let call = exec.var(CALL_VAR).filter(|it| Some(*it) != self.outer_call.as_deref());
        match call.zip(exec.script()) {
            Some((call, command)) => Some(Hints {
                call: Some(call.into()),
                command: Some(command.into()),
                ..Hints::default()
            }),
            None => self.configured.hints(exec),
        }
    }

    /// Its runtime unpacks libraries there, under hidden names.
    fn is_temp_entry(&self, name: &str) -> bool {
        let is_library = Path::new(name).extension().is_some_and(|it| it == "so" || it == "node");
        name.starts_with("opencode")
            || name.starts_with(".bun-")
            || name.starts_with('.') && is_library
    }

    fn also_keeps(&self, path: &str) -> bool {
        path.ends_with("/.git/opencode")
    }
}
