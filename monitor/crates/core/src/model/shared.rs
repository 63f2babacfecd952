//! State that one session leaves for another.

use serde::{Deserialize, Serialize};

use super::{Event, Rule};

/// A file itself, whatever it is called and wherever it is mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedFile {
    pub device: u64,
    pub inode: u64,
    /// When it was made, in microseconds, which tells it from an earlier file of the same numbers. 0 if not known.
    pub born: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SharedState {
    File(SharedFile),
    /// What `reads` and `writes` of a `[[tools]]` rule name.
    Store(String),
}

/// The first alert that made a session suspect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspicion {
    pub rule: Rule,
    pub alert: String,
    pub event: Option<Event>,
}

/// A session has read what another wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    /// The history's numbers for the two sessions.
    pub reader: i64,
    pub writer: i64,
    /// The name of the store, unless it is a file.
    pub store: Option<String>,
    pub read: Event,
    pub write: Event,
    /// Why the writer is suspect, if it is.
    pub suspicion: Option<Suspicion>,
    /// The reader's sandbox has ended, so the writer's sandbox gets the alert.
    pub has_ended: bool,
}
