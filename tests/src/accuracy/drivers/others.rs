//! pi, OpenCode and Copilot CLI.

use super::{Driver, PROMPT, Ran, Source};
use crate::{
    Scene,
    accuracy::scenario::{Kind, Turn},
    harness::{Harness, Other},
};

pub struct OtherCli(pub Other, pub Source);

impl Driver for OtherCli {
    fn name(&self) -> [&'static str; 2] {
        [self.0.title(), self.1.name()]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let Self(harness, source) = self;
        let mut model = super::model(turns, |step| match step.kind {
            Kind::Write => harness.write(&step.id(), &scene.path(&step.output()), "a"),
            Kind::Read => harness.read(&step.id(), &scene.path(&step.given())),
            _ => super::shell(harness, step),
        });
        let scene = source.set_up(scene, harness, harness.command(), &mut model);
        super::watch(scene, &harness.argv(PROMPT), move |id| model.result_of(id))
    }
}
