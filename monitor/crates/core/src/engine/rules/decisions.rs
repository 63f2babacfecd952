//! A call is denied, or waits for a person.

use std::fmt::Write;

use super::{Check, Finding, Scene};
use crate::{
    engine::calls::Known,
    model::{ApprovalState, Decided, Detail, Event, HoldRequest, Rule, gains, text::printable},
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Decisions;

impl Check for Decisions {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Detail::Decision(decided) = &event.detail else { return };
        if decided.unasked && decided.standing == ApprovalState::Denied {
            return found.push(blocked(event, decided, scene));
        }
        let [call] = scene.calls else { return };
        let call = call.borrow();
        let (name, reason) =
            (call.describe(), printable(decided.reason.trim_end_matches('.'), 500));
        let told = |outcome| format!("The {name} {outcome}: {reason}.");
        let (rule, summary) = match (decided.standing, &decided.note.request) {
            (ApprovalState::Held, Some(it)) => (Rule::ApprovalNeeded, question(&call, decided, it)),
            (ApprovalState::Denied, _) => (Rule::CallDenied, told("was denied")),
            (ApprovalState::WouldDeny, _) => (Rule::CallDenied, told("would have been denied")),
            (ApprovalState::WouldAsk, _) => (Rule::ApprovalNeeded, told("would have been held")),
            _ => return,
        };
        // Nobody has anything to answer.
        let is_harmless = decided.standing == ApprovalState::WouldAsk;
        let finding = Finding::warning(rule, event, scene.calls_key(), summary);
        found.push(finding.harmless_if(is_harmless));
    }
}

/// For a command that was killed at its exec.
fn blocked(event: &Event, decided: &Decided, scene: &Scene) -> Finding {
    let reason = printable(decided.reason.trim_end_matches('.'), 500);
    let (name, key) = match scene.calls {
        [call] => (format!("The {}", call.borrow().describe()), scene.calls_key()),
        _ => ("A command that the harness has not logged".into(), reason.clone()),
    };
    let summary = format!(
        "{name} was blocked before it ran: {reason}. The harness did not ask sandwatch about it, so the model was not \
         told why and nobody could approve it; check that the harness runs the hook."
    );
    Finding::warning(Rule::CallDenied, event, key, summary)
}

/// How to answer comes before the sandbox's text, so that no sink cuts it off.
fn question(call: &Known, decided: &Decided, request: &HoldRequest) -> String {
    const SHOWN: usize = 1000;
    let HoldRequest { id, subject, so_far, earlier, .. } = request;
    let tool = printable(&call.tool, 80);
    let mut text = format!(
        "A call of {tool} waits for `sandwatch approve {id}` or `sandwatch deny {id}`. \
         It would gain {}.",
        gains(&decided.egress)
    );
    if !decided.withheld.is_empty() {
        let _ = write!(text, " It will not gain {}.", printable(&decided.withheld, 500));
    }
    if request.partial || subject.chars().count() > SHOWN {
        text += " Parts of it are redacted or cut here: read it whole with `sandwatch approve`.";
    }
    let (subject, so_far, earlier) =
        (printable(subject, SHOWN), printable(so_far, SHOWN), printable(earlier, SHOWN));
    let _ = write!(text, " It is: {subject} · This session: {so_far}. · Earlier runs: {earlier}.");
    text
}
