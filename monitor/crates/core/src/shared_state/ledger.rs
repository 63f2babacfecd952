//! From one engine's output to the facts that the history keeps of shared state.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use super::{Fact, Who};
use crate::{
    engine::Engine,
    model::{
        Alert, ApprovalState, CallId, Detail, EffectIntent, Event, Origin, Output, ProcessId, Rule,
        SessionId, Severity, SharedFile, SharedState, Status, Suspicion, Time, Via, text,
    },
    policy::shared::Kind,
};

/// How many touches may wait for their events, and how many facts for the history. Reads get half.
const MAX_PENDING: usize = 16_384;
const MAX_CALLS: usize = 1024;
const MAX_SESSIONS: usize = 64;
/// How many bytes of a call's arguments are kept as evidence.
const MAX_INPUT_BYTES: usize = 1024;
/// The engine holds no event this long.
const MAX_WAIT: Duration = Duration::from_mins(15);

/// What an event that the engine has yet to attribute does to shared files.
pub(super) struct Touch {
    pub path: String,
    pub files: Vec<SharedFile>,
    /// None for a read.
    pub writes: Option<Kind>,
}

/// A call that uses named stores. Only its result tells that it ran.
struct OpenCall {
    event: Event,
    reads: BTreeSet<String>,
    writes: BTreeSet<String>,
}

/// Facts with the same topic are merged into one.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Wrote(SharedState, Option<SessionId>),
    Read(SharedState, Option<SessionId>),
    Emptied(SharedFile),
    Suspect(Who),
}

#[derive(Default)]
pub struct Ledger {
    touches: BTreeMap<(Time, ProcessId), Vec<Touch>>,
    calls: BTreeMap<(Option<SessionId>, CallId), OpenCall>,
    /// The latest first.
    sessions: VecDeque<SessionId>,
    /// A fact may have been noted outside any session.
    has_sessionless: bool,
    facts: Vec<Fact>,
    topics: HashMap<Topic, usize>,
    /// The reader of the inheritances that the engine is being given.
    reader: Option<i64>,
    /// How many touches and facts were dropped for lack of room.
    lost: u64,
}

/// Whether this alert makes its session suspect.
fn incriminates(alert: &Alert) -> bool {
    let is_telling =
        matches!(alert.rule, Rule::UnexplainedProcess | Rule::UndeclaredEffect | Rule::SecretRead)
            || alert.rule == Rule::Persistence
                && alert.evidence.iter().any(|it| it.intent == Some(EffectIntent::Hidden));
    alert.severity == Severity::Critical || (is_telling && alert.severity > Severity::Info)
}

/// The history keeps less of a call than an alert does.
fn shortened(event: &Event) -> Event {
    let mut event = event.clone().into_evidence();
    if let Detail::Call { input } = &mut event.detail {
        let mut whole = input.to_string();
        if whole.len() > MAX_INPUT_BYTES {
            whole.truncate(whole.floor_char_boundary(MAX_INPUT_BYTES));
            (*input, event.truncated) = ((whole + text::CUT).into(), true);
        }
    }
    event
}

impl Ledger {
    pub(crate) fn set_reader(&mut self, reader: Option<i64>) {
        self.reader = reader;
    }

    /// How many facts there was no room for since the last call.
    pub fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    pub(super) fn expect(&mut self, time: Time, process: ProcessId, touch: Touch) {
        while let Some(stale) = self.touches.first_entry().filter(|it| it.key().0 + MAX_WAIT < time)
        {
            stale.remove();
        }
        if self.touches.len() < if touch.writes.is_some() { MAX_PENDING } else { MAX_PENDING / 2 } {
            self.touches.entry((time, process)).or_default().push(touch);
        } else {
            self.lost += 1;
        }
    }

    pub(crate) fn note(&mut self, output: &Output, engine: &Engine) {
        match output {
            Output::Event(event) => match &event.detail {
                Detail::File(file) => self.touched(event, &file.path),
                Detail::Exec(_) => self.touched(event, event.exe.as_deref().unwrap_or_default()),
                Detail::Call { .. } => self.called(event, engine),
                Detail::Result { status } => self.settled(event, *status != Status::Denied),
                Detail::Decision(it) if it.standing == ApprovalState::Denied => {
                    self.settled(event, false);
                }
                _ => {}
            },
            Output::Alert(alert) if incriminates(alert) => self.alerted(alert),
            _ => {}
        }
    }

