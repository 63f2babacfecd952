//! Everything that goes into the engine and comes out of it. A recording is the inputs, in order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Action, Alert, Allowance, Call, CallRef, CallResult, Decision, Event, Observation, Origin,
    ProcessId, Time, ToolVerdict, Via, Workload,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The policy from here on.
    Policy(PolicySource),
    /// A reload took effect, in which case this follows its `Policy`, or was refused.
    Reload {
        time: Time,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        /// Who ran `sandwatch reload`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// A person has allowed something. This follows the `Policy` that holds it.
    Allowed {
        time: Time,
        by: String,
        allowance: Allowance,
    },
    /// A person has accepted the alert with this id.
    Accepted {
        time: Time,
        by: String,
        alert: String,
    },
    /// The state in which an earlier monitor left the engine.
    Resume(serde_json::Value),
    /// More has become known of the sandbox.
    Workload(Workload),
    /// Where the command of a sandbox that something else started has begun.
    Folders(super::Folders),
    UsualHosts(UsualHosts),
    /// The sandbox can't be watched or policed. The reason completes "because".
    Unprotected {
        time: Time,
        reason: String,
    },
    /// The sandbox is watched and policed, but has the means to get round that. The reason completes "because".
    Privileged {
        time: Time,
        reason: String,
    },
    /// The sandbox's policy came late, and it ran without one for this long up to `time`. If it has gone, it ran for
    /// only some of that.
    Unpoliced {
        time: Time,
        duration: std::time::Duration,
        has_gone: bool,
    },
    /// Something was done to the sandbox, or failed to be.
    Action {
        time: Time,
        action: Action,
        by: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// The kernel has held the sandbox to `limit`, which the policy set, `count` more times.
    Limit {
        time: Time,
        resource: super::Resource,
        limit: u64,
        count: u64,
    },
    /// A change of the sandbox's to a protected path was put back.
    Revert {
        time: Time,
        revert: super::Revert,
    },
    /// The snapshots show that a call has destroyed work.
    WorkLost {
        time: Time,
        lost: Box<crate::snapshot::lost_work::LostWork>,
    },
    Kernel(Observation),
    /// This process has posted to the ingest endpoint. If it is believed, the calls and results that it gave follow.
    #[serde(rename = "told")]
    PostedBy {
        time: Time,
        by: ProcessId,
        via: Via,
    },
    /// What the policy said of the next call before that was redacted. Given only if redaction would change it.
    #[serde(rename = "ruling")]
    Verdict(super::ToolVerdict),
    Call(Call),
    Decision(Decision),
    /// This process was killed at its exec: it is a command that no synchronous source asked about, and that the
    /// policy denies or holds.
    Blocked {
        time: Time,
        process: ProcessId,
        #[serde(rename = "ruling")]
        verdict: ToolVerdict,
    },
    Result(CallResult),
    /// Of two calls of a harness, the one with the lower number had its command started first.
    StartNumber {
        id: super::CallId,
        via: Via,
        number: u64,
    },
    /// What the history has found one session to have read.
    Inherited(Vec<super::Inheritance>),
    /// The redactor takes this, and gives `Keys` or nothing in its place.
    #[serde(skip)]
    Conversation(super::Conversation),
    Keys {
        turn: super::Turn,
        keys: Vec<super::Key>,
    },
    Log(LogNews),
    Format(super::format::FormatNews),
    /// The kernel dropped this many events since the last such input.
    Loss {
        time: Time,
        count: u64,
    },
    /// These processes have ended, and their exits were lost.
    Vanished(Vec<ProcessId>),
    /// The wall clock was set: after `time` it is `lead` microseconds ahead. This changes only the times of output.
    ClockStep {
        time: Time,
        lead: i64,
    },
    /// Every input from before this time has been given.
    Tick(Time),
    /// The command has exited, and whatever is left in the sandbox is about to be killed.
    Closing(Time),
    /// There will be no more input, but for what the history and the snapshots make of the last events.
    End(Time),
}

/// All that is needed to build the same policy again, on any machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicySource {
    /// For messages only.
    pub file: String,
    pub text: String,
    /// What `.` and `~` stand for.
    pub cwd: String,
    pub home: String,
    /// The variables that the text refers to.
    pub vars: BTreeMap<String, String>,
    /// The files that it includes, each after those that it includes itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub included: Vec<IncludedFile>,
    /// The proxies that the environment names, as egress entries.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub proxies: BTreeSet<String>,
    /// What `sandwatch allow` has added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed: Vec<Allowance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IncludedFile {
    pub file: String,
    pub text: String,
}

impl PolicySource {
    /// Each file's name and text, with the policy's own last.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let included = self.included.iter().map(|it| (it.file.as_str(), it.text.as_str()));
        included.chain([(self.file.as_str(), self.text.as_str())])
    }

    /// Takes over what was allowed under an earlier version. A host that was also saved is the file's to keep or drop.
    #[must_use]
    pub fn succeeding(mut self, earlier: &Self) -> Self {
        let has_new_text = self.files().ne(earlier.files());
        let is_kept =
            |it: &&Allowance| !(it.is_saved && has_new_text) || it.list.key().0 == "files";
        self.allowed = earlier.allowed.iter().filter(is_kept).cloned().collect();
        self
    }
}

/// What the history knows of the earlier sessions in a sandbox's project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsualHosts {
    pub sessions: u64,
    /// As [`super::Connect::outside_host`] gives them.
    pub hosts: BTreeSet<String>,
}

/// Trouble with a tool-call log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogNews {
    pub time: Time,
    pub file: String,
    /// The bad line, counted from 1. Absent when the file itself can't be read.
    pub line: Option<u64>,
    /// Never holds text from the line.
    pub problem: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Event(Event),
    Alert(Alert),
    Log(LogNews),
    Leftover(Leftover),
    /// The watch of the sandbox begins, or goes on after a restart, or more has become known of the sandbox.
    Began(Time),
    /// The sandbox is gone. Nothing follows this.
    Ended(Time),
    /// A rule's `response` is due. Whoever carries it out answers with an [`Input::Action`].
    Respond {
        action: Action,
        by: String,
    },
    /// The kernel must be told of this before the process goes on.
    Role {
        process: ProcessId,
        role: super::Role,
    },
}

/// A process that was still running when the command exited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leftover {
    pub pid: u32,
    pub exe: Option<Arc<str>>,
    pub origin: Origin,
    pub call: Option<CallRef>,
}
