//! What the approvals consult during one step, and where they put their decisions.

use super::{PostedCall, Told};
use crate::{
    engine::Engine,
    model::{Call, CallResult, Decision, Input, Note, Ruling, Standing, Status, Time, Via},
    redact::Redactor,
    state::Effect,
};

pub struct Context<'a> {
    pub engine: &'a Engine,
    pub redactor: &'a Redactor,
    pub now: Time,
    pub decided: Decisions,
}

#[derive(Default)]
pub struct Decisions {
    /// For the engine, which must have them before any of `effects` is carried out.
    pub inputs: Vec<Input>,
    pub effects: Vec<Effect>,
}

impl Context<'_> {
    pub(super) fn reply(&mut self, posted: &PostedCall, told: Told) {
        self.decided.effects.push(Effect::Reply(posted.ticket, told));
    }

    pub(super) fn decide(&mut self, call: &Call, standing: Standing, ruling: Ruling, note: Note) {
        let (id, session, via) = (call.id.clone(), call.session.clone(), call.via);
        let decision = Decision { time: self.now, id, session, via, ruling, standing, note };
        self.decided.inputs.push(Input::Decision(decision));
    }

    pub(super) fn deny(
        &mut self,
        posted: &PostedCall,
        ruling: Ruling,
        by: Option<String>,
        has_hung_up: bool,
    ) {
        let call = &posted.call;
        self.reply(posted, Told::refusal(&ruling.reason));
        self.decide(call, Standing::Denied, ruling, Note { by, ..Note::default() });
        // No hook follows a denial. But a harness that has stopped waiting may run the call, and tell its own result.
        if !has_hung_up {
            self.decided.inputs.push(Input::Result(CallResult {
                id: call.id.clone(),
                session: (call.via != Via::Mcp).then(|| call.session.clone()),
                time: self.now,
                status: Status::Denied,
                background: false,
                via: call.via,
            }));
        }
    }
}
