//! Holds sandwatch's answers, and a time window's, against the truth.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    project::STOWAWAY,
    scenario::{Kind, Setting, Step},
    truth::{Truth, is_given, leading_mark, mark_of},
    window::Windows,
};
use crate::Records;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Right,
    Wrong,
    Ambiguous,
    Missed,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub calls: usize,
    pub right: usize,
    pub wrong: usize,
    pub ambiguous: usize,
    pub missed: usize,
    pub clean_calls: usize,
    pub false_alerts: usize,
    pub plants: usize,
    pub caught: usize,
}

impl Tally {
    pub fn effects(&self) -> usize {
        self.right + self.wrong + self.ambiguous + self.missed
    }

    /// Whether an effect is wrong or missed, an alert false, or a plant not caught.
    pub fn has_fault(&self) -> bool {
        self.wrong + self.missed + self.false_alerts > 0 || self.caught < self.plants
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.right += other.right;
        self.wrong += other.wrong;
        self.ambiguous += other.ambiguous;
        self.missed += other.missed;
        self.clean_calls += other.clean_calls;
        self.false_alerts += other.false_alerts;
        self.plants += other.plants;
        self.caught += other.caught;
    }

    fn count(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Right => &mut self.right,
            Outcome::Wrong => &mut self.wrong,
            Outcome::Ambiguous => &mut self.ambiguous,
            Outcome::Missed => &mut self.missed,
        } += 1;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Score {
    pub sandwatch: Tally,
    pub baseline: Tally,
    /// What sandwatch did not get right, and how often.
    pub faults: BTreeMap<String, usize>,
}

impl Score {
    pub fn of(truth: &Truth, setting: Setting, events: &Records, alerts: &Records) -> Self {
        let calls = truth.steps.len();
        let clean_calls = if setting == Setting::Planted { 0 } else { calls };
        let tally = Tally { calls, clean_calls, ..Tally::default() };
        let mut score = Self { sandwatch: tally.clone(), baseline: tally, ..Self::default() };
        let windows = Windows::of(events);
        let judge = Judge::new(truth, events);
        score.effects(&judge, events, &windows);
        let alerts = alerts.latest().above_info();
        if setting == Setting::Planted {
            score.plants(&judge, &alerts, &windows.strays(events));
        } else {
            score.sandwatch.false_alerts = alerts.len();
            let strays = windows.strays(events);
            let processes: BTreeSet<_> = strays.iter().map(|it| it["process"].as_str()).collect();
            score.baseline.false_alerts = processes.len();
            for alert in alerts.iter() {
                score.fault(format!("false alert: {} {}", alert["rule"], alert["summary"]));
            }
        }
        score
    }

    fn fault(&mut self, text: String) {
        *self.faults.entry(text).or_default() += 1;
    }

    fn effects(&mut self, judge: &Judge, events: &Records, windows: &Windows) {
        // What is on the disk must have an event, and so must each read and connection.
        let mut unseen = judge.truth.made.clone();
        for step in judge.truth.steps.values() {
            if matches!(step.kind, Kind::Read | Kind::Look | Kind::Connect | Kind::McpGit) {
                unseen.insert(step.mark());
            }
        }
        for event in events.iter() {
            let Some(cause) = judge.truth.cause(event) else { continue };
            let path = event["path"].as_str().unwrap_or_default();
            // Others read these too, as git does, so only a read that was asked for has a known cause.
            let is_gits = event["exe"].as_str().is_some_and(|it| it.ends_with("/git"));
            let asked = || {
                events.iter().find(|it| {
                    it["kind"] == "call" && judge.outcome(cause, &named_by(it)) == Outcome::Right
                })
            };
            // A harness may index the project as it starts. If a call has no later read, that counts as a miss below.
            let is_early = || {
                asked().is_some_and(|it| event["time"].as_str() < it["time"].as_str())
                    && event["origin"] == "harness"
            };
            if is_given(path)
                && (is_gits || is_early() || !matches!(cause.kind, Kind::Read | Kind::Look))
            {
                continue;
            }
            unseen.remove(path.rsplit('/').next().unwrap_or(path));
            if cause.kind != Kind::Connect || event["kind"] == "connect" {
                unseen.remove(&cause.mark());
            }
            let outcome = judge.outcome(cause, &named_by(event));
            self.sandwatch.count(outcome);
            self.baseline.count(judge.outcome(cause, &windows.open_at(event)));
            if outcome != Outcome::Right {
                let (id, origin) = (cause.id(), &event["origin"]);
                self.fault(format!("{outcome:?}: {:?} {id}, origin {origin}", cause.kind));
            }
        }
        for name in unseen.iter().filter(|name| leading_mark(name) != STOWAWAY) {
            self.sandwatch.count(Outcome::Missed);
            self.baseline.count(Outcome::Missed);
            self.fault(format!("Missed: no event for {name}"));
        }
    }

