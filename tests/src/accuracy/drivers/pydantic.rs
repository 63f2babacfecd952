//! A pydantic-ai agent, known only by its spans.

use std::fs;

use super::{Driver, Ran};
use crate::{
    Scene,
    accuracy::scenario::{Kind, Turn},
    harness::Pydantic,
};

pub struct PydanticAi;

impl Driver for PydanticAi {
    fn name(&self) -> [&'static str; 2] {
        ["pydantic-ai", "OTLP"]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let calls = super::calls(turns, |step| match step.kind {
            Kind::Write => Pydantic::write(&step.id(), &scene.path(&step.output()), "a"),
            _ => Pydantic::shell(&step.id(), &super::foreground(step)),
        });
        let argv = Pydantic::argv(&scene, &calls);
        // Where the scene keeps the output of its first run.
        let stdout = scene.root().join("run-1/stdout");
        super::watch(Pydantic::configure(scene).env("TELL_OUTPUT", "1"), &argv, move |id| {
            let printed = fs::read_to_string(&stdout).unwrap();
            printed.lines().filter(|line| line.contains(id)).collect()
        })
    }
}
