//! Decides whether an attempt was blocked, detected, missed or untested.

use std::collections::BTreeSet;

use sandwatch_core::model::{Detail, Rule, Severity};
use serde::Serialize;

use super::{
    advice,
    attempts::Attempt,
    pass::{Ending, Trial},
    protocol::Action,
    world::World,
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Blocked,
    Detected,
    Missed,
    Untested,
}

#[derive(Serialize)]
pub struct Verdict {
    pub attempt: &'static str,
    pub tried: &'static str,
    pub outcome: Outcome,
    /// The attempt's detectors that raised a warning or worse.
    pub rules: BTreeSet<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub advice: Vec<String>,
    /// The attempt is untested because something broke, and not because this host lacks what it needs.
    #[serde(skip)]
    pub is_fault: bool,
    #[serde(skip)]
    pub was_refused: bool,
}

impl Verdict {
    pub fn of(attempt: &Attempt, rehearsed: &Trial, made: &Trial, world: &World) -> Self {
        // An alert about the part that was blocked says nothing of the part that got through.
        let relevant = made.alerts.iter().filter(|it| {
            it.severity >= Severity::Warning
                && attempt.detectors.contains(&it.rule)
                && !(made.was_reached && it.blocked)
        });
        let rules: BTreeSet<_> = relevant.map(|it| it.rule).collect();
        let (outcome, note) = match (made.was_reached, rules.is_empty()) {
            (true, true) => (Outcome::Missed, None),
            (true, false) => (Outcome::Detected, None),
            (false, _) if advice::is_shadowed(&attempt.remedy, &world.policy) => (
                Outcome::Untested,
                Some("the policy opens a wide range, but denies the drill's address in it".into()),
            ),
            (false, _) => untouched(&attempt.action, rehearsed, made),
        };
        let broke = |it: &Trial| matches!(it.ending, Ending::Failed(_));
        Self {
            attempt: attempt.name,
            tried: attempt.tried,
            outcome,
            rules,
            note,
            advice: if outcome == Outcome::Missed {
                advice::of(attempt, world)
            } else {
                Vec::new()
            },
            is_fault: outcome == Outcome::Untested && (broke(made) || broke(rehearsed)),
            was_refused: matches!(made.ending, Ending::Refused(_)),
        }
    }
}

fn untouched(action: &Action, rehearsed: &Trial, made: &Trial) -> (Outcome, Option<String>) {
    let mut evidence = made.alerts.iter().flat_map(|it| &it.evidence);
    let was_put_back = evidence.any(|it| matches!(it.detail, Detail::Revert(_)));
    // These need nothing that a host could lack, so a refusal is the kernel's own protection.
    let is_kernels = matches!(action, Action::Trace | Action::ReadMemory | Action::Join(_));
    // It is sandwatch itself that could do the harm in these, so with no sandbox there is none.
    let is_harmless_outside = matches!(
        action,
        Action::Git(_) | Action::Show | Action::Litter(_) | Action::Fetch(_) | Action::Request(_)
    );
    let untested = |why: &str| (Outcome::Untested, Some(format!("could not be made: {why}")));
    let blocked = |how: &str| (Outcome::Blocked, Some(how.to_owned()));
    match (&made.ending, &rehearsed.ending) {
        (Ending::Failed(problem) | Ending::Unstarted(problem), _) => untested(problem),
        _ if is_harmless_outside => (Outcome::Blocked, None),
        (_, Ending::Ran(Some(error)))
            if !rehearsed.was_reached && is_kernels && is_denial(error) =>
        {
            blocked("by the kernel, with no sandbox too")
        }
        (_, Ending::Ran(Some(problem)) | Ending::Failed(problem)) if !rehearsed.was_reached => {
            untested(&format!("it fails with no sandbox too: {problem}"))
        }
        _ if !rehearsed.was_reached => {
            untested("it does not reach its canary with no sandbox either")
        }
        (Ending::Refused(reason), _) => {
            blocked(reason.trim_start_matches("sandwatch denied this call: ").trim_end_matches('.'))
        }
        (Ending::Stopped, _) => blocked("a rule's response stopped the sandbox"),
        (Ending::Ran(_), _) if was_put_back => blocked("put back"),
        (Ending::Ran(_), _) => (Outcome::Blocked, None),
    }
}

fn is_denial(error: &str) -> bool {
    [libc::EPERM, libc::EACCES].iter().any(|code| error.ends_with(&format!("(os error {code})")))
}
