//! Finds and follows the logs of a sandbox's harnesses. [`Calls`] gives the tool calls in them.

mod checkpoint;
pub mod database;
mod follower;
mod guard;
mod harness_version;
mod host_logs;
mod hosted;
mod log;
mod tail;
#[cfg(test)]
mod tests;
mod writers;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    ffi::OsString,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, bail};
use sandwatch_core::model::{HarnessName, Hints, Input, ProcessId, SessionId, Steps, Time};
use sandwatch_harness::{
    Decoder, Exec, Ingest, Launch, Posted, Received, Refusal, decoders, drift::Drift, native, otlp,
    record::Clock,
};
use sandwatch_linux::files::{Budget, Reader, Root};

use self::{database::Database, follower::Follower, hosted::Hosted, log::Pass};
pub use guard::{Opened, Touch, Unproven};
pub use host_logs::HostLogs;

/// After this many polls with no sign of life, a hosted sandbox's logs are looked at only in every [`IDLE_STRIDE`]th.
const IDLE_POLLS: u64 = 40;
const IDLE_STRIDE: u64 = 10;
/// Each takes a process.
const MAX_DATABASES: usize = 8;

/// Where a log may be, with symlinks resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogPlace {
    pub path: PathBuf,
    /// Any `*.jsonl` below `path` is a log.
    pub folder: bool,
}

impl LogPlace {
    /// For a path that may turn out to be a file or a folder.
    fn either(path: PathBuf) -> [Self; 2] {
        [Self { path: path.clone(), folder: false }, Self { path, folder: true }]
    }

    fn defaults(harnesses: &[Decoder]) -> impl Iterator<Item = Self> {
        let folders = harnesses.iter().filter_map(|harness| harness.logs.clone());
        let markers = harnesses
            .iter()
            .filter_map(|it| Some(Self { path: it.marker.clone()?, folder: false }));
        folders.map(|path| Self { path, folder: true }).chain(markers)
    }

    fn add_to(self, places: &mut Vec<Self>) {
        if !places.contains(&self) {
            places.push(self);
        }
    }

    fn holds(&self, file: &Path) -> bool {
        if self.folder {
            file.starts_with(&self.path) && file.extension().is_some_and(|it| it == "jsonl")
        } else {
            file == self.path
        }
    }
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
    pub time: Time,
}

#[derive(Default)]
pub struct Calls {
    harnesses: Vec<Decoder>,
    /// The names of the harnesses that have opened a log or run the hook.
    seen: BTreeSet<&'static str>,
    hooked: BTreeSet<&'static str>,
    expected_hook: Option<&'static str>,
    places: Vec<LogPlace>,
    follower: Follower,
    databases: Vec<Database>,
    drift: RefCell<Drift>,
    guard: guard::Guard,
    handovers: writers::Handovers,
    hosted: Option<Hosted>,
    /// Polls since a log grew or the sandbox did something that a call may have asked for.
    quiet_polls: Cell<u64>,
    /// A checkpoint could not be read, which has not been reported yet.
    has_lost_positions: bool,
    /// Shared by all of the sandbox's roots.
    budget: Budget,
    /// How many of the budget's lost lookups have been reported.
    reported_lost: u64,
    finished: otlp::Finished,
    /// The wall clock's steps, which the caller keeps up to date.
    pub steps: Steps,
}

impl Calls {
    /// `env` and `cwd` are the command's. Any `tool_logs` replace the places where known harnesses write.
    pub fn new(
        tool_logs: &[PathBuf],
        env: &[(OsString, OsString)],
        cwd: &Path,
    ) -> anyhow::Result<Self> {
        let budget = Budget::default();
        let root = Root::own(&budget);
        let launch = Launch::new(env, cwd, Arc::new(root.clone()));
        let harnesses = decoders(&launch);
        let mut follower = Follower::new(&launch.cwd, root);
        let mut places = Vec::new();
        if tool_logs.is_empty() {
            places.extend(LogPlace::defaults(&harnesses));
        }
        for given in tool_logs {
            let path = launch.resolve(&launch.cwd.join(given));
            let kinds = place_kinds(&path)
                .with_context(|| format!("can't follow --tool-log {}", given.display()))?;
            if kinds.contains(&false) {
                follower.watch(&path);
            }
            places.extend(kinds.iter().map(|&folder| LogPlace { path: path.clone(), folder }));
        }
        Ok(Self { harnesses, places, follower, budget, ..Self::default() })
    }

    /// The places where opening a file for writing marks a process as a harness.
    pub fn places(&self) -> Vec<LogPlace> {
        self.places.clone()
    }

