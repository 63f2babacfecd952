//! Codex, and the Responses API that it calls.

use serde_json::{Value, json};

use super::{Call, DUMMY_KEY, Harness, Model, with_programs};
use crate::Scene;

#[derive(Default)]
pub struct Codex {
    /// A folder in HOME to name in `CODEX_HOME`.
    pub config_dir: Option<&'static str>,
    /// Whether commands run in its own `workspace-write` sandbox.
    pub sandboxed: bool,
    /// Whether it has its default model, which calls tools from JavaScript. A [`Call`] is then a
    /// script, and each command or patch in it is a call with an id that Codex makes up.
    pub code_mode: bool,
}

impl Codex {
    pub fn patch(id: &str, body: &str) -> Call {
        Call::new(id, "apply_patch", json!(format!("*** Begin Patch\n{body}\n*** End Patch\n")))
    }

    /// A script that makes these direct calls all at once. Their own ids are not used.
    pub fn script(id: &str, calls: &[Call]) -> Call {
        let calls: Vec<_> =
            calls.iter().map(|call| format!("tools.{}({})", call.tool, call.input)).collect();
        Call::new(id, "exec", json!(format!("text(await Promise.all([{}]));", calls.join(", "))))
    }

    /// A direct call, in the form that its model would give it.
    pub fn asked(&self, call: Call) -> Call {
        if self.code_mode { Self::script(&call.id.clone(), &[call]) } else { call }
    }
}

impl Harness for Codex {
    fn configure(&self, scene: Scene, model: &Model) -> Scene {
        let folder = scene.home().join(self.config_dir.unwrap_or(".codex"));
        let choice = if self.code_mode { "" } else { r#"model = "gpt-5.5""# };
        let config = format!(
            r#"{choice}
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{}/v1"
wire_api = "responses"
env_key = "SCRIPTED_API_KEY"

[features]
plugins = false

[analytics]
enabled = false
"#,
            model.url()
        );
        scene.write(folder.join("config.toml"), config);
        let scene = with_programs(scene).env("SCRIPTED_API_KEY", DUMMY_KEY);
        if self.config_dir.is_some() { scene.env("CODEX_HOME", folder) } else { scene }
    }

    fn argv(&self, prompt: &str) -> Vec<String> {
        let sandbox = if self.sandboxed { "workspace-write" } else { "danger-full-access" };
        ["codex", "exec", "--skip-git-repo-check", "--sandbox", sandbox, prompt]
            .map(str::to_owned)
            .into()
    }

    fn shell(&self, id: &str, command: &str) -> Call {
        self.asked(Call::new(id, "exec_command", json!({"cmd": command, "yield_time_ms": 30_000})))
    }

    fn background(&self, id: &str, command: &str) -> Call {
        self.asked(Call::new(id, "exec_command", json!({"cmd": command, "yield_time_ms": 250})))
    }
}

pub(super) fn answer(serial: usize, calls: &[Call], closing: &str) -> Vec<Value> {
    let mut items: Vec<_> = calls.iter().map(|call| item(Some(call), closing)).collect();
    items.extend(calls.is_empty().then(|| item(None, closing)));
    let done = |item| json!({"type": "response.output_item.done", "item": item});
    let end = json!({"type": "response.completed", "response": {"id": format!("resp_{serial}")}});
    items.into_iter().map(done).chain([end]).collect()
}

pub(super) fn whole_answer(serial: usize, calls: &[Call], closing: &str) -> Vec<Value> {
    let events = answer(serial, calls, closing);
    let output: Vec<_> = events.iter().filter_map(|it| it.get("item")).collect();
    vec![
        json!({"id": format!("resp_{serial}"), "object": "response", "status": "completed", "output": output}),
    ]
}

fn item(call: Option<&Call>, closing: &str) -> Value {
    match call {
        Some(Call { id, tool, input: Value::String(text) }) => {
            json!({"type": "custom_tool_call", "call_id": id, "name": tool, "input": text})
        }
        Some(Call { id, tool, input }) => {
            let arguments = input.to_string();
            json!({"type": "function_call", "call_id": id, "name": tool, "arguments": arguments})
        }
        None => {
            let content = json!([{"type": "output_text", "text": closing, "annotations": []}]);
            json!({"type": "message", "role": "assistant", "content": content})
        }
    }
}

pub(super) fn result_in<'a>(request: &'a Value, id: &str) -> Option<&'a Value> {
    let mut items = request["input"].as_array()?.iter();
    items.find(|item| item["call_id"] == id && !item["output"].is_null())
}
