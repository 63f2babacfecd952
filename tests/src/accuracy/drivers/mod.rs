//! The harnesses and sources of calls that are measured.

mod claude;
mod codex;

pub use claude::ClaudeCode;
pub use codex::CodexCli;

use super::{
    project,
    scenario::{Step, Turn},
};
use crate::{
    Finished, Scene,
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

pub struct Ran {
    pub run: Finished,
    /// What the model was told of the call with this id.
    pub result_of: Box<dyn Fn(&str) -> String>,
    pub scene: Scene,
}

pub fn all() -> Vec<Box<dyn Driver>> {
    vec![Box::new(ClaudeCode), Box::new(CodexCli)]
}

/// A model that makes each step's call.
fn model(turns: &[Turn], call: impl Fn(&Step) -> Call) -> Model {
    let turns = turns.iter().map(|turn| turn.iter().map(&call).collect()).collect();
    Model::new(vec![Conversation::in_turns(PROMPT, turns)])
}

fn finish(scene: Scene, model: Model, argv: &[String]) -> Ran {
    let scene = project::with_own_programs(scene);
    let run = scene.run(argv).succeeded();
    Ran { run, result_of: Box::new(move |id| model.result_of(id)), scene }
}

fn shell(harness: &impl Harness, step: &Step) -> Call {
    if step.kind == super::scenario::Kind::Background {
        harness.background(&step.id(), &step.command)
    } else {
        harness.shell(&step.id(), &step.command)
    }
}
