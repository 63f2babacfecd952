//! A `[[sandboxes]]` table.

use std::path::{Component, Path, PathBuf};

use monitor_common::glob;

use super::{
    Pattern,
    parse::{path, plain_path, visible},
};
use crate::{
    model::Workload,
    policy::document::{Node, Result},
};

const MAX_SELECTORS: usize = 64;
const MAX_ITEMS: usize = 64;

pub(super) const KEYS: &[&str] = &[
    "cgroup",
    "container",
    "image",
    "namespace",
    "pod",
    "policy",
    "tool_logs",
    "host_tool_logs",
    "posted_calls",
    "announces_calls",
    "probes",
    "executors",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub cgroup: Option<String>,
    pub container: Option<Pattern>,
    pub image: Option<Pattern>,
    pub namespace: Option<Pattern>,
    pub pod: Option<Pattern>,
    pub policy: Option<PathBuf>,
    /// Paths inside the sandbox's own root.
    pub tool_logs: Vec<PathBuf>,
    /// Paths on the host. `{name}` stands for the sandbox's name.
    pub host_tool_logs: Vec<PathBuf>,
    pub posted_calls: bool,
    /// Its harness has the hook, posts at the ingest endpoint, or uses `sandwatch mcp`.
    pub announces_calls: bool,
    pub probes: Vec<String>,
    pub executors: Vec<String>,
    pub line: usize,
}

impl Selector {
    pub fn has_outside_harness(&self) -> bool {
        self.posted_calls || !self.host_tool_logs.is_empty()
    }

    pub fn needs_identity(&self) -> bool {
        self.names().iter().any(Option::is_some)
    }

    /// Every key that is given must match. A name that is not known matches nothing.
    pub fn matches(&self, cgroup: &str, workload: &Workload) -> bool {
        let Workload { container_id, container, image, pod, namespace } = workload;
        let is = |pattern: &Pattern, name: &Option<String>| {
            name.as_ref().is_some_and(|name| pattern.matches(name))
        };
        self.cgroup.as_ref().is_none_or(|pattern| glob::matches(pattern, cgroup))
            && self.container.as_ref().is_none_or(|it| {
                // An id must match in full, or `a*` would select one container in 16 by chance.
                is(it, container) || container_id.as_deref() == Some(it.as_str())
            })
            && (self.image.as_ref())
                .is_none_or(|it| image.as_ref().is_some_and(|image| it.matches_image(image)))
            && self.namespace.as_ref().is_none_or(|it| is(it, namespace))
            && self.pod.as_ref().is_none_or(|it| is(it, pod))
    }

    fn names(&self) -> [Option<&Pattern>; 4] {
        [&self.container, &self.image, &self.namespace, &self.pod].map(Option::as_ref)
    }

    /// Whether this selector matches all that `later` does. A `*` of `later` can only be matched by a `*`.
    fn hides(&self, later: &Self) -> bool {
        let covers_cgroup = self.cgroup.as_ref().is_none_or(|pattern| {
            later.cgroup.as_ref().is_some_and(|later| glob::matches(pattern, later))
        });
        covers_cgroup
            && self.names().iter().zip(later.names()).all(|(pattern, later)| {
                pattern.is_none_or(|it| later.is_some_and(|later| it.matches(later.as_str())))
            })
    }
}

pub(super) fn parse_all(list: &Node, folder: &Path) -> Result<Vec<Selector>> {
    let mut selectors: Vec<Selector> = Vec::new();
    for table in &list.at_most(MAX_SELECTORS, "; join some with `*`")?.items()? {
        let selector = parse(table, folder)?;
        if let Some(earlier) = selectors.iter().find(|earlier| earlier.hides(&selector)) {
            return Err(table.error(format!(
                "this selects nothing, since the table at line {} matches first; put the narrower one first",
                earlier.line
            )));
        }
        selectors.push(selector);
    }
    Ok(selectors)
}

