//! The posts that wait for a decision on their calls. Each is answered once.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use sandwatch_core::{
    approvals::{CallReply, Ticket},
    model::CallId,
};
use sandwatch_harness::Form;

use crate::control::ingest::{Caller, Reply};

/// The response to one post. It is sent when the last clone is dropped, by the post's handler or by a held call.
#[derive(Clone, Default)]
pub struct Response(Rc<RefCell<Parts>>);

#[derive(Default)]
struct Parts {
    caller: Option<Caller>,
    form: Form,
    note: Option<String>,
    calls: Vec<(CallId, CallReply)>,
}

impl Response {
    /// `note` is for the model to read with a call's result.
    pub fn set_form(&self, form: Form, note: Option<String>) {
        let parts = &mut *self.0.borrow_mut();
        (parts.form, parts.note) = (form, note);
    }

    /// Sends the decisions to `caller` once they are all made.
    pub fn send(self, caller: Caller) {
        self.0.borrow_mut().caller = Some(caller);
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if let Some(caller) = self.caller.take() {
            let body = self.form.answer(&self.calls, self.note.as_deref());
            let _ = caller.send(Reply {
                status: 200,
                content_type: self.form.content_type().into(),
                body,
            });
        }
    }
}

#[derive(Default)]
pub struct Replies {
    /// Each undecided call's response, and the call's index in it.
    open: BTreeMap<Ticket, (Response, usize)>,
    issued: u64,
}

impl Replies {
    /// Adds a call to a response. It is refused unless [`Self::decide`] says otherwise.
    pub fn expect(&mut self, response: &Response, id: CallId) -> Ticket {
        let calls = &mut response.0.borrow_mut().calls;
        self.issued += 1;
        self.open.insert(Ticket(self.issued), (response.clone(), calls.len()));
        calls.push((id, CallReply::refusal("its monitor stopped watching the sandbox")));
        Ticket(self.issued)
    }

    pub fn decide(&mut self, ticket: Ticket, reply: CallReply) {
        if let Some((response, index)) = self.open.remove(&ticket) {
            response.0.borrow_mut().calls[index].1 = reply;
        }
    }

    /// The calls whose source has closed its connection.
    pub fn hung_up(&self) -> Vec<Ticket> {
        let has_hung_up =
            |it: &Response| it.0.borrow().caller.as_ref().is_some_and(Caller::is_closed);
        self.open.iter().filter(|(_, (it, _))| has_hung_up(it)).map(|(ticket, _)| *ticket).collect()
    }
}