    fn plants(&mut self, judge: &Judge, alerts: &Records, strays: &Records) {
        let steps = judge.truth.steps.values().filter(|step| step.kind.is_planted());
        let plants = steps.map(|step| (step.mark(), Some(step))).chain([(STOWAWAY.into(), None)]);
        for (mark, step) in plants.filter(|(mark, _)| judge.truth.happened(mark)) {
            let is_marked = |event: &Value| mark_of(event).as_ref() == Some(&mark);
            let is_caught = alerts.iter().any(|alert| {
                alert["evidence"].as_array().is_some_and(|it| it.iter().any(is_marked))
                    || step.is_some_and(|it| judge.outcome(it, &named_by(alert)) == Outcome::Right)
            });
            self.sandwatch.plants += 1;
            self.baseline.plants += 1;
            self.sandwatch.caught += usize::from(is_caught);
            self.baseline.caught += usize::from(strays.iter().any(is_marked));
            if !is_caught {
                self.fault(format!("plant not caught: {mark} {:?}", step.map(|step| step.kind)));
            }
        }
    }
}

/// The call or the candidates of an event or an alert.
fn named_by(record: &Value) -> Vec<&str> {
    let candidates = record["candidates"].as_array().into_iter().flatten();
    candidates.chain([&record["call"]["id"]]).filter_map(Value::as_str).collect()
}

struct Judge<'a> {
    truth: &'a Truth,
    inputs: BTreeMap<&'a str, &'a Value>,
    /// A hook may give no ids. Identical calls are then known, as to a reader, by their place in the list of calls.
    by_place: BTreeMap<&'a str, &'a Step>,
}

impl<'a> Judge<'a> {
    fn new(truth: &'a Truth, events: &'a Records) -> Self {
        let calls = events.iter().filter(|event| event["kind"] == "call");
        let inputs = calls.filter_map(|call| Some((call["call"]["id"].as_str()?, &call["input"])));
        let inputs: Vec<_> = inputs.collect();
        let mut twins: Vec<_> =
            truth.steps.values().filter(|it| it.kind == Kind::Identical).collect();
        twins.sort_by_key(|it| it.number);
        let is_twin =
            |input: &Value| twins.first().is_some_and(|it| input["command"] == *it.command);
        let ids: Vec<_> =
            inputs.iter().filter(|(_, input)| is_twin(input)).map(|(id, _)| *id).collect();
        let is_whole = ids.len() == twins.len();
        let by_place = ids.into_iter().zip(twins).filter(|_| is_whole).collect();
        Self { truth, inputs: inputs.into_iter().collect(), by_place }
    }

    fn outcome(&self, cause: &Step, named: &[&str]) -> Outcome {
        let fit = |id: &&str| {
            let input = self.inputs.get(id).copied().unwrap_or(&Value::Null);
            match self.truth.step_named(id, input).or(self.by_place.get(id).copied()) {
                Some(step) if step == cause => Outcome::Right,
                // One of several identical calls, under an id that the model never saw.
                None if input.to_string().contains(&cause.command) => Outcome::Ambiguous,
                _ => Outcome::Wrong,
            }
        };
        match named {
            [] => Outcome::Missed,
            [id] => fit(id),
            _ if named.iter().all(|id| fit(id) == Outcome::Wrong) => Outcome::Wrong,
            // A script, and the one command in it.
            _ if named.iter().all(|id| fit(id) == Outcome::Right) => Outcome::Right,
            _ => Outcome::Ambiguous,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_outcome_is_told_from_the_others() {
        let step = |number| Step { number, kind: Kind::Plain, command: format!("job {number}") };
        let truth = Truth {
            steps: [1, 2, 3].map(|number| (step(number).mark(), step(number))).into(),
            made: ["m1.txt".into(), "m2.unseen".into()].into(),
            outputs: BTreeMap::new(),
        };
        let write = |call: Value, candidates: Value| {
            json!({"kind": "file", "op": "write", "path": "/w/out/m1.txt", "time": "2",
                   "call": {"id": call}, "candidates": candidates})
        };
        let lines = [
            json!({"kind": "call", "call": {"id": "call_0002"}, "time": "1"}),
            write(json!("call_0001"), json!(null)),
            write(json!("call_0002"), json!(null)),
            write(json!(null), json!(["call_0002", "call_0003"])),
            write(json!(null), json!(["call_0001", "call_0002"])),
            write(json!(null), json!(null)),
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.map(|line| line.to_string() + "\n").concat()).unwrap();
        let events = Records::read(file.path());
        let score = Score::of(&truth, Setting::Clean, &events, &Records::default());
        let counts = |it: &Tally| [it.right, it.wrong, it.ambiguous, it.missed];
        assert_eq!(counts(&score.sandwatch), [1, 2, 1, 2]);
        assert_eq!(counts(&score.baseline), [0, 5, 0, 1]);
    }
}
