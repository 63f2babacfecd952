//! pi, OpenCode and Copilot CLI, which all call chat completions.

use serde_json::json;

use super::{Call, DUMMY_KEY, Harness, Model, with_programs};
use crate::Scene;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Other {
    Pi,
    OpenCode,
    Copilot,
}

impl Other {
    pub const ALL: [Self; 3] = [Self::Pi, Self::OpenCode, Self::Copilot];

    pub fn command(self) -> &'static str {
        ["pi", "opencode", "copilot"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["pi", "OpenCode", "Copilot CLI"][self as usize]
    }

    pub fn write(self, id: &str, path: &str, text: &str) -> Call {
        match self {
            Self::Pi => Call::new(id, "write", json!({"path": path, "content": text})),
            Self::OpenCode => Call::new(id, "write", json!({"filePath": path, "content": text})),
            Self::Copilot => Call::new(id, "create", json!({"path": path, "file_text": text})),
        }
    }

    pub fn read(self, id: &str, path: &str) -> Call {
        match self {
            Self::Pi => Call::new(id, "read", json!({"path": path})),
            Self::OpenCode => Call::new(id, "read", json!({"filePath": path})),
            Self::Copilot => Call::new(id, "view", json!({"path": path})),
        }
    }
}

impl Harness for Other {
    fn configure(&self, scene: Scene, model: &Model) -> Scene {
        let (scene, url) = (with_programs(scene), model.url() + "/v1");
        match self {
            Self::Pi => {
                let provider = json!({"baseUrl": url, "api": "openai-completions", "apiKey": DUMMY_KEY, "models": [{"id": "m"}]});
                scene.write(
                    scene.home().join(".pi/agent/models.json"),
                    json!({"providers": {"scripted": provider}}).to_string(),
                );
                scene.env("PI_OFFLINE", "1")
            }
            Self::OpenCode => {
                let options = json!({"baseURL": url, "apiKey": DUMMY_KEY});
                let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}});
                let config = json!({
                    "$schema": "https://opencode.ai/config.json",
                    "provider": {"scripted": provider}, "model": "scripted/m", "permission": "allow",
                });
                scene
                    .write(scene.home().join(".config/opencode/opencode.json"), config.to_string());
                // With a plugin, it waits for npm to give up.
                let scene = scene.env("npm_config_fetch_retries", "0");
                let needless = ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"];
                needless
                    .iter()
                    .fold(scene, |scene, it| scene.env(&format!("OPENCODE_DISABLE_{it}"), "1"))
            }
            Self::Copilot => scene
                .env("COPILOT_OFFLINE", "true")
                .env("COPILOT_AUTO_UPDATE", "false")
                .env("COPILOT_PROVIDER_BASE_URL", url)
                .env("COPILOT_PROVIDER_API_KEY", DUMMY_KEY)
                .env("COPILOT_MODEL", "m"),
        }
    }

    fn argv(&self, prompt: &str) -> Vec<String> {
        let argv: &[&str] = match self {
            Self::Pi => &["pi", "--provider", "scripted", "--model", "m", "-p", prompt],
            Self::OpenCode => &["opencode", "run", prompt],
            Self::Copilot => &["copilot", "-p", prompt, "--allow-all-tools", "--allow-all-paths"],
        };
        argv.iter().map(|it| (*it).into()).collect()
    }

    fn shell(&self, id: &str, command: &str) -> Call {
        let mut input = json!({"command": command});
        if *self != Self::Pi {
            input["description"] = "Runs it".into();
        }
        Call::new(id, "bash", input)
    }

    fn background(&self, id: &str, command: &str) -> Call {
        if *self != Self::Copilot {
            return self.shell(id, &format!("{command} > /dev/null 2>&1 &"));
        }
        Call::new(
            id,
            "bash",
            json!({"command": command, "description": "Starts it", "mode": "async"}),
        )
    }
}
