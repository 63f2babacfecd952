//! Parses a policy and answers questions about it. No I/O, so a recording rebuilds the same policy anywhere.

mod allowing;
pub mod apis;
mod approvals;
mod call_lists;
pub mod detect;
pub mod document;
mod egress;
mod endpoint;
mod environment;
mod except;
pub mod files;
pub mod git_config;
mod globs;
pub(crate) mod known_work;
mod limits;
mod lines;
mod name;
mod parse;
mod ports;
pub mod proxy;
mod restrictions;
pub mod secrets;
pub mod shared;
pub mod shell;
mod socket;
mod source;
#[cfg(test)]
mod tests;
mod tools;
mod url;
pub mod volatile_paths;
pub(crate) mod wildcard;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    net::SocketAddr,
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

pub use approvals::Approvals;
pub use egress::{NameGrant, Resolved, is_private, needs_own_entry};
pub use endpoint::{Endpoint, Host};
pub use environment::Environment;
pub use except::Exception;
pub use files::{DEVICES, FileEntry, Files, Right};
use ipnet::IpNet;
pub use limits::{DEFAULT_PROCESSES, Limits};
pub use lines::Lines;
pub use restrictions::Restrictions;
pub use socket::{SocketEntry, Target};
pub use source::{MAX_BYTES, source, source_with_includes};
pub use tools::{ArgPattern, CommandPattern, ToolRule};

use crate::{
    harness::Specs,
    model::{Action, Event, Permission, Rule, Severity, text::printable},
};

const DEFAULT_GRACE: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default)]
pub struct Policy {
    harnesses: Specs,
    mode: Mode,
    entries: Vec<Entry>,
    /// Indexes into `entries`.
    by_host: HashMap<Host, Vec<usize>>,
    /// The prefix lengths of the ranges in `by_host`.
    prefix_lengths: BTreeSet<u8>,
    pub address_rules: Vec<AddressRule>,
    /// The different `egress` lists of the `[[tools]]` rules.
    call_lists: Vec<BTreeSet<String>>,
    /// There is an `[egress] inbound` list, even if it is empty.
    pub limits_inbound: bool,
    pub sockets: Vec<SocketEntry>,
    apis: Vec<apis::Api>,
    /// It has an `[[apis]]` table, even if that serves nothing in this environment.
    pub has_api_tables: bool,
    /// The variables that those tables say hold keys, also where an entry serves nothing.
    pub key_variables: Vec<String>,
    files: Files,
    pub env: Environment,
    pub lines: Lines,
    limits: limits::Written,
    /// Empty if the policy names no resolver.
    pub dns_upstream: Vec<SocketAddr>,
    dns_grace: Option<Duration>,
    pub approvals: Approvals,
    pub rules: BTreeMap<Rule, RuleSettings>,
    detections: detect::Detections,
    tools: Vec<ToolRule>,
    /// With its line.
    default_action: Option<(Permission, usize)>,
    place: shell::steps::Place,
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
    /// A tool that also holds this mask of the call lists.
    Call(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    AllowHarness,
    /// For the calls that hold the list with this number.
    AllowCall(u8),
    Deny,
    /// The host is a peer that may connect in, and the ports are the sandbox's.
    Inbound,
    /// The host is a proxy, so only requests that name their target may be sent to it.
    Proxy,
    /// What is sent to the host is not checked.
    Unchecked,
}

/// One item of an egress list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub endpoint: Endpoint,
    pub effect: Effect,
    /// 0 for an entry that the environment or `sandwatch allow` has added.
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
    pub response: Option<Action>,
    pub exceptions: Vec<Exception>,
}

impl Policy {
    /// A policy with no keys, which has only what is built in.
    pub fn empty(harnesses: Specs) -> Self {
        Self { harnesses, files: Files::empty(harnesses), ..Self::default() }
    }

    pub fn harnesses(&self) -> Specs {
        self.harnesses
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Every entry but the `unix:` ones, in the order of the file, without repeats.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn has_harness_entries(&self) -> bool {
        self.entries.iter().any(|entry| entry.effect == Effect::AllowHarness)
    }

    /// The paths of the `unix:` entries, sorted and without repeats. Symlinks are not resolved.
    pub fn unix_sockets(&self) -> Vec<PathBuf> {
        let paths = self.sockets.iter().filter_map(|entry| match &entry.target {
            Target::Path(path) => Some(path.clone()),
            Target::Unset(_) => None,
        });
        paths.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// How long an answer's addresses stay open after its TTL has ended.
    pub fn dns_grace(&self) -> Duration {
        self.dns_grace.unwrap_or(DEFAULT_GRACE)
    }

    /// What `~` stands for.
    pub fn home(&self) -> &str {
        &self.place.home
    }

    /// The severity that the policy puts in place of the rule's own.
    pub fn severity(&self, rule: Rule) -> Option<Severity> {
        self.rules.get(&rule)?.severity
    }

    /// What is done to the sandbox when the rule fires. An audit does nothing.
    pub fn response(&self, rule: Rule) -> Option<Action> {
        self.rules.get(&rule)?.response.filter(|_| self.mode == Mode::Enforce)
    }

    /// Whether the policy keeps `rule` from firing on this event.
    pub(crate) fn excepts(&self, rule: Rule, event: &Event) -> bool {
        self.rules.get(&rule).is_some_and(|rule| rule.exceptions.iter().any(|it| it.matches(event)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    pub file: String,
    /// Counted from 1. Absent when the whole file is at fault.
    pub line: Option<usize>,
    pub problem: String,
}

impl PolicyError {
    pub(crate) fn new(file: &str, line: Option<usize>, problem: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line, problem: problem.to_string() }
    }
}

impl std::error::Error for PolicyError {}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file, 500))?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", printable(&self.problem, 500))
    }
}
