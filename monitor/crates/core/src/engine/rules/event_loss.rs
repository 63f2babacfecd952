//! Events were lost, or the sensors could not see an operation.

use super::{Check, Finding, Scene, words};
use crate::model::{Detail, Event, Rule};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct EventLoss;

impl Check for EventLoss {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        match &event.detail {
            Detail::Loss if scene.source.is_restarting => {
                let summary = "Events were lost when sandwatch restarted; the record has a hole, processes that began \
                               in it have the origin `pending`, and any egress rules held throughout.";
                let key = format!("restart {}", event.time);
                found.push(Finding::warning(Rule::EventLoss, event, key, summary.into()));
            }
            // A log problem with the same time caused this loss.
            Detail::Loss
                if let Some(news) = scene
                    .source
                    .trouble
                    .as_ref()
                    .filter(|it| it.time == event.time && it.line.is_none()) =>
            {
                let summary = format!(
                    "Some of the sandbox's files could not be looked at, since {}; calls may be read late, links \
                     and secrets there may go unrecognised, and egress rules held throughout.",
                    news.problem
                );
                found.push(Finding::warning(Rule::EventLoss, event, "files".into(), summary));
            }
            Detail::Loss => {
                let summary = "Events were lost, most likely because they came faster than they could be read; the \
                               record has a hole, and egress rules held throughout.";
                found.push(Finding::warning(Rule::EventLoss, event, "ring".into(), summary.into()));
            }
            // Only setting it up hides nothing, and Node does so just to poll sockets.
            Detail::BlindSpot { what, op: Some(op) } => {
                let (program, owner) = (words::program(event), words::owner(event, scene));
                // What becomes of a lookup depends on the mode.
                let outcome = if op == "lookup" { "" } else { "; it was not blocked" };
                let summary = format!(
                    "{program}, run for {owner}, used {what} for an operation ({op}) whose target the sensors can't \
                     see{outcome}."
                );
                found.push(Finding::warning(
                    Rule::EventLoss,
                    event,
                    format!("{} {program}", scene.calls_key()),
                    summary,
                ));
            }
            _ => {}
        }
    }
}
