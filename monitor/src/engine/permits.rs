//! Where each call stands with the policy.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::{
    model::{Decision, Ruling, Standing},
    policy::Policy,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Permit {
    pub ruling: Ruling,
    /// None unless a synchronous source has asked.
    pub standing: Option<Standing>,
}

impl Engine {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(super) fn decided(&mut self, decision: Decision) {
        let Decision { id, session, via, ruling, standing, .. } = decision;
        if let Some(call) = self.calls.find(&id, Some(&session), via) {
            call.borrow_mut().permit = Some(Permit { ruling, standing: Some(standing) });
        }
    }
}
