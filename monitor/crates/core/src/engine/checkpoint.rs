//! The engine's state, for the monitor that comes after this one.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Engine, alerts::SavedAlerts, calls::Calls, held::Held, in_process::HarnessFiles, rules::Source,
    tree::Tree,
};
use crate::model::{Input, Output, Time};

/// Raised when an older checkpoint would be misread. A field that is only added takes a default instead.
const VERSION: u64 = 1;
/// The waiting events that a routine checkpoint has room for.
const ROUTINE_BYTES: usize = 256 << 10;
/// More events than a monitor writes between a checkpoint and its death.
const EVENT_GAP: u64 = 1_000_000_000;

#[derive(Serialize, Deserialize)]
struct State<'a> {
    version: u64,
    now: Time,
    events: u64,
    tree: Cow<'a, Tree>,
    calls: Cow<'a, Calls>,
    files: Cow<'a, HarnessFiles>,
    #[serde(default)]
    keys: Cow<'a, super::keys::Keys>,
    source: Cow<'a, Source>,
    held: Vec<Cow<'a, Held>>,
    /// Waiting events that found no room.
    left_out: u64,
    rules: Vec<Value>,
    alerts: SavedAlerts,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Restart {
    /// There was none, or the kernel has been heard from since.
    Past,
    /// A loss now is what the last monitor took with it.
    Recent,
    /// This many events did not come through the checkpoint, which the next input with a time will tell.
    Owing(u64),
}

impl Engine {
    /// For while the sandbox runs. Of a flood it keeps only a part, and the rest is a loss if it is resumed.
    pub fn checkpoint(&self) -> Value {
        self.save(Some(ROUTINE_BYTES))
    }

    /// For a monitor that is about to stop: nothing is left out.
    pub fn last_checkpoint(&self) -> Value {
        self.save(None)
    }

    fn save(&self, room: Option<usize>) -> Value {
        let (held, left_out) = self.held.within(room.unwrap_or(usize::MAX));
        let state = State {
            version: VERSION,
            now: self.now,
            events: self.events,
            tree: Cow::Borrowed(&self.tree),
            calls: Cow::Borrowed(&self.calls),
            files: Cow::Borrowed(&self.files),
            keys: Cow::Borrowed(&self.keys),
            source: Cow::Borrowed(&self.source),
            held: held.into_iter().map(Cow::Borrowed).collect(),
            left_out,
            rules: self.rules.save(),
            alerts: self.alerts.save(room.is_none()),
        };
        // Null can't be resumed, so a failure here would be reported there.
        serde_json::to_value(state).unwrap_or_default()
    }

    pub(super) fn resume(&mut self, saved: Value) {
        let is_ours = saved["version"] == VERSION;
        self.restart = match serde_json::from_value(saved).ok().filter(|_| is_ours) {
            Some(state) => self.restore(state),
            None => Restart::Owing(1),
        };
        self.events += EVENT_GAP;
        self.tree.resume();
    }

    fn restore(&mut self, state: State) -> Restart {
        (self.now, self.events) = (state.now, state.events);
        (self.tree, self.calls) = (state.tree.into_owned(), state.calls.into_owned());
        self.files = state.files.into_owned();
        self.keys = state.keys.into_owned();
        self.source = Source { setting: self.source.setting, ..state.source.into_owned() };
        self.rules.restore(state.rules);
        self.alerts.restore(state.alerts);

        // Each holder of a call was saved with a copy of its own.
        let mut by_number: BTreeMap<_, _> =
            self.calls.all().map(|call| (call.borrow().number, call.clone())).collect();
        for call in self.tree.calls_mut() {
            let number = call.borrow().number;
            let forgotten = || {
                call.borrow_mut().analyse();
                call.clone()
            };
            *call = by_number.entry(number).or_insert_with(forgotten).clone();
        }
        for call in by_number.values() {
            self.holders.extend(&call.borrow().holders);
        }
        for event in state.held {
            if let Some(process) = self.tree.process_mut(event.process) {
                process.held += 1;
            }
            self.held.push(event.into_owned());
        }
        if state.left_out == 0 { Restart::Recent } else { Restart::Owing(state.left_out) }
    }

    /// Reports what a restart has cost, before `input` is handled. True if that was all there was to `input`.
    pub(super) fn settle_restart(&mut self, input: &Input, out: &mut Vec<Output>) -> bool {
        let owed = match self.restart {
            Restart::Past => return false,
            Restart::Recent => 0,
            Restart::Owing(count) => count,
        };
        let (time, told) = match input {
            Input::Loss { time, count } => (*time, Some(*count)),
            Input::Kernel(seen) => (seen.time, None),
            Input::Tick(time) | Input::End(time) => (*time, None),
            _ => return false,
        };
        self.restart = Restart::Past;
        if owed > 0 || told.is_some() {
            // Several monitors may have died since the checkpoint. None wrote an event every microsecond.
            let floor = u64::try_from(time.0).unwrap_or(0);
            self.events = self.events.max(floor);
            self.alerts.skip_to(floor);
            self.tree.obscure_forks();
            self.source.is_restarting = true;
            self.emit_loss(time, owed + told.unwrap_or(0), out);
            self.source.is_restarting = false;
        }
        told.is_some()
    }
}
