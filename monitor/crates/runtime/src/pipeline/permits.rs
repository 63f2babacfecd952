//! Judges the calls of synchronous sources before they run, and answers each source once.

use std::{cell::RefCell, rc::Rc};

use sandwatch_core::{
    model::{
        Call, CallId, CallResult, Decision, Input, Leave, Note, Ruling, Standing, Status, Via,
    },
    policy::Mode,
};
use sandwatch_harness::{Asking, Form, Posted, Told};
use serde_json::Value;

use super::{holds::Question, watch::Edges, watched::Watched};
use crate::control::door::{Caller, Reply};

/// The answer to one post. It is sent when the last call that waits for a person lets go of it.
pub struct Answer {
    caller: Option<Caller>,
    form: Form,
    calls: Vec<(CallId, Told)>,
}

pub type Shared = Rc<RefCell<Answer>>;

/// One call's part of an [`Answer`]. It is a refusal unless something else is said.
pub struct Slot(Shared, usize);

impl Answer {
    pub fn new(via: Via) -> Shared {
        Rc::new(RefCell::new(Self { caller: None, form: Form::of(via), calls: Vec::new() }))
    }
}

/// Sends a plain reply now, or decisions once they are all made.
pub fn send(answer: Result<Shared, Reply>, caller: Caller) {
    match answer {
        Ok(answer) => answer.borrow_mut().caller = Some(caller),
        Err(reply) => caller.answer(reply),
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some(caller) = self.caller.take() {
            let body = self.form.answer(&self.calls);
            caller.answer(Reply { status: 200, content_type: "application/json", body });
        }
    }
}

impl Slot {
    fn new(answer: &Shared, id: CallId) -> Self {
        let calls = &mut answer.borrow_mut().calls;
        calls.push((id, refusal("its monitor stopped watching the sandbox")));
        Self(Rc::clone(answer), calls.len() - 1)
    }

    pub fn tell(self, told: Told) {
        self.0.borrow_mut().calls[self.1].1 = told;
    }

    pub fn has_hung_up(&self) -> bool {
        self.0.borrow().caller.as_ref().is_some_and(Caller::has_hung_up)
    }
}

fn refusal(reason: &str) -> Told {
    Told::Refused(format!("sandwatch denied this call: {}.", reason.trim_end_matches('.')))
}

impl Watched {
    /// Feeds what was posted. A call is judged as it came, before any of it is redacted. `has_user` says that
    /// someone is at the harness's terminal.
    pub fn feed_posted(
        &mut self,
        edges: &mut Edges,
        posted: &Posted,
        inputs: Vec<Input>,
        answer: &Shared,
        has_user: bool,
    ) {
        let mut asking = None;
        let mut number = 0;
        for input in inputs {
            let Input::Call(call) = input else {
                self.feed(edges, [input]);
                continue;
            };
            let slot = Slot::new(answer, call.id.clone());
            let policy = self.flow.engine.policy();
            let ruling = policy.judge(&call.tool, &call.intent, &call.input);
            let (is_audit, prompts) = (policy.mode() == Mode::Audit, policy.approvals().prompt);
            self.feed(edges, [Input::Call(call.clone())]);
            number += 1;
            let known = self.flow.engine.permit_of(&call.id, &call.session, call.via);
            if ruling == Ruling::FREE && known.is_none() {
                slot.tell(Told::Go);
                continue;
            }
            // Its hook gave up, and the harness went ahead.
            let was_refused = call.via == Via::Mcp
                && matches!(
                    known.and_then(|it| it.standing),
                    Some(Standing::Held | Standing::Denied)
                );
            if is_audit || ruling.action == Leave::Allow && !was_refused {
                let standing = ruling.action.unenforced();
                self.decide(edges, &call, ruling, standing, Note::default());
                slot.tell(Told::Go);
                continue;
            }
            let asking = asking.get_or_insert_with(|| Asking::of(posted, call.via));
            answer.borrow_mut().form = asking.form;
            if was_refused {
                slot.tell(refusal("its hook was not told to let it run"));
            } else if ruling.action == Leave::Deny {
                self.deny(edges, &call, ruling, Note::default(), slot);
            } else {
                let whole = asking.inputs.get_mut(number - 1).map(Value::take).unwrap_or_default();
                let prompts = prompts && has_user && asking.has_prompt && self.holds.has_terminal;
                let cwd = asking.cwd.clone();
                self.ask(edges, Question { call, ruling, whole, cwd, prompts, slot });
            }
        }
    }

    pub(super) fn decide(
        &mut self,
        edges: &mut Edges,
        call: &Call,
        ruling: Ruling,
        standing: Standing,
        note: Note,
    ) {
        let (id, session, via) = (call.id.clone(), call.session.clone(), call.via);
        let decision =
            Decision { time: edges.clock.now(), id, session, via, ruling, standing, note };
        self.feed(edges, [Input::Decision(decision)]);
    }

    pub(super) fn deny(
        &mut self,
        edges: &mut Edges,
        call: &Call,
        ruling: Ruling,
        note: Note,
        slot: Slot,
    ) {
        let told = refusal(&ruling.reason);
        self.decide(edges, call, ruling, Standing::Denied, note);
        // No hook follows a denial. But a harness that has stopped waiting may run the call, and tell its own result.
        if !slot.has_hung_up() {
            let result = CallResult {
                id: call.id.clone(),
                session: (call.via != Via::Mcp).then(|| call.session.clone()),
                time: edges.clock.now(),
                status: Status::Denied,
                background: false,
                via: call.via,
            };
            self.feed(edges, [Input::Result(result)]);
        }
        slot.tell(told);
    }
}
