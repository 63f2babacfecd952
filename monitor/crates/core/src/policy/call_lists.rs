//! The `egress` lists of `[[tools]]` rules. Each different one has a number, by which the kernel leases it to a call.

use std::collections::BTreeSet;

use monitor_common::maps::effect::MAX_LISTS;

use super::{Effect, Entry, Policy, PolicyError};

impl Policy {
    /// Numbers the lists, and adds their entries to the policy's.
    pub(super) fn number_call_lists(&mut self, file: &str) -> Result<(), PolicyError> {
        for rule in self.tools.iter().filter(|rule| !rule.egress.is_empty()) {
            let list: BTreeSet<_> = rule.egress.iter().map(ToString::to_string).collect();
            if self.call_lists.contains(&list) {
                continue;
            }
            let number = u8::try_from(self.call_lists.len()).ok().filter(|it| *it < MAX_LISTS);
            let effect = number.map(Effect::AllowCall).ok_or_else(|| {
                let problem = format!("[[tools]] rules can have {MAX_LISTS} different `egress` lists; let some share one");
                let (included, line) = self.lines.locate(rule.line);
                PolicyError::new(included.unwrap_or(file), Some(line), problem)
            })?;
            let entry = |endpoint| Entry { endpoint, effect, line: rule.line };
            self.entries.extend(rule.egress.iter().cloned().map(entry));
            self.call_lists.push(list);
        }
        Ok(())
    }

    pub(crate) fn has_call_lists(&self) -> bool {
        !self.call_lists.is_empty()
    }

    /// A mask of the lists that lie within a verdict's egress. So a reload can narrow an open call's rights, and never
    /// widens them.
    pub(crate) fn lists_within(&self, egress: &[String]) -> u64 {
        let lists = self.call_lists.iter().enumerate();
        let within = lists.filter(|(_, list)| list.iter().all(|entry| egress.contains(entry)));
        within.fold(0, |mask, (number, _)| mask | 1 << number)
    }
}
