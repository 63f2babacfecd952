//! Codex, with a model that calls tools directly.

use super::{Driver, PROMPT, Ran};
use crate::{
    Scene,
    accuracy::scenario::{Kind, Turn},
    harness::{Codex, Harness},
};

pub struct CodexCli;

impl Driver for CodexCli {
    fn name(&self) -> [&'static str; 2] {
        ["Codex", "log"]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let codex = Codex::default();
        let model = super::model(turns, |step| match step.kind {
            Kind::Write => {
                Codex::patch(&step.id(), &format!("*** Add File: {}\n+a", step.output()))
            }
            _ => super::shell(&codex, step),
        });
        super::finish(codex.configure(scene, &model), model, &codex.argv(PROMPT))
    }
}
