//! Where each call stands with the policy.

use serde::{Deserialize, Serialize};

use super::{
    Engine,
    calls::{CallCell, Known},
};
use crate::{
    model::{
        ApprovalState, CallId, Decided, Decision, Detail, Output, Permission, SessionId, Time,
        ToolVerdict, Via,
    },
    policy::Policy,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Permit {
    #[serde(rename = "ruling")]
    pub verdict: ToolVerdict,
    /// None unless a synchronous source has asked.
    pub standing: Option<ApprovalState>,
}

impl Known {
    /// Whether an enforcing policy denies or holds the call.
    pub fn lacks_permission(&self) -> bool {
        self.permit.as_ref().is_some_and(|permit| match permit.standing {
            Some(standing) => matches!(standing, ApprovalState::Held | ApprovalState::Denied),
            None => permit.verdict.action != Permission::Allow,
        })
    }
}

impl Engine {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    fn posted(&self, id: &CallId, session: &SessionId, via: Via) -> Option<&CallCell> {
        // A proxy's call is moved to its harness's session.
        self.calls.find(id, (via != Via::Mcp).then_some(session), via)
    }

    pub(crate) fn permit_of(&self, id: &CallId, session: &SessionId, via: Via) -> Option<Permit> {
        self.posted(id, session, via)?.borrow().permit.clone()
    }

    /// The session of a call that has no result yet.
    pub(crate) fn open_in(&self, id: &CallId, session: &SessionId, via: Via) -> Option<SessionId> {
        let call = self.posted(id, session, via)?.borrow();
        call.ended.is_none().then(|| call.session.clone())
    }

    pub(super) fn decided(&mut self, decision: Decision, out: &mut Vec<Output>) {
        let Decision { time, id, session, via, verdict, standing, note } = decision;
        let Some(call) = self.posted(&id, &session, via).cloned() else { return };
        // It runs only if the person at the harness's prompt agrees.
        let kept =
            if standing == ApprovalState::Prompted { ApprovalState::Allowed } else { standing };
        let permit = Permit { verdict: verdict.clone(), standing: Some(kept) };
        let earlier = self.calls.permit(&call, permit).and_then(|it| it.standing);
        let is_news = match standing {
            // A held call is reported once its facts are gathered.
            ApprovalState::Held => note.request.is_some(),
            _ => earlier != Some(kept) && (verdict != ToolVerdict::FREE),
        };
        if is_news {
            let decided = Decided::new(standing, verdict, note);
            self.emit_record(call, time, Detail::Decision(decided.into()), out);
        }
    }

    /// Until a call has ended, a synchronous source may yet ask about it.
    pub(super) fn report_unasked(&mut self, call: &CallCell, time: Time, out: &mut Vec<Output>) {
        let permit = call.borrow().permit.clone();
        let Some(Permit { verdict, standing: None }) = permit else { return };
        let decided = Decided {
            unasked: true,
            ..Decided::new(verdict.action.unenforced(), verdict, crate::model::Note::default())
        };
        self.emit_record(call.clone(), time, Detail::Decision(decided.into()), out);
    }
}
