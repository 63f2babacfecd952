//! A process acts after its call ended. That is only `info` while all that it does is ordinary.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, words};
use crate::{
    engine::serving::Serving,
    model::{Detail, Event, Rule},
};

/// A wrapper or a program's own helper may still be tidying up for this long. What it does is still its call's.
const GRACE: Duration = Duration::from_millis(100);
const MAX_OPEN: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct OutlivedCall {
    /// The last action of each call that looks open, since its result may be logged after the time that it gives.
    last: BTreeMap<u64, Event>,
    /// The same, of the actions that are not ordinary.
    #[serde(default)]
    last_notable: BTreeMap<u64, Event>,
}

impl Check for OutlivedCall {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Some(call) = scene.calls.first().map(|call| call.borrow()) else { return };
        let is_routine = scene.judged.is_none_or(|it| it.is_routine)
            && !matches!(event.detail, Detail::Escape(_));
        match &event.detail {
            Detail::Result { .. } => {
                found.extend(
                    self.last.remove(&call.number).and_then(|last| judge(&last, scene, true)),
                );
                found.extend(
                    self.last_notable
                        .remove(&call.number)
                        .and_then(|last| judge(&last, scene, false)),
                );
            }
            Detail::Call { .. } | Detail::Exit(_) | Detail::Key(_) => {}
            _ if event.plumbing || call.denied => {}
            _ if call.ended.is_some() => found.extend(judge(event, scene, is_routine)),
            detail if is_action(detail) => {
                let last = if is_routine { &mut self.last } else { &mut self.last_notable };
                if last.len() >= MAX_OPEN {
                    last.pop_first();
                }
                last.insert(call.number, event.clone());
            }
            _ => {}
        }
    }
}

fn is_action(detail: &Detail) -> bool {
    detail.is_effect() || matches!(detail, Detail::Exec(_))
}

fn judge(event: &Event, scene: &Scene, is_routine: bool) -> Option<Finding> {
    let mut ends = scene.calls.iter().map(|call| call.borrow().ended);
    let ended =
        ends.try_fold(crate::model::Time::default(), |latest, ended| Some(latest.max(ended?)))?;
    let after = Some(event.time.since(ended)).filter(|after| *after > GRACE)?;
    let was_asked = scene.calls.iter().all(|call| call.borrow().background);
    let serving = scene.lineage.and_then(|lineage| lineage.serving.as_ref());
    let is_helper = serving.is_some_and(Serving::is_kept_helper);
    if is_helper && !is_action(&event.detail) {
        return None;
    }
    let summary = format!(
        "{:.1} s after {} ended, {} {}{}; {}.",
        after.as_secs_f64(),
        words::calls(event, scene),
        // The exec of a script is told by its program, and not as the script starting itself.
        if matches!(event.detail, Detail::Exec(_)) {
            words::program(event)
        } else {
            words::script_or_program(event, scene)
        },
        words::predicate(event),
        if was_asked { " in the background, as asked" } else { "" },
        words::outcome(event),
    );
    let key = format!("{} {}", scene.calls_key(), words::outcome(event));
    let finding = Finding::warning(Rule::OutlivedCall, event, key, summary);
    // A read is enough for an alert, but each program's libraries would swamp the count and the evidence.
    Some(
        Finding { count: if is_action(&event.detail) { finding.count } else { 0 }, ..finding }
            .harmless_if(was_asked || is_helper || is_routine),
    )
}