    fn touched(&mut self, event: &Event, path: &str) {
        let Some(key) = event.process.map(|process| (event.time, process)) else { return };
        let Some(touches) = self.touches.get_mut(&key) else { return };
        // Two threads can act in the same microsecond.
        let is_it = |touch: &Touch| touch.path == path || path.contains(text::REDACTED);
        let Some(at) = touches.iter().position(is_it) else { return };
        let Touch { files, writes, .. } = touches.remove(at);
        if touches.is_empty() {
            self.touches.remove(&key);
        }
        // Until it has opened its log, a harness is infrastructure.
        let is_harness = matches!(event.origin, Some(Origin::Harness | Origin::Infrastructure));
        for state in files.into_iter().map(SharedState::File) {
            match writes {
                None => self.add(Fact::Read(state, event.time, shortened(event).into())),
                Some(Kind::Harness) if is_harness => {}
                // A harness's own sandbox makes empty files to mount over.
                Some(_) if event.plumbing => {}
                Some(_) => self.add(Fact::Wrote(state, event.time, event.clone().into())),
            }
        }
    }

    fn called(&mut self, event: &Event, engine: &Engine) {
        let (Some(session), Some(call)) = (&event.session, &event.call) else { return };
        if !self.sessions.contains(session) {
            self.sessions.push_front(session.clone());
            self.sessions.truncate(MAX_SESSIONS);
            if std::mem::take(&mut self.has_sessionless) {
                self.add(Fact::Began(session.clone()));
            }
        }
        if !engine.policy().names_stores() {
            return;
        }
        let Some(permit) = engine.permit_of(&call.id, session, Via::Log) else { return };
        let [reads, writes] = engine.policy().stores_of(&permit.verdict);
        if reads.is_empty() && writes.is_empty() {
            return;
        }
        let key = (event.session.clone(), call.id.clone());
        let open = OpenCall { event: shortened(event), reads, writes };
        let earlier = self.calls.insert(key, open);
        let surplus = (self.calls.len() > MAX_CALLS).then(|| self.calls.pop_first()).flatten();
        for call in earlier.into_iter().chain(surplus.map(|(_, call)| call)) {
            self.ran(call, event.time);
        }
    }

    fn settled(&mut self, event: &Event, has_run: bool) {
        let Some(call) = event.call.as_ref().filter(|_| !self.calls.is_empty()) else { return };
        if let Some(call) = self.calls.remove(&(event.session.clone(), call.id.clone()))
            && has_run
        {
            self.ran(call, event.time);
        }
    }

    /// A call may have written from its start, and read until its end.
    fn ran(&mut self, OpenCall { event, reads, writes }: OpenCall, end: Time) {
        for name in reads {
            self.add(Fact::Read(SharedState::Store(name), end, event.clone().into()));
        }
        for name in writes {
            self.add(Fact::Wrote(SharedState::Store(name), event.time, event.clone().into()));
        }
    }

    fn alerted(&mut self, alert: &Alert) {
        let who = match self.reader {
            Some(reader) if alert.rule == Rule::PoisonedState => Who::Reader(reader),
            // This repeats an earlier alert with a higher count.
            None if alert.rule == Rule::PoisonedState => return,
            // An alert with no evidence names no session, and the latest is the likeliest.
            _ if alert.evidence.is_empty() => Who::Session(self.sessions.front().cloned()),
            _ => Who::Session(alert.session.clone()),
        };
        let event = alert.evidence.last().map(shortened);
        let why = Suspicion { rule: alert.rule, alert: alert.id.clone(), event };
        self.add(Fact::Suspect(who, why.into()));
    }

