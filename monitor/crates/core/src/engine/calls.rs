//! The calls that events may still belong to.

mod book;
#[cfg(test)]
mod tests;

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

pub use book::Among;
use book::{Book, MAX_CALLS};
use serde::{Deserialize, Serialize};

use super::{lineage::Lineage, permits::Permit};
use crate::{
    model::{
        Call, CallId, CallRef, CallResult, Command, Intent, Method, ProcessId, SessionId, Status,
        Time, Via, text,
    },
    policy::shell::{self, Script},
};

/// A harness may report the end of a background call before it starts the command.
pub const BACKGROUND_START: Duration = Duration::from_secs(2);
/// For rounding only: a source already widens a call's times by their precision. Any more would let calls that
/// follow each other closely overlap.
pub const CLOCK_SLACK: Duration = Duration::from_micros(2);
/// How much later than another source one may date the same call.
const TWIN_GAP: Duration = Duration::from_secs(2);
const LONGEST_WINDOW: Duration = Duration::from_mins(1);
const SHOWN_CHARS: usize = 80;

/// A call lives for as long as the book or a lineage holds it.
pub type CallCell = Rc<RefCell<Known>>;

#[derive(Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Known {
    /// Its place in the order of arrival.
    pub number: u64,
    pub id: CallId,
    pub session: SessionId,
    pub tool: Arc<str>,
    pub intent: Intent,
    /// What its command says, if it has one.
    #[serde(skip)]
    pub script: Option<Script>,
    /// What its text names, once an effect has needed that.
    #[serde(skip)]
    pub mentions: OnceCell<Rc<super::intent::Mentions>>,
    pub harness: Option<ProcessId>,
    /// The lineage of the MCP proxy or the executor that has it in flight, or had.
    pub server: Option<ProcessId>,
    /// What its arguments name, if its intent is unknown.
    pub strings: Vec<String>,
    pub asked: Time,
    pub started: Option<Time>,
    /// Its place in the order in which its harness started commands, if the harness has told that.
    #[serde(default)]
    pub start_number: Option<u64>,
    pub ended: Option<Time>,
    pub denied: bool,
    /// It plainly asked for something to go on after it.
    pub background: bool,
    /// A process has been found to be its command.
    pub claimed: bool,
    /// A process could be its command or another call's, so no later one can be placed by its order.
    #[serde(default)]
    pub is_tied: bool,
    /// None if no rule concerns it.
    pub permit: Option<Permit>,
    /// The roots of the lineages that are its command, if it has egress of its own.
    pub holders: Vec<ProcessId>,
    /// What the policy has blocked, and the model has not been told of.
    #[serde(skip)]
    pub blocks: super::rules::Blocks,
    bytes: usize,
    /// The sources that have reported the call, each with the id that it gave.
    sources: Vec<(Via, CallId)>,
    /// A hash of its arguments.
    arguments: u64,
}

/// A source that has no ids makes them up.
fn is_made_up(id: &CallId) -> bool {
    id.as_str().starts_with('~')
}

/// The model's id of a call, if its harness has put the tool's name before that.
fn models_id(call: &Call) -> Option<CallId> {
    Some(call.id.as_str().strip_prefix(&call.tool)?.strip_prefix("__")?.into())
}

/// The same whatever the order of the keys.
pub fn hash_json(mut value: serde_json::Value) -> blake3::Hash {
    value.sort_all_objects();
    blake3::hash(value.to_string().as_bytes())
}

