//! Real agent harnesses, driven offline by a scripted model.

mod chat;
mod claude;
mod codex;
mod gemini;
mod interactive;
mod model;
mod others;
mod pydantic;
mod server;
mod vendor;

use std::path::Path;

pub use claude::Claude;
pub use codex::Codex;
pub use gemini::Gemini;
pub use interactive::Interactive;
pub use model::{Model, read_request};
pub use others::Other;
pub use pydantic::{PYTHON, Pydantic};
use serde_json::Value;
pub use server::McpServer;
pub use vendor::{FRESH_TOKEN, STALE_TOKEN, Vendor};

use crate::{Scene, scene::PATH};

/// Where `cargo xtask harnesses` installs them.
pub const PROGRAMS: &str = "/var/tmp/sandwatch-dev/harnesses/node_modules/.bin";
/// What the harnesses are given as an API key.
pub const DUMMY_KEY: &str = "sk-ant-api03-dummy0key0for0the0scripted0model0only";

/// A tool call that the model makes.
#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub input: Value,
}

impl Call {
    pub fn new(id: &str, tool: &str, input: Value) -> Self {
        Self { id: id.to_owned(), tool: tool.to_owned(), input }
    }
}

/// What the model does when it is given `prompt`: the calls of each turn at once, then a text answer.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub prompt: String,
    pub turns: Vec<Vec<Call>>,
}

impl Conversation {
    /// One call in each turn.
    pub fn new(prompt: &str, calls: Vec<Call>) -> Self {
        Self::in_turns(prompt, calls.into_iter().map(|call| vec![call]).collect())
    }

    pub fn in_turns(prompt: &str, turns: Vec<Vec<Call>>) -> Self {
        Self { prompt: prompt.to_owned(), turns }
    }
}

pub trait Harness {
    /// Points the harness at `model`, and turns off whatever else it would contact.
    fn configure(&self, scene: Scene, model: &Model) -> Scene;

    /// The command that works on `prompt` and exits.
    fn argv(&self, prompt: &str) -> Vec<String>;

    /// A call of its shell tool that stays open until the command exits.
    fn shell(&self, id: &str, command: &str) -> Call;

    /// A call that returns to the model while the command still runs.
    fn background(&self, id: &str, command: &str) -> Call;

    /// The id by which its log, and so every event, knows a call.
    fn logged_id(&self, call: &Call) -> String {
        call.id.clone()
    }
}

pub fn with_programs(scene: Scene) -> Scene {
    assert!(Path::new(PROGRAMS).exists(), "the harnesses are missing; run `cargo xtask harnesses`");
    scene.env("PATH", format!("{PROGRAMS}:{PATH}")).env("SHELL", "/bin/bash")
}
