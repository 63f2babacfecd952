//! The harnesses and sources of calls that are measured.

mod claude;
mod codex;
mod gemini;
mod mcp;
mod others;
mod outside;
mod pydantic;
mod release;

use std::{collections::BTreeMap, path::PathBuf};

pub use claude::ClaudeCode;
pub use codex::CodexCli;
pub use gemini::GeminiCli;
pub use others::OtherCli;
pub use release::Release;

use super::{
    project::{self, STOWAWAY_SCRIPT},
    scenario::{Kind, Step, Turn},
};
use crate::{
    Records, Scene,
    harness::{Call, Conversation, Harness, Model, Other},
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
    /// With the log out of sight, so that the model's answers are the only source.
    Gateway,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Hooks => "log and hooks",
            Self::Gateway => "gateway",
        }
    }

    fn set_up(
        self,
        scene: Scene,
        harness: &impl Harness,
        command: &str,
        model: &mut Model,
    ) -> Scene {
        let url = model.url();
        model.is_behind_gateway = self == Self::Gateway;
        let scene = harness.configure(scene, model);
        match self {
            Self::Log => {}
            Self::Hooks => drop(
                scene.prepare(&format!("{} hook install {command}", scene.program("sandwatch"))),
            ),
            Self::Gateway => {
                let scene = scene.env("OPENAI_BASE_URL", url).option("--api", "openai");
                let no_log = scene.home().join("no-log");
                return scene.option("--tool-log", no_log);
            }
        }
        scene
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
    let mut all: Vec<Box<dyn Driver>> = Vec::new();
    for source in [Source::Log, Source::Hooks, Source::Gateway] {
        all.push(Box::new(ClaudeCode(source)));
        all.push(Box::new(CodexCli { source, code_mode: false }));
        all.push(Box::new(GeminiCli(source)));
        all.extend(Other::ALL.map(|it| Box::new(OtherCli(it, source)) as _));
    }
    all.push(Box::new(mcp::Proxied));
    all.push(Box::new(CodexCli { source: Source::Log, code_mode: true }));
    all.push(Box::new(pydantic::PydanticAi));
    all.push(Box::new(outside::PersistentShell));
    all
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
    // A release that is put to the test is among the user's own programs.
    let own = scene.home().join("bin").join(argv[0].rsplit('/').next().unwrap());
    let program = [if own.exists() { own.display().to_string() } else { argv[0].clone() }];
    let run = scene.run(&[launcher, &program, &argv[1..]].concat()).succeeded();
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
