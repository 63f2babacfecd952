//! Tool calls from the harnesses' logs, and what each harness's file knows of its processes and files.

mod claude_code;
mod codex;
mod exec;
mod files;
mod follower;
mod harness;
mod json;
mod log;
mod native;
mod record;
mod tail;
#[cfg(test)]
mod tests;

use std::{
    ffi::OsString,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};

use self::{
    exec::Exec,
    follower::Follower,
    harness::{Harness, Launch},
    record::Clock,
};
use crate::model::{HarnessName, Hints, Input, ProcessId, Time};

/// Every kind of harness. The first that recognises a record reads it.
fn harnesses(launch: &Launch) -> Vec<Box<dyn Harness>> {
    vec![
        Box::new(native::Native),
        Box::new(claude_code::ClaudeCode::new(launch)),
        Box::new(codex::Codex::new(launch)),
    ]
}

/// Where a log may be, with symlinks resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogPlace {
    pub path: PathBuf,
    /// Any `*.jsonl` below `path` is a log.
    pub folder: bool,
}

/// A harness opened a log for writing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogOpen {
    pub path: PathBuf,
    pub inode: u64,
    /// At the open.
    pub size: u64,
    pub process: ProcessId,
    pub pid: u32,
}

pub struct Calls {
    harnesses: Vec<Box<dyn Harness>>,
    /// The kinds that have opened a log.
    seen: Vec<&'static str>,
    places: Vec<LogPlace>,
    follower: Follower,
}

impl Calls {
    /// `env` and `cwd` are the command's. Any `tool_logs` replace the places where known harnesses write.
    pub fn new(
        tool_logs: &[PathBuf],
        env: &[(OsString, OsString)],
        cwd: &Path,
    ) -> anyhow::Result<Self> {
        let launch = Launch::new(env, cwd);
        let harnesses = harnesses(&launch);
        let mut follower = Follower::new(&launch.cwd);
        let mut places = Vec::new();
        if tool_logs.is_empty() {
            let folders = harnesses.iter().filter_map(|harness| harness.log_folder());
            places.extend(folders.map(|path| LogPlace { path: path.to_owned(), folder: true }));
        }
        for given in tool_logs {
            let path = files::resolve(&launch.cwd.join(given));
            let kinds = place_kinds(&path)
                .with_context(|| format!("can't follow --tool-log {}", given.display()))?;
            if kinds.contains(&false) {
                follower.watch(&path);
            }
            places.extend(kinds.iter().map(|&folder| LogPlace { path: path.clone(), folder }));
        }
        Ok(Self { harnesses, seen: Vec::new(), places, follower })
    }

    /// For a sandbox with a root of its own.
    pub fn inside(tool_logs: &[PathBuf]) -> Self {
        let launch = Launch::new(&[], Path::new("/"));
        let place =
            |path: &PathBuf| [false, true].map(|folder| LogPlace { path: path.clone(), folder });
        let places = tool_logs.iter().flat_map(place).collect();
        Self {
            harnesses: harnesses(&launch),
            seen: Vec::new(),
            places,
            follower: Follower::new(&launch.cwd),
        }
    }

    pub fn entered(&mut self, _pid: u32) {}

    pub fn launched(&mut self, _pid: u32, _cwd: &str, _env: &[String]) -> Vec<LogPlace> {
        Vec::new()
    }

    pub fn open_logs(&self, _pid: u32) -> Vec<(PathBuf, u64, u64)> {
        Vec::new()
    }

    pub fn checkpoint(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    pub fn resume(&mut self, _state: serde_json::Value, _pids: &[u32]) {}

    /// Where an open for writing makes a harness.
    pub fn places(&self) -> Vec<LogPlace> {
        self.places.clone()
    }

    /// Follows this log from its size at the first such open, and tells what kind of harness writes it.
    pub fn opened(&mut self, open: &LogOpen) -> HarnessName {
        let find = |test: &dyn Fn(&dyn Harness) -> bool| {
            self.harnesses.iter().find(|harness| test(harness.as_ref())).map(|found| found.name())
        };
        let by_content = self.follower.opened(open, &self.harnesses);
        let name = find(&|harness| harness.log_folder().is_some_and(|f| open.path.starts_with(f)))
            .or(by_content)
            .or_else(|| find(&|harness| harness.named(&open.path)))
            .unwrap_or(native::NAME);
        self.note(name);
        name.into()
    }

    /// Reads a bounded amount of what is new. Never blocks.
    pub fn poll(&mut self, now: Time, out: &mut Vec<Input>) {
        self.follower.poll(&self.harnesses, Clock::at(now), out);
        // A log that was empty at its first open tells its kind only now.
        for name in self.follower.formats() {
            self.note(name);
        }
    }

    /// Reads all that is left, a last line without a newline too.
    pub fn finish(&mut self, now: Time, out: &mut Vec<Input>) {
        self.follower.finish(&self.harnesses, Clock::at(now), out);
    }

    /// What an exec would mean if a harness had started it. `env` holds `NAME=value`.
    pub fn hints(&self, _exe: &str, argv: &[String], env: &[String]) -> Hints {
        let exec = Exec { argv, env };
        let of = |harness: &dyn Harness| {
            Some(Hints { harness: Some(harness.name().into()), ..harness.hints(&exec)? })
        };
        // Harnesses run some chores before they open a log. One that two share then names neither.
        let of_unseen = || {
            let unseen = self.harnesses.iter().filter(|kind| !self.seen.contains(&kind.name()));
            let mut readings = unseen.map(AsRef::as_ref).filter_map(of);
            let first = readings.next()?;
            let shared = first.chore.is_some() && readings.any(|other| other.chore == first.chore);
            Some(if shared { Hints { harness: None, ..first } } else { first })
        };
        self.seen().find_map(of).or_else(of_unseen).unwrap_or_else(|| Hints {
            command: exec.shell_command().map(str::to_owned),
            ..Hints::default()
        })
    }

    /// The harness, of those seen, that keeps this file for itself.
    pub fn state_of(&self, path: &str) -> Option<HarnessName> {
        self.seen().find(|harness| harness.keeps(path)).map(|harness| harness.name().into())
    }

    fn seen(&self) -> impl Iterator<Item = &dyn Harness> {
        self.harnesses.iter().map(AsRef::as_ref).filter(|kind| self.seen.contains(&kind.name()))
    }

    fn note(&mut self, name: &'static str) {
        if !self.seen.contains(&name) {
            self.seen.push(name);
        }
    }
}

/// The values of [`LogPlace::folder`] that a path given by the user may turn out to need.
fn place_kinds(path: &Path) -> anyhow::Result<&'static [bool]> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => Ok(&[true]),
        Ok(found) if found.is_file() => Ok(&[false]),
        Ok(_) => bail!("it is not a regular file or a folder; have the harness log to a file"),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(&[false, true]),
        Err(error) => Err(error.into()),
    }
}
