//! Applies the policy to findings, and folds repeats into one alert.

use std::{collections::BTreeMap, time::Duration};

use super::rules::Finding;
use crate::{
    model::{Alert, Detail, Event, Output, Rule, SCHEMA, SandboxInfo, Severity, Time, Verdict},
    policy::Policy,
};

const MOST_EVIDENCE: usize = 8;
/// Of an argv in evidence. The event itself has all of it.
const MOST_ARGV_BYTES: usize = 2048;
/// Past this many alerts of one rule and severity, further findings are all counted under one more.
const MOST_PER_RULE: usize = 256;
/// An alert whose count has grown is written again no more often than this.
const UPDATE_EVERY: Duration = Duration::from_secs(5);

pub struct Alerts {
    sandbox: SandboxInfo,
    /// In the order raised.
    all: Vec<Alert>,
    by_key: BTreeMap<(Rule, Severity), BTreeMap<String, usize>>,
    /// Alerts that have grown since they were written, each with when it is due.
    grown: BTreeMap<usize, Time>,
}

impl Alerts {
    pub fn new(sandbox: SandboxInfo) -> Self {
        Self { sandbox, all: Vec::new(), by_key: BTreeMap::new(), grown: BTreeMap::new() }
    }

    pub fn has_updates(&self) -> bool {
        !self.grown.is_empty()
    }

    pub fn raise(&mut self, finding: Finding, policy: &Policy, out: &mut Vec<Output>) {
        let Finding { rule, time, mut key, mut summary, count, event, .. } = finding;
        if event.as_ref().is_some_and(|event| policy.excepts(rule, event)) {
            return;
        }
        // The policy sets a rule's severity, but what the rule itself found harmless stays `info`.
        let severity = policy
            .severity(rule)
            .filter(|_| finding.severity > Severity::Info)
            .unwrap_or(finding.severity);
        let keys = self.by_key.entry((rule, severity)).or_default();
        if keys.len() >= MOST_PER_RULE && !keys.contains_key(&key) {
            key = String::new();
            summary = format!(
                "Further findings of this rule are all counted here, starting with: {summary}"
            );
        }
        if let Some(&index) = keys.get(&key) {
            if count == 0 {
                return;
            }
            let alert = &mut self.all[index];
            alert.count += count;
            if alert.evidence.len() < MOST_EVIDENCE {
                alert.evidence.extend(event.map(shorten));
            }
            self.grown.entry(index).or_insert(time + UPDATE_EVERY);
            return;
        }
        keys.insert(key, self.all.len());
        let alert = Alert {
            schema: SCHEMA,
            id: format!("{}-a{}", self.sandbox.id, self.all.len() + 1),
            time,
            rule,
            severity,
            summary,
            node: self.sandbox.node.clone(),
            sandbox: self.sandbox.name.clone(),
            workload: self.sandbox.workload.clone(),
            blocked: event
                .as_ref()
                .is_some_and(|event| event.detail.verdict() == Some(Verdict::Denied)),
            session: event.as_ref().and_then(|event| event.session.clone()),
            call: event.as_ref().and_then(|event| event.call.clone()),
            candidates: event.as_ref().map(|event| event.candidates.clone()).unwrap_or_default(),
            count: count.max(1),
            evidence: event.map(shorten).into_iter().collect(),
        };
        out.push(Output::Alert(alert.clone()));
        self.all.push(alert);
    }

    /// Writes the grown alerts that are due by `now`; with no time, all of them.
    pub fn flush(&mut self, now: Option<Time>, out: &mut Vec<Output>) {
        self.grown.retain(|index, due| {
            let is_due = now.is_none_or(|now| now >= *due);
            if is_due {
                out.push(Output::Alert(self.all[*index].clone()));
            }
            !is_due
        });
    }
}

fn shorten(mut event: Event) -> Event {
    if let Detail::Exec(exec) = &mut event.detail {
        let mut room = MOST_ARGV_BYTES;
        exec.argv.retain_mut(|word| {
            let (has_room, end) = (room > 0, word.floor_char_boundary(room));
            event.truncated |= !has_room || end < word.len();
            room = room.saturating_sub(word.len() + 1);
            word.truncate(end);
            word.shrink_to_fit();
            has_room
        });
        exec.argv.shrink_to_fit();
    }
    event
}
