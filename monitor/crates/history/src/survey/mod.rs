//! Summarizes past sessions, in order to draft or audit a policy. Does no I/O.

pub mod audit;
mod commands;
pub mod draft;
mod gather;
mod peers;
mod places;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use gather::Visit;
use serde_json::Value;

use sandwatch_core::{
    harness::Specs,
    model::{Folders, Intent, Origin, Time, text::printable},
    policy::Restrictions,
};

use self::peers::Peer;
use crate::describe::{self, counted};

/// Roughly the most memory that a survey takes.
const MAX_BYTES: usize = 256 << 20;
/// What an item costs beside its text.
const ITEM_BYTES: usize = 96;
const MAX_NOTES: usize = 200;

pub struct Survey {
    harnesses: Specs,
    sandboxes: Vec<Sandbox>,
    sessions: u64,
    /// What raised an alert, was blocked or was forbidden.
    suspect: Notes,
    holes: Notes,
    /// The restrictions of the policies that the sandboxes ran under.
    restrictions: Restrictions,
    room: Room,
}

impl Survey {
    pub fn new(harnesses: Specs) -> Self {
        let (sandboxes, sessions, suspect, holes, restrictions, room) = Default::default();
        Self { harnesses, sandboxes, sessions, suspect, holes, restrictions, room }
    }

    /// The ways in which the record is incomplete.
    pub fn holes(&self) -> Vec<String> {
        let full = self.room.is_spent().then(|| {
            "the sessions hold too much, so only their first part was read: choose fewer".to_owned()
        });
        self.holes.lines().into_iter().chain(full).collect()
    }

    /// Whether no process was seen at all.
    pub fn is_empty(&self) -> bool {
        self.sandboxes.iter().all(|it| it.calls.is_empty() && it.others.is_empty())
    }

    /// `2 sessions with 14 calls`.
    pub fn extent(&self) -> String {
        let calls = self.sandboxes.iter().map(|sandbox| sandbox.calls.len() as u64).sum();
        format!("{} with {}", counted(self.sessions, "session"), counted(calls, "call"))
    }
}

#[derive(Default)]
struct Sandbox {
    folders: Folders,
    /// Whether the daemon watched the sandbox, as opposed to a `run`.
    is_hosted: bool,
    calls: Vec<Call>,
    /// What was done outside any call, by origin.
    others: BTreeMap<Origin, Actions>,
    /// The files that it used, or tried to, against a `deny`.
    forbidden: BTreeSet<String>,
    /// The paths that it made, and those that it removed or replaced, directly in a folder that no draft opens whole.
    made: BTreeSet<String>,
    replaced: BTreeSet<String>,
    /// Another machine connected to it.
    has_visitors: bool,
}

/// The call that did something, or else the origin of the process.
type Owner<'a> = Result<&'a Call, Origin>;

impl Sandbox {
    fn owned(&self) -> impl Iterator<Item = (Owner<'_>, &Actions)> {
        let calls = self.calls.iter().map(|call| (Ok(call), &call.actions));
        calls.chain(self.others.iter().map(|(origin, actions)| (Err(*origin), actions)))
    }

    fn actions(&self) -> impl Iterator<Item = &Actions> {
        self.owned().map(|(_, actions)| actions)
    }
}

struct Call {
    tool: Arc<str>,
    input: Value,
    intent: Intent,
    ended: Option<Time>,
    actions: Actions,
}

impl Call {
    /// The call's tool, as a tool rule names it.
    fn kind(&self) -> &str {
        if matches!(self.intent, Intent::Run(_)) { commands::SHELL } else { &self.tool }
    }
}

#[derive(Default)]
struct Actions {
    programs: BTreeSet<String>,
    peers: BTreeMap<Peer, Reach>,
    /// Paths, cut to the depth that matters to a jail.
    read: BTreeSet<String>,
    /// Each with whether it is a folder.
    written: BTreeMap<String, bool>,
    /// The paths that were changed themselves, where `written` may have only their folder.
    changed: BTreeSet<String>,
    /// The names of the secrets that were opened.
    secrets: BTreeSet<String>,
    /// An alert or a `deny` concerns these actions, so no draft allows them.
    is_suspect: bool,
}

/// How a peer was reached.
#[derive(Default)]
struct Reach {
    by_harness: bool,
    by_others: bool,
    /// At least one connection was not firmly tied to an announced call, so a per-call grant would not cover it.
    is_loose: bool,
    last: Time,
    /// The first words of the commands of the processes that did it, and of their ancestors.
    runners: BTreeSet<Arc<[String]>>,
}

/// Sentences for a person, without repeats.
#[derive(Clone, Default)]
struct Notes {
    kept: BTreeSet<String>,
    has_more: bool,
}

impl Notes {
    fn add(&mut self, note: &str) {
        let note = printable(note, 500);
        if self.kept.len() < MAX_NOTES {
            self.kept.insert(note);
        } else {
            self.has_more |= !self.kept.contains(&note);
        }
    }

    fn lines(&self) -> Vec<String> {
        self.kept.iter().cloned().chain(self.has_more.then(|| "and more".into())).collect()
    }
}

/// The memory that a survey has used, against `MAX_BYTES`.
#[derive(Default)]
struct Room {
    taken: usize,
}

impl Room {
    fn take(&mut self, bytes: usize) {
        self.taken += bytes + ITEM_BYTES;
    }

    /// Adds `text` to a set, and counts it if it is new there.
    fn keep(&mut self, set: &mut BTreeSet<String>, text: &str) {
        if !set.contains(text) {
            self.take(text.len());
            set.insert(text.to_owned());
        }
    }

    fn is_spent(&self) -> bool {
        self.taken > MAX_BYTES
    }
}

/// The first few of a sandbox's words, for a person.
fn some_of<'a>(all: impl IntoIterator<Item = &'a String>) -> String {
    describe::some_of(all.into_iter().map(|it| printable(it, 200)), 3)
}
