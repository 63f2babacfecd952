//! The events that wait to be sent to one URL. A sandbox that floods loses its own.

use std::collections::{BTreeMap, VecDeque};

use prost::Message;
use sandwatch_core::model::SandboxInfo;

use crate::delivery::kinds::otlp::{self, LogRecord, Resource};

/// As they are sent.
const MAX_BYTES: usize = 16 << 20;
pub const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Buffer {
    /// By the sandbox's id. None is empty.
    by_sandbox: BTreeMap<String, Backlog>,
    pub bytes: usize,
}

struct Backlog {
    sandbox: SandboxInfo,
    records: VecDeque<LogRecord>,
    bytes: usize,
}

impl Backlog {
    /// Takes the oldest records until they have `bytes`.
    fn take(&mut self, bytes: usize, total: &mut usize) -> Vec<LogRecord> {
        let (mut taken, keep) = (Vec::new(), self.bytes.saturating_sub(bytes.max(1)));
        while self.bytes > keep
            && let Some(record) = self.records.pop_front()
        {
            self.bytes -= record.encoded_len();
            *total -= record.encoded_len();
            taken.push(record);
        }
        taken
    }
}

impl Buffer {
    /// Gives how many records were dropped to make room.
    pub fn add(&mut self, sandbox: &SandboxInfo, record: LogRecord) -> usize {
        let new = || Backlog { sandbox: sandbox.clone(), records: VecDeque::new(), bytes: 0 };
        let backlog = self.by_sandbox.entry(sandbox.id.clone()).or_insert_with(new);
        // A container's names may come after its first events.
        backlog.sandbox.workload.clone_from(&sandbox.workload);
        backlog.bytes += record.encoded_len();
        self.bytes += record.encoded_len();
        backlog.records.push_back(record);
        let mut dropped = 0;
        while self.bytes > MAX_BYTES
            && let Some(largest) = self.by_sandbox.values_mut().max_by_key(|it| it.bytes)
        {
            // Many at once, so that a full buffer is not searched for each event.
            dropped += largest.take(BATCH_BYTES / 16, &mut self.bytes).len();
            self.by_sandbox.retain(|_, it| !it.records.is_empty());
        }
        dropped
    }

    /// Takes an equal share of a batch from each sandbox.
    pub fn batch(&mut self) -> Vec<(Resource, Vec<LogRecord>)> {
        let share = BATCH_BYTES / self.by_sandbox.len().max(1);
        let group = |backlog: &mut Backlog| {
            let SandboxInfo { node, name, workload, .. } = &backlog.sandbox;
            (otlp::resource(node, name, workload), backlog.take(share, &mut self.bytes))
        };
        let batch = self.by_sandbox.values_mut().map(group).collect();
        self.by_sandbox.retain(|_, it| !it.records.is_empty());
        batch
    }

    pub fn count(&self) -> usize {
        self.by_sandbox.values().map(|it| it.records.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_counted_and_costs_its_neighbour_nothing() {
        let [quiet, loud] =
            ["quiet", "loud"].map(|id| SandboxInfo { id: id.into(), ..SandboxInfo::default() });
        let record = |name: &str| LogRecord { event_name: name.into(), ..LogRecord::default() };
        let mut buffer = Buffer::default();
        buffer.add(&quiet, record("quiet"));
        let dropped: usize = (0..5000).map(|_| buffer.add(&loud, record(&"x".repeat(8000)))).sum();
        assert!(buffer.bytes <= MAX_BYTES && dropped > 0);
        assert_eq!(buffer.count() + dropped, 5001);
        let sent: Vec<_> = buffer.batch().into_iter().flat_map(|(_, it)| it).collect();
        assert!(sent.iter().any(|it| it.event_name == "quiet"));
        assert!(sent.iter().map(Message::encoded_len).sum::<usize>() <= BATCH_BYTES);
    }
}
