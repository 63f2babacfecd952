//! Marks an event with the part of a policy that bears on it.

use super::{Engine, calls::Shared, lineage::Fate};
use crate::{
    model::{Bearing, Detail, Event, Leave, Verdict},
    policy::{Right, files::paths_of},
};

impl Engine {
    pub(super) fn bearing(&self, event: &Event, calls: &[Shared]) -> Bearing {
        let denial = match &event.detail {
            Detail::Connect(connect) if !connect.inbound => {
                let (addr, port) = (connect.addr.parse().ok(), connect.port.unwrap_or(0));
                self.policy.denied_by(addr, Some(port), connect.domain.as_deref())
            }
            Detail::Dns(dns) => self.policy.denied_by(None, None, Some(&dns.domain)),
            Detail::File(file) if file.verdict != Verdict::Allowed => {
                let entries =
                    paths_of(file).filter_map(|path| self.policy.files().entry_for(&path));
                let deny_line = { entries }.find(|it| it.right == Right::Deny).map(|it| it.line);
                return Bearing { deny_line, ..Bearing::default() };
            }
            Detail::Call { .. } => {
                let deny_line = calls.first().and_then(|call| self.denying_rule(call));
                return Bearing { deny_line, ..Bearing::default() };
            }
            _ => return Bearing::default(),
        };
        let as_harness = event.process.is_some_and(|id| {
            self.tree
                .lineage(id)
                .is_some_and(|it| matches!(it.fate, Some(Fate::Harness | Fate::Launcher)))
        });
        let is_refused = event.detail.verdict() != Some(Verdict::Allowed);
        Bearing {
            as_harness,
            announced: matches!(calls, [call] if call.borrow().has_synchronous_source()),
            deny_line: denial.filter(|_| is_refused).map(|entry| entry.line),
        }
    }

    fn denying_rule(&self, call: &Shared) -> Option<usize> {
        let call = call.borrow();
        let ruling = Some(&call.permit.as_ref()?.ruling).filter(|it| it.action == Leave::Deny)?;
        let mut denials = self.policy.tools().iter().filter(|rule| rule.action == Leave::Deny);
        denials.find(|rule| ruling.lines.contains(&rule.line)).map(|rule| rule.line)
    }
}
