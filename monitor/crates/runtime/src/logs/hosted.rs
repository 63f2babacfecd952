//! Finding the root, the harness's settings and the logs of a sandbox that something else started.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use sandwatch_core::model::file_view::EntryKind;
use sandwatch_harness::{Decoder, Launch, decoders, inherited_variables, launch_variables, paths};
use sandwatch_linux::files::{Budget, Namespace, Root, status_behind};
use serde::{Deserialize, Serialize};

use super::{Calls, LogPlace, follower::Follower};

/// How many different [`Start`]s are examined. Past this, only those with new variables are, up to twice as many.
const MAX_STARTS: usize = 64;
/// How many earlier starts are still used to recognise housekeeping, since any may be the harness's.
const MAX_EARLIER: usize = 4;
const MAX_PIDS: usize = 128;
/// The kernel's table of places is shared by all sandboxes.
const MAX_LEARNED: usize = 16;
const MAX_VALUE: usize = 4096;
const MAX_DESCRIPTORS: usize = 4096;

/// The folder of an exec, and those of its variables that harnesses go by.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    cwd: String,
    vars: Vec<(String, String)>,
}

impl Start {
    fn new(cwd: &str, env: &[String]) -> Self {
        let value = |name| env.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        let vars = launch_variables().filter_map(|name| Some((name, value(name)?)));
        let vars = vars.filter(|(_, value)| value.len() <= MAX_VALUE);
        Self { cwd: cwd.into(), vars: vars.map(|(name, it)| (name.into(), it.into())).collect() }
    }

    /// Drops the variables that a harness sets for its children, whose early execs look like any other start until the
    /// harness is found.
    fn without_inherited(mut self) -> Self {
        self.vars.retain(|(name, _)| inherited_variables().all(|it| it != name));
        self
    }

    pub fn cwd(&self) -> PathBuf {
        Path::new("/").join(paths::path(&self.cwd))
    }

    pub fn harnesses(&self, root: &Root) -> Vec<Decoder> {
        let pair = |(name, value): &(String, String)| (name.into(), paths::path(value).into());
        let env: Vec<(OsString, OsString)> = self.vars.iter().map(pair).collect();
        decoders(&Launch::new(&env, &self.cwd(), Arc::new(root.clone())))
    }
}

#[derive(Default)]
pub struct Hosted {
    pub tool_logs: Vec<PathBuf>,
    /// The mount namespace of a process that may have ended before it ran anything.
    glimpsed: Option<Namespace>,
    /// The root of the sandbox's own command.
    pub root: Root,
    /// The harness's start, or the latest one until a harness is found.
    pub start: Start,
    pub has_harness: bool,
    has_outside_harness: bool,
    tried: Vec<Start>,
    by_pid: BTreeMap<u32, Start>,
    /// The harnesses as the starts before the latest would set them up.
    pub earlier: Vec<Vec<Decoder>>,
}

impl Hosted {
    /// The root of a process, or if that is gone, the sandbox's.
    fn root_of(&self, pid: u32) -> Root {
        let budget = self.root.budget();
        let own = Root::of(pid, budget)
            .map(|root| if root == self.root { self.root.clone() } else { root });
        own.or_else(|| self.root.namespace().or(self.glimpsed.as_ref())?.root(budget))
            .unwrap_or_else(|| Root::unknown(budget))
    }

    /// Whether the sandbox's own command has this root, rather than a runtime or a sandbox within it.
    fn is_main(&self, root: &Root, pid: u32) -> bool {
        let Some(new) = root.namespace() else { return false };
        match self.root.namespace() {
            Some(old) => old.id == new.id || (old.is_hosts() && !new.is_hosts()),
            // The host's namespace may have been seen in a container runtime, and must not be taken for the
            // container's.
            None => !new.is_hosts() || Namespace::of(pid).is_some(),
        }
    }

    fn remember(&mut self, pid: u32, start: Start) {
        if self.by_pid.len() >= MAX_PIDS {
            self.by_pid.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
            while self.by_pid.len() > MAX_PIDS / 2 {
                self.by_pid.pop_last();
            }
        }
        self.by_pid.insert(pid, start);
    }

    fn is_worth_trying(&self, start: &Start) -> bool {
        let has_new_vars = || self.tried.iter().all(|tried| tried.vars != start.vars);
        let is_new = !self.tried.contains(start) || self.root.namespace().is_none();
        is_new && self.tried.len() < if has_new_vars() { 2 * MAX_STARTS } else { MAX_STARTS }
    }
}

impl Calls {
    /// For a sandbox that may have a root of its own, inside which `tool_logs` are.
    pub fn inside(tool_logs: &[PathBuf]) -> Self {
        let budget = Budget::default();
        let root = Root::unknown(&budget);
        let harnesses = Start::default().harnesses(&root);
        let follower = Follower::new(Path::new("/"), root.clone());
        let hosted = Some(Hosted { root, ..Hosted::default() });
        let mut calls = Self { harnesses, follower, hosted, budget, ..Self::default() };
        calls.name_logs(tool_logs);
        calls
    }

    /// With the harness outside, a tool must not become one by writing where the known ones do.
    pub(crate) fn set_outside_harness(&mut self, has_outside_harness: bool) {
        if let Some(hosted) = &mut self.hosted {
            hosted.has_outside_harness = has_outside_harness;
        }
    }