fn parse(table: &Node, folder: &Path) -> Result<Selector> {
    let mut selector = Selector { line: table.line(), ..Selector::default() };
    for field in table.fields()? {
        match field.key {
            "cgroup" => selector.cgroup = Some(field.parse(cgroup)?),
            "container" => selector.container = Some(field.parse(Pattern::parse)?),
            "image" => selector.image = Some(field.parse(Pattern::parse)?),
            "namespace" => selector.namespace = Some(field.parse(kubernetes_name)?),
            "pod" => selector.pod = Some(field.parse(kubernetes_name)?),
            "policy" => selector.policy = Some(path(&field, folder)?),
            "tool_logs" => selector.tool_logs = list(&field, tool_log)?,
            "host_tool_logs" => {
                let logs = list(&field, host_tool_log)?.into_iter();
                selector.host_tool_logs = logs.map(|log| folder.join(log)).collect();
            }
            "posted_calls" => selector.posted_calls = field.flag()?,
            "announces_calls" => selector.announces_calls = field.flag()?,
            "probes" => selector.probes = list(&field, probe)?,
            "executors" => selector.executors = list(&field, executor)?,
            _ => return Err(field.unknown(KEYS)),
        }
    }
    if selector.cgroup.is_none() && selector.names().into_iter().flatten().all(Pattern::matches_all)
    {
        return Err(table.error(
            "this would select everything; narrow it with `cgroup`, `container`, `image`, `namespace` or `pod`",
        ));
    }
    Ok(selector)
}

type Checked<T> = Result<T, &'static str>;

fn list<T>(field: &Node, parse: fn(&str) -> Checked<T>) -> Result<Vec<T>> {
    field.at_most(MAX_ITEMS, "")?.list(parse)
}

fn cgroup(text: &str) -> Checked<String> {
    let Some(path) = visible(text)?.strip_prefix('/') else {
        return Err("a cgroup's path starts with a slash, as in /proc/PID/cgroup");
    };
    let first = path.split('/').next().unwrap_or_default();
    Err(if path.is_empty() {
        "this would select everything on the host; name a cgroup below the root"
    } else if text.len() >= glob::BYTES {
        "a cgroup pattern is under 256 bytes"
    } else if Path::new(text).starts_with("/sys/fs/cgroup") {
        "leave out the mount point: write the path as in /proc/PID/cgroup"
    } else if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        "this selects nothing: a cgroup's path has no `//`, `.` or `..`, and no slash at its end"
    } else if text.contains("**") || text.contains(['?', '[', ']', '{', '}']) {
        "the only wildcard is `*`, within one component; a sandbox includes the cgroups below it"
    } else if first.contains('*') {
        "the first component can't have a `*`, which would put hooks on the whole host"
    } else if first == "sandwatch" {
        "this selects nothing: /sandwatch belongs to `sandwatch run`"
    } else {
        return Ok(text.to_owned());
    })
}

fn kubernetes_name(text: &str) -> Checked<Pattern> {
    let pattern = Pattern::parse(text)?;
    if !text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*')) {
        return Err("this selects nothing: such a name has only a-z, 0-9, `-` and `.`");
    }
    Ok(pattern)
}

fn tool_log(text: &str) -> Checked<PathBuf> {
    let path = plain_path(text)?;
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err("write the whole path as the sandbox sees it, from `/` and without `..`");
    }
    if path.parent().is_none() || text.contains('*') {
        return Err("name a log or the folder that holds the logs, without wildcards");
    }
    Ok(path.components().collect())
}

fn host_tool_log(text: &str) -> Checked<PathBuf> {
    let path = plain_path(text)?;
    if text.replace("{name}", "").contains(['{', '}']) {
        return Err("only `{name}` is replaced in this path");
    }
    if text.contains('*') || text.ends_with('/') {
        return Err("name one file, without wildcards");
    }
    Ok(path.to_owned())
}

pub fn executor(text: &str) -> Checked<String> {
    probe(text).map_err(|_| "name the command that starts the executor")
}

fn probe(text: &str) -> Checked<String> {
    if text.chars().all(|c| c == '*' || c.is_whitespace()) {
        return Err("name the probe's command");
    }
    Ok(text.to_owned())
}
