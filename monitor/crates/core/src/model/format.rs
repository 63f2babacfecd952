//! What is learnt of a harness's log apart from its calls.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::HarnessName;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FormatNews {
    Version {
        harness: HarnessName,
        version: String,
    },
    /// A log holds records, and none that any known harness would write.
    Unknown,
    /// The log holds this command, which something ran in a harness's wrapper, but not as a shell call.
    Unread {
        command: String,
        found: Found,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// In a record that could not be read as a call.
    Record,
    /// In a call that is not known to run commands.
    Call,
}

/// Stands for a command where only its sameness matters.
pub fn digest(command: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    command.trim().hash(&mut hasher);
    hasher.finish()
}
