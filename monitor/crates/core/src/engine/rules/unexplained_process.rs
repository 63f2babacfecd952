//! No call asked for a process.

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, log_tampering, words};
use crate::{
    engine::lineage::Attribution,
    model::{Detail, Event, Origin, Rule, Time},
};

const MAX_DEFERRED: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct UnexplainedProcess {
    /// Found while no call had been read. `no_call_source` stands for them unless a call shows that the source works.
    deferred: Vec<Finding>,
    /// When a log was tampered with. From then on its honest calls are unexplained too, and all are one alert.
    spoiled: Option<Time>,
}

/// All of a sandbox's housekeeping is one alert.
fn housekeeping(event: &Event, label: &str) -> Finding {
    let summary = format!(
        "The harness ran commands that no tool call asked for, starting with `{label}`; one that does more than \
         look round or write the harness's own files gets a warning of its own."
    );
    Finding::warning(Rule::UnexplainedProcess, event, "housekeeping".into(), summary)
        .harmless_if(true)
}

impl Check for UnexplainedProcess {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        if log_tampering::spoils_log(event, scene) {
            self.spoiled.get_or_insert(event.time);
        }
        if scene.source.has_calls || scene.source.formats.has_other_cause() {
            found.append(&mut self.deferred);
        }
        let is_harmless =
            scene.lineage.is_some_and(|it| matches!(it.attribution, Some(Attribution::Unasked)));
        let is_unasked = is_harmless || event.origin == Some(Origin::Unexplained);
        let Some(lineage) = scene.lineage.filter(|_| is_unasked) else { return };
        // A blocked command has run nothing, and `call_denied` tells of it.
        if lineage.is_blocked || scene.drifted(event.origin).is_some() {
            return;
        }
        if is_harmless {
            let is_news = matches!(event.detail, Detail::Exec(_)) && !scene.lacks_source();
            let label = lineage.label.as_ref().filter(|_| is_news);
            return found.extend(label.map(|label| housekeeping(event, label)));
        }
        // What it did before it overstepped was harmless.
        if lineage.overstepped.is_some_and(|it| event.time < it) {
            return;
        }
        // Every exec is a finding, so that an exception for one program does not cover what that one starts.
        let (key, summary) = match (&event.detail, &lineage.label) {
            (Detail::Exec(_), Some(label)) => {
                (label.clone(), format!("`{label}`, which ran {}", words::program(event)))
            }
            (_, Some(label)) if lineage.overstepped == Some(event.time) => {
                (label.clone(), format!("`{label}`, in which {}", words::action(event)))
            }
            (detail, None) if detail.is_effect() => {
                (words::program(event), format!("the process in which {}", words::action(event)))
            }
            _ => return,
        };
        let summary = format!("No tool call asked for {summary}; {}.", words::outcome(event));
        let (key, summary) = if self.spoiled.is_some_and(|spoiled| event.time > spoiled) {
            let since = "Since a log was tampered with, all that no call explains is counted here";
            ("after tampering".into(), format!("{since}, starting with: {summary}"))
        } else {
            (key, summary)
        };
        let finding = Finding::warning(Rule::UnexplainedProcess, event, key, summary);
        if !scene.lacks_source() {
            found.push(finding);
        } else if self.deferred.len() < MAX_DEFERRED {
            self.deferred.push(finding);
        }
    }
}
