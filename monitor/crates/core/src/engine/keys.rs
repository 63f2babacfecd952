//! Makes one event of each key that was found, however many sources and processes tell of it.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Engine, calls::CallCell};
use crate::model::{Detail, Event, Key, Origin, Output, ProcessId, Time, Turn};

/// How many keys of conversations, and how many variables, are remembered.
const REMEMBERED: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Keys {
    /// Newest first, each with its call's number or else its session.
    told: VecDeque<(String, Key)>,
    variables: VecDeque<Option<String>>,
    /// Those of each exec that has not gone out yet. After a restart the next exec tells of them.
    #[serde(skip)]
    waiting: BTreeMap<(ProcessId, Time), Vec<Key>>,
}

impl Keys {
    pub fn execed(&mut self, process: ProcessId, time: Time, mut keys: Vec<Key>) {
        keys.retain(|key| !self.variables.contains(&key.variable));
        if !keys.is_empty() {
            if self.waiting.len() >= REMEMBERED {
                self.waiting.pop_last();
            }
            self.waiting.insert((process, time), keys);
        }
    }

    /// The keys that this event is the first to show in a tool's environment.
    pub fn revealed_by(&mut self, event: &Event) -> Vec<Key> {
        let (Detail::Exec(_), Some(process)) = (&event.detail, event.process) else {
            return Vec::new();
        };
        let mut keys = self.waiting.remove(&(process, event.time)).unwrap_or_default();
        // A harness's wrapper may yet take them out.
        let is_tool =
            matches!(event.origin, Some(Origin::Call | Origin::Server)) && !event.plumbing;
        keys.retain(|key| is_tool && is_new(&mut self.variables, key.variable.clone()));
        keys
    }
}

fn is_new<T: PartialEq>(known: &mut VecDeque<T>, item: T) -> bool {
    let is_new = !known.contains(&item);
    if is_new {
        known.push_front(item);
        known.truncate(REMEMBERED);
    }
    is_new
}

impl Engine {
    pub(super) fn emit_conversation_keys(
        &mut self,
        turn: &Turn,
        keys: Vec<Key>,
        out: &mut Vec<Output>,
    ) {
        let find = |id| self.calls.find(id, turn.session.as_ref(), turn.via);
        let call = turn.call.as_ref().and_then(find).cloned();
        let owner = match (&call, &turn.session) {
            (Some(call), _) => call.borrow().number.to_string(),
            (None, session) => format!("{session:?}"),
        };
        for key in keys {
            // Sources differ in what they show around it.
            let bare = Key { variable: None, what: String::new(), ..key.clone() };
            if !is_new(&mut self.keys.told, (owner.clone(), bare)) {
                continue;
            }
            let detail = Detail::Key(Box::new(key));
            if let Some(call) = &call {
                self.emit_record(call.clone(), turn.time, detail, out);
            } else {
                let (origin, session) = (Some(Origin::Harness), turn.session.clone());
                let event = Event { session, origin, ..self.new_event(turn.time, detail) };
                self.emit_without_process(event, &[], out);
            }
        }
    }

    /// `exec` has gone out, and `keys` were in its environment.
    pub(super) fn emit_environment_keys(
        &mut self,
        exec: &Event,
        keys: Vec<Key>,
        calls: &[CallCell],
        out: &mut Vec<Output>,
    ) {
        for key in keys {
            let Event { id, detail, .. } = self.new_event(exec.time, Detail::Key(Box::new(key)));
            let event = Event { id, detail, truncated: false, ..exec.clone() };
            self.emit_without_process(event, calls, out);
        }
    }
}
