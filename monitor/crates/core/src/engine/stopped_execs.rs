//! What becomes of a process that the kernel has stopped at its exec.
//!
//! A harness may ignore a refusal, or never run the hook. Either way the command has not yet run an instruction, so
//! tool rules still hold: the command is judged by its own text, and by its call if the log has reported that.

use std::time::Duration;

use super::{
    Engine,
    calls::{Among, CallCell, Known},
    command,
    grants::REFUSAL_WATCH,
    lineage::{Attribution, Lineage},
    matching::{inside, keep},
    permits::Permit,
};
use crate::{
    model::{
        ApprovalState, Command, Decided, Detail, Intent, Method, Note, Output, Permission,
        ProcessId, Time, ToolVerdict, text::REDACTED,
    },
    policy::Mode,
    state::Effect,
};

/// How long a forbidden command in a known harness's wrapper waits for the log to name its call. This is less than
/// the wait for a lineage's attribution, so that it is not reported as unexplained first.
const WRAPPED_WAIT: Duration = Duration::from_secs(1);
/// The same for any other `sh -c`. That may be housekeeping, which runs when the wait is over.
const BARE_WAIT: Duration = Duration::from_millis(300);

/// A process that waits at its exec.
pub struct Stopped {
    pub process: ProcessId,
    pub time: Time,
    /// No earlier exec of this process has shown a command. What a command goes on to run is not judged.
    pub is_first: bool,
    /// What the policy says of the shell command in its arguments, before any of that is redacted.
    pub verdict: Option<ToolVerdict>,
}

impl Known {
    /// Whether it was let run by a synchronous source, or is the user's own command.
    fn is_cleared(&self) -> bool {
        (self.has_synchronous_source() || self.is_typed()) && !self.lacks_permission()
    }

    fn is_unasked_command(&self) -> bool {
        matches!(self.intent, Intent::Run(_)) && !self.is_cleared() && !self.is_barred()
    }

    fn is_redacted(&self) -> bool {
        matches!(&self.intent, Intent::Run(Command::Shell(text)) if text.contains(REDACTED))
    }
}

impl Engine {
    /// Whether no exec of a process has shown a command so far.
    pub(crate) fn awaits_command(&self, id: ProcessId) -> bool {
        self.tree.lineage(id).is_none_or(|lineage| lineage.command.is_none())
    }

    /// None while the log may yet name its call. `now` is the time up to which the logs have been read.
    pub(crate) fn release_of(&self, stopped: &Stopped, now: Time) -> Option<Effect> {
        let (process, resume) = (stopped.process, Some(Effect::Resume(stopped.process)));
        let Some(lineage) = self.tree.lineage(stopped.process) else { return resume };
        let calls = self.calls_run_by(lineage);
        if !calls.is_empty() && calls.iter().all(|call| call.borrow().is_barred()) {
            // Its harness was told not to run it.
            return Some(Effect::Kill { process, verdict: None });
        }
        if !stopped.is_first
            || self.policy.mode() != Mode::Enforce
            || calls.iter().any(|call| call.borrow().is_cleared())
        {
            return resume;
        }
        let forbidden = stopped.verdict.clone().filter(|it| it.action != Permission::Allow);
        let unasked = keep(&calls, Known::is_unasked_command);
        if unasked.is_empty() {
            return forbidden
                .map_or(resume, |it| self.without_call(lineage, it, now.since(stopped.time)));
        }
        // A logged call has all of its arguments, but was judged after redaction.
        let logged = unasked.iter().find_map(|call| {
            let call = call.borrow();
            let is_misread = call.is_redacted() && stopped.verdict.is_some() && forbidden.is_none();
            call.permit
                .as_ref()
                .filter(|_| call.lacks_permission() && !is_misread)
                .map(|it| it.verdict.clone())
        });
        let verdict = logged.or(forbidden.filter(|_| lineage.is_wrapped));
        verdict.is_some().then_some(Effect::Kill { process, verdict }).or(resume)
    }

    /// For a command that `verdict` forbids, and that no known call asks for.
    fn without_call(
        &self,
        lineage: &Lineage,
        verdict: ToolVerdict,
        waited: Duration,
    ) -> Option<Effect> {
        let (process, resume) = (lineage.root, Some(Effect::Resume(lineage.root)));
        if !lineage.is_wrapped {
            let may_be_call = lineage.harness.is_some()
                && lineage.attribution.is_none()
                && lineage.housekeeping.is_none();
            return if may_be_call && waited < BARE_WAIT { None } else { resume };
        }
        if waited < WRAPPED_WAIT {
            None
        } else if self.may_be_typed(lineage) || self.may_be_rewritten(lineage) {
            resume
        } else {
            Some(Effect::Kill { process, verdict: Some(verdict) })
        }
    }

    /// Whether a call that was let run still lacks its process. Another of the user's hooks may change a command.
    fn may_be_rewritten(&self, lineage: &Lineage) -> bool {
        let is_unstarted = |call: &Known| {
            matches!(call.intent, Intent::Run(_))
                && call.is_cleared()
                && !call.claimed
                && call.is_in_window_at(lineage.began)
        };
        !self.calls.of(lineage, Among::at(lineage.began), is_unstarted).is_empty()
    }

    /// The calls whose command a lineage is, or may be.
    fn calls_run_by(&self, lineage: &Lineage) -> Vec<CallCell> {
        match &lineage.attribution {
            Some(Attribution::Call { calls, method: Method::Id | Method::Command }) => {
                return calls.clone();
            }
            Some(_) => return Vec::new(),
            None => {}
        }
        // After a while, the same text is a new request: the user may type what the model was refused.
        let is_current = |call: &Known| match call.ended {
            _ if !call.is_barred() => call.may_start_at(lineage.began),
            // It was blocked at its exec, so this process is another call's.
            _ if !call.has_synchronous_source() => false,
            ended => ended.is_none_or(|ended| lineage.began < ended + REFUSAL_WATCH),
        };
        let fits = |call: &Known| match &lineage.call {
            Some(id) => *id == call.id && (call.is_barred() || call.may_start_at(lineage.began)),
            None => is_current(call),
        };
        let fitting = self.calls.of(lineage, Among::Lasting(lineage.began), fits);
        let same = keep(&fitting, |call| lineage.call.is_some() || command::is_same(lineage, call));
        if same.is_empty() && lineage.housekeeping.is_none() {
            inside(lineage, &fitting)
        } else {
            same
        }
    }

    /// Reports a command that was killed at its exec, as a denial of its call if that is known.
    pub(super) fn blocked(
        &mut self,
        time: Time,
        root: ProcessId,
        verdict: ToolVerdict,
        out: &mut Vec<Output>,
    ) {
        let Some(lineage) = self.tree.lineage_of_mut(root) else { return };
        lineage.is_blocked = true;
        let calls = self.tree.lineage(root).map(|it| self.calls_run_by(it)).unwrap_or_default();
        let decided = Decided::new(ApprovalState::Denied, verdict.clone(), Note::default());
        let detail = Detail::Decision(Decided { unasked: true, ..decided }.into());
        if let Some(call) = keep(&calls, Known::is_unasked_command).into_iter().next() {
            self.calls.permit(&call, Permit { verdict, standing: Some(ApprovalState::Denied) });
            return self.emit_record(call, time, detail, out);
        }
        let mut event = self.new_event(time, detail);
        if let Some(process) = self.tree.process(root) {
            (event.pid, event.process, event.exe) =
                (Some(process.pid), Some(root), process.exe.clone());
        }
        self.emit_without_process(event, &[], out);
    }
}
