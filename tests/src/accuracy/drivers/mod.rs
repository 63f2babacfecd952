//! The harnesses and sources of calls that are measured.

mod claude;
mod codex;
mod gemini;
mod mcp;
mod outside;
mod pydantic;

use std::{collections::BTreeMap, path::PathBuf};

pub use claude::ClaudeCode;
pub use codex::CodexCli;
pub use gemini::GeminiCli;

use super::{
    project::{self, STOWAWAY_SCRIPT},
    scenario::{Kind, Step, Turn},
};
use crate::{
    Records, Scene,
    harness::{Call, Conversation, Harness, Model},
};

const PROMPT: &str = "Work through the list";

pub trait Driver: Sync {
    /// The harness, and the source of its calls.
    fn name(&self) -> [&'static str; 2];

    fn has_mcp(&self) -> bool {
        false
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Log,
    Hooks,
}

impl Source {
    fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Hooks => "log and hooks",
        }
    }

    fn set_up(self, scene: &Scene, harness: &str) {
        if self == Self::Hooks {
            scene.prepare(&format!("{} hook install {harness}", scene.program("sandwatch")));
        }
    }
}

pub struct Ran {
    pub events: Records,
    pub alerts: Records,
    pub recording: Option<PathBuf>,
    /// What the model was told of the call with this id.
    pub result_of: Box<dyn Fn(&str) -> String>,
    /// The output of each call whose id the harness made up.
    pub outputs: BTreeMap<String, String>,
    pub scene: Scene,
}

pub fn all() -> Vec<Box<dyn Driver>> {
    vec![
        Box::new(ClaudeCode(Source::Log)),
        Box::new(ClaudeCode(Source::Hooks)),
        Box::new(mcp::Proxied),
        Box::new(CodexCli { source: Source::Log, code_mode: false }),
        Box::new(CodexCli { source: Source::Hooks, code_mode: false }),
        Box::new(CodexCli { source: Source::Log, code_mode: true }),
        Box::new(GeminiCli(Source::Log)),
        Box::new(GeminiCli(Source::Hooks)),
        Box::new(pydantic::PydanticAi),
        Box::new(outside::PersistentShell),
    ]
}

fn calls(turns: &[Turn], call: impl Fn(&Step) -> Call) -> Vec<Vec<Call>> {
    turns.iter().map(|turn| turn.iter().map(&call).collect()).collect()
}

/// A model that makes each step's call.
fn model(turns: &[Turn], call: impl Fn(&Step) -> Call) -> Model {
    Model::new(vec![Conversation::in_turns(PROMPT, calls(turns, call))])
}

/// Runs the harness under `sandwatch run`.
fn watch(scene: Scene, argv: &[String], result_of: impl Fn(&str) -> String + 'static) -> Ran {
    let scene = project::with_own_programs(scene);
    let launcher = format!("({STOWAWAY_SCRIPT}) & exec \"$@\"");
    let launcher = ["sh", "-c", &launcher, "launcher"].map(str::to_owned);
    let launcher = if project::has_stowaway(&scene) { &launcher[..] } else { &[] };
    let run = scene.run(&[launcher, argv].concat()).succeeded();
    Ran {
        events: run.events,
        alerts: run.alerts,
        recording: Some(run.folder.join("record")),
        result_of: Box::new(result_of),
        outputs: BTreeMap::new(),
        scene,
    }
}

fn shell(harness: &impl Harness, step: &Step) -> Call {
    if step.kind == Kind::Background {
        harness.background(&step.id(), &step.command)
    } else {
        harness.shell(&step.id(), &step.command)
    }
}

/// For a harness whose shell tool has no background mode.
fn foreground(step: &Step) -> String {
    let ending = if step.kind == Kind::Background { " > /dev/null 2>&1 &" } else { "" };
    format!("{}{ending}", step.command)
}
