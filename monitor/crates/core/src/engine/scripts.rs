//! The calls that a script makes.
//!
//! The log names them only when they have ended, which may be hours away. So a command's call is taken from its
//! process, to which the harness gave the id, and the log's record then joins it like any other repeat.

use serde_json::json;

use super::{
    WAIT,
    calls::{Among, CallCell, Calls},
    lineage::Lineage,
    matching::keep,
};
use crate::model::{Call, Command, DeferredCall, Intent, Time, Via};

/// The scripts for which the harness may have made this process. One that was forked earlier gains nothing by
/// dressing up as theirs.
fn scripts_at_fork(lineage: &Lineage, calls: &Calls) -> Vec<CallCell> {
    let Some(harness) = &lineage.harness else { return Vec::new() };
    // A script need not wait for what it starts.
    let since = lineage.forked - WAIT;
    calls.select(Among::During(since, lineage.forked), Some(harness.process), |call| {
        call.intent == Intent::Script
            && !call.denied
            && call.begun_by(lineage.forked)
            && !call.ended_before(since)
    })
}

/// The call that a lineage runs for a script, if it is not known yet.
pub fn call_of(lineage: &Lineage, calls: &Calls, now: Time) -> Option<Call> {
    let (None, Some(id), Some(DeferredCall::Command { tool, field, session })) =
        (&lineage.attribution, &lineage.call, &lineage.deferred_call)
    else {
        return None;
    };
    let harness = Some(lineage.harness.as_ref()?.process);
    if !calls.select(Among::Named(id), harness, |call| call.id == *id).is_empty() {
        return None;
    }
    let scripts = scripts_at_fork(lineage, calls);
    // One harness may serve several sessions, and the record of this one's script may be yet to come.
    let own = keep(&scripts, |call| session.as_ref().is_none_or(|own| *own == call.session));
    let script = own.last().or(scripts.last().filter(|_| now >= lineage.deadline))?;
    let (text, command) = match (&lineage.command, &lineage.label) {
        (Some(command), _) => (command, Command::Shell(command.clone())),
        (None, label) => (label.as_ref()?, Command::Cut { cut: label.clone()? }),
    };
    let session = script.borrow().session.clone();
    Some(Call {
        id: id.clone(),
        session,
        time: lineage.forked,
        started: true,
        tool: tool.clone(),
        input: json!({ field: text }),
        intent: Intent::Run(command),
        background: false,
        harness,
        via: Via::Log,
    })
}

/// The scripts that a file helper works for, when no call of theirs accounts for it. The harness reads a patch's files
/// before that call begins, and logs a slow patch too late.
pub fn helped_by(lineage: &Lineage, calls: &Calls) -> Vec<CallCell> {
    if lineage.deferred_call != Some(DeferredCall::File) {
        return Vec::new();
    }
    let scripts = scripts_at_fork(lineage, calls);
    let open = keep(&scripts, |call| call.is_open_at(lineage.forked));
    if open.is_empty() { scripts } else { open }
}
