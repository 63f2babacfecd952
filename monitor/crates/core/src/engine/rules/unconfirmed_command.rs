//! A command was taken for one that the user typed, and the harness's log never said so.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, Source, words};
use crate::model::{Detail, Event, Rule, Time};

/// How long after the command's exit its record may come.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many, the next is reported at once.
const MAX_AWAITED: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct UnconfirmedCommand {
    /// By the call's number, each with the time of its command's exit.
    awaited: BTreeMap<u64, (Finding, Option<Time>)>,
}

impl Check for UnconfirmedCommand {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let [call] = scene.calls else { return };
        let call = call.borrow();
        if !call.is_typed() {
            return;
        }
        let Some(lineage) = scene.lineage.filter(|_| call.is_presumed()) else {
            self.awaited.remove(&call.number);
            return;
        };
        let label = lineage.label.clone().unwrap_or_else(|| words::program(event));
        let finding = || {
            let summary = format!(
                "No tool call asked for `{label}`, and the log does not say that the user typed it; it was not blocked."
            );
            Finding::warning(Rule::UnexplainedProcess, event, label.clone(), summary)
        };
        if self.awaited.len() >= MAX_AWAITED && !self.awaited.contains_key(&call.number) {
            return found.push(finding());
        }
        let (_, exited) = self.awaited.entry(call.number).or_insert_with(|| (finding(), None));
        if matches!(event.detail, Detail::Exit(_)) && event.process == Some(lineage.root) {
            *exited = Some(event.time);
        }
    }

    fn is_waiting(&self) -> bool {
        self.awaited.values().any(|(_, exited)| exited.is_some())
    }

    fn tick(&mut self, now: Time, _source: &Source, found: &mut Vec<Finding>) {
        let overdue = self
            .awaited
            .extract_if(.., |_, (_, exited)| exited.is_some_and(|it| now >= it + TIMEOUT));
        found.extend(overdue.map(|(_, (finding, _))| finding));
    }

    fn end(&mut self, _now: Time, _source: &Source, found: &mut Vec<Finding>) {
        found.extend(std::mem::take(&mut self.awaited).into_values().map(|(finding, _)| finding));
    }
}
