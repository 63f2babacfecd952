//! Applies the policy to findings, and folds repeats into one alert.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{accepting::Accepted, rules::Finding};
use crate::{
    model::{
        Alert, ApprovalState, Detail, EffectIntent, Event, Output, Rule, SCHEMA, SandboxInfo,
        Severity, Time, Verdict, Workload,
    },
    policy::Policy,
};

const MAX_EVIDENCE: usize = 8;
/// Past this many alerts of one rule and severity, further findings are all counted under one more.
pub const MAX_PER_RULE: usize = 256;
/// An alert whose count has grown is written again no more often than this.
const UPDATE_EVERY: Duration = Duration::from_secs(5);
/// Findings past [`MAX_PER_RULE`] can't be told from repeats, so they get a response no more often than this.
const RESPOND_EVERY: Duration = Duration::from_secs(1);
/// More alerts than one monitor can raise.
const NUMBER_GAP: u64 = 100_000;
/// A routine checkpoint keeps all the evidence of this many alerts, and the first event of the others.
const SAVED_WHOLE: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct SavedAlerts {
    /// In the order raised, each with its key.
    all: Vec<(String, Alert)>,
    grown: Vec<(usize, Time)>,
    number: u64,
    #[serde(default)]
    accepted: BTreeSet<Accepted>,
}

#[derive(Default)]
pub struct Alerts {
    sandbox: SandboxInfo,
    /// In the order raised, each with its key.
    all: Vec<(String, Alert)>,
    by_key: BTreeMap<(Rule, Severity), BTreeMap<String, usize>>,
    /// Alerts that have grown since they were written, each with when it is due.
    grown: BTreeMap<usize, Time>,
    /// The number in the latest alert's id.
    number: u64,
    /// When each rule last had a response.
    responded: BTreeMap<Rule, Time>,
    accepted: BTreeSet<Accepted>,
}

impl Alerts {
    pub fn new(sandbox: SandboxInfo) -> Self {
        Self { sandbox, ..Self::default() }
    }

    pub fn set_workload(&mut self, workload: &Arc<Workload>) {
        self.sandbox.workload = workload.clone();
        for (_, alert) in &mut self.all {
            alert.workload = workload.clone();
        }
    }

    pub fn save(&self, is_whole: bool) -> SavedAlerts {
        let mut all = self.all.clone();
        let older = if is_whole { 0 } else { all.len().saturating_sub(SAVED_WHOLE) };
        all[..older].iter_mut().for_each(|(_, alert)| alert.evidence.truncate(1));
        let grown = self.grown.iter().map(|(index, due)| (*index, *due)).collect();
        SavedAlerts { all, grown, number: self.number, accepted: self.accepted.clone() }
    }

    pub fn restore(&mut self, saved: SavedAlerts) {
        *self =
            Self { all: saved.all, accepted: saved.accepted, ..Self::new(self.sandbox.clone()) };
        for (index, (key, alert)) in self.all.iter().enumerate() {
            self.by_key.entry((alert.rule, alert.severity)).or_default().insert(key.clone(), index);
        }
        self.grown = saved.grown.into_iter().filter(|(index, _)| *index < self.all.len()).collect();
        // An id that was given out after the checkpoint must not come to mean another alert.
        self.number = saved.number + NUMBER_GAP;
    }

    pub fn find(&self, id: &str) -> Option<&Alert> {
        self.all.iter().map(|(_, alert)| alert).find(|it| it.id == id)
    }

    /// From now on, the acts in an alert's evidence do not count for its rule. Any other act raises a new alert.
    pub fn accept(&mut self, id: &str) {
        let Some((key, alert)) = self.all.iter_mut().find(|(_, it)| it.id == id) else { return };
        self.accepted.extend(Accepted::all_of(alert));
        self.by_key.entry((alert.rule, alert.severity)).or_default().remove(key);
        // So that it takes no finding after a restart either.
        *key = format!("accepted {id}");
    }

    fn is_accepted(&self, rule: Rule, event: &Event) -> bool {
        !self.accepted.is_empty()
            && Accepted::of(rule, event).is_some_and(|it| self.accepted.contains(&it))
    }

    pub fn skip_to(&mut self, number: u64) {
        self.number = self.number.max(number);
    }

    /// The responses so far have been undone.
    pub fn rearm(&mut self) {
        self.responded.clear();
    }

    fn respond(&mut self, rule: Rule, time: Time, policy: &Policy, out: &mut Vec<Output>) {
        if let Some(action) = policy.response(rule) {
            self.responded.insert(rule, time);
            out.push(Output::Respond { action, by: rule.name().into() });
        }
    }

    pub fn has_updates(&self) -> bool {
        !self.grown.is_empty()
    }

