//! A connection was denied, or would be.

use super::{Check, Finding, Scene, words};
use crate::model::{Detail, Event, Origin, Rule, Verdict};

pub struct EgressDenied;

impl Check for EgressDenied {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Detail::Connect(connect) = &event.detail else { return };
        let outcome = match connect.verdict {
            Verdict::Allowed => return,
            Verdict::Denied => "it was blocked",
            Verdict::WouldDeny => "it was not blocked, as the policy only audits",
        };
        let (peer, program) = (words::shown(&connect.peer()), words::program(event));
        let is_harness = event.origin == Some(Origin::Harness)
            && scene.lineage.is_some_and(|it| {
                it.harness.as_ref().is_none_or(|harness| harness.process == it.root)
            });
        let list = if is_harness { "[harness] egress" } else { "[egress] allow" };
        let summary = format!(
            "{program}, run for {}, tried to reach {peer} over {}, which the policy does not allow; {outcome} \
             (to allow it: {list} = [\"{peer}\"]).",
            words::owner(event, scene),
            connect.proto,
        );
        found.push(Finding::warning(
            Rule::EgressDenied,
            event,
            format!("{} {program} {peer}", scene.calls_key()),
            summary,
        ));
    }
}
