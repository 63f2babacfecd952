//! Answers the hooks of equal commands one at a time, so that each process can be tied to its own call.

use std::time::Duration;

use crate::{approvals::PostedCall, engine::Engine, model::Time};

/// The earlier command may never start, as when its harness asks the user first. A hook gives up after twice this.
const MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct HookQueue {
    /// Oldest first. The engine has not had these from their hooks yet.
    waiting: Vec<PostedCall>,
}

impl HookQueue {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Gives the call back unless its harness starts commands in the order of the answers.
    pub fn offer(&mut self, mut posted: PostedCall, engine: &Engine) -> Option<PostedCall> {
        let Some(harness) = engine.harness_waiting_for(&posted.call) else { return Some(posted) };
        posted.call.harness = Some(harness);
        self.waiting.push(posted);
        None
    }

    /// Takes a call whose turn has come, marked as starting `now`. With `is_urgent`, any call will do.
    pub fn next(&mut self, engine: &Engine, now: Time, is_urgent: bool) -> Option<PostedCall> {
        let is_ready = |PostedCall { call, .. }: &PostedCall| {
            is_urgent || now >= call.time + MAX_WAIT || !engine.has_unstarted_twin(call)
        };
        let mut posted = self.waiting.remove(self.waiting.iter().position(is_ready)?);
        (posted.call.time, posted.call.started) = (now, true);
        Some(posted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        approvals::{Details, Ticket},
        harness::tests::SPECS,
        model::{Call, Command, Input, Intent, SandboxInfo, Via},
    };

    fn posted(number: u64, command: &str) -> PostedCall {
        let call = Call {
            id: format!("c{number}").as_str().into(),
            session: "s".into(),
            time: Time(0),
            started: false,
            tool: "exec_command".into(),
            input: command.into(),
            intent: Intent::Run(Command::Shell(command.into())),
            background: false,
            harness: None,
            via: Via::Hook,
        };
        PostedCall { ticket: Ticket(number), call, details: Details::default() }
    }

    #[test]
    fn only_an_equal_command_waits_and_not_for_long() {
        let mut engine = Engine::new(SandboxInfo::default(), SPECS);
        let waiting = vec![posted(1, "make"), posted(2, "make"), posted(3, "ls")];
        let mut queue = HookQueue { waiting };
        let mut answered_at = |now| {
            let mut tickets = Vec::new();
            while let Some(it) = queue.next(&engine, now, false) {
                tickets.push(it.ticket.0);
                engine.feed(Input::Call(it.call), &mut Vec::new());
            }
            tickets
        };
        assert_eq!(answered_at(Time(1)), [1, 3]);
        assert_eq!(answered_at(Time(0) + MAX_WAIT), [2]);
    }
}
