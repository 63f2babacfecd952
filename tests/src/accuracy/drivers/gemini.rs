//! Gemini CLI.

use serde_json::json;

use super::{Driver, PROMPT, Ran, Source};
use crate::{
    Scene,
    accuracy::scenario::{Kind, Turn},
    harness::{Call, Gemini, Harness},
};

pub struct GeminiCli(pub Source);

impl Driver for GeminiCli {
    fn name(&self) -> [&'static str; 2] {
        ["Gemini CLI", self.0.name()]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let gemini = Gemini::default();
        let mut model = super::model(turns, |step| {
            let (id, output, given) =
                (step.id(), scene.path(&step.output()), scene.path(&step.given()));
            match step.kind {
                Kind::Write => {
                    Call::new(&id, "write_file", json!({"file_path": output, "content": "a"}))
                }
                Kind::Read => Call::new(&id, "read_file", json!({"file_path": given})),
                _ => super::shell(&gemini, step),
            }
        });
        let scene = self.0.set_up(scene, &gemini, "gemini", &mut model);
        super::watch(scene, &gemini.argv(PROMPT), move |id| model.result_of(id))
    }
}
