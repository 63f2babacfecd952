//! The positions in the logs, saved for the next monitor. A checkpoint is not redacted, so it holds no record.

use sandwatch_core::model::{ProcessId, Time};
use sandwatch_harness::{Decoder, paths};
use sandwatch_linux::files::Root;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Calls, LogPlace,
    database::Database,
    guard::Distrust,
    hosted::Start,
    log::{Log, SavedLog},
};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct State {
    version: u64,
    namespace: Option<u64>,
    start: Start,
    has_harness: bool,
    places: Vec<(String, bool)>,
    seen: Vec<String>,
    logs: Vec<SavedLog>,
    distrust: Distrust,
    /// Each with its harness and that one's pid.
    #[serde(default)]
    databases: Vec<(ProcessId, u32, String)>,
}

impl Calls {
    pub fn checkpoint(&self) -> Value {
        let Some(hosted) = &self.hosted else { return Value::Null };
        let state = State {
            version: VERSION,
            namespace: hosted.root.namespace().map(|namespace| namespace.id),
            start: hosted.start.clone(),
            has_harness: hosted.has_harness,
            places: self.places.iter().map(|it| (paths::text(&it.path), it.folder)).collect(),
            seen: self.seen.iter().map(|name| (*name).to_owned()).collect(),
            logs: self.follower.logs.iter().filter_map(Log::save).collect(),
            distrust: self.guard.distrust.clone(),
            databases: self
                .databases
                .iter()
                .filter_map(|it| Some((it.context.harness?, it.pid, paths::text(&it.path))))
                .collect(),
        };
        // Null can't be resumed, so a failure here would be reported there.
        serde_json::to_value(state).unwrap_or_default()
    }

    /// Moves every [`Time`] in a checkpoint by `micros`.
    pub fn shift_checkpoint(saved: Value, micros: i64) -> Value {
        let state = Time::read_shifted(micros, || State::deserialize(saved).ok());
        serde_json::to_value(state).unwrap_or_default()
    }

    /// `pids` are the sandbox's processes. What can't be resumed is reported by the next poll.
    pub fn resume(&mut self, saved: Value, pids: &[u32]) {
        let Some(hosted) = &mut self.hosted else { return };
        let state = serde_json::from_value::<State>(saved).ok().filter(|it| it.version == VERSION);
        let root_of = |pid| Root::of(pid, &self.budget);
        let among = |namespace: Option<u64>| {
            let mut roots = pids.iter().copied().filter_map(root_of);
            roots.find(|root| root.namespace().map(|it| it.id) == namespace)
        };
        hosted.root = among(state.as_ref().and_then(|state| state.namespace))
            .or_else(|| pids.iter().copied().find_map(root_of))
            .unwrap_or_else(|| Root::unknown(&self.budget));
        let databases = state.as_ref().map(|it| it.databases.clone()).unwrap_or_default();
        if let Some(state) = state {
            (hosted.start, hosted.has_harness) = (state.start, state.has_harness);
            self.harnesses = hosted.start.harnesses(&hosted.root);
            let known = |name: &str| self.harnesses.iter().map(|it| it.name).find(|it| *it == name);
            self.seen = state.seen.iter().filter_map(|name| known(name)).collect();
            self.guard.distrust = state.distrust;
            for log in state.logs {
                let root = log.namespace.filter(|id| Some(*id) != state.namespace);
                let root =
                    root.and_then(|id| among(Some(id))).unwrap_or_else(|| hosted.root.clone());
                self.follower.logs.push(log.restore(root, known));
            }
            for (path, folder) in state.places {
                LogPlace { path: paths::path(&path), folder }.add_to(&mut self.places);
            }
        } else {
            self.has_lost_positions = true;
        }
        if hosted.root.namespace().is_some() {
            self.follower.move_to(&hosted.start.cwd(), hosted.root.clone(), &hosted.tool_logs);
        }
        for (process, pid, path) in databases.into_iter().filter(|(_, pid, _)| pids.contains(pid)) {
            let harness = self.harnesses.iter().find(|it| it.database == Some(paths::path(&path)));
            let follow = |it: &Decoder| {
                Database::follow(
                    it.name,
                    &paths::path(&path),
                    (process, pid),
                    self.root_of(pid),
                    Time(0),
                )
            };
            let followed = harness.map(follow);
            self.databases.extend(followed);
        }
    }
}
