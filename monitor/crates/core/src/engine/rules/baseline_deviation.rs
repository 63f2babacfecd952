//! A tool runs a program that its profile lacks.

use super::{Check, Finding, Scene, words};
use crate::{
    engine::calls::CallCell,
    model::{Detail, Event, Rule},
    policy::volatile_paths,
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct BaselineDeviation;

impl Check for BaselineDeviation {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let (Detail::Exec(_), Some(exe), Some(first), false) =
            (&event.detail, &event.exe, scene.calls.first(), event.plumbing)
        else {
            return;
        };
        let may_run = |call: &CallCell| {
            let call = call.borrow();
            call.permit.as_ref().is_none_or(|it| scene.policy.allows_program(&it.verdict, exe))
        };
        if scene.calls.iter().any(may_run) {
            return;
        }
        // No folder is exempt, since a tool could copy anything there. But each build of one program is the same alert.
        let key = format!("{} {}", first.borrow().tool, volatile_paths::steady(exe));
        let (program, owner) = (words::program(event), words::owner(event, scene));
        let summary = format!(
            "{program} ran for {owner}, and is not among that tool's `programs`; it was not blocked."
        );
        found.push(Finding::warning(Rule::BaselineDeviation, event, key, summary));
    }
}
