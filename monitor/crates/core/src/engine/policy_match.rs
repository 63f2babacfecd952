//! Marks an event with the part of a policy that bears on it.

use super::{Engine, calls::CallCell, lineage::Attribution};
use crate::{
    model::{Detail, Event, Permission, PolicyMatch, Verdict},
    policy::{Right, files::paths_of},
};

impl Engine {
    pub(super) fn policy_match(&self, event: &Event, calls: &[CallCell]) -> PolicyMatch {
        let denial = match &event.detail {
            Detail::Connect(connect) if !connect.inbound => {
                let (addr, port) = (connect.address(), connect.port.unwrap_or(0));
                self.policy.denied_by(addr, Some(port), connect.domain.as_deref())
            }
            Detail::Dns(dns) => self.policy.denied_by(None, None, Some(&dns.domain)),
            Detail::File(file) if file.verdict != Verdict::Allowed => {
                let entries =
                    paths_of(file).filter_map(|path| self.policy.files().entry_for(&path));
                let deny_line = { entries }.find(|it| it.right == Right::Deny).map(|it| it.line);
                return PolicyMatch { deny_line, ..PolicyMatch::default() };
            }
            Detail::Call { .. } => {
                let deny_line = calls.first().and_then(|call| self.denying_rule(call));
                return PolicyMatch { deny_line, ..PolicyMatch::default() };
            }
            _ => return PolicyMatch::default(),
        };
        let as_harness = event.process.is_some_and(|id| {
            self.tree.lineage(id).is_some_and(|it| {
                matches!(it.attribution, Some(Attribution::Harness | Attribution::Launcher))
            })
        });
        let is_refused = event.detail.verdict() != Some(Verdict::Allowed);
        PolicyMatch {
            as_harness,
            announced: matches!(calls, [call] if call.borrow().has_synchronous_source()),
            deny_line: denial.filter(|_| is_refused).map(|entry| entry.line),
        }
    }

    fn denying_rule(&self, call: &CallCell) -> Option<usize> {
        let call = call.borrow();
        let verdict =
            Some(&call.permit.as_ref()?.verdict).filter(|it| it.action == Permission::Deny)?;
        let mut denials = self.policy.tools().iter().filter(|rule| rule.action == Permission::Deny);
        denials.find(|rule| verdict.lines.contains(&rule.line)).map(|rule| rule.line)
    }
}
