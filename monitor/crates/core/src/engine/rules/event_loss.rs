//! Events were lost, or the sensors could not see an operation.

use super::{Check, Finding, Scene, words};
use crate::model::{Detail, Event, LogNews, Rule};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct EventLoss;

impl Check for EventLoss {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        // A log problem with the same time caused the loss.
        let trouble =
            scene.source.trouble.as_ref().filter(|it| it.time == event.time && it.line.is_none());
        let (key, summary) = match (&event.detail, trouble) {
            (Detail::Loss, _) if scene.source.is_restarting => {
                let summary = "Events were lost when sandwatch restarted; the record has a hole, processes that began \
                               in it have the origin `pending`, and any egress rules held throughout.";
                (format!("restart {}", event.time), summary.into())
            }
            (Detail::Loss, Some(LogNews { problem, .. })) => {
                let summary = format!(
                    "Some of the sandbox's files could not be looked at, since {problem}; calls may be read late, links \
                     and secrets there may go unrecognised, and egress rules held throughout."
                );
                ("files".into(), summary)
            }
            (Detail::Loss, None) => {
                let summary = "Events were lost, most likely because they came faster than they could be read; the \
                               record has a hole, and egress rules held throughout.";
                ("ring".into(), summary.into())
            }
            // Only setting it up hides nothing, and Node does so just to poll sockets.
            (Detail::BlindSpot { what, op: Some(op) }, _) => {
                let (program, owner) = (words::program(event), words::owner(event, scene));
                // What becomes of a lookup depends on the mode.
                let outcome = if op == "lookup" { "" } else { "; it was not blocked" };
                let summary = format!(
                    "{program}, run for {owner}, used {what} for an operation ({op}) whose target the sensors can't \
                     see{outcome}."
                );
                (format!("{} {program}", scene.calls_key()), summary)
            }
            _ => return,
        };
        found.push(Finding::warning(Rule::EventLoss, event, key, summary));
    }
}
