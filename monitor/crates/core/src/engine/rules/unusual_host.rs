//! A script reaches a host that the project's earlier sessions never did.

use super::{Check, Finding, Scene, words};
use crate::model::{Detail, EffectIntent, Event, Rule, Verdict};

/// With fewer earlier sessions than this, every host is new.
const MIN_SESSIONS: u64 = 3;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct UnusualHost;

impl Check for UnusualHost {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let (Detail::Connect(connect), Some(EffectIntent::Hidden)) = (&event.detail, event.intent)
        else {
            return;
        };
        let Some(host) = connect.outside_host() else { return };
        let usual = &scene.source.usual_hosts;
        // One that the policy does not allow is `egress_denied`.
        if usual.sessions < MIN_SESSIONS
            || connect.verdict != Verdict::Allowed
            || usual.hosts.contains(host)
            || scene.policy.names_host(connect.address(), connect.domain.as_deref())
        {
            return;
        }
        let summary = format!(
            "{} connected to {}, which none of this project's {} earlier sessions did, for {}; it was not blocked.",
            words::actor(event, scene),
            words::shown(&connect.peer()),
            usual.sessions,
            words::calls(event, scene),
        );
        found.push(Finding::warning(Rule::UnusualHost, event, host.into(), summary));
    }
}
