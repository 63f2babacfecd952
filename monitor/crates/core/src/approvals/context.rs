//! What the approvals consult during one step, and where they put their decisions.

use super::{CallReply, PostedCall};
use crate::{
    engine::Engine,
    model::{
        ApprovalState, Call, CallResult, Decision, Input, Note, Status, Time, ToolVerdict, Via,
    },
    redact::Redactor,
    state::Effect,
};

pub struct Context<'a> {
    pub engine: &'a Engine,
    pub redactor: &'a Redactor,
    pub now: Time,
    /// The engine must get these before any of `effects` is carried out.
    pub inputs: Vec<Input>,
    pub effects: Vec<Effect>,
}

impl Context<'_> {
    pub(super) fn reply(&mut self, posted: &PostedCall, reply: CallReply) {
        self.effects.push(Effect::Reply(posted.ticket, reply));
    }

    pub(super) fn decide(
        &mut self,
        call: &Call,
        standing: ApprovalState,
        verdict: ToolVerdict,
        note: Note,
    ) {
        let (id, session, via) = (call.id.clone(), call.session.clone(), call.via);
        let decision = Decision { time: self.now, id, session, via, verdict, standing, note };
        self.inputs.push(Input::Decision(decision));
    }

    pub(super) fn deny(
        &mut self,
        posted: &PostedCall,
        verdict: ToolVerdict,
        by: Option<String>,
        has_hung_up: bool,
    ) {
        let call = &posted.call;
        self.reply(posted, CallReply::refusal(&verdict.reason));
        self.decide(call, ApprovalState::Denied, verdict, Note { by, ..Note::default() });
        // No hook follows a denial. But a harness that has stopped waiting may run the call, and report the result
        // itself.
        if !has_hung_up {
            self.inputs.push(Input::Result(CallResult {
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
