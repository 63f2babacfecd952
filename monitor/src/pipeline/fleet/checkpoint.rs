//! What a daemon leaves for the next one, beside what the kernel's pinned maps hold.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    egress::Saved,
    kernel::Key,
    model::{Output, SandboxInfo},
    pipeline::{
        watch::{Edges, Watch},
        watched::{Notes, Watched},
    },
    sensor,
};

const VERSION: u32 = 1;
const EVERY: Duration = Duration::from_millis(250);
/// A large one is taken less often, so that it costs no more than one part in this many of the time.
const TIME_SHARE: u32 = 50;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    /// Tells the maps that it goes with from those of another boot.
    maps: String,
    pub key: Key,
    pub info: SandboxInfo,
    pub notes: Notes,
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

impl Watched {
    pub(super) fn checkpoint(&mut self, edges: &Edges, is_last: bool) {
        let Some(store) = &edges.out.store else { return };
        let began = Instant::now();
        let checkpoint = Checkpoint {
            version: VERSION,
            maps: name_of_maps(edges),
            key: self.key,
            info: self.info().clone(),
            notes: self.notes.clone(),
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
        self.next_checkpoint = edges.clock.now() + EVERY.max(began.elapsed() * TIME_SHARE);
    }
}

/// Those that go with the maps. The sandboxes of the others ended with a boot or a release.
pub fn recall(edges: &mut Edges) -> Result<Vec<Checkpoint>> {
    let Some(store) = edges.out.store.clone() else { return Ok(Vec::new()) };
    let mut usable = Vec::new();
    for (id, bytes) in store.checkpoints()? {
        match serde_json::from_slice::<Checkpoint>(&bytes) {
            Ok(it) if it.version == VERSION && it.maps == name_of_maps(edges) => {
                usable.push(it);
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
    let mut left = ring.unread().unwrap_or(0);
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
