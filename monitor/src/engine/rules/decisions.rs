//! A call is denied, or waits for a person.

use std::fmt::Write;

use super::{Check, Finding, Scene};
use crate::{
    engine::calls::Known,
    model::{Decided, Detail, Event, HoldRequest, Rule, Standing, gains, text::printable},
};

pub struct Decisions;

impl Check for Decisions {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let (Detail::Decision(decided), [call]) = (&event.detail, scene.calls) else { return };
        let call = call.borrow();
        let (name, reason) =
            (call.describe(), printable(decided.reason.trim_end_matches('.'), 500));
        let (rule, summary) = match (decided.standing, &decided.note.request) {
            (Standing::Held, Some(request)) => {
                (Rule::ApprovalNeeded, question(&call, decided, request))
            }
            (Standing::Denied, _) => {
                (Rule::CallDenied, format!("The {name} was denied: {reason}."))
            }
            (Standing::WouldDeny, _) => {
                (Rule::CallDenied, format!("The {name} would have been denied: {reason}."))
            }
            (Standing::WouldAsk, _) => {
                (Rule::ApprovalNeeded, format!("The {name} would have been held: {reason}."))
            }
            _ => return,
        };
        // Nobody has anything to answer.
        let is_harmless = decided.standing == Standing::WouldAsk;
        let finding = Finding::warning(rule, event, scene.calls_key(), summary);
        found.push(finding.harmless_if(is_harmless));
    }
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
    if request.partial || subject.chars().count() > SHOWN {
        text += " Parts of it are redacted or cut here: read it whole with `sandwatch approve`.";
    }
    let (subject, so_far, earlier) =
        (printable(subject, SHOWN), printable(so_far, SHOWN), printable(earlier, SHOWN));
    let _ = write!(text, " It is: {subject} · This session: {so_far}. · Earlier runs: {earlier}.");
    text
}
