//! A `[[sandboxes]]` table.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use monitor_common::{glob, maps::MAX_SELECTORS};

use super::{
    Pattern,
    parse::{path, plain_path, visible},
};
use crate::{
    model::{Identity, Metadata, Workload},
    policy::document::{Node, Result},
};

const MAX_ITEMS: usize = 64;

pub(super) const KEYS: &[&str] = &[
    "cgroup",
    "container",
    "image",
    "namespace",
    "pod",
    "labels",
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
    pub labels: BTreeMap<String, Pattern>,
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
    /// The config or the fragment that has it.
    pub file: PathBuf,
    pub line: usize,
}

/// Whether a selector selects a cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Yes,
    No,
    /// All else matches, but the container's runtime has not given what this key needs.
    Unknown(&'static str),
}

impl Selector {
    pub fn has_outside_harness(&self) -> bool {
        self.posted_calls || !self.host_tool_logs.is_empty()
    }

    pub fn needs_identity(&self) -> bool {
        self.names().iter().any(Option::is_some) || !self.labels.is_empty()
    }

    /// Its file and line, for a message.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file.display(), self.line)
    }

    pub fn matches_cgroup(&self, cgroup: &str) -> bool {
        self.cgroup.as_ref().is_none_or(|pattern| glob::matches(pattern, cgroup))
    }

    /// Every key that is given must match. What is no container matches no key but `cgroup`.
    pub fn fit(&self, cgroup: &str, identity: &Identity) -> Fit {
        let Workload { container_id, container, image, pod, namespace } = &identity.workload;
        let Metadata { labels, images } = &identity.metadata;
        let is =
            |pattern: &Pattern, name: Option<&String>| name.is_some_and(|it| pattern.matches(it));
        let has_names = self.matches_cgroup(cgroup)
            && self.container.as_ref().is_none_or(|it| {
                // An id must match in full, or `a*` would select one container in 16 by chance.
                is(it, container.as_ref()) || container_id.as_deref() == Some(it.as_str())
            })
            && self.namespace.as_ref().is_none_or(|it| is(it, namespace.as_ref()))
            && self.pod.as_ref().is_none_or(|it| is(it, pod.as_ref()));
        let has_image = self.image.as_ref().is_none_or(|pattern| {
            image.iter().chain(images.iter().flatten()).any(|it| pattern.matches_image(it))
        });
        let has_labels = (self.labels.iter())
            .all(|(key, pattern)| is(pattern, labels.as_ref().and_then(|it| it.get(key))));
        match (has_image, has_labels) {
            (true, true) if has_names => Fit::Yes,
            _ if !has_names || container_id.is_none() => Fit::No,
            (false, _) if images.is_some() => Fit::No,
            (_, false) if labels.is_some() => Fit::No,
            (false, _) => Fit::Unknown("image"),
            _ => Fit::Unknown("labels"),
        }
    }

    pub(super) fn names(&self) -> [Option<&Pattern>; 4] {
        [&self.container, &self.image, &self.namespace, &self.pod].map(Option::as_ref)
    }
}

pub(super) fn add_all(selectors: &mut Vec<Selector>, list: &Node, file: &Path) -> Result<()> {
    for table in &list.items()? {
        if selectors.len() >= MAX_SELECTORS as usize {
            return Err(table.error(format!(
                "a config has at most {MAX_SELECTORS} [[sandboxes]] tables; join some with `*`"
            )));
        }
        selectors.push(parse(table, file)?);
    }
    Ok(())
}

fn parse(table: &Node, file: &Path) -> Result<Selector> {
    let folder = file.parent().unwrap_or(Path::new(""));
    let mut selector = Selector { file: file.into(), line: table.line(), ..Selector::default() };
    for field in table.fields()? {
        match field.key {
            "cgroup" => selector.cgroup = Some(field.parse(cgroup)?),
            "container" => selector.container = Some(field.parse(Pattern::parse)?),
            "image" => selector.image = Some(field.parse(Pattern::parse)?),
            "namespace" => selector.namespace = Some(field.parse(kubernetes_name)?),
            "pod" => selector.pod = Some(field.parse(kubernetes_name)?),
            "labels" => selector.labels = labels(&field)?,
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
    if selector.cgroup.is_none()
        && selector.labels.is_empty()
        && selector.names().into_iter().flatten().all(Pattern::matches_all)
    {
        return Err(table.error(
            "this would select everything; narrow it with `cgroup`, `container`, `image`, `namespace`, `pod` or `labels`",
        ));
    }
    Ok(selector)
}

fn labels(table: &Node) -> Result<BTreeMap<String, Pattern>> {
    let label = |field: &Node| {
        if field.value.is_table() {
            return Err(field.error("put a label's name in quotes if it has a dot"));
        }
        if visible(field.key).is_err() || field.key.contains(['*', '=']) {
            return Err(field.error("a label's name is exact, with no `*`, `=` or space round it, as in { app = \"coder\" }"));
        }
        Ok((field.key.to_owned(), field.parse(Pattern::parse)?))
    };
    let labels: BTreeMap<_, _> = table.fields()?.iter().map(label).collect::<Result<_>>()?;
    if labels.is_empty() {
        return Err(table.error("`labels` is empty; name a label, or remove it"));
    }
    Ok(labels)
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
