//! Saves the engine's state, and restores it after a restart of the monitor.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Engine,
    alerts::SavedAlerts,
    calls::Calls,
    in_process::HarnessFiles,
    pending_events::Held,
    rules::{Rules, SavedRules, Source},
    tree::Tree,
};
use crate::model::{Input, Output, Time};

/// Raised when an older checkpoint would be misread. A field that is only added takes a default instead.
const VERSION: u64 = 1;
/// How many bytes of events that wait for their call a routine checkpoint holds.
const ROUTINE_BYTES: usize = 256 << 10;
/// Added to the event counter on resuming, so that ids issued after the checkpoint are not reused.
const EVENT_GAP: u64 = 1_000_000_000;

#[derive(Serialize, Deserialize)]
struct State<'a> {
    version: u64,
    now: Time,
    events: u64,
    tree: Cow<'a, Tree>,
    calls: Cow<'a, Calls>,
    files: Cow<'a, HarnessFiles>,
    keys: Cow<'a, super::keys::Keys>,
    #[serde(default)]
    places: Option<Cow<'a, super::intent::Places>>,
    #[serde(default)]
    rights: Cow<'a, super::rights::Rights>,
    source: Cow<'a, Source>,
    held: Vec<Cow<'a, Held>>,
    /// How many events that waited for their call did not fit, plus the rule states that were unreadable.
    left_out: u64,
    rules: SavedRules,
    alerts: SavedAlerts,
}

impl State<'_> {
    /// None if `saved` is damaged, or of another version.
    fn read(saved: Value) -> Option<(Self, Rules)> {
        let mut state = Self::deserialize(saved).ok().filter(|it| it.version == VERSION)?;
        let (rules, unreadable) = Rules::restore(&state.rules);
        state.left_out += unreadable;
        Some((state, rules))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Restart {
    /// There was no restart, or its losses have been reported.
    #[default]
    Past,
    /// The engine has just resumed, so a loss reported now is blamed on the restart.
    Recent,
    /// The checkpoint lacked this many events. The next input that has a time reports them as lost.
    Owing(u64),
}

impl Engine {
    /// A routine checkpoint, of bounded size. The events that it leaves out count as lost if it is resumed.
    pub fn checkpoint(&self) -> Value {
        self.save(Some(ROUTINE_BYTES))
    }

    /// A complete checkpoint, for a monitor that is about to stop.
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
            places: Some(Cow::Borrowed(&self.places)),
            rights: Cow::Borrowed(&self.rights),
            source: Cow::Borrowed(&self.source),
            held: held.into_iter().map(Cow::Borrowed).collect(),
            left_out,
            rules: self.rules.save(),
            alerts: self.alerts.save(room.is_none()),
        };
        // Null can't be resumed, so a failure here would be reported there.
        serde_json::to_value(state).unwrap_or_default()
    }

    /// Moves every [`Time`] in a checkpoint by `micros`. Text is left alone, whatever it looks like.
    pub fn shift_checkpoint(saved: Value, micros: i64) -> Value {
        let shifted = Time::read_shifted(micros, || State::read(saved));
        let state = shifted.map(|(state, rules)| State { rules: rules.save(), ..state });
        serde_json::to_value(state).unwrap_or_default()
    }

    pub(super) fn resume(&mut self, saved: Value) {
        self.restart = match State::read(saved) {
            Some((state, rules)) => self.restore(state, rules),
            None => Restart::Owing(1),
        };
        self.events += EVENT_GAP;
        self.tree.resume();
    }

    fn restore(&mut self, state: State, rules: Rules) -> Restart {
        (self.now, self.events) = (state.now, state.events);
        (self.tree, self.calls) = (state.tree.into_owned(), state.calls.into_owned());
        self.files = state.files.into_owned();
        self.keys = state.keys.into_owned();
        self.rights = state.rights.into_owned();
        self.written.lose_track();
        if let Some(places) = state.places {
            self.places = places.into_owned();
        }
        self.source = Source { setting: self.source.setting, ..state.source.into_owned() };
        self.rules = rules;
        self.alerts.restore(state.alerts);

        // Each reference to a call was saved as a separate copy. Make them share one again.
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
        for mut event in state.held.into_iter().map(Cow::into_owned) {
            if let Some(process) = self.tree.process_mut(event.process) {
                process.held += 1;
                event.ancestry = process.ancestry.clone();
            }
            self.held.push(event);
        }
        if state.left_out == 0 { Restart::Recent } else { Restart::Owing(state.left_out) }
    }

    /// Reports the events lost in a restart, before `input` is handled. Returns true if that consumed `input`.
    pub(super) fn settle_restart(&mut self, input: &Input, out: &mut Vec<Output>) -> bool {
        let owed = match self.restart {
            Restart::Past => return false,
            Restart::Recent => 0,
            Restart::Owing(count) => count,
        };
        let (time, reported) = match input {
            Input::Loss { time, count } => (*time, Some(*count)),
            Input::Kernel(seen) => (seen.time, None),
            Input::Tick(time) | Input::End(time) => (*time, None),
            _ => return false,
        };
        self.restart = Restart::Past;
        if owed > 0 || reported.is_some() {
            // Several monitors may have resumed this checkpoint and died. The time in microseconds exceeds every
            // id that they can have issued.
            let floor = u64::try_from(time.0).unwrap_or(0);
            self.events = self.events.max(floor);
            self.alerts.skip_to(floor);
            self.tree.obscure_forks();
            self.source.is_restarting = true;
            self.emit_loss(time, owed + reported.unwrap_or(0), out);
            self.source.is_restarting = false;
        }
        reported.is_some()
    }
}
