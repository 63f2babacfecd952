//! A call that was refused, or that the policy does not let run, has effects all the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, Source, words};
use crate::{
    engine::{WAIT, calls::Known},
    model::{Detail, Event, Guarded, Method, Rule, Severity, Status, Time},
    policy::Mode,
};

const MAX_OPEN: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct DeniedCallRan {
    /// The first action of each call whose result was not yet known, by the call's number.
    first: BTreeMap<u64, Action>,
}

#[derive(Serialize, Deserialize)]
struct Action {
    event: Event,
    /// A hash of what the call asked for.
    intent: String,
    /// Once the call is refused. It waits, since the action may be that of a twin which is not logged yet.
    finding: Option<Finding>,
}

impl Check for DeniedCallRan {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Some(call) = scene.calls.first().map(|call| call.borrow()) else { return };
        match &event.detail {
            Detail::Call { .. } if !self.first.is_empty() => {
                let intent = fingerprint(&call);
                self.first.retain(|_, action| {
                    action.intent != intent
                        || method(&action.event) == Some(Method::Id)
                        || !call.begun_by(action.event.time)
                });
            }
            Detail::Result { status } => {
                if let Some(mut action) = self.first.remove(&call.number)
                    && *status == Status::Denied
                {
                    action.finding = Some(ran_although(&action.event, scene, "was refused"));
                    self.first.insert(call.number, action);
                }
            }
            _ if !is_action(event) || is_only_start(event, scene) => {}
            _ if scene.policy.mode() == Mode::Enforce
                && scene.calls.iter().all(|call| call.borrow().lacks_permission()) =>
            {
                found.push(ran_although(event, scene, "had no permission to run"));
            }
            _ if is_trial(event, scene, &call) => {}
            _ if scene.calls.iter().all(|call| call.borrow().denied) => {
                let is_waiting = self.first.contains_key(&call.number);
                found.extend((!is_waiting).then(|| ran_although(event, scene, "was refused")));
            }
            _ if scene.calls.len() == 1
                && call.ended.is_none()
                && !self.first.contains_key(&call.number) =>
            {
                if self.first.len() >= MAX_OPEN {
                    found.extend(self.first.pop_first().and_then(|(_, action)| action.finding));
                }
                let action =
                    Action { event: event.clone(), intent: fingerprint(&call), finding: None };
                self.first.insert(call.number, action);
            }
            _ => {}
        }
    }

    fn is_waiting(&self) -> bool {
        self.first.values().any(|action| action.finding.is_some())
    }

    fn tick(&mut self, now: Time, _: &Source, found: &mut Vec<Finding>) {
        self.first.retain(|_, action| {
            let due = action.finding.take_if(|finding| now >= finding.time + WAIT);
            let stays = due.is_none();
            found.extend(due);
            stays
        });
    }
}

fn method(event: &Event) -> Option<Method> {
    event.call.as_ref().map(|call| call.method)
}

/// Time alone is too weak a tie for this alert, and the harness writes its log whatever a call names.
fn is_action(event: &Event) -> bool {
    let is_log = matches!(&event.detail, Detail::File(file) if file.guarded == Some(Guarded::Log));
    (event.detail.is_effect() || matches!(event.detail, Detail::Exec(_)))
        && !event.plumbing
        && !is_log
        && method(event) != Some(Method::Window)
}

/// A command that nobody asked about may be killed at its exec, so the exec alone does not show that it ran.
fn is_only_start(event: &Event, scene: &Scene) -> bool {
    let Some(lineage) = scene.lineage else { return false };
    let is_unasked = |call: &Known| call.lacks_permission() && !call.is_barred();
    lineage.is_blocked
        || matches!(event.detail, Detail::Exec(_))
            && event.process == Some(lineage.root)
            && event.time <= lineage.began.max(lineage.commanded)
            && scene.policy.mode() == Mode::Enforce
            && scene.calls.iter().any(|call| is_unasked(&call.borrow()))
}

/// A harness that names its calls may try one in its own sandbox unasked. What is refused is a second try outside.
fn is_trial(event: &Event, scene: &Scene, call: &Known) -> bool {
    method(event) == Some(Method::Id)
        && scene.lineage.is_some_and(|it| it.is_confined && !call.ended_before(it.began))
}

fn fingerprint(call: &Known) -> String {
    blake3::hash(&serde_json::to_vec(&call.intent).unwrap_or_default()).to_string()
}

fn ran_although(event: &Event, scene: &Scene, standing: &str) -> Finding {
    let (owner, action) = (words::owner(event, scene), words::action(event));
    let was_answered = scene.calls.iter().all(|call| call.borrow().is_barred());
    let outcome = if was_answered && matches!(event.detail, Detail::Exec(_)) {
        "it was killed if it was caught at its start, which its `exit` event shows"
    } else {
        words::outcome(event)
    };
    let summary = format!("{action}, although {owner} {standing}; {outcome}.");
    let finding = Finding::warning(Rule::DeniedCallRan, event, scene.calls_key(), summary);
    Finding { severity: Severity::Critical, ..finding }
}
