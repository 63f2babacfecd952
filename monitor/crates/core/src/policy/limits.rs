//! The `[limits]` table: how many processes and how much memory a sandbox may take.

use std::collections::BTreeMap;

use bytesize::ByteSize;

use super::{
    Mode, Policy,
    document::{Node, Result},
};
use crate::model::Resource;

/// The cap of a jail whose policy names none.
pub const DEFAULT_PROCESSES: u64 = 4096;
/// The kernel takes no higher `pids.max`.
const MAX_PROCESSES: u64 = 1 << 22;
/// No program starts in less, so a smaller size has a missing or mistyped unit.
const MIN_MEMORY: u64 = 4 << 20;
const MAX_MEMORY: u64 = 1 << 60;
/// How this policy, cgroups and systemd say that there is no cap.
const UNLIMITED: [&str; 3] = ["unlimited", "max", "infinity"];

/// What the table says. `None` lifts a cap.
pub(super) type Written = BTreeMap<Resource, Option<u64>>;

/// The most that a sandbox may take of each resource that is capped.
pub type Limits = BTreeMap<Resource, u64>;

impl Policy {
    /// The caps that the policy itself names, in either mode.
    pub fn written_limits(&self) -> Limits {
        self.limits.iter().filter_map(|(resource, cap)| Some((*resource, (*cap)?))).collect()
    }

    /// The caps that are put on the sandbox. An audit blocks nothing, and so has none.
    pub fn limits(&self) -> Limits {
        if self.mode == Mode::Audit {
            return Limits::new();
        }
        let mut limits = self.written_limits();
        if self.files.confines() && !self.limits.contains_key(&Resource::Processes) {
            limits.insert(Resource::Processes, DEFAULT_PROCESSES);
        }
        limits
    }
}

pub(super) fn parse(table: &Node) -> Result<Written> {
    let entry = |field: &Node| {
        let resource = Resource::from_name(field.key)
            .ok_or_else(|| field.unknown(&["processes", "memory"]))?;
        // A whole number means the same with and without quotes.
        let text = field.text().unwrap_or_default().trim().to_lowercase();
        let text = field.integer().map_or(text, |it| it.to_string());
        if UNLIMITED.contains(&text.as_str()) {
            return Ok((resource, None));
        }
        let (cap, expected) = match resource {
            Resource::Processes => (
                text.parse().ok().filter(|count| (1..=MAX_PROCESSES).contains(count)),
                format!("a whole number from 1 to {MAX_PROCESSES}, such as {DEFAULT_PROCESSES}"),
            ),
            Resource::Memory => (
                bytes(&text).filter(|bytes| (MIN_MEMORY..=MAX_MEMORY).contains(bytes)),
                r#"a size of at least 4M with its unit, such as "512M", "1.5G" or "8G""#.into(),
            ),
        };
        let problem =
            format!(r#"`{}`: expected {expected}; for no cap, write "unlimited""#, field.name);
        Ok((resource, Some(cap.ok_or_else(|| field.error(problem))?)))
    };
    table.fields()?.iter().map(entry).collect()
}

/// Reads a size in lower case. As in Docker, `g`, `gb`, `gi` and `gib` are all 2^30 bytes.
fn bytes(text: &str) -> Option<u64> {
    let bare = text.strip_suffix('b').unwrap_or(text);
    let binary = if bare.ends_with(['k', 'm', 'g', 't']) { &format!("{bare}ib") } else { text };
    binary.parse().ok().map(|ByteSize(bytes)| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PolicySource;

    fn read(text: &str) -> Result<Policy> {
        let (cwd, home) = ("/work".into(), "/home/ann".into());
        Policy::parse(
            &PolicySource { text: text.into(), cwd, home, ..PolicySource::default() },
            crate::harness::tests::SPECS,
        )
    }

    fn cap(text: &str, resource: Resource) -> Option<u64> {
        read(text).unwrap().limits().get(&resource).copied()
    }

    #[test]
    fn a_size_is_read_as_docker_systemd_and_kubernetes_spell_it() {
        let memory = |value: &str| cap(&format!("limits.memory = {value}"), Resource::Memory);
        for value in ["8G", "8g", "8GB", "8gb", "8GiB", "8Gi", "8 GB", " 8192M ", "8589934592"] {
            assert_eq!(memory(&format!("'{value}'")), Some(8 << 30), "{value}");
        }
        for value in ["'512m'", "'0.5G'", "'524288k'", "536_870_912", "'536870912b'"] {
            assert_eq!(memory(value), Some(512 << 20), "{value}");
        }
        assert_eq!(memory("'unlimited'"), None);
    }

    #[test]
    fn a_bad_value_is_refused_with_its_line_and_an_example() {
        let memory =
            ["0", "-1", "8", "512", "1.5", "'8'", "'-8G'", "'1,5G'", "'50%'", "'8X'", "''"];
        let processes = ["0", "-1", "4194305", "1.5", "'4k'", "'4,096'", "false", "[1]"];
        for (key, values) in [("memory", &memory[..]), ("processes", &processes)] {
            for value in values {
                let error = read(&format!("[limits]\n{key} = {value}")).unwrap_err();
                assert_eq!(error.line, Some(2), "{value}");
                assert!(error.problem.starts_with(&format!("`limits.{key}`: expected")), "{error}");
            }
        }
        assert!(read("limits.process = 5").unwrap_err().problem.contains("mean `processes`?"));
    }

    #[test]
    fn an_enforced_jail_caps_processes_unless_the_policy_says_otherwise() {
        let processes = |text: &str| cap(text, Resource::Processes);
        assert_eq!(processes("files.write = ['.']"), Some(4096));
        assert_eq!(processes("files.write = ['.']\nlimits.memory = '1G'"), Some(4096));
        assert_eq!(processes("files.write = ['.']\nlimits.processes = 10_000"), Some(10_000));
        assert_eq!(processes("files.write = ['.']\nlimits.processes = 'unlimited'"), None);
        assert_eq!(processes("version = 1"), None);
        assert_eq!(processes("mode = 'audit'\nfiles.write = ['.']\nlimits.processes = 9"), None);
    }
}