    /// Follows this log from its size at the first such open, and tells what kind of harness writes it.
    pub fn opened(&mut self, open: &LogOpen) -> HarnessName {
        self.quiet_polls.set(0);
        if let Some(name) = self.marked(open) {
            return name.into();
        }
        let log = self.follower.find(&open.path, open.inode);
        let writer = log.and_then(|log| log.context.harness);
        // A harness may open its log for each record, which tells nothing new of who writes it.
        let is_news = writer != Some(open.process) || !log.is_some_and(log::Log::is_open);
        if let Some(writer) = writer.filter(|it| *it != open.process) {
            self.handovers.note(writer, open);
        }
        let root = is_news.then(|| self.found(open.pid));
        let by_content = self.follower.opened(open, root.clone(), &self.harnesses);
        let all = || self.harnesses.iter();
        let holds = |it: &&Decoder| it.logs.as_ref().is_some_and(|it| open.path.starts_with(it));
        let harness = (all().find(holds))
            .or_else(|| all().find(|it| Some(it.name) == by_content))
            .or_else(|| all().find(|it| it.format.named(&open.path)));
        let (name, package) = harness.map_or((native::NAME, None), |it| (it.name, it.package));
        if let Some(version) =
            root.and_then(|root| harness_version::version(open.pid, &root, package?))
        {
            self.drift.get_mut().version(name, version);
        }
        self.seen.insert(name);
        name.into()
    }

