//! The `[approvals]` table.

use std::time::Duration;

use super::document::{Node, Result};
use crate::model::text::is_hidden;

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

    pub(super) fn add(&mut self, table: &Node) -> Result<()> {
        for field in table.fields()? {
            match field.key {
                "users" => self.users.extend(field.at_most(MAX_USERS, "")?.list(user)?),
                "timeout" => self.timeout = field.seconds(1..=Self::LONGEST.as_secs())?,
                "prompt" => self.prompt = field.flag()?,
                _ => return Err(field.unknown(&["users", "timeout", "prompt"])),
            }
        }
        Ok(())
    }
}

fn user(text: &str) -> Result<String, &'static str> {
    let is_odd = |c: char| is_hidden(c) || c.is_whitespace() || "*:%,".contains(c);
    if text.is_empty() || text.contains(is_odd) {
        return Err("write one user's name or uid; there are no groups or wildcards");
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::PolicySource, policy::Policy};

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
