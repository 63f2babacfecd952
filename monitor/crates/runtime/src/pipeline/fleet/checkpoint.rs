//! What a daemon leaves for the next one, beside what the kernel's pinned maps hold.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use sandwatch_core::model::{Output, SandboxInfo, Time};
use sandwatch_linux::{egress::Saved, kernel::Key, sensor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::pipeline::{
    watch::{Edges, Sandboxes, Watch},
    watched::{Notes, Watched},
};

const VERSION: u32 = 1;
const EVERY: Duration = Duration::from_millis(250);
/// A large one is taken less often, so that it costs no more than one part in this many of the time.
const TIME_SHARE: u32 = 50;
/// The same for those of all busy sandboxes together, as long as each is taken within [`CROWDED`].
const CROWD_SHARE: u32 = 20;
const CROWDED: Duration = Duration::from_secs(5);
/// How long one tick may go on taking them.
const LONGEST_TURN: Duration = Duration::from_millis(5);
/// In microseconds. Two daemons' clocks differ by less unless the wall clock has stepped.
const LEAST_STEP: u64 = 100;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    /// Tells the maps that it goes with from those of another boot.
    maps: String,
    /// That of the clock which its times go by.
    #[serde(default)]
    boot: Option<Time>,
    pub key: Key,
    pub info: SandboxInfo,
    pub notes: Notes,
    #[serde(default)]
    pub remembered: std::sync::Arc<sandwatch_core::redact::Remembered>,
    pub engine: Value,
    pub calls: Value,
    #[serde(default)]
    pub host_logs: Value,
    pub gate: Saved,
    /// No record was read after it.
    pub is_last: bool,
}

fn name_of_maps(edges: &Edges) -> String {
    blake3::hash(&edges.secret).to_hex()[..16].into()
}

/// Moves every time in a saved state, each of which is a string in one exact form.
fn shift(value: &mut Value, by: i64) {
    match value {
        Value::String(text) => {
            if let Some(time) = Time::parse(text).filter(|time| time.to_string() == *text) {
                *text = Time(time.0.saturating_add(by)).to_string();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| shift(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| shift(field, by)),
        _ => {}
    }
}

impl Checkpoint {
    /// Each daemon starts from the wall clock, which may have stepped since the last one did.
    fn on_clock_of(mut self, boot: Time) -> Self {
        let by = self.boot.map_or(0, |earlier| boot.0.saturating_sub(earlier.0));
        if by.unsigned_abs() >= LEAST_STEP {
            shift(&mut self.engine, by);
            shift(&mut self.calls, by);
            self.info.adopted = self.info.adopted.map(|time| Time(time.0.saturating_add(by)));
        }
        self
    }
}

/// Takes those that have waited longest first.
pub fn take_due(edges: &Edges, sandboxes: &mut Sandboxes) {
    let now = edges.clock.now();
    let awake = sandboxes.awake().into_iter().filter_map(|key| sandboxes.get(key));
    let changed: Vec<_> = awake.filter(|it| it.has_changed).collect();
    let crowd = u32::try_from(changed.len()).unwrap_or(u32::MAX);
    let due =
        changed.iter().filter(|it| now >= it.next_checkpoint && it.intake.waits_for().is_none());
    let mut due: Vec<_> = due.map(|it| (it.next_checkpoint, it.key)).collect();
    due.sort_unstable();
    for (_, key) in due.into_iter().take_while(|_| edges.clock.now() < now + LONGEST_TURN) {
        if let Some(sandbox) = sandboxes.get_mut(key) {
            sandbox.checkpoint(edges, false, crowd);
        }
    }
}

impl Watched {
    /// `crowd` is how many sandboxes need one.
    pub(super) fn checkpoint(&mut self, edges: &Edges, is_last: bool, crowd: u32) {
        let Some(store) = &edges.out.store else { return };
        let began = Instant::now();
        let checkpoint = Checkpoint {
            version: VERSION,
            maps: name_of_maps(edges),
            boot: Some(edges.clock.boot()),
            key: self.key,
            info: self.info().clone(),
            notes: self.notes.clone(),
            remembered: self.redactor.remembered().clone(),
            engine: if is_last {
                self.flow.engine.last_checkpoint()
            } else {
                self.flow.engine.checkpoint()
            },
            calls: self.calls.checkpoint(),
            host_logs: self.host_logs.checkpoint(),
            gate: self.gate.save(|name| self.redactor.leaves_name(name)),
            is_last,
        };
        store.checkpoint(&checkpoint.info.id, serde_json::to_vec(&checkpoint).ok());
        self.has_changed = false;
        let took = began.elapsed();
        let in_crowd = (took * CROWD_SHARE).saturating_mul(crowd).min(CROWDED);
        self.next_checkpoint = edges.clock.now() + EVERY.max(took * TIME_SHARE).max(in_crowd);
    }
}

/// Those that go with the maps. The sandboxes of the others ended with a boot or a release.
pub fn recall(edges: &mut Edges) -> Result<Vec<Checkpoint>> {
    let Some(store) = edges.out.store.clone() else { return Ok(Vec::new()) };
    let mut usable = Vec::new();
    for (id, bytes) in store.checkpoints()? {
        match serde_json::from_slice::<Checkpoint>(&bytes) {
            Ok(it) if it.version == VERSION && it.maps == name_of_maps(edges) => {
                usable.push(it.on_clock_of(edges.clock.boot()));
                continue;
            }
            Ok(it) => edges.out.write(&it.info, &Output::Ended(edges.clock.now())),
            // If its sandbox still runs, that is adopted, and all that it has sent counts as lost.
            Err(error) => tracing::warn!("can't resume the sandbox {id}: {error}"),
        }
        store.checkpoint(&id, None);
    }
    Ok(usable)
}

/// Moves the ring's records to the backlog, and gives for each sandbox how many it had sent before those. What no
/// checkpoint accounts for of these was read by a daemon that died.
pub fn sent_before_backlog(watch: &mut Watch) -> HashMap<Key, u64> {
    let Watch { edges, ring, backlog, .. } = watch;
    let sent = |key| Some((key, (edges.maps.counters(key)?.sent, edges.clock.now())));
    let mut sent: HashMap<_, _> = edges.maps.keys().into_iter().filter_map(sent).collect();
    // A record is counted once it is on the ring, so all of those are within these bytes.
    let mut left = ring.unread();
    while left > 0
        && let Some(record) = ring.next(<[u8]>::to_vec)
    {
        if let Some(subject) = sensor::counted_subject(&record)
            && let Some((count, time)) = sent.get_mut(&subject.0.sandbox)
            && subject.time(&edges.clock) <= *time
        {
            *count = count.saturating_sub(1);
        }
        left = left.saturating_sub(record.len());
        backlog.push_back(record);
    }
    sent.into_iter().map(|(key, (count, _))| (key, count)).collect()
}