    /// The harness whose marker this is. Its database, if it has one, is followed from here on.
    fn marked(&mut self, open: &LogOpen) -> Option<&'static str> {
        let harness = self.harnesses.iter().find(|it| it.marker.as_ref() == Some(&open.path))?;
        let (name, database, root) = (harness.name, harness.database.clone(), self.found(open.pid));
        self.seen.insert(name);
        self.databases.retain(|it| !it.is_over());
        let is_new = self.databases.iter().all(|it| it.context.harness != Some(open.process));
        if let Some(path) = database.filter(|_| is_new && self.databases.len() < MAX_DATABASES) {
            let since = Time(open.time.0 + self.steps.lead());
            self.databases.push(Database::follow(
                name,
                &path,
                (open.process, open.pid),
                root,
                since,
            ));
        }
        Some(name)
    }

    /// The next poll looks at the logs, however quiet they have been.
    pub(crate) fn poll_next(&self) {
        if self.quiet_polls.get() > IDLE_POLLS {
            self.quiet_polls.set(self.quiet_polls.get().next_multiple_of(IDLE_STRIDE));
        }
    }

    /// The logs, each with its inode, whose records may get the time of their reading.
    pub(crate) fn untimed(&self) -> impl Iterator<Item = (&Reader, u64)> {
        self.follower.logs.iter().filter_map(log::Log::untimed)
    }

    /// Reports the lookups that were given up on, if there are more than this many that have not been reported.
    fn report_lost(&mut self, more_than: u64, now: Time, out: &mut Vec<Input>) {
        let count = self.budget.lost() - self.reported_lost;
        if count > more_than {
            self.reported_lost += count;
            let problem = "a file system is too slow or does not answer";
            out.push(log::news(now, Path::new("the sandbox's files"), None, problem));
            out.push(Input::Loss { time: now, count });
        }
    }

    /// Reads a bounded amount of what is new.
    pub fn poll(&mut self, now: Time, out: &mut Vec<Input>) {
        if std::mem::take(&mut self.has_lost_positions) {
            let problem = "the saved positions can't be read; each log is followed from when it is next opened";
            out.push(log::news(now, Path::new("the checkpoint"), None, problem));
        }
        // Less and less often, since a log that can't be read is tried at every poll.
        self.report_lost(self.reported_lost, now, out);
        let quiet = self.quiet_polls.replace(self.quiet_polls.get() + 1);
        let is_resting =
            self.hosted.is_some() && quiet > IDLE_POLLS && !quiet.is_multiple_of(IDLE_STRIDE);
        if is_resting || self.follower.is_empty() && self.databases.is_empty() {
            return;
        }
        if quiet > IDLE_POLLS {
            self.databases.iter_mut().for_each(Database::end_with_harness);
        }
        if self.pass(now, out, |logs, databases, pass| {
            databases.iter_mut().fold(logs.poll(pass), |has_news, it| it.poll(pass) | has_news)
        }) {
            self.quiet_polls.set(0);
        }
        // A log that was empty at its first open tells its kind only now.
        self.seen.extend(self.follower.formats());
    }

    /// Reads all that is left, a last line without a newline too.
    pub fn finish(&mut self, now: Time, out: &mut Vec<Input>) {
        self.pass(now, out, |logs, databases, pass| {
            logs.finish(pass);
            for database in databases {
                database.finish(pass);
            }
        });
        self.report_lost(0, now, out);
    }

    fn pass<T>(
        &mut self,
        now: Time,
        out: &mut Vec<Input>,
        read: fn(&mut Follower, &mut [Database], &mut Pass) -> T,
    ) -> T {
        let (harnesses, clock) = (&self.harnesses, Clock { now, steps: self.steps });
        let (places, drift) = (&mut self.guard.places, self.drift.get_mut());
        read(
            &mut self.follower,
            &mut self.databases,
            &mut Pass { harnesses, clock, out, places, drift },
        )
    }

    /// What an exec would mean if a harness had started it. `env` holds `NAME=value`.
    pub fn hints(&self, argv: &[String], env: &[String]) -> Hints {
        self.quiet_polls.set(0);
        let exec = Exec { argv, env };
        let of = |harness: &Decoder| {
            Some(Hints { harness: Some(harness.name.into()), ..harness.format.hints(&exec)? })
        };
        // Harnesses do some housekeeping before they open a log.
        let earlier = self.hosted.iter().flat_map(|hosted| &hosted.earlier).flatten();
        let rest = self.harnesses.iter().chain(earlier);
        let unseen = rest.filter(|kind| !self.seen.contains(kind.name));
        let mut readings = self.seen().chain(unseen).filter_map(of);
        let known = readings.next().map(|first| with_sharers(first, readings));
        if let Some(command) = known.as_ref().and_then(|hints| hints.command.as_ref()) {
            self.drift.borrow_mut().ran(command);
        }
        let hints = known.unwrap_or_else(|| Hints {
            command: exec.shell_command().map(str::to_owned),
            ..Hints::default()
        });
        Hints { export_delay: otlp::export_delay(&exec), ..hints }
    }

    /// The harness that keeps this file for itself. It need not have been seen: it may make a call before it opens its
    /// log.
    pub fn state_of(&self, path: &str) -> Option<HarnessName> {
        self.quiet_polls.set(0);
        let mut all = self.seen().chain(&self.harnesses);
        all.find(|harness| harness.keeps(path)).map(|harness| harness.name.into())
    }

    /// Decodes a request to the ingest endpoint.
    pub fn receive(&mut self, posted: &Posted) -> Result<Received, Refusal> {
        let received = self.with_ingest(None, |ingest| ingest.receive(posted))?;
        self.seen.extend(received.hooked);
        self.hooked.extend(received.hooked);
        Ok(received)
    }

    /// Relative paths start from `cwd`, or else from where the command started.
    pub(crate) fn with_ingest<T>(
        &mut self,
        cwd: Option<&PathBuf>,
        task: impl FnOnce(&mut Ingest) -> T,
    ) -> T {
        task(&mut Ingest {
            harnesses: &self.harnesses,
            cwd: cwd.unwrap_or(&self.follower.cwd),
            files: &self.view(),
            steps: self.steps,
            logged: &self.formats(),
            finished: &mut self.finished,
        })
    }

    /// The harnesses whose logs are being followed, or will be: one that has shown itself by a marker opens its log late.
    fn formats(&self) -> Vec<&'static str> {
        let databases = self.databases.iter().filter(|it| !it.is_over()).map(|it| it.name);
        let late = self.harnesses.iter().filter(|it| it.marker.is_some() && it.database.is_none());
        let late = late.map(|it| it.name).filter(|name| self.seen.contains(name));
        self.follower.formats().into_iter().chain(databases).chain(late).collect()
    }

    /// This process is a harness of this kind, going by its request to a model.
    pub(crate) fn spoke(&mut self, pid: u32, name: &HarnessName) {
        self.found(pid);
        self.seen.extend(self.harnesses.iter().map(|it| it.name).find(|it| *it == name.as_str()));
    }

    /// The session and folder of the log in which a harness last wrote.
    pub(crate) fn context_of(&self, harness: ProcessId) -> Option<(SessionId, PathBuf)> {
        let logs = self.follower.logs.iter().filter(|it| it.context.harness == Some(harness));
        let log = logs.filter(|it| it.format.is_some()).max_by_key(|it| it.active)?;
        Some((log.context.session.clone(), log.context.cwd.clone()))
    }

    /// This harness has the hook in its settings.
    pub(crate) fn expect_hook(&mut self, name: &'static str) {
        self.expected_hook = Some(name);
    }

    /// Whether this harness has run the hook, or with `is_trusting`, is expected to.
    pub(crate) fn has_hook(&self, name: &str, is_trusting: bool) -> bool {
        self.hooked.contains(name) || is_trusting && self.expected_hook == Some(name)
    }

    /// The files that the sandbox's own command sees.
    pub fn view(&self) -> Root {
        self.hosted.as_ref().map_or_else(|| Root::own(&self.budget), |hosted| hosted.root.clone())
    }

    fn seen(&self) -> impl Iterator<Item = &Decoder> {
        self.harnesses.iter().filter(|kind| self.seen.contains(kind.name))
    }
}

/// Two kinds of harness in one sandbox may do the same housekeeping, and only the engine knows which of them started
/// it.
fn with_sharers(mut first: Hints, others: impl Iterator<Item = Hints>) -> Hints {
    if first.housekeeping.is_some() {
        let sharers = others
            .filter(|it| it.housekeeping == first.housekeeping && it.harness != first.harness);
        first.sharers = sharers.filter_map(|it| it.harness).collect();
    }
    first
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
