//! Commands that the user types into a harness, such as `!make`.
//!
//! The log names one only when it has ended. So the call of a long one is taken from its process, provided that the
//! harness has saved a line of input, and that the model has asked for nothing since. The log's record must still come:
//! see `rules/unconfirmed_command.rs`.

use serde_json::json;

use super::{
    Engine,
    calls::{Among, Known},
    command,
    lineage::{Attribution, Lineage},
    matching::found,
};
use crate::model::{
    Call, Command, DeferredCall, Intent, Method, Output, ProcessId, SessionId, TYPED_TOOL, Time,
    Via,
};

impl Known {
    pub fn is_typed(&self) -> bool {
        *self.tool == *TYPED_TOOL && matches!(self.intent, Intent::Run(_))
    }
}

impl Engine {
    /// Tool rules are for the model. Only the files of known harnesses can tell that a command is not the model's.
    pub(super) fn is_users_own(&self, call: &Call) -> bool {
        call.is_typed()
            && matches!(call.via, Via::Log | Via::Keyboard)
            && call.harness.and_then(|it| self.tree.lineage(it)).is_some_and(|it| !it.is_generic())
    }

    /// Whether a trustworthy log shows no call of the model's between a line of input and a fork.
    fn is_users_turn(&self, harness: ProcessId, entered: Time, forked: Time) -> bool {
        let is_models = |call: &Known| (entered..=forked).contains(&call.asked) && !call.is_typed();
        !self.source.formats.is_tampered
            && self
                .calls
                .select(Among::During(entered, forked), Some(harness), is_models)
                .is_empty()
    }

    /// Whether the user may have typed a lineage's command, as far as is known now.
    pub(super) fn may_be_typed(&self, lineage: &Lineage) -> bool {
        let (Some(DeferredCall::Typed { history, .. }), Some(harness)) =
            (&lineage.deferred_call, &lineage.harness)
        else {
            return false;
        };
        let entered = self.files.last_input(harness.process, history, lineage.forked);
        entered.is_some_and(|entered| self.is_users_turn(harness.process, entered, lineage.forked))
    }

    /// The attribution of a lineage that no call explains, if the user may have typed its command.
    pub(super) fn attribution_of_typed(
        &mut self,
        root: ProcessId,
        out: &mut Vec<Output>,
    ) -> Option<Attribution> {
        let lineage = self.tree.lineage(root).filter(|it| !it.is_generic() && !it.is_stray)?;
        let (Some(DeferredCall::Typed { history, session }), Some(text), Some(harness)) =
            (&lineage.deferred_call, &lineage.command, &lineage.harness)
        else {
            return None;
        };
        let (process, forked) = (harness.process, lineage.forked);
        let logged = self.calls.select(Among::Since(forked), Some(process), |call| {
            call.is_typed()
                && !call.claimed
                && !call.ended_before(forked)
                && command::is_same(lineage, call)
        });
        if !logged.is_empty() {
            return found(logged.into_iter().take(1).collect(), Method::Command);
        }

        let entered = self.files.take_input(process, history, forked)?;
        if !self.is_users_turn(process, entered, forked) {
            return None;
        }
        let session = session.clone().or_else(|| self.calls.latest_session(process));
        let call = Call {
            id: format!("~typed-{root}").as_str().into(),
            session: session.unwrap_or_else(|| SessionId::from(harness.name.as_str())),
            time: forked,
            started: true,
            tool: TYPED_TOOL.into(),
            input: json!({"command": text.trim()}),
            intent: Intent::Run(Command::Shell(text.trim().into())),
            background: false,
            harness: Some(process),
            via: Via::Keyboard,
        };
        let id = call.id.clone();
        self.call(call, out);
        found(
            self.calls.find(&id, None, Via::Keyboard).cloned().into_iter().collect(),
            Method::Command,
        )
    }
}
