//! What a person opens in a running sandbox.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::event::named;

named! {
    /// A list of a policy that `sandwatch allow` adds to.
    List { Egress = "egress", Harness = "harness", Inbound = "inbound", Read = "read", Write = "write" }
}

impl List {
    /// Its table and key in a policy.
    pub fn key(self) -> (&'static str, &'static str) {
        match self {
            Self::Egress => ("egress", "allow"),
            Self::Harness => ("harness", "egress"),
            Self::Inbound => ("egress", "inbound"),
            Self::Read => ("files", "read"),
            Self::Write => ("files", "write"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub list: List,
    /// An egress entry, or an absolute path as events spell it.
    pub entry: String,
    /// It was also written to the policy's file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_saved: bool,
}

impl Allowance {
    pub fn new(list: List, entry: impl Into<String>) -> Self {
        Self { list, entry: entry.into(), is_saved: false }
    }

    /// The command that asks for it, quoted for a shell. `sandbox` is for a monitor that may have several.
    pub fn command(&self, sandbox: Option<&str>) -> String {
        let quoted = |word: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
            if word.chars().all(is_plain) {
                word.into()
            } else {
                format!("'{}'", word.replace('\'', r"'\''"))
            }
        };
        let sandbox = sandbox.map(|it| format!(" --sandbox {}", quoted(it))).unwrap_or_default();
        let option =
            if self.list == List::Egress { String::new() } else { format!(" --{}", self.list) };
        format!("sandwatch allow{sandbox}{option} {}", quoted(&self.entry))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, key) = self.list.key();
        write!(f, "[{table}] {key} {}", self.entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_of_the_sandboxs_choosing_stays_one_word_of_the_command() {
        let command = Allowance::new(List::Write, "/a b/$(id)'; x").command(Some("ns/pod"));
        assert_eq!(command, r"sandwatch allow --sandbox ns/pod --write '/a b/$(id)'\''; x'");
    }
}
