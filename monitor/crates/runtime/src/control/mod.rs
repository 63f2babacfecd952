//! The socket on which each monitor, `run` or daemon, takes requests from root, and answers to held calls from others.

pub mod client;
mod folder;
mod guest;
pub mod ingest;
mod peer;
pub mod remote;
mod server;
#[cfg(test)]
mod tests;
mod wire;

use std::path::{self, Component, Path, PathBuf};

pub use guest::Guest;
pub use peer::cgroup_of;
use sandwatch_core::{
    approvals::{Answer, PendingCall},
    model::{Action, Identity, SandboxInfo},
};
use serde::{Deserialize, Serialize};
pub use server::{Asked, Server};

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
    /// A container is about to start, and waits for the answer.
    Container {
        cgroup: String,
        identity: Identity,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Sandboxes(Vec<Listed>),
    Waiting(Vec<PendingCall>),
    Done,
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub sandbox: SandboxInfo,
    pub state_dir: Option<PathBuf>,
    /// `enforce`, `audit` or `watch`.
    pub mode: String,
    pub policy: Option<String>,
    pub isolated: bool,
    pub frozen: bool,
    pub unprotected: Option<String>,
    pub processes: usize,
}

/// Symlinks are not resolved: the name must be the same before the folder exists, and in a container.
pub fn daemon_name(state_dir: &Path) -> String {
    let mut normal = PathBuf::new();
    for part in path::absolute(state_dir).as_deref().unwrap_or(state_dir).components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    format!("daemon-{}", &blake3::hash(normal.as_os_str().as_encoded_bytes()).to_hex()[..16])
}
