//! Which logs are followed, and how the work and descriptors are shared among them.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use sandwatch_harness::Decoder;
use sandwatch_linux::files::{Root, is_lost};

use super::{
    LogOpen,
    log::{self, Log, Pass},
    tail::MAX_LINE,
};

pub const MAX_OPEN: usize = 64;
const MAX_LOGS: usize = 4096;
/// How many closed logs each poll looks at. Their writers may still hold them open.
const VISITS: usize = 32;
/// Roughly the bytes that one poll reads. Past it, each log still gets one chunk.
const POLL_BUDGET: usize = 4 << 20;
/// The bytes that the final read may take, since a tool can make a log endless.
const FINISH_BUDGET: usize = 256 << 20;
/// The memory for all logs' half lines.
const MAX_HELD: usize = 4 * MAX_LINE;

/// A file that the user named, and that is followed whoever writes it.
struct Watched {
    path: PathBuf,
    /// It can't be read, which has been reported.
    reported: bool,
}

#[derive(Default)]
pub struct Follower {
    pub cwd: PathBuf,
    /// Where the watched files are.
    root: Root,
    watched: Vec<Watched>,
    /// Oldest first, so that a rotated log is read before the one that follows it.
    pub logs: Vec<Log>,
    round: u64,
    next_visit: usize,
}

impl Follower {
    pub fn new(cwd: &Path, root: Root) -> Self {
        Self { cwd: cwd.to_owned(), root, ..Self::default() }
    }

    /// Watches these paths in another root.
    pub fn move_to(&mut self, cwd: &Path, root: Root, paths: &[PathBuf]) {
        (self.cwd, self.root) = (cwd.to_owned(), root);
        self.watched.clear();
        for path in paths {
            self.watch(&self.root.resolve_path(path));
        }
    }

    pub fn watched(&self) -> impl Iterator<Item = &Path> {
        self.watched.iter().map(|watched| watched.path.as_path())
    }

    pub fn is_empty(&self) -> bool {
        self.logs.is_empty() && self.watched.is_empty()
    }

    pub fn find(&self, path: &Path, inode: u64) -> Option<&Log> {
        self.logs.iter().find(|log| log.is(path, inode))
    }

    /// Follows whatever file has this path, now or later, but not what it holds now.
    pub fn watch(&mut self, path: &Path) {
        // The first poll tries again, and reports a failure.
        let _ = self.adopt(path, true);
        self.watched.push(Watched { path: path.to_owned(), reported: false });
    }

    /// Follows a log that a harness opened, and returns its format if that is known yet.
    pub fn opened(
        &mut self,
        open: &LogOpen,
        root: Option<Root>,
        harnesses: &[Decoder],
    ) -> Option<&'static str> {
        let known = self.logs.iter().position(|log| log.is(&open.path, open.inode));
        let index = known.unwrap_or_else(|| {
            // A watched file that was not there at the start holds nothing old.
            let watched = self.watched.iter().any(|watched| watched.path == open.path);
            let old = if watched { 0 } else { open.size };
            self.logs.push(Log::new(&open.path, open.inode, old, &self.cwd, self.root.clone()));
            self.logs.len() - 1
        });
        let log = &mut self.logs[index];
        let was_open = log.is_open();
        if let Some(root) = root {
            log.root = root;
        }
        log.active = self.round + 1;
        log.opened(open, harnesses);
        let format = log.format;
        if !was_open {
            self.close_idle();
        }
        format
    }

    /// Tells whether there was anything to read.
    pub fn poll(&mut self, pass: &mut Pass) -> bool {
        self.round += 1;
        pass.places.clear();
        self.look_at_watched(pass);
        let visits = self.next_visit..self.next_visit + VISITS;
        self.next_visit = if visits.end < self.logs.len() { visits.end } else { 0 };
        let mut budget = POLL_BUDGET;
        for index in 0..self.logs.len() {
            let log = &mut self.logs[index];
            let was_open = log.is_open();
            if was_open || log.active >= self.round || visits.contains(&index) {
                let spent = log.read(pass, budget.max(1));
                budget = budget.saturating_sub(spent);
                if spent > 0 {
                    log.active = self.round;
                }
                if !was_open {
                    self.close_idle();
                }
            }
        }
        self.shed(pass);
        pass.drift.report(pass.out);
        budget < POLL_BUDGET
    }

    pub fn finish(&mut self, pass: &mut Pass) {
        self.look_at_watched(pass);
        let mut budget = FINISH_BUDGET;
        for mut log in self.logs.drain(..) {
            budget = budget.saturating_sub(log.read(pass, budget.max(1)));
            log.flush(pass);
        }
        pass.drift.report(pass.out);
        self.watched.clear();
    }

    /// The formats of the open logs, with repeats.
    pub fn formats(&self) -> Vec<&'static str> {
        self.logs.iter().filter(|log| log.is_open()).filter_map(|log| log.format).collect()
    }

    fn look_at_watched(&mut self, pass: &mut Pass) {
        for index in 0..self.watched.len() {
            let path = self.watched[index].path.clone();
            let failure = self.adopt(&path, false).err().filter(|error| {
                !is_lost(error)
                    && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory)
            });
            let reported = std::mem::replace(&mut self.watched[index].reported, failure.is_some());
            let failure = failure.filter(|_| !reported);
            pass.out.extend(failure.map(|error| log::unreadable(pass.clock.now, &path, &error)));
        }
    }

    fn adopt(&mut self, path: &Path, skip_content: bool) -> io::Result<()> {
        let inode = self.root.inode(path)?;
        if self.find(path, inode).is_some() {
            return Ok(());
        }
        let file = self.root.open(path)?;
        let found = file.found();
        if self.find(path, found.id.inode).is_none() {
            let old = if skip_content { found.size } else { 0 };
            let mut log = Log::new(path, found.id.inode, old, &self.cwd, self.root.clone());
            log.tail.mark(&file);
            (log.file, log.active) = (Some(file), self.round);
            self.logs.push(log);
            self.close_idle();
        }
        Ok(())
    }

    fn close_idle(&mut self) {
        if self.logs.iter().filter(|log| log.is_open()).count() > MAX_OPEN {
            let open = self.logs.iter_mut().filter(|log| log.is_open());
            if let Some(idlest) = open.min_by_key(|log| log.active) {
                idlest.file = None;
            }
        }
    }

    /// Drops half lines and idle logs to keep memory bounded, and reports each.
    fn shed(&mut self, pass: &mut Pass) {
        while self.logs.iter().map(|log| log.tail.held()).sum::<usize>() > MAX_HELD {
            let Some(log) = self.logs.iter_mut().max_by_key(|log| log.tail.held()) else { break };
            let problem = "too many logs end in a long half line; this one is skipped";
            let line = Some(log.tail.drop_line());
            pass.out.push(log::news(pass.clock.now, &log.path, line, problem));
        }
        while self.logs.len() > MAX_LOGS {
            let idlest = (0..self.logs.len()).min_by_key(|index| self.logs[*index].active);
            let log = self.logs.remove(idlest.unwrap_or(0));
            let problem = "there are too many logs; this idle one is no longer followed";
            pass.out.push(log::news(pass.clock.now, &log.path, None, problem));
        }
    }
}