fn hash(input: &serde_json::Value) -> u64 {
    let hash = hash_json(input.clone());
    u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

impl Known {
    pub fn analyse(&mut self) {
        if let Intent::Run(command) = &self.intent {
            self.background |= self.script.insert(shell::analyse(command)).backgrounds;
        }
    }

    /// Whether a source that the harness waits for has reported the call.
    pub fn has_synchronous_source(&self) -> bool {
        self.sources.iter().any(|(via, _)| via.is_synchronous())
    }

    pub fn id_from(&self, via: Via) -> Option<&CallId> {
        self.sources.iter().find(|(source, _)| *source == via).map(|(_, id)| id)
    }

    /// Taken for a command that the user typed, which the log has not said yet.
    pub fn is_presumed(&self) -> bool {
        matches!(self.sources.as_slice(), [(Via::Keyboard, _)])
    }

    /// Whether a source that has not reported this call yet is doing so now.
    fn is_twin_of(&self, call: &Call) -> bool {
        if self.id_from(call.via).is_some()
            || self.is_typed() != call.is_typed()
            || self.harness.zip(call.harness).is_some_and(|(one, other)| one != other)
        {
            return false;
        }
        if !is_made_up(&call.id) && self.sources.iter().any(|(_, id)| !is_made_up(id)) {
            let models = models_id(call);
            let is_same = |(via, id): &(Via, CallId)| {
                *id == call.id || *via == Via::Gateway && Some(id) == models.as_ref()
            };
            // The gateway hears of a call before any other source, so an id that is known is being used again.
            return call.via != Via::Gateway && self.sources.iter().any(is_same);
        }
        let is_same = match &call.intent {
            Intent::Run(_) | Intent::Read { .. } | Intent::Write { .. }
                if call.intent == self.intent =>
            {
                true
            }
            // A harness puts the server's name before an MCP tool's.
            _ => {
                let bare = |tool: &str| tool.rsplit("__").next().unwrap_or_default().to_owned();
                let (one, other) = (bare(&self.tool), bare(&call.tool));
                self.arguments == hash(&call.input)
                    && (one == other
                        || one.ends_with(&format!("_{other}"))
                        || other.ends_with(&format!("_{one}")))
            }
        };
        is_same
            && call.via != Via::Gateway
            // The monitor may have ended it before its log reported it.
            && (!self.denied || call.via == Via::Log && self.lacks_permission())
            && !self.ended_before(call.time)
            && self.asked <= call.time + TWIN_GAP
    }

    fn merge(&mut self, call: Call, server: Option<ProcessId>) {
        self.asked = self.asked.min(call.time);
        self.started = self.started.or(call.started.then_some(call.time));
        self.background |= call.background;
        self.harness = self.harness.or(call.harness);
        self.server = self.server.or(server);
        if self.intent == Intent::Unknown && self.server.is_none() {
            self.bytes += call.intent.bytes();
            (self.intent, self.mentions) = (call.intent, OnceCell::new());
            self.analyse();
        }
        if self.id_from(call.via).is_none() {
            self.sources.push((call.via, call.id));
        }
    }

    pub fn reference(&self, method: Method) -> CallRef {
        CallRef { id: self.id.clone(), tool: self.tool.clone(), method }
    }

    pub fn begun_by(&self, time: Time) -> bool {
        self.started.unwrap_or(self.asked) <= time + CLOCK_SLACK
    }

    pub fn ended_before(&self, time: Time) -> bool {
        self.ended.is_some_and(|ended| ended + CLOCK_SLACK < time)
    }

    pub fn is_open_at(&self, time: Time) -> bool {
        !self.denied && self.begun_by(time) && !self.ended_before(time)
    }

    /// Whether time alone may tie an event to it. A result that never comes must not explain all that follows.
    pub fn is_in_window_at(&self, time: Time) -> bool {
        self.is_open_at(time)
            && (self.ended.is_some()
                || time.since(self.started.unwrap_or(self.asked)) <= LONGEST_WINDOW)
    }

    /// Its command, or the first path of a file tool's.
    pub fn text(&self) -> Option<String> {
        match &self.intent {
            Intent::Run(Command::Shell(command) | Command::Cut { cut: command }) => {
                Some(command.clone())
            }
            Intent::Run(Command::Argv(argv)) => Some(argv.join(" ")),
            Intent::Read { paths, .. } | Intent::Write { paths, .. } => paths.first().cloned(),
            Intent::Nothing | Intent::Script | Intent::Unknown => None,
        }
    }

    /// For a sentence: ``call c1 (Bash `make`)``.
    pub fn describe(&self) -> String {
        let shown = |text: &str| text::printable(text, SHOWN_CHARS);
        let subject = self.text().map(|it| format!(" `{}`", shown(&it))).unwrap_or_default();
        format!("call {} ({}{subject})", shown(self.id.as_str()), shown(&self.tool))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Calls {
    recent: Book,
    added: u64,
    latest_sessions: BTreeMap<ProcessId, SessionId>,
    /// What the policy said of the next call before that was redacted.
    #[serde(skip)]
    pub next_verdict: Option<crate::model::ToolVerdict>,
}

impl Calls {
    /// Sources differ in what they call a session, so that is compared only within the one that reported it first.
    pub fn find(&self, id: &CallId, session: Option<&SessionId>, via: Via) -> Option<&CallCell> {
        self.recent.named(id).rev().find(|call| {
            let call = call.borrow();
            let is_first = call.sources.first().is_none_or(|(first, _)| *first == via);
            call.id_from(via).unwrap_or(&call.id) == id
                && session.is_none_or(|session| !is_first || call.session == *session)
        })
    }

    /// Gives the call if it is new, and otherwise merges what this record adds.
    pub fn add(&mut self, call: Call, server: Option<ProcessId>) -> Option<CallCell> {
        self.next_verdict = None;
        let is_repeat = |known: &&CallCell| {
            let known = known.borrow();
            let id_is_reused =
                known.ended.is_some_and(|ended| ended < call.time || known.intent != call.intent);
            // Its verdict is about to follow, and must not land on what another command has been matched to.
            let asks_anew = call.via.is_synchronous()
                && known.sources.first().is_some_and(|(first, _)| *first == call.via)
                && (known.arguments != hash(&call.input)
                    || call.via == Via::Gateway && known.ended.is_some());
            !asks_anew
                && known.id_from(call.via).is_some()
                && (!id_is_reused || known.sources.len() > 1)
        };
        let repeated = self.find(&call.id, Some(&call.session), call.via).filter(is_repeat);
        if let Some(known) = repeated.cloned().or_else(|| self.twin_of(&call)) {
            self.recent.change(&known, |known| known.merge(call, server));
            return None;
        }
        self.recent.forget_old(call.time);
        if self.latest_sessions.len() >= MAX_CALLS {
            self.latest_sessions.pop_first();
        }
        if let Some(harness) = call.harness {
            self.latest_sessions.insert(harness, call.session.clone());
        }
        self.added += 1;
        let strings = super::argument_match::strings(&call);
        let known = Rc::new(RefCell::new(Known {
            number: self.added,
            sources: vec![(call.via, call.id.clone())],
            arguments: hash(&call.input),
            bytes: call.id.as_str().len()
                + call.session.as_str().len()
                + call.tool.len()
                + strings.iter().map(String::len).sum::<usize>()
                + call.intent.bytes(),
            strings,
            background: call.background,
            id: call.id,
            session: call.session,
            tool: call.tool.into(),
            intent: call.intent,
            script: None,
            mentions: OnceCell::new(),
            harness: call.harness,
            server,
            asked: call.time,
            started: call.started.then_some(call.time),
            start_number: None,
            ended: None,
            denied: false,
            claimed: false,
            is_tied: false,
            holders: Vec::new(),
            permit: None,
            blocks: super::rules::Blocks::default(),
        }));
        known.borrow_mut().analyse();
        self.recent.insert(known.clone());
        Some(known)
    }

    fn twin_of(&self, call: &Call) -> Option<CallCell> {
        let models = models_id(call).unwrap_or_else(|| call.id.clone());
        let twins = [Among::Named(&call.id), Among::Named(&models), Among::Since(call.time)]
            .map(|among| self.recent.select(among, |known| known.is_twin_of(call)));
        twins.into_iter().flatten().min_by_key(|known| known.borrow().number)
    }

    /// Gives the call if this is its first result.
    pub fn end(&mut self, result: &CallResult) -> Option<CallCell> {
        let shared = self.find(&result.id, result.session.as_ref(), result.via)?.clone();
        // The model hears of a result late, and also of a command that still runs. A log knows better.
        if result.via == Via::Gateway
            && result.status != Status::Denied
            && shared.borrow().id_from(Via::Log).is_some()
        {
            return None;
        }
        let is_first = self.recent.change(&shared, |call| {
            call.background |= result.background;
            let is_first = call.ended.is_none();
            if is_first {
                call.ended = Some(result.time);
                call.denied = result.status == Status::Denied;
            }
            is_first
        });
        is_first.then_some(shared)
    }

    /// Gives the permit that a remembered call had before.
    pub fn permit(&mut self, call: &CallCell, permit: Permit) -> Option<Permit> {
        self.recent.change(call, |call| call.permit.replace(permit))
    }

    /// The calls of one harness, or of all, that pass a test, oldest first.
    pub fn select(
        &self,
        among: Among,
        harness: Option<ProcessId>,
        test: impl Fn(&Known) -> bool,
    ) -> Vec<CallCell> {
        let fits = |call: &Known| {
            (harness.is_none() || call.harness.is_none() || call.harness == harness) && test(call)
        };
        let found = self.recent.select(among, fits);
        // Every test of the engine thus shows that no search looks in too few places.
        #[cfg(test)]
        assert_eq!(found.len(), self.all().filter(|call| fits(&call.borrow())).count());
        found
    }

    /// The same, of the harness above a lineage.
    pub fn of(
        &self,
        lineage: &Lineage,
        among: Among,
        test: impl Fn(&Known) -> bool,
    ) -> Vec<CallCell> {
        self.select(among, lineage.harness.as_ref().map(|it| it.process), test)
    }

    pub fn all(&self) -> impl Iterator<Item = &CallCell> {
        self.recent.all()
    }

    /// Takes the blocks of a call whose hook reports its end. A harness that gives no id is told those of the tool.
    pub fn take_blocks(&self, id: &CallId, tool: &str) -> Option<super::rules::Blocks> {
        let is_it = |call: &&CallCell| {
            let call = call.borrow();
            !call.blocks.is_empty()
                && (call.sources.iter().any(|(_, known)| known == id)
                    || is_made_up(id) && *call.tool == *tool)
        };
        self.all().find(is_it).map(|call| std::mem::take(&mut call.borrow_mut().blocks))
    }

    pub fn latest_session(&self, harness: ProcessId) -> Option<SessionId> {
        self.latest_sessions.get(&harness).cloned()
    }
}
