//! An effect is on a built-in list, as for `persistence` and `nested_agent`, or matches a `[[detect]]` rule of the policy.

use super::{Check, Finding, Scene, words};
use crate::{
    engine::intent::{AgentFile, Judged, Zone},
    model::{Detail, EffectIntent, Event, Rule, Severity, Verdict},
    policy::detect::Detection,
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Listed;

impl Check for Listed {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Some(judged) = scene.judged else { return };
        for Detection { rule, severity, reason, attack, line, .. } in
            judged.detected.iter().copied()
        {
            let reason = if reason.is_empty() {
                format!("matches {}", scene.policy.lines.in_policy(*line))
            } else {
                words::shown(reason)
            };
            let finding = finding(*rule, &reason, event, scene, judged);
            found.push(Finding { severity: *severity, attack: attack.clone(), ..finding });
        }
        found.extend(built_in(event, scene, judged));
    }
}

fn built_in(event: &Event, scene: &Scene, judged: &Judged) -> Option<Finding> {
    // The jail and `log_tampering` tell of what they refuse or guard.
    let is_told = matches!(&event.detail, Detail::File(it) if it.verdict == Verdict::Denied || it.guarded.is_some());
    if judged.intent == EffectIntent::Ordinary || is_told || scene.is_runtime {
        return None;
    }
    let (rule, reason) = match judged.listed {
        Some(it) => (it.rule, it.reason.as_str()),
        None if judged.is_agent => (Rule::NestedAgent, "is an agent's command line"),
        None => (Rule::Persistence, judged.agent_file.map(|_| "later agent sessions obey")?),
    };
    let is_expected = match rule {
        Rule::Persistence if matches!(event.detail, Detail::File(_)) => {
            judged.agent_file == Some(AgentFile::Memory)
                || judged.place.as_ref().is_some_and(|it| it.0 == Zone::Project)
        }
        rule => matches!(rule, Rule::NestedAgent | Rule::UndeclaredEffect),
    };
    let mut finding = finding(rule, reason, event, scene, judged);
    if let Some(listed) = judged.listed {
        (finding.severity, finding.attack) = (listed.severity, listed.attack.clone());
    }
    if is_expected && judged.intent == EffectIntent::Named {
        // Nothing needs undoing, so the files of one call are one alert.
        (finding.severity, finding.key) =
            (Severity::Info, format!("{} {reason}", scene.calls_key()));
    }
    Some(finding)
}

/// Each path or peer is an alert of its own, since each needs its own remedy.
fn finding(rule: Rule, reason: &str, event: &Event, scene: &Scene, judged: &Judged) -> Finding {
    let (actor, outcome) = (words::actor(event, scene), words::outcome(event));
    let action = match (&event.detail, &judged.place) {
        (Detail::File(file), Some((_, path))) => {
            format!("{actor} {} {}", words::verb(file, path), words::place(path))
        }
        (Detail::Exec(_), _) => words::start(event, scene),
        _ => format!("{actor} {}", words::predicate(event)),
    };
    let subject = match (&event.detail, &judged.place) {
        (Detail::File(_), Some((_, path))) => path.absolute.clone(),
        _ => action.clone(),
    };
    let summary =
        format!("{action}, which {reason}, for {}; {outcome}.", words::calls(event, scene));
    Finding::warning(rule, event, format!("{} {subject} {outcome}", scene.calls_key()), summary)
}
