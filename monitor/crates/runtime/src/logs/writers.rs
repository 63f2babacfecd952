//! Which harness process wrote a record, in a log that one has taken over from another, as on resuming a session.
//!
//! Opens come through the ring and records from the file, so a record may be read on the wrong side of an open.

use std::collections::VecDeque;

use sandwatch_core::model::{ProcessId, Time};

use super::{LogOpen, guard::Place, log};

/// Old handovers can be dropped: only those that the log's reader has not yet passed matter.
const MAX_HANDOVERS: usize = 256;

struct Handover {
    from: ProcessId,
    to: LogOpen,
}

/// Oldest first.
#[derive(Default)]
pub struct Handovers(VecDeque<Handover>);

impl Handovers {
    pub fn note(&mut self, from: ProcessId, to: &LogOpen) {
        if self.0.len() >= MAX_HANDOVERS {
            self.0.pop_front();
        }
        self.0.push_back(Handover { from, to: to.clone() });
    }

    /// The process that wrote a line, which was read by the time `read`. None if its log has had only one writer.
    pub fn writer(&self, line: &Place, read: Time) -> Option<ProcessId> {
        let file = (line.path.as_path(), line.inode);
        let mut all = self.0.iter().filter(|it| log::is_same((&it.to.path, it.to.inode), file));
        // The size alone would not tell, since an open may have truncated the log.
        let before = all.clone().rfind(|it| it.to.time <= read && it.to.size < line.end);
        before.map(|it| it.to.process).or_else(|| all.next().map(|it| it.from))
    }
}