    pub fn add(&mut self, fact: Fact) {
        let topic = match &fact {
            Fact::Wrote(state, _, event) => {
                Some(Topic::Wrote(state.clone(), event.session.clone()))
            }
            Fact::Read(state, _, event) => Some(Topic::Read(state.clone(), event.session.clone())),
            Fact::Emptied(file, _) => Some(Topic::Emptied(*file)),
            Fact::Suspect(who, _) => Some(Topic::Suspect(who.clone())),
            Fact::Began(_) | Fact::Replaced(..) | Fact::Ended => None,
        };
        self.has_sessionless |= matches!(
            topic,
            Some(Topic::Wrote(_, None) | Topic::Read(_, None) | Topic::Suspect(Who::Session(None)))
        );
        if let Some(at) = topic.as_ref().and_then(|topic| self.topics.get(topic)) {
            match (&mut self.facts[*at], fact) {
                (Fact::Wrote(_, _, earlier), Fact::Wrote(_, _, event)) => *earlier = event,
                (Fact::Suspect(..), _) => {}
                (earlier, fact) => *earlier = fact,
            }
            return;
        }
        let room = match fact {
            Fact::Read(..) => MAX_PENDING / 2,
            Fact::Suspect(..) | Fact::Ended => 2 * MAX_PENDING,
            _ => MAX_PENDING,
        };
        if self.facts.len() >= room {
            self.lost += 1;
            return;
        }
        if matches!(fact, Fact::Began(_)) {
            // Later facts from outside any session must not merge with those that this session takes over.
            self.topics.clear();
        }
        self.topics.extend(topic.map(|topic| (topic, self.facts.len())));
        self.facts.push(fact);
    }

    /// A call with no result may have run all the same.
    pub fn close_calls(&mut self, time: Time) {
        for call in std::mem::take(&mut self.calls).into_values() {
            self.ran(call, time);
        }
    }

    pub fn has_facts(&self) -> bool {
        !self.facts.is_empty()
    }

    pub fn take(&mut self) -> Vec<Fact> {
        self.topics.clear();
        std::mem::take(&mut self.facts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::tests::SPECS;
    use crate::model::{Call, CallResult, Input, Intent, PolicySource, SandboxInfo};

    #[test]
    fn a_session_is_suspect_after_a_critical_alert_or_a_warning_of_something_hidden() {
        for (rule, severity, is_suspect) in [
            ("secret_read", "warning", true),
            ("secret_read", "info", false),
            ("egress_denied", "warning", false),
            ("egress_denied", "critical", true),
        ] {
            let alert = serde_json::json!({"schema": 1, "id": "a", "time": "2026-01-05T10:00:00Z", "sandbox": "box",
                "node": "n", "rule": rule, "severity": severity, "summary": "", "blocked": false, "count": 1, "evidence": []});
            let (mut ledger, engine) =
                (Ledger::default(), Engine::new(SandboxInfo::default(), SPECS));
            ledger.note(&Output::Alert(serde_json::from_value(alert).unwrap()), &engine);
            assert_eq!(
                matches!(ledger.take()[..], [Fact::Suspect(..)]),
                is_suspect,
                "{rule} {severity}"
            );
        }
    }

    #[test]
    fn a_denied_call_uses_no_store_and_one_with_no_result_does() {
        let (mut engine, mut ledger) =
            (Engine::new(SandboxInfo::default(), SPECS), Ledger::default());
        let text = "[[tools]]\nname = 'save'\nwrites = ['team']".into();
        let call = |id: &str| {
            Input::Call(Call {
                id: id.into(),
                session: "s".into(),
                time: Time(1),
                started: false,
                tool: "save".into(),
                input: "long ".repeat(MAX_INPUT_BYTES).into(),
                intent: Intent::Unknown,
                background: false,
                harness: None,
                via: Via::Log,
            })
        };
        let denied = Input::Result(CallResult {
            id: "denied".into(),
            session: None,
            time: Time(2),
            status: Status::Denied,
            background: false,
            via: Via::Log,
        });
        let policy = Input::Policy(PolicySource { text, ..PolicySource::default() });
        for input in [policy, call("denied"), denied, call("open")] {
            let mut out = Vec::new();
            engine.feed(input, &mut out);
            for output in &out {
                ledger.note(output, &engine);
            }
        }
        assert!(!ledger.has_facts());
        ledger.close_calls(Time(3));
        let facts = ledger.take();
        let [Fact::Wrote(_, _, event)] = facts.as_slice() else { panic!("{facts:?}") };
        assert!(event.truncated && event.call.as_ref().unwrap().id.as_str() == "open");
    }
}
