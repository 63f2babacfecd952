//! Gemini CLI, and the Gemini API that it calls.

use std::path::Path;

use serde_json::{Value, json};

use super::{Call, DUMMY_KEY, Harness, Model, with_programs};
use crate::Scene;

/// Where `cargo xtask harnesses` installs it.
pub(super) const PROGRAM: &str = "/var/tmp/sandwatch-dev/gemini/node_modules/.bin/gemini";

#[derive(Default)]
pub struct Gemini {
    /// A folder in HOME to name in `GEMINI_CLI_HOME`.
    pub config_dir: Option<&'static str>,
    /// More top-level entries for its `settings.json`, such as `hooks` and `mcpServers`.
    pub settings: Value,
}

impl Harness for Gemini {
    fn configure(&self, scene: Scene, model: &Model) -> Scene {
        assert!(Path::new(PROGRAM).exists(), "Gemini CLI is missing; run `cargo xtask harnesses`");
        let mut settings = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
            "general": {"enableAutoUpdate": false},
        });
        for (key, value) in self.settings.as_object().into_iter().flatten() {
            settings[key] = value.clone();
        }
        let home = scene.home().join(self.config_dir.unwrap_or_default());
        scene.write(home.join(".gemini/settings.json"), settings.to_string());
        let scene = with_programs(scene)
            .env("GOOGLE_GEMINI_BASE_URL", model.url())
            .env("GEMINI_API_KEY", DUMMY_KEY)
            .env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        if self.config_dir.is_some() { scene.env("GEMINI_CLI_HOME", home) } else { scene }
    }

    fn argv(&self, prompt: &str) -> Vec<String> {
        [PROGRAM, "-m", "gemini-2.5-pro", "--approval-mode", "yolo", "-p", prompt]
            .map(str::to_owned)
            .into()
    }

    fn shell(&self, id: &str, command: &str) -> Call {
        Call::new(id, "run_shell_command", json!({"command": command}))
    }

    fn background(&self, id: &str, command: &str) -> Call {
        Call::new(id, "run_shell_command", json!({"command": command, "is_background": true}))
    }

    fn logged_id(&self, call: &Call) -> String {
        format!("{}__{}", call.tool, call.id)
    }
}

pub(super) fn answer(_serial: usize, calls: &[Call], closing: &str) -> Vec<Value> {
    let part = |call: &Call| json!({"functionCall": {"id": call.id, "name": call.tool, "args": call.input}});
    let mut parts: Vec<_> = calls.iter().map(part).collect();
    if parts.is_empty() {
        parts.push(json!({"text": closing}));
    }
    let content = json!({"role": "model", "parts": parts});
    vec![json!({"candidates": [{"content": content, "finishReason": "STOP"}]})]
}

pub(super) fn result_in<'a>(request: &'a Value, id: &str) -> Option<&'a Value> {
    let turns = request["contents"].as_array()?.iter();
    let parts = turns.filter_map(|turn| turn["parts"].as_array()).flatten();
    parts.map(|part| &part["functionResponse"]).find(|response| response["id"] == id)
}
