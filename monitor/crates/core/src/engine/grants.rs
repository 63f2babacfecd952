//! Which processes hold a call's egress, and which must wait at their exec.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Engine,
    calls::{Among, BACKGROUND_START, CallCell, Known},
    command,
    lineage::{Attribution, Lineage},
    serving::Serving,
    tree::Life,
};
use crate::{
    model::{
        ApprovalState, Detail, Event, Input, Intent, Method, Permission, ProcessId, Time, Verdict,
    },
    policy::{Mode, Policy, Who},
};

/// A harness that ignores a refusal starts the command within this time.
pub const REFUSAL_WATCH: Duration = Duration::from_secs(5);
/// A call whose command has not started after this long has lost its result.
const LONGEST_WAIT: Duration = Duration::from_hours(2);
const MAX_HOLDERS: usize = 64;

/// What the kernel must be told for the calls that are open.
#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    /// A mask of the policy's call lists, by the root of a lineage. [`ProcessId::NONE`] stands for the harness.
    pub lists: BTreeMap<ProcessId, u64>,
    /// A new command must wait at its exec until it has been matched.
    pub stops: bool,
    /// Each child of a harness must wait at its exec, since no hook may have asked about it, or it may be the harness itself.
    pub checks_commands: bool,
}

impl Known {
    fn standing(&self) -> Option<ApprovalState> {
        self.permit.as_ref()?.standing
    }

    pub fn is_barred(&self) -> bool {
        matches!(self.standing(), Some(ApprovalState::Held | ApprovalState::Denied))
    }

    fn lists(&self, policy: &Policy) -> u64 {
        let verdict =
            self.permit.as_ref().map(|it| &it.verdict).filter(|it| it.action != Permission::Deny);
        verdict.map_or(0, |verdict| policy.lists_within(&verdict.egress))
    }

    pub fn may_start_at(&self, time: Time) -> bool {
        let slack = if self.background { BACKGROUND_START } else { Duration::ZERO };
        time < self.ended.map_or(self.asked + LONGEST_WAIT, |ended| ended + slack)
    }
}

impl Engine {
    /// `policy` is the one that the kernel has in force, which a reload changes first.
    pub fn needs(&self, policy: &Policy, now: Time) -> Needs {
        let checks_commands = self.guards_rights() && self.rights.awaits_relaunch();
        let mut needs = Needs { checks_commands, ..Needs::default() };
        if policy.mode() != Mode::Enforce || !(policy.has_call_lists() || policy.gates_calls()) {
            return needs;
        }
        needs.checks_commands |= policy.gates_calls();
        needs.stops = now < self.last_refusal + REFUSAL_WATCH;
        let is_running =
            |id: &&ProcessId| self.tree.process(**id).is_some_and(|it| it.life == Life::Running);
        // The book forgets a background call while its command still runs.
        let running = self.holders.iter().filter_map(|root| self.tree.lineage(*root));
        let running = running.filter_map(|lineage| match &lineage.attribution {
            Some(Attribution::Call { calls, .. }) => calls.first().cloned(),
            _ => None,
        });
        let is_ruled =
            |call: &Known| call.permit.is_some() && (call.background || !call.ended_before(now));
        for call in
            self.calls.select(Among::Lasting(now), None, is_ruled).into_iter().chain(running)
        {
            let call = call.borrow();
            let is_command = matches!(call.intent, Intent::Run(_));
            let lists = if call.standing() == Some(ApprovalState::Allowed) {
                call.lists(policy)
            } else {
                0
            };
            let is_awaited = lists != 0 || call.standing() == Some(ApprovalState::Held);
            needs.stops |= is_command && is_awaited && call.may_start_at(now);
            if lists == 0 || call.denied {
                continue;
            }
            let mut grant = |holder| *needs.lists.entry(holder).or_default() |= lists;
            if !is_command && call.ended.is_none() && call.may_start_at(now) {
                call.server.or(call.harness.map(|_| ProcessId::NONE)).into_iter().for_each(grant);
            } else if is_command && (call.ended.is_none() || call.background) {
                call.holders.iter().filter(is_running).for_each(|root| grant(*root));
            }
        }
        needs
    }

    pub(super) fn note_refusal(&mut self, input: &Input) {
        if let Input::Decision(decision) = input
            && decision.standing == ApprovalState::Denied
        {
            self.last_refusal = self.last_refusal.max(decision.time);
        }
    }

    /// Lets a lineage hold a call's egress if it is that call's command beyond doubt.
    /// `attribution` is what the lineage is about to get.
    pub(super) fn note_holder(&mut self, root: ProcessId, attribution: Option<&Attribution>) {
        let lineage = self.tree.lineage(root).filter(|_| self.policy.has_call_lists());
        let Some(call) = lineage.and_then(|lineage| self.command_of(lineage, attribution)) else {
            return;
        };
        let mut call = call.borrow_mut();
        if call.lists(&self.policy) == 0 || call.holders.contains(&root) {
            return;
        }
        call.holders.retain(|id| self.tree.process(*id).is_some());
        if call.holders.len() < MAX_HOLDERS {
            call.holders.push(root);
            self.holders.retain(|id| self.tree.process(*id).is_some());
            self.holders.insert(root);
        }
    }

    fn command_of(&self, lineage: &Lineage, attribution: Option<&Attribution>) -> Option<CallCell> {
        let is_its =
            |call: &Known| call.may_start_at(lineage.began) && command::is_same(lineage, call);
        let calls = match attribution {
            // An id that two open calls have is a tie.
            Some(Attribution::Call { method: Method::Id, .. }) => {
                let id = lineage.call.as_ref()?;
                self.calls.select(Among::Named(id), None, |call| {
                    call.id == *id && call.may_start_at(lineage.began)
                })
            }
            Some(Attribution::Call { calls, method: Method::Command })
                if is_its(&calls.first()?.borrow()) =>
            {
                calls.clone()
            }
            // Its attribution waits for records that may yet come, and its first connection does not.
            None if lineage.serving.as_ref().is_some_and(Serving::is_executors_child) => {
                self.calls.of(lineage, Among::Since(lineage.began), is_its)
            }
            _ => return None,
        };
        <[CallCell; 1]>::try_from(calls).ok().map(|[call]| call)
    }
}

/// In an audit or a replay the kernel has given no call its egress, and so `would_deny` what that covers.
pub fn credit(event: &mut Event, calls: &[CallCell], policy: &Policy) {
    let ([call], Some(Verdict::WouldDeny)) = (calls, event.detail.verdict()) else { return };
    let call = call.borrow();
    let who = Who::Call(call.lists(policy));
    if who == Who::Call(0) || (call.ended_before(event.time) && !call.background) {
        return;
    }
    match &mut event.detail {
        Detail::Dns(dns) if policy.allows_name(&dns.domain, who) => dns.verdict = Verdict::Allowed,
        Detail::Connect(connect) if !connect.inbound && policy.allows_connection(connect, who) => {
            connect.verdict = Verdict::Allowed;
        }
        _ => {}
    }
}
