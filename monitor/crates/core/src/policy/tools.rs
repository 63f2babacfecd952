//! `[[tools]]` rules.

mod args;
mod command;
mod judge;
mod name;
pub(super) mod parse;
mod reason;
#[cfg(test)]
mod tests;

use std::fmt;

pub use args::ArgPattern;
pub use command::CommandPattern;

use super::{Endpoint, Policy, globs::Pattern};
use crate::{
    harness::Specs,
    model::{Permission, ToolVerdict},
};

#[derive(Clone, Debug)]
pub struct ToolRule {
    pub line: usize,
    pub name: String,
    /// Any of them may match. Empty if the rule is for all of the tool's calls.
    pub commands: Vec<CommandPattern>,
    /// All of them must match.
    pub args: Vec<ArgPattern>,
    pub action: Permission,
    pub egress: Vec<Endpoint>,
    /// The tool's profile: patterns of the programs that its calls run, as they were written.
    pub programs: Option<Vec<String>>,
    /// The operator's words for the model and for whoever approves.
    pub reason: String,
    /// The named stores of shared state that its calls use.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    names: name::NamePattern,
    profile: Vec<Pattern>,
}

/// How well a rule fits. A rule that allows needs a certain match; one that asks or denies needs only a possible one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    Possible,
    Certain,
}

impl ToolRule {
    /// Whether its `name` covers this tool.
    pub fn is_for(&self, tool: &str, harnesses: Specs) -> bool {
        self.names.matches(tool, name::is_shell(tool, harnesses))
    }

    /// Whether the pattern at this index of its `programs` covers a program.
    pub fn lists_at(&self, index: usize, exe: &str) -> bool {
        self.profile.get(index).is_some_and(|pattern| pattern.matches(exe))
    }

    /// Whether it applies to every call of its tools.
    pub fn is_blanket(&self) -> bool {
        self.commands.is_empty() && self.args.is_empty()
    }

    /// Whether it matches every call that `other` matches.
    fn covers(&self, other: &Self) -> bool {
        let is_covered = |theirs| self.commands.iter().any(|ours| ours.covers(theirs));
        self.names.covers(&other.names)
            && self
                .args
                .iter()
                .all(|ours| other.args.iter().any(|it| it.to_string() == ours.to_string()))
            && (self.commands.is_empty()
                || (!other.commands.is_empty() && other.commands.iter().all(is_covered)))
    }
}

/// The calls that it is for, such as ``Bash `git push *` ``.
impl fmt::Display for ToolRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        for (index, command) in self.commands.iter().enumerate() {
            write!(f, "{} `{command}`", if index == 0 { "" } else { "," })?;
        }
        for (index, arg) in self.args.iter().enumerate() {
            write!(f, " {} {arg}", if index == 0 { "with" } else { "and" })?;
        }
        Ok(())
    }
}

impl Policy {
    pub fn tools(&self) -> &[ToolRule] {
        &self.tools
    }

    pub fn default_action(&self) -> Permission {
        self.default_action.map_or(Permission::Allow, |(action, _)| action)
    }

    /// Whether some call could be held or denied.
    pub fn gates_calls(&self) -> bool {
        self.default_action() != Permission::Allow
            || self.tools.iter().any(|it| it.action != Permission::Allow)
    }

    /// Whether all that could be held or denied is a shell command, known by its text alone.
    pub fn gates_only_commands(&self) -> bool {
        let mut gates = self.tools.iter().filter(|it| it.action != Permission::Allow);
        self.default_action() == Permission::Allow
            && gates.all(|it| name::is_shell(&it.name, self.harnesses) && it.args.is_empty())
    }

    /// The lines of the rules that can be enforced only if calls are announced before they run.
    fn rules_needing_announcing(&self) -> impl Iterator<Item = usize> {
        let needs = |it: &&ToolRule| it.action != Permission::Allow || !it.egress.is_empty();
        self.tools.iter().filter(needs).map(|it| it.line)
    }

    /// The same, with the line of a `default_action` that asks or denies.
    pub fn needs_synchronous(&self) -> Vec<usize> {
        let default = self.default_action.filter(|(action, _)| *action != Permission::Allow);
        default.map(|(_, line)| line).into_iter().chain(self.rules_needing_announcing()).collect()
    }

    /// Names those parts, for a message.
    pub fn needs_announcing(&self) -> Option<String> {
        let number = |line| self.lines.name(line)["line ".len()..].to_owned();
        let lines: Vec<_> = self.rules_needing_announcing().map(number).collect();
        let rules = match lines.as_slice() {
            [] => None,
            [line] => Some(format!("the [[tools]] rule at line {line}")),
            _ => Some(format!("the [[tools]] rules at lines {}", lines.join(", "))),
        };
        let default = Some(self.default_action()).filter(|it| *it != Permission::Allow);
        let default = default.map(|it| format!("default_action = \"{it}\""));
        [default, rules].into_iter().flatten().reduce(|one, other| format!("{one} and {other}"))
    }

    /// A stricter rule that wins wherever this one matches, and leaves it without effect.
    pub fn overruled_by(&self, rule: &ToolRule) -> Option<&ToolRule> {
        let gives_more = !rule.egress.is_empty() || rule.programs.is_some() || rule.names_stores();
        self.tools.iter().find(|other| {
            other.action > rule.action
                && (other.action == Permission::Deny || !gives_more)
                && other.covers(rule)
        })
    }

    /// False only if a rule that matched the call has `programs`, and none of those rules lists `exe`.
    pub fn allows_program(&self, verdict: &ToolVerdict, exe: &str) -> bool {
        let is_profile =
            |rule: &&ToolRule| rule.programs.is_some() && verdict.lines.contains(&rule.line);
        let mut profiles = self.tools.iter().filter(is_profile).peekable();
        profiles.peek().is_none() || profiles.flat_map(|it| &it.profile).any(|it| it.matches(exe))
    }
}