    pub fn raise(&mut self, finding: Finding, policy: &Policy, out: &mut Vec<Output>) {
        let Finding { rule, time, mut key, mut summary, count, event, chain, attack, .. } = finding;
        if event
            .as_ref()
            .is_some_and(|event| policy.excepts(rule, event) || self.is_accepted(rule, event))
        {
            return;
        }
        // The policy sets a rule's severity, but what the rule itself found harmless stays `info`.
        let severity = policy
            .severity(rule)
            .filter(|_| finding.severity > Severity::Info)
            .unwrap_or(finding.severity);
        let keys = self.by_key.entry((rule, severity)).or_default();
        let overflows = keys.len() >= MAX_PER_RULE && !keys.contains_key(&key);
        let is_request = event.as_ref().is_some_and(is_request);
        if overflows {
            key = String::new();
            let which = if is_request { "the latest being" } else { "starting with" };
            summary =
                format!("Further findings of this rule are all counted here, {which}: {summary}");
        }
        if let Some(&index) = keys.get(&key) {
            let is_due = self.responded.get(&rule).is_none_or(|last| time >= *last + RESPOND_EVERY);
            if overflows && is_due && severity > Severity::Info {
                self.respond(rule, time, policy, out);
            }
            let (_, alert) = &mut self.all[index];
            let is_headline = !overflows && event.as_ref().is_some_and(|it| outweighs(it, alert));
            if count == 0 && !is_headline {
                return;
            }
            alert.count += count;
            if is_request && let Some(event) = event {
                // Each request must reach a person. To a sink, a new time makes a new alert.
                (alert.time, alert.summary) = (time.max(Time(alert.time.0 + 1)), summary);
                (alert.session, alert.call) = (event.session.clone(), event.call.clone());
                alert.evidence = vec![event];
                out.push(Output::Alert(alert.clone()));
                return;
            }
            // The new summary of a mass delete counts all the findings so far.
            if is_headline || rule == Rule::MassDelete && !overflows {
                alert.summary = summary;
            }
            if is_headline {
                alert.evidence.truncate(MAX_EVIDENCE - 1);
            }
            if alert.evidence.len() < MAX_EVIDENCE {
                alert.evidence.extend(event.map(Event::into_evidence));
            }
            self.grown.entry(index).or_insert(time + UPDATE_EVERY);
            return;
        }
        keys.insert(key.clone(), self.all.len());
        self.number += 1;
        let alert = Alert {
            schema: SCHEMA,
            id: format!("{}-a{}", self.sandbox.id, self.number),
            time,
            rule,
            severity,
            summary,
            attack: if attack.is_empty() {
                rule.attack().iter().map(|it| (*it).into()).collect()
            } else {
                attack
            },
            node: self.sandbox.node.clone(),
            sandbox: self.sandbox.name.clone(),
            workload: self.sandbox.workload.clone(),
            blocked: rule == Rule::LimitReached
                || event.as_ref().is_some_and(|event| match &event.detail {
                    Detail::Decision(it) => {
                        matches!(it.standing, ApprovalState::Held | ApprovalState::Denied)
                    }
                    Detail::Revert(it) => it.error.is_none(),
                    detail => detail.verdict() == Some(Verdict::Denied),
                }),
            session: event.as_ref().and_then(|event| event.session.clone()),
            call: event.as_ref().and_then(|event| event.call.clone()),
            candidates: event.as_ref().map(|event| event.candidates.clone()).unwrap_or_default(),
            count: count.max(1),
            evidence: chain
                .into_iter()
                .take(MAX_EVIDENCE - 1)
                .chain(event)
                .map(Event::into_evidence)
                .collect(),
        };
        out.push(Output::Alert(alert.clone()));
        self.all.push((key, alert));
        if severity > Severity::Info {
            self.respond(rule, time, policy, out);
        }
    }

    /// Writes the grown alerts that are due by `now`; with no time, all of them.
    pub fn flush(&mut self, now: Option<Time>, out: &mut Vec<Output>) {
        self.grown.retain(|index, due| {
            let is_due = now.is_none_or(|now| now >= *due);
            if is_due {
                out.push(Output::Alert(self.all[*index].1.clone()));
            }
            !is_due
        });
    }
}

/// Whether an event says more than all of an alert's evidence, for the rules whose alerts gather unlike events.
fn outweighs(event: &Event, alert: &Alert) -> bool {
    let weight = |it: &Event| {
        (
            it.intent == Some(EffectIntent::Hidden),
            it.detail.is_effect(),
            matches!(it.detail, Detail::Exec(_)),
        )
    };
    matches!(alert.rule, Rule::OutlivedCall | Rule::DeniedCallRan)
        && alert.evidence.iter().all(|it| weight(event) > weight(it))
}

fn is_request(event: &Event) -> bool {
    matches!(&event.detail, Detail::Decision(it) if it.note.request.is_some())
}
