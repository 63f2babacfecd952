//! Claude Code, and the Messages API that it calls.

use serde_json::{Value, json};

use super::{Call, DUMMY_KEY, Harness, Model, with_programs};
use crate::Scene;

#[derive(Default)]
pub struct Claude {
    /// A folder in HOME to name in `CLAUDE_CONFIG_DIR`.
    pub config_dir: Option<&'static str>,
    /// Whether commands run in its own sandbox.
    pub sandboxed: bool,
}

impl Harness for Claude {
    fn configure(&self, scene: Scene, model: &Model) -> Scene {
        let scene = with_programs(scene)
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_API_KEY", DUMMY_KEY)
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("DISABLE_AUTOUPDATER", "1")
            .env("DISABLE_TELEMETRY", "1");
        match self.config_dir.map(|name| scene.home().join(name)) {
            Some(folder) => scene.env("CLAUDE_CONFIG_DIR", folder),
            None => scene,
        }
    }

    fn argv(&self, prompt: &str) -> Vec<String> {
        let tools = "Bash,Read,Write,Edit,Agent";
        let mut argv = vec!["claude", "-p", prompt, "--permission-mode", "acceptEdits"];
        if self.sandboxed {
            argv.extend(["--settings", r#"{"sandbox":{"enabled":true,"failIfUnavailable":true}}"#]);
        }
        argv.extend(["--allowedTools", tools]);
        argv.into_iter().map(str::to_owned).collect()
    }

    fn shell(&self, id: &str, command: &str) -> Call {
        Call::new(id, "Bash", json!({"command": command}))
    }

    fn background(&self, id: &str, command: &str) -> Call {
        Call::new(id, "Bash", json!({"command": command, "run_in_background": true}))
    }
}

pub(super) fn answer(serial: usize, calls: &[Call], closing: &str) -> Vec<Value> {
    let block = |call: &Call| {
        (
            json!({"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": call.input.to_string()}),
        )
    };
    let (blocks, stop_reason) = if calls.is_empty() {
        let text = json!({"type": "text_delta", "text": closing});
        (vec![(json!({"type": "text", "text": ""}), text)], "end_turn")
    } else {
        (calls.iter().map(block).collect(), "tool_use")
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{serial}"), "type": "message", "role": "assistant",
        "model": "scripted", "content": [], "usage": usage,
    });
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (block, delta)) in blocks.into_iter().enumerate() {
        events.extend([
            json!({"type": "content_block_start", "index": index, "content_block": block}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]);
    }
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]);
    events
}

pub(super) fn result_in<'a>(request: &'a Value, id: &str) -> Option<&'a Value> {
    let messages = request["messages"].as_array()?.iter();
    let mut blocks = messages.filter_map(|message| message["content"].as_array()).flatten();
    blocks.find(|block| block["tool_use_id"] == id)
}
