//! Ends the wait of a secret's open before a synchronous source lets the next call run.

use std::collections::BTreeSet;

use super::{Engine, rules};
use crate::model::{Input, Output, Rule};

impl Engine {
    /// The response to `secret_read` must be in force before that source is answered. It has reported every call
    /// that could have made the open, so there is nothing left to wait for.
    pub(super) fn judge_secrets_before(&mut self, input: &Input, out: &mut Vec<Output>) {
        let Input::Call(call) = input else { return };
        if !call.via.is_synchronous() || self.policy.response(Rule::SecretRead).is_none() {
            return;
        }
        let (mut due, mut roots) = (self.now, BTreeSet::new());
        for event in self.held.iter().filter(|it| rules::may_warn(&it.detail)) {
            let Some(lineage) = self.tree.lineage_of(event.process) else { continue };
            due = due.max(event.time + self.wait_of(lineage)).max(lineage.deadline);
            roots.insert(lineage.root);
        }
        if roots.is_empty() {
            return;
        }
        let now = std::mem::replace(&mut self.now, due);
        for root in roots {
            self.decide(root, out);
        }
        self.release(out);
        self.now = now;
    }
}
