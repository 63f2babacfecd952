//! What the kernel saw, before it is attributed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CallId, Detail, HarnessName, Origin, ProcessId, SessionId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub time: Time,
    pub process: ProcessId,
    /// As the monitor's pid namespace numbers it.
    pub pid: u32,
    /// The process that forked it; none if it came from outside the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ProcessId>,
    /// The kernel's mark: the child of a harness that this process is, or descends from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<ProcessId>,
    /// Set if the kernel folded repeats into this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    /// The process began: by a fork of `parent`, or by entering the sandbox.
    Began,
    /// The process opened this tool-call log for writing, and the kernel took it for a harness.
    Harness { name: HarnessName, log: String },
    /// The process now runs `exe`. `detail` is a [`Detail::Exec`].
    Exec { exe: Arc<str>, hints: Box<Hints>, detail: Detail },
    /// Anything else that becomes an event.
    Act {
        detail: Detail,
        /// The file is one that this kind of harness keeps for itself, such as its settings or caches.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        state_of: Option<HarnessName>,
    },
}

/// What the file of one harness makes of an exec.
///
/// Any process can dress up its argv and environment, so the engine believes this only of a process that a
/// harness of that name started itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hints {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<HarnessName>,
    /// The call that the harness named in the environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    /// The command inside the harness's wrapper, exactly as its call gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Files that the wrapper itself writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<String>,
    /// This exec is a stage of the harness's own wrapper or sandbox, and runs nothing of the call's yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plumbing: bool,
    /// The harness runs this because the user has configured it, and not for a call.
    #[serde(rename = "chore", default, skip_serializing_if = "Option::is_none")]
    pub housekeeping: Option<Housekeeping>,
    /// Other kinds of harness that have the same housekeeping.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sharers: Vec<HarnessName>,
    /// It is set to send OTLP to the ingest endpoint, in batches up to this many milliseconds apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export_delay: Option<u64>,
    #[serde(rename = "errand", default, skip_serializing_if = "Option::is_none")]
    pub deferred_call: Option<DeferredCall>,
    /// The keys in the process's environment, whoever started it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<super::Key>,
}

/// What a harness may be doing for a script or for the user, which its log tells only afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeferredCall {
    /// Running a call of `tool`, whose input has the command in `field`.
    Command { tool: String, field: String, session: Option<SessionId> },
    /// Reading or changing a file, in a helper process.
    File,
    /// Running a command that the user typed, after saving it in a file of this name.
    Typed { history: String, session: Option<SessionId> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Housekeeping {
    /// `Hook` or `Server`.
    pub origin: Origin,
}
