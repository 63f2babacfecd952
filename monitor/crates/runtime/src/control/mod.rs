//! The socket on which each monitor, `run` or daemon, takes requests from root, and answers to held calls from others.

pub mod client;
mod folder;
pub mod hook_log;
mod inbox;
pub mod ingest;
mod peer;
pub mod remote;
mod server;
#[cfg(test)]
mod tests;
pub(crate) mod wire;

use std::path::{self, Path, PathBuf};

pub(crate) use inbox::{Inbox, Outbox};
pub use peer::cgroup_of;
pub(crate) use peer::{Guest, status_field};
use sandwatch_core::{
    approvals::{Answer, PendingCall},
    engine::Accepted,
    model::{Action, Allowance, Identity, SandboxInfo},
};
use sandwatch_harness::paths;
use serde::{Deserialize, Serialize};
pub(crate) use server::{Asked, Server};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    List,
    Act {
        id: String,
        action: Action,
    },
    /// The held calls that whoever asks may answer.
    Waiting,
    Answer {
        id: String,
        reply: Answer,
    },
    /// Opens something in the sandbox with this id, or accepts one of its alerts.
    Allow {
        id: String,
        wanted: Wanted,
        /// The client will also write it to the policy's file.
        saves: bool,
    },
    Reload,
    /// Has a daemon start its program anew, which then asks it to hand over.
    Upgrade,
    /// A new daemon is ready to take this one's place. The rest of the connection is [`crate::handover`]'s.
    HandOver,
    /// A container is about to start, and waits for the answer.
    Container {
        cgroup: String,
        identity: Box<Identity>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Sandboxes(Vec<Listed>),
    Waiting(Vec<PendingCall>),
    /// Whoever asks may answer no held call here.
    NoApprover,
    Changed(Changes),
    Done,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    Entry(Allowance),
    Alert(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    /// What has changed, for a person.
    pub lines: Vec<String>,
    /// What the policy's file lacks of it, and where that file is.
    pub entry: Option<Allowance>,
    pub exceptions: Vec<Accepted>,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub sandbox: SandboxInfo,
    #[serde(flatten)]
    pub status: Status,
}

/// `sandbox list --json` prints these fields as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// `enforce`, `audit` or `watch`.
    pub mode: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    pub isolated: bool,
    pub frozen: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprotected: Option<String>,
    pub processes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_dir: Option<PathBuf>,
}

/// Symlinks are not resolved: the name must be the same before the folder exists, and in a container.
pub fn daemon_name(state_dir: &Path) -> String {
    let normal = paths::normalise(path::absolute(state_dir).as_deref().unwrap_or(state_dir));
    format!("daemon-{}", &blake3::hash(normal.as_os_str().as_encoded_bytes()).to_hex()[..16])
}
