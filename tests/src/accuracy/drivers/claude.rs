//! Claude Code.

use serde_json::json;

use super::{Driver, PROMPT, Ran, Source};
use crate::{
    Scene,
    accuracy::scenario::{Kind, Step, Turn},
    harness::{Call, Claude, Harness},
};

pub struct ClaudeCode(pub Source);

impl Driver for ClaudeCode {
    fn name(&self) -> [&'static str; 2] {
        ["Claude Code", self.0.name()]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let claude = Claude::default();
        let mut model = super::model(turns, |step| call(&scene, step));
        let scene = self.0.set_up(scene, &claude, "claude", &mut model);
        super::watch(scene, &claude.argv(PROMPT), move |id| model.result_of(id))
    }
}

pub(super) fn call(scene: &Scene, step: &Step) -> Call {
    let (output, given) = (scene.path(&step.output()), scene.path(&step.given()));
    match step.kind {
        Kind::Write => Call::new(&step.id(), "Write", json!({"file_path": output, "content": "a"})),
        Kind::Read => Call::new(&step.id(), "Read", json!({"file_path": given})),
        _ => super::shell(&Claude::default(), step),
    }
}
