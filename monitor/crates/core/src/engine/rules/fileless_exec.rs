//! A program runs from memory or from a deleted file, and so leaves nothing to examine.

use super::{Check, Finding, Scene, words};
use crate::model::{Detail, EffectIntent, Event, Rule};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct FilelessExec;

impl Check for FilelessExec {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let (Detail::Exec(exec), Some(judged), Some(program)) =
            (&event.detail, scene.judged, scene.program())
        else {
            return;
        };
        if scene.is_runtime || !judged.is_fileless {
            return;
        }
        let is_deleted = exec.deleted && !program.exe.contains("memfd:");
        let source = if is_deleted { "a deleted file" } else { "memory" };
        let path = words::shown(program.script().filter(|_| !exec.deleted).unwrap_or(&program.exe));
        let summary = format!(
            "{} ran a program from {source} ({path}), for {}; it was not blocked.",
            words::starter(scene),
            words::calls(event, scene)
        );
        let finding = Finding::warning(
            Rule::FilelessExec,
            event,
            format!("{} {source}", scene.calls_key()),
            summary,
        );
        found.push(finding.harmless_if(judged.intent == EffectIntent::Named));
    }
}