    /// The selector names other logs now. Those that are being followed go on.
    pub(crate) fn name_logs(&mut self, tool_logs: &[PathBuf]) {
        let Some(hosted) = &mut self.hosted else { return };
        hosted.tool_logs = tool_logs.iter().map(|path| paths::normalise(path)).collect();
        for place in hosted.tool_logs.iter().cloned().flat_map(LogPlace::either) {
            place.add_to(&mut self.places);
        }
    }

    /// A process with no harness above it was seen. It may be gone by the time that its exec is.
    pub fn entered(&mut self, pid: u32) {
        let Some(hosted) = self.hosted.as_mut().filter(|it| it.root.namespace().is_none()) else {
            return;
        };
        let is_better = |new: &Namespace| hosted.glimpsed.is_none() || !new.is_hosts();
        hosted.glimpsed = Namespace::of(pid).filter(is_better).or(hosted.glimpsed.take());
    }

    /// A process with no harness above it ran a program, which may be a harness. Gives the log places that this adds.
    pub fn launched(&mut self, pid: u32, cwd: &str, env: &[String]) -> Vec<LogPlace> {
        let Some(hosted) = self.hosted.as_mut().filter(|it| !it.has_harness) else {
            return Vec::new();
        };
        // runc is running itself again, and still has the host's root.
        if env.iter().any(|entry| entry.starts_with("_LIBCONTAINER_")) {
            return Vec::new();
        }
        let start = Start::new(cwd, env);
        hosted.remember(pid, start.clone());
        let start = start.without_inherited();
        if !hosted.is_worth_trying(&start) {
            return Vec::new();
        }
        hosted.tried.push(start.clone());
        let root = hosted.root_of(pid);
        if root != hosted.root && hosted.is_main(&root, pid) {
            (hosted.root, hosted.glimpsed) = (root.clone(), None);
            self.follower.move_to(&start.cwd(), root.clone(), &hosted.tool_logs);
        }
        hosted.earlier.insert(0, std::mem::replace(&mut self.harnesses, start.harnesses(&root)));
        hosted.earlier.truncate(MAX_EARLIER);
        hosted.start = start;

        let resolved = hosted.tool_logs.iter().map(|path| root.resolve_path(path));
        let mut found: Vec<_> = resolved.flat_map(LogPlace::either).collect();
        if found.is_empty() && !hosted.has_outside_harness {
            found.extend(LogPlace::defaults(&self.harnesses));
        }
        let (known, max_places) = (self.places.len(), MAX_LEARNED + 2 * hosted.tool_logs.len());
        for place in found {
            place.add_to(&mut self.places);
        }
        self.places.truncate(max_places.max(known));
        self.places[known..].to_vec()
    }

    /// The folder that the harness of a hosted sandbox started in, and its HOME.
    pub(crate) fn harness_folders(&self) -> Option<(String, Option<String>)> {
        let start = &self.hosted.as_ref().filter(|hosted| hosted.has_harness)?.start;
        let home = start.vars.iter().find(|(name, _)| name == "HOME").map(|(_, it)| it.clone());
        Some((paths::text(&start.cwd()), home))
    }

    /// The root in which a process's paths are, or were.
    pub fn root_of(&self, pid: u32) -> Root {
        Root::of(pid, &self.budget).unwrap_or_else(|| match &self.hosted {
            None => Root::own(&self.budget),
            Some(hosted) if hosted.root.namespace().is_some() => hosted.root.clone(),
            Some(hosted) => hosted.root_of(pid),
        })
    }

    /// This process is a harness. Gives its root.
    pub(super) fn found(&mut self, pid: u32) -> Root {
        let Some(hosted) = &mut self.hosted else { return Root::own(&self.budget) };
        let root = hosted.root_of(pid);
        if !std::mem::replace(&mut hosted.has_harness, true) {
            if let Some(start) = hosted.by_pid.remove(&pid) {
                hosted.start = start;
            }
            (hosted.tried, hosted.by_pid, hosted.earlier) = Default::default();
            self.harnesses = hosted.start.harnesses(&root);
            self.follower.cwd = hosted.start.cwd();
            if hosted.root.namespace().is_none() {
                (hosted.root, hosted.glimpsed) = (root.clone(), None);
            }
        }
        root
    }

    /// The logs that a process holds open for writing, each with its inode and size.
    pub(crate) fn open_logs(&self, pid: u32) -> Vec<(PathBuf, u64, u64)> {
        let log = |entry: fs::DirEntry| {
            let link = entry.path();
            let path = fs::read_link(&link).ok()?;
            // The link's own mode tells how the file was opened.
            let is_written = || entry.metadata().is_ok_and(|found| found.mode() & 0o200 != 0);
            if !self.places.iter().any(|place| place.holds(&path)) || !is_written() {
                return None;
            }
            let found = status_behind(&link).ok().filter(|it| it.kind == EntryKind::File)?;
            Some((path, found.id.inode, found.size))
        };
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let mut logs: Vec<_> = descriptors.take(MAX_DESCRIPTORS).filter_map(log).collect();
        logs.sort();
        logs.dedup();
        logs
    }
}
