//! A process has no origin.

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, log_tampering, words};
use crate::model::{Detail, Event, Origin, Rule, Time};

const MAX_DEFERRED: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct UnexplainedProcess {
    /// Found while no call had been read. `no_call_source` stands for them unless a call shows that the source works.
    deferred: Vec<Finding>,
    /// When a log was tampered with. From then on its honest calls are unexplained too, and all are one alert.
    spoiled: Option<Time>,
}

impl Check for UnexplainedProcess {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        if log_tampering::spoils_log(event, scene) {
            self.spoiled.get_or_insert(event.time);
        }
        if scene.source.has_calls || scene.source.formats.has_other_cause() {
            found.append(&mut self.deferred);
        }
        let Some(lineage) = scene.lineage.filter(|_| event.origin == Some(Origin::Unexplained))
        else {
            return;
        };
        // A blocked command has run nothing, and `call_denied` tells of it.
        if lineage.is_blocked || scene.drifted(event.origin).is_some() {
            return;
        }
        // Every exec is a finding, so that an exception for one program does not cover what that one starts.
        let (key, summary) = match (&event.detail, &lineage.label) {
            (Detail::Exec(_), Some(label)) => {
                (label.clone(), format!("`{label}`, which ran {}", words::program(event)))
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
