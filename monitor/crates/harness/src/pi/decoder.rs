//! pi's session log. It runs each command bare, and starts nothing else.

use std::path::PathBuf;

use sandwatch_core::model::{Hints, Intent, Status};
use serde_json::{Value, json};

use super::{HOOK_FILE, spec::SPEC};
use crate::{
    configured::Configured,
    decoder::{Decoder, Format, Launch, Problem, expand},
    exec::Exec,
    record::{self, Asked, Reading},
    typed,
};

struct Pi {
    home: Option<PathBuf>,
    configured: Configured,
}

pub fn decoder(launch: &Launch) -> Decoder {
    let mut configured = Configured::default();
    for folder in launch.folder(&SPEC).into_iter().chain([launch.cwd.join(".pi")]) {
        configured.add_servers(&launch.json(&folder.join("mcp.json"))["mcpServers"]);
    }
    let format = Pi { home: launch.path("HOME"), configured };
    let mut decoder = Decoder::new(
        launch,
        &SPEC,
        "@earendil-works/pi-coding-agent",
        "sessions",
        &[HOOK_FILE],
        format,
    );
    decoder.logs = launch.path("PI_CODING_AGENT_SESSION_DIR").or(decoder.logs);
    decoder.add_state(&[decoder.logs.clone()]);
    decoder
}

pub fn record(id: &Value, tool: &Value, input: &Value) -> Value {
    let block = json!({"type": "toolCall", "id": id, "name": tool, "arguments": input});
    json!({"type": "message", "message": {"role": "assistant", "content": [block]}})
}

impl Pi {
    fn intent(&self, tool: &Value, input: &Value, log: &Reading) -> Intent {
        // Models copy the `@` with which a user names a file.
        let path =
            input["path"].as_str().map(|it| expand(it.trim_start_matches('@'), self.home.as_ref()));
        match tool.as_str().unwrap_or_default() {
            "bash" => record::run(&input["command"]),
            "read" => Intent::Read { paths: log.paths(path), spawns: false },
            tool @ ("grep" | "find" | "ls") => {
                Intent::Read { paths: log.paths([path.unwrap_or_default()]), spawns: tool != "ls" }
            }
            "write" | "edit" => Intent::Write { paths: log.paths(path), spawns: false },
            _ => Intent::Unknown,
        }
    }
}

impl Format for Pi {
    fn wrote(&self, record: &Value) -> bool {
        record["type"] == "session" && record["version"].is_number() && record["cwd"].is_string()
            || record["type"] == "message" && record["message"]["role"].is_string()
    }

    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem> {
        let (message, time) = (&record["message"], &record["timestamp"]);
        match message["role"].as_str() {
            None => log.enter(&record["id"], &record["cwd"]),
            Some("toolResult") => {
                let status = if message["isError"] == true { Status::Error } else { Status::Ok };
                log.output(Some(log.session()), &message["toolCallId"], time, &message["content"]);
                log.end(&message["toolCallId"], time, status, false)?;
            }
            Some("bashExecution") => {
                typed::began(
                    &record["id"],
                    time,
                    message["command"].as_str().unwrap_or_default(),
                    log,
                )?;
                log.end(&record["id"], time, Status::Ok, false)?;
            }
            Some(role) => {
                log.message(log.session(), role, time, &message["content"]);
                for block in message["content"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|it| it["type"] == "toolCall")
                {
                    let (tool, input) = (&block["name"], &block["arguments"]);
                    log.call(
                        log.session(),
                        Asked::new(&block["id"], time, tool, input, self.intent(tool, input, log)),
                    )?;
                }
            }
        }
        Ok(())
    }

    fn hints(&self, exec: &Exec) -> Option<Hints> {
        self.configured.hints(exec)
    }

    fn is_temp_entry(&self, name: &str) -> bool {
        name.starts_with("pi-") || ["jiti", "node-compile-cache"].contains(&name)
    }
}
