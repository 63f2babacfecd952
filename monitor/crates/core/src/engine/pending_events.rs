//! Events that wait for their origin.

use std::{collections::VecDeque, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::{Detail, HarnessName, ProcessId, Time, Verdict, program::Ancestry};

/// Past this, the oldest go out as `pending`.
const MAX_BYTES: usize = 32 << 20;

/// An event with all but its attribution.
#[derive(Clone, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Held {
    pub time: Time,
    pub process: ProcessId,
    pub pid: u32,
    pub exe: Option<Arc<str>>,
    /// A checkpoint has this with the process.
    #[serde(skip)]
    pub ancestry: Ancestry,
    pub plumbing: bool,
    /// A runtime did this on its way to starting the sandbox's own command.
    pub is_set_up: bool,
    /// A runtime did this on its way in, to start that or any other command.
    pub is_runtime: bool,
    pub count: Option<u64>,
    pub truncated: bool,
    pub state_of: Option<HarnessName>,
    pub detail: Detail,
}

impl Held {
    /// A connection or a lookup that was denied.
    pub fn is_refusal(&self) -> bool {
        matches!(self.detail, Detail::Connect(_) | Detail::Dns(_))
            && self.detail.verdict() == Some(Verdict::Denied)
    }

    fn bytes(&self) -> usize {
        let text = match &self.detail {
            Detail::Exec(exec) => {
                exec.cwd.len()
                    + exec.argv.iter().map(|word| size_of::<String>() + word.len()).sum::<usize>()
            }
            Detail::File(file) => file.path.len() + file.from.as_ref().map_or(0, String::len),
            Detail::Connect(connect) => connect.addr.len(),
            _ => 0,
        };
        size_of::<Self>() + text
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Queue {
    events: VecDeque<Held>,
    bytes: usize,
    refusals: usize,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn has_refusals(&self) -> bool {
        self.refusals > 0
    }

    fn count(&mut self, event: &Held) {
        self.bytes += event.bytes();
        self.refusals += usize::from(event.is_refusal());
    }

    pub fn push(&mut self, event: Held) {
        self.count(&event);
        self.events.push_back(event);
    }

    /// Takes back events that were popped, oldest first.
    pub fn put_back(&mut self, events: Vec<Held>) {
        for event in events.into_iter().rev() {
            self.count(&event);
            self.events.push_front(event);
        }
        // The room that a flood took is given back.
        if self.events.len() <= self.events.capacity() / 4 {
            self.events.shrink_to(self.events.len() * 2);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Held> {
        self.events.iter()
    }

    pub fn is_over_limit(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// The events that fit in `room`, where reads get only half of it, and how many did not.
    pub fn within(&self, mut room: usize) -> (Vec<&Held>, u64) {
        let reserved = room / 2;
        let mut fits = |event: &&Held| {
            let is_read = matches!(&event.detail, Detail::File(file) if !file.is_change());
            let left = room.checked_sub(event.bytes()).filter(|left| !is_read || *left >= reserved);
            left.inspect(|left| room = *left).is_some()
        };
        let kept: Vec<_> = self.events.iter().filter(&mut fits).collect();
        let left_out = self.events.len() - kept.len();
        (kept, left_out as u64)
    }

    pub fn pop(&mut self) -> Option<Held> {
        let event = self.events.pop_front()?;
        self.bytes -= event.bytes();
        self.refusals -= usize::from(event.is_refusal());
        Some(event)
    }
}
