//! Parses a policy and answers questions about it. No I/O, so a recording rebuilds the same policy anywhere.

mod document;
mod endpoint;
mod except;
mod parse;
pub mod shell;
mod source;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, net::IpAddr, ops::RangeInclusive};

pub use endpoint::{Endpoint, Host};
pub use except::Exception;
use ipnet::IpNet;
pub use source::{MAX_BYTES, source};

use crate::model::{Event, PolicySource, Rule, Severity, text::printable};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    mode: Mode,
    entries: Vec<Entry>,
    address_rules: Vec<AddressRule>,
    rules: BTreeMap<Rule, RuleSettings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    /// Report what would be denied, and block nothing.
    Audit,
}

/// Whose connection it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Harness,
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    AllowHarness,
    Deny,
}

/// One item of an egress list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub endpoint: Endpoint,
    pub effect: Effect,
    pub line: usize,
}

/// An entry that the kernel can decide from the address alone. An IPv6 range never covers an IPv4 peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressRule {
    pub net: IpNet,
    pub ports: RangeInclusive<u16>,
    pub effect: Effect,
}

/// A `[rules.NAME]` table.
#[derive(Clone, Debug, Default)]
pub struct RuleSettings {
    pub severity: Option<Severity>,
    pub exceptions: Vec<Exception>,
}

impl Policy {
    pub fn parse(source: &PolicySource) -> Result<Self, PolicyError> {
        parse::policy(source)
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Every egress entry in the order of the file, without repeats.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn address_rules(&self) -> &[AddressRule] {
        &self.address_rules
    }

    pub fn rules(&self) -> &BTreeMap<Rule, RuleSettings> {
        &self.rules
    }

    /// Whether the lists let `who` reach this peer. The mode plays no part.
    pub fn allows(&self, addr: IpAddr, port: u16, who: Who) -> bool {
        !self.denies(addr, port)
            && (self.has(Effect::Allow, addr, port)
                || who == Who::Harness && self.has(Effect::AllowHarness, addr, port))
    }

    /// Whether an `[egress] deny` entry covers this peer.
    pub fn denies(&self, addr: IpAddr, port: u16) -> bool {
        self.has(Effect::Deny, addr, port)
    }

    fn has(&self, effect: Effect, addr: IpAddr, port: u16) -> bool {
        self.entries.iter().any(|entry| entry.effect == effect && entry.endpoint.covers(addr, port))
    }

    /// The severity that the policy puts in place of the rule's own.
    pub fn severity(&self, rule: Rule) -> Option<Severity> {
        self.rules.get(&rule)?.severity
    }

    /// Whether the policy keeps `rule` from firing on this event.
    pub fn excepts(&self, rule: Rule, event: &Event) -> bool {
        self.rules.get(&rule).is_some_and(|rule| rule.exceptions.iter().any(|it| it.matches(event)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct PolicyError {
    pub file: String,
    /// Counted from 1. Absent when the whole file is at fault.
    pub line: Option<usize>,
    pub problem: String,
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file, 500))?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", printable(&self.problem, 500))
    }
}
