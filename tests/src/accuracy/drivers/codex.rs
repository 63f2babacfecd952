//! Codex, calling tools directly or from JavaScript.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Driver, PROMPT, Ran, Source};
use crate::{
    Scene,
    accuracy::scenario::{Kind, Turn},
    harness::{Codex, Harness},
};

pub struct CodexCli {
    pub source: Source,
    pub code_mode: bool,
}

impl Driver for CodexCli {
    fn name(&self) -> [&'static str; 2] {
        [if self.code_mode { "Codex, code mode" } else { "Codex" }, self.source.name()]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let codex = Codex { code_mode: self.code_mode, ..Codex::default() };
        let mut model = super::model(turns, |step| match step.kind {
            Kind::Write => {
                let patch = format!("*** Add File: {}\n+a", step.output());
                codex.asked(Codex::patch(&step.id(), &patch))
            }
            _ => super::shell(&codex, step),
        });
        let scene = self.source.set_up(scene, &codex, "codex", &mut model);
        let ran = super::watch(scene, &codex.argv(PROMPT), move |id| model.result_of(id));
        Ran { outputs: outputs(&ran.scene), ..ran }
    }
}

/// The model never sees the id of a command in a script. The log has it, beside the output.
fn outputs(scene: &Scene) -> BTreeMap<String, String> {
    let log = scene.prepare("find ~/.codex/sessions -name '*.jsonl' -exec cat {} +");
    let output = |record: Value| {
        let item = &record["payload"]["item"];
        Some((item["id"].as_str()?.into(), item["aggregated_output"].as_str()?.into()))
    };
    log.lines().flat_map(serde_json::from_str).filter_map(output).collect()
}
