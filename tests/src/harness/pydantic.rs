//! A real pydantic-ai agent, whose scripted model is in its own process. It reports its calls only by OTLP.

use std::path::Path;

use serde_json::{Value, json};

use super::Call;
use crate::Scene;

/// Where `cargo xtask harnesses` installs it.
pub const PYTHON: &str = "/var/tmp/sandwatch-dev/python/bin/python";
const AGENT: &str = include_str!("../../agents/pydantic_agent.py");

pub struct Pydantic;

impl Pydantic {
    /// Points its exporter at sandwatch.
    pub fn configure(scene: Scene) -> Scene {
        assert!(Path::new(PYTHON).exists(), "pydantic-ai is missing; run `cargo xtask harnesses`");
        scene.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.83.87.1:4318")
    }

    /// The command that makes these calls and exits. Those of one turn run at once.
    pub fn argv(scene: &Scene, turns: &[Vec<Call>]) -> Vec<String> {
        let call = |call: &Call| json!({"id": call.id, "tool": call.tool, "input": call.input});
        let turns: Value = turns.iter().map(|it| it.iter().map(call).collect::<Value>()).collect();
        let agent = scene.write(scene.home().join("pydantic_agent.py"), AGENT);
        let script = scene.write(scene.home().join("turns.json"), turns.to_string());
        vec![PYTHON.into(), agent.display().to_string(), script.display().to_string()]
    }

    /// Runs by `/bin/sh -c`, and ends when that shell does.
    pub fn shell(id: &str, command: &str) -> Call {
        Call::new(id, "shell", json!({"command": command}))
    }

    /// Written by the agent's own process.
    pub fn write(id: &str, path: &str, content: &str) -> Call {
        Call::new(id, "write_file", json!({"path": path, "content": content}))
    }

    /// No call: the agent runs this on its own, before the calls of its turn.
    pub fn undeclared(command: &str) -> Call {
        Call::new("", "undeclared", json!({"command": command}))
    }
}
