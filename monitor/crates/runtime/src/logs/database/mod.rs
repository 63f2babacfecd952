//! Follows a log that is a SQLite database.
//!
//! The sandbox can write that file, so the monitor never opens it. A [`reader`] process does, with no privileges, and
//! gives one record on each line.

pub mod reader;

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant, SystemTime},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{OFlags, fcntl_setfl},
};
use sandwatch_core::model::{ProcessId, SessionId, Time, Via};
use sandwatch_harness::{
    drift::Notes,
    json, paths,
    record::{Context, Reading},
};
use sandwatch_linux::files::Root;

use super::{
    guard::Place,
    log::{self, Pass},
    tail::MAX_LINE,
};

/// The name of the hidden command that runs [`reader::main`].
pub const COMMAND: &str = "read-log";
/// Roughly the bytes that one poll reads.
const POLL_BUDGET: u64 = 4 << 20;
const MAX_BACKLOG_MILLIS: i64 = 10_000;
/// How long the end of a sandbox waits for the last rows.
const LAST_WAIT: Duration = Duration::from_secs(1);

pub struct Database {
    pub path: PathBuf,
    pub name: &'static str,
    pub context: Context,
    pub pid: u32,
    root: Root,
    /// None once it has ended.
    reader: Option<Child>,
    partial: Vec<u8>,
    /// Where its harness works. All of a user's sessions share the database, and those of other folders are not its own.
    folder: PathBuf,
}

impl Database {
    /// Follows the rows that are made from `since` on, by the wall clock. Those of a harness that has been running for
    /// long are left out.
    pub fn follow(
        name: &'static str,
        path: &Path,
        (process, pid): (ProcessId, u32),
        root: Root,
        since: Time,
    ) -> Self {
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |it| i64::try_from(it.as_millis()).unwrap_or(0));
        let mut command = Command::new("/proc/self/exe");
        command
            .args([
                COMMAND,
                name,
                &pid.to_string(),
                &(since.0 / 1000).max(now - MAX_BACKLOG_MILLIS).to_string(),
            ])
            .arg(path);
        let reader = command
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let reader = reader
            .inspect_err(|error| tracing::warn!("can't start the reader of {name}'s log: {error}"))
            .ok();
        reader
            .iter()
            .flat_map(|it| &it.stdout)
            .for_each(|it| _ = fcntl_setfl(it, OFlags::NONBLOCK));
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_else(|_| "/".into());
        let mut context = Context::new(SessionId::from(name), &folder);
        context.harness = Some(process);
        Self { path: path.into(), name, context, pid, root, reader, partial: Vec::new(), folder }
    }

    pub fn is_over(&self) -> bool {
        self.reader.is_none()
    }

    /// Has the reader give its last rows and end, once its harness has.
    pub fn end_with_harness(&mut self) {
        if !Path::new(&format!("/proc/{}", self.pid)).exists() {
            self.reader.iter_mut().for_each(|it| it.stdin = None);
        }
    }

    /// Tells whether there was anything to read.
    pub fn poll(&mut self, pass: &mut Pass) -> bool {
        let Some(output) = self.reader.as_mut().and_then(|it| it.stdout.as_mut()) else {
            return false;
        };
        let before = self.partial.len();
        let has_ended = output
            .take(POLL_BUDGET)
            .read_to_end(&mut self.partial)
            .is_ok_and(|it| (it as u64) < POLL_BUDGET);
        let has_news = self.partial.len() > before;
        if let Some(end) = memchr::memrchr(b'\n', &self.partial[before..]) {
            let rest = self.partial.split_off(before + end + 1);
            let lines = std::mem::replace(&mut self.partial, rest);
            self.decode(&lines, pass);
        }
        if has_ended || self.partial.len() > MAX_LINE {
            let problem = self.reader.take().map(end).filter(|it| !it.is_empty());
            pass.out.extend(
                problem
                    .map(|it| log::unreadable(pass.clock.now, &self.path, &io::Error::other(it))),
            );
        }
        has_news
    }

    pub fn finish(&mut self, pass: &mut Pass) {
        self.reader.iter_mut().for_each(|it| it.stdin = None);
        let deadline = Instant::now() + LAST_WAIT;
        while let Some(output) = self.reader.as_ref().and_then(|it| it.stdout.as_ref())
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let _ = poll(
                &mut [PollFd::new(output, PollFlags::IN)],
                Timespec::try_from(left).ok().as_ref(),
            );
            self.poll(pass);
        }
    }

    fn decode(&mut self, lines: &[u8], pass: &mut Pass) {
        if let Ok(folder) = fs::read_link(format!("/proc/{}/cwd", self.pid)) {
            self.folder = folder;
        }
        let (first, mut notes) = (pass.out.len(), Notes::default());
        for line in lines.split(|it| *it == b'\n').filter(|it| !it.is_empty()) {
            let cwd = json::parse(line).and_then(|it| it["cwd"].as_str().map(paths::path));
            if cwd.is_some_and(|it| !it.starts_with(&self.folder) && !self.folder.starts_with(&it))
            {
                continue;
            }
            let (context, files, clock) = (&mut self.context, &self.root, pass.clock);
            let reading = &mut Reading { context, files, via: Via::Log, clock, out: pass.out };
            let problem =
                log::read_record(line, &mut Some(self.name), pass.harnesses, &mut notes, reading)
                    .err();
            pass.out.extend(problem.map(|it| log::news(clock.now, &self.path, None, it)));
        }
        pass.drift.take(notes);
        // A row has no offset, so none is believed once a tool has touched the file.
        pass.places.push(Place {
            inputs: first..pass.out.len(),
            path: self.path.clone(),
            inode: 0,
            end: u64::MAX,
        });
    }
}

/// Gives what the reader said of its failure, if it failed.
fn end(mut reader: Child) -> String {
    let _ = reader.kill();
    let mut said = String::new();
    if let Some(errors) =
        reader.stderr.take().filter(|it| fcntl_setfl(it, OFlags::NONBLOCK).is_ok())
    {
        let _ = errors.take(200).read_to_string(&mut said);
    }
    // A file system of the sandbox's can keep it from ending.
    std::thread::spawn(move || reader.wait());
    said.trim().trim_start_matches("sandwatch: ").into()
}

impl Drop for Database {
    fn drop(&mut self) {
        self.reader.take().map(end);
    }
}
