//! `[[tools]]` rules.

use serde_json::Value;

use super::{Endpoint, Policy};
use crate::model::{Command, Intent, Leave, Ruling};

#[derive(Clone, Debug)]
pub struct ToolRule {
    pub line: usize,
    pub name: String,
    pub command: Option<String>,
    pub action: Leave,
    pub egress: Vec<Endpoint>,
    /// The tool's profile: patterns of the programs that its calls run.
    pub programs: Option<Vec<String>>,
}

impl Policy {
    pub fn tools(&self) -> &[ToolRule] {
        &self.tools
    }

    pub fn default_action(&self) -> Leave {
        self.default_action.unwrap_or(Leave::Allow)
    }

    pub fn gates_calls(&self) -> bool {
        self.default_action() != Leave::Allow
            || self.tools.iter().any(|it| it.action != Leave::Allow)
    }

    pub fn judge(&self, tool: &str, intent: &Intent, _input: &Value) -> Ruling {
        let runs = |pattern: &String| match (intent, pattern.strip_suffix('*')) {
            (Intent::Run(Command::Shell(text)), Some(start)) => text.starts_with(start),
            (Intent::Run(Command::Shell(text)), None) => text == pattern,
            _ => false,
        };
        let fits = |rule: &&ToolRule| rule.name == tool && rule.command.as_ref().is_none_or(runs);
        let rule = self.tools.iter().filter(fits).max_by_key(|rule| rule.action);
        let action = rule.map_or(self.default_action(), |rule| rule.action);
        Ruling {
            action,
            lines: rule.iter().map(|rule| rule.line).collect(),
            egress: rule.iter().flat_map(|rule| &rule.egress).map(Endpoint::to_string).collect(),
            reason: if action == Leave::Allow { "" } else { "the policy does not allow it" }.into(),
        }
    }
}
