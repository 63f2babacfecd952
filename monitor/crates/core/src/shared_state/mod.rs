//! Shared state: the files and stores through which one session can steer a later one.
//!
//! [`SharedFileTracker`] picks out the uses of shared files. [`Ledger`] joins them with the engine's attributions and
//! alerts into [`Fact`]s, from which the history finds who has read what a suspect session wrote.

mod files;
mod ledger;
mod tracker;

use std::collections::HashMap;

pub use ledger::Ledger;
pub use tracker::{Lookup, SharedFileTracker};

use crate::model::{Event, SessionId, SharedFile, SharedState, Suspicion, Time};

/// What a sandbox's monitor adds to the history.
#[derive(Clone, Debug)]
pub enum Fact {
    /// A session has made its first call, and takes over the earlier facts that have no session.
    Began(SessionId),
    /// The event is the latest of the writes since that time.
    Wrote(SharedState, Time, Box<Event>),
    Read(SharedState, Time, Box<Event>),
    /// Nothing that was written before this time is left in the file.
    Emptied(SharedFile, Time),
    /// The second file has taken the place of the first, and may have its content.
    Replaced(SharedFile, SharedFile),
    Suspect(Who, Box<Suspicion>),
    /// The sandbox can alert no more.
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Who {
    /// One of the sandbox's own sessions.
    Session(Option<SessionId>),
    /// The reader of an [`Inheritance`](crate::model::Inheritance).
    Reader(i64),
}

/// The shared files that any sandbox of the node has written, by inode.
#[derive(Default)]
pub struct KnownFiles {
    files: HashMap<u64, Vec<SharedFile>>,
    count: i64,
}

impl KnownFiles {
    pub fn count(&self) -> i64 {
        self.count
    }

    fn has_inode(&self, inode: u64) -> bool {
        self.files.contains_key(&inode)
    }

    fn has(&self, file: SharedFile) -> bool {
        self.files.get(&file.inode).is_some_and(|all| all.contains(&file))
    }

    pub fn add(&mut self, file: SharedFile) {
        if !self.has(file) {
            self.files.entry(file.inode).or_default().push(file);
            self.count += 1;
        }
    }
}
