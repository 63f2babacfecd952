//! What goes into a sandbox's state machine, and what comes out.

use serde_json::Value;

use crate::{
    approvals::{Answer, CallReply, PostedCall, Ticket},
    model::{
        Inheritance, Input, Intent, Output, PolicySource, ProcessId, SandboxInfo, Time, ToolVerdict,
    },
};

pub enum Step {
    /// Inputs for the engine, not yet redacted.
    Inputs(Vec<Input>),
    /// Inputs from one reading of the logs and the kernel's ring. All input up to `reached` has now been given.
    Batch { inputs: Vec<Input>, stopped: Vec<StoppedExec>, reached: Time },
    /// A call whose source waits for an [`Effect::Reply`] before it runs it.
    Posted(Box<PostedCall>),
    /// A policy takes effect. With None, the sandbox goes on having none.
    Policy(Option<PolicySource>),
    /// A reload has changed what the sandbox's selector says of it, or has taken its policy away.
    Described { sandbox: Box<SandboxInfo>, policy: Option<PolicySource> },
    /// The source of a posted call no longer waits for its reply.
    HungUp(Ticket),
    /// The answer to an [`Effect::FindEarlierRuns`].
    EarlierRuns { request: String, summary: String },
    /// A person has answered a request for approval.
    Answered { request: String, answer: Answer, by: String },
    /// What the history has found this sandbox's sessions to have read from others.
    Inherited(Vec<Inheritance>),
    /// Time has passed.
    Tick { is_isolated: bool },
    /// The sandbox or its monitor is ending, so all that waits is refused for this reason.
    Abandon { reason: &'static str },
}

/// A process that the kernel has stopped at its exec.
pub struct StoppedExec {
    pub process: ProcessId,
    pub time: Time,
    /// The tool, intent and input of the shell call that its arguments stand for.
    pub call: Option<(&'static str, Intent, Value)>,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Add this input of the engine's to the recording.
    Record(Input),
    Output(Output),
    /// Answer the source of a posted call. The kernel must have the engine's leases first.
    Reply(Ticket, CallReply),
    /// Let a stopped process go on. The kernel must have the engine's leases first.
    Resume(ProcessId),
    /// Kill a stopped process. If that works and there is a verdict, report it with an [`Input::Blocked`].
    /// No [`Effect::Record`] of the same step follows, so that report keeps its place in the recording.
    Kill {
        process: ProcessId,
        verdict: Option<ToolVerdict>,
    },
    /// Search the history for what calls of this tool did, of those whose command starts with `program`.
    FindEarlierRuns {
        request: String,
        tool: String,
        program: Option<String>,
    },
    /// Tell the user that a call waits for approval.
    Notify {
        request: String,
        tool: String,
    },
}
