//! Where each call stands with the policy.

use serde::{Deserialize, Serialize};

use super::{
    Engine,
    calls::{Known, Shared},
};
use crate::{
    model::{
        CallId, Decided, Decision, Detail, Leave, Output, Ruling, SessionId, Standing, Time, Via,
    },
    policy::Policy,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Permit {
    pub ruling: Ruling,
    /// None unless a synchronous source has asked.
    pub standing: Option<Standing>,
}

impl Known {
    /// Whether an enforcing policy stands against its running.
    pub fn lacks_leave(&self) -> bool {
        self.permit.as_ref().is_some_and(|permit| match permit.standing {
            Some(standing) => matches!(standing, Standing::Held | Standing::Denied),
            None => permit.ruling.action != Leave::Allow,
        })
    }
}

impl Engine {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    fn posted(&self, id: &CallId, session: &SessionId, via: Via) -> Option<&Shared> {
        // A proxy's call is moved to its harness's session.
        self.calls.find(id, (via != Via::Mcp).then_some(session), via)
    }

    pub fn permit_of(&self, id: &CallId, session: &SessionId, via: Via) -> Option<Permit> {
        self.posted(id, session, via)?.borrow().permit.clone()
    }

    /// The session of a call that has no result yet.
    pub fn open_in(&self, id: &CallId, session: &SessionId, via: Via) -> Option<SessionId> {
        let call = self.posted(id, session, via)?.borrow();
        call.ended.is_none().then(|| call.session.clone())
    }

    pub(super) fn decided(&mut self, decision: Decision, out: &mut Vec<Output>) {
        let Decision { time, id, session, via, ruling, standing, note } = decision;
        let Some(call) = self.posted(&id, &session, via).cloned() else { return };
        // It runs only if the person at the harness's prompt agrees.
        let kept = if standing == Standing::Prompted { Standing::Allowed } else { standing };
        let permit = Permit { ruling: ruling.clone(), standing: Some(kept) };
        let earlier = self.calls.permit(&call, permit).and_then(|it| it.standing);
        let is_news = match standing {
            // It is told of once its facts are gathered.
            Standing::Held => note.request.is_some(),
            _ => earlier != Some(kept) && (ruling != Ruling::FREE),
        };
        if is_news {
            let decided = Decided::new(standing, ruling, note);
            self.emit_record(call, time, Detail::Decision(decided.into()), out);
        }
    }

    /// Until a call has ended, a synchronous source may yet ask about it.
    pub(super) fn report_unasked(&mut self, call: &Shared, time: Time, out: &mut Vec<Output>) {
        let permit = call.borrow().permit.clone();
        let Some(Permit { ruling, standing: None }) = permit else { return };
        let decided = Decided {
            unasked: true,
            ..Decided::new(ruling.action.unenforced(), ruling, crate::model::Note::default())
        };
        self.emit_record(call.clone(), time, Detail::Decision(decided.into()), out);
    }
}
