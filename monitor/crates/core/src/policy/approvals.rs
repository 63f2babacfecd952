//! `[approvals]`, and the rules that need calls to be announced.

use std::time::Duration;

use super::{
    Policy,
    document::{Node, Result},
};
use crate::model::{Permission, text::is_hidden};

const MAX_USERS: usize = 256;

#[derive(Clone, Debug)]
pub struct Approvals {
    /// Names or uids of those who may answer besides root.
    pub users: Vec<String>,
    pub timeout: Duration,
    pub prompt: bool,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { users: Vec::new(), timeout: Duration::from_mins(5), prompt: false }
    }
}

impl Approvals {
    pub const LONGEST: Duration = Duration::from_hours(1);

    pub(super) fn parse(table: &Node) -> Result<Self> {
        let mut approvals = Self::default();
        for field in table.fields()? {
            match field.key {
                "users" => {
                    if let Some(extra) = field.items()?.nth(MAX_USERS) {
                        return Err(extra.error(format!("there are at most {MAX_USERS} `users`")));
                    }
                    approvals.users = field.list(user)?;
                }
                "timeout" => approvals.timeout = timeout(&field)?,
                "prompt" => approvals.prompt = field.flag()?,
                _ => return Err(super::parse::unknown(&field, &["users", "timeout", "prompt"])),
            }
        }
        Ok(approvals)
    }
}

fn user(text: &str) -> Result<String, &'static str> {
    let is_odd = |c: char| is_hidden(c) || c.is_whitespace() || "*:%,".contains(c);
    if text.is_empty() || text.contains(is_odd) {
        return Err("write one user's name or uid; there are no groups or wildcards");
    }
    Ok(text.to_owned())
}

fn timeout(field: &Node) -> Result<Duration> {
    let max = Approvals::LONGEST.as_secs();
    field.number_in(1..=max).map(Duration::from_secs).ok_or_else(|| {
        field.error(format!(
            "`approvals.timeout` is a whole number of seconds from 1 to {max}, without quotes"
        ))
    })
}

impl Policy {
    pub fn approvals(&self) -> &Approvals {
        &self.approvals
    }

    /// Names, for a message, the rules that can be enforced only if calls are announced before they run.
    pub fn needs_announcing(&self) -> Option<String> {
        let rules = self
            .tools()
            .iter()
            .filter(|it| it.action != Permission::Allow || !it.egress.is_empty());
        let lines: Vec<_> = rules.map(|rule| rule.line.to_string()).collect();
        let rules = match lines.as_slice() {
            [] => None,
            [line] => Some(format!("the [[tools]] rule at line {line}")),
            _ => Some(format!("the [[tools]] rules at lines {}", lines.join(", "))),
        };
        let default = Some(self.default_action()).filter(|it| *it != Permission::Allow);
        let default = default.map(|it| format!("default_action = \"{it}\""));
        [default, rules].into_iter().flatten().reduce(|one, other| format!("{one} and {other}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PolicySource;

    fn parse(text: &str) -> Result<Policy, String> {
        let source = PolicySource { text: text.into(), ..PolicySource::default() };
        Policy::parse(&source, crate::harness::tests::SPECS).map_err(|it| it.problem)
    }

    #[test]
    fn approvals_are_read_and_mistakes_are_named() {
        let policy = parse("[approvals]\nusers = ['ann', '1001']\ntimeout = 9\nprompt = true");
        let Approvals { users, timeout, prompt } = policy.unwrap().approvals;
        assert_eq!((users.join(" "), timeout.as_secs(), prompt), ("ann 1001".into(), 9, true));
        for (line, problem) in [
            ("timeout = 0", "from 1 to 3600"),
            ("timeout = '5m'", "from 1 to 3600"),
            ("users = ['%wheel']", "no groups"),
            ("prompt = 'yes'", "true or false"),
            ("user = []", "did you mean `users`"),
        ] {
            let error = parse(&format!("[approvals]\n{line}")).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
