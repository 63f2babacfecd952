//! Writes a run's records: each touch that the kernel has seen, and a check of each path soon after it has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
    time::Duration,
};

use anyhow::{Result, ensure};
use sandwatch_core::{
    model::{SessionId, Time},
    snapshot::{Author, Record, Timeline, changes},
};

use super::tracker::Tracker;
use crate::store::now;

/// Lets a writer finish, and a temporary file go. The next call must not have begun by then.
pub const DELAY: Duration = Duration::from_millis(5);
/// A path that was checked this often in the last second waits longer, as does a file that is being written.
const BUSY_CHECKS: usize = 16;
const BUSY_DELAY: Duration = Duration::from_millis(250);
/// Bounds the monitor's memory.
const MAX_RECORDS: usize = 1_000_000;
const MAX_SESSIONS: usize = 64;
/// What stands until a run has ended.
const UNFINISHED: &str = "the run goes on, or its monitor was killed";

pub struct Journal {
    pub tracker: Tracker,
    pub timeline: Timeline,
    run: i64,
    records: usize,
    /// When each path is to be checked.
    due: BTreeMap<String, Time>,
    /// The files that were open for writing at their last check.
    open: BTreeSet<String>,
    /// The first of those that have touched a file.
    sessions: BTreeSet<SessionId>,
}

impl Journal {
    pub fn new(mut tracker: Tracker, id: &str) -> Result<Self> {
        let run = tracker.vault.add_run(id, &tracker.project.0, Some(UNFINISHED))?;
        tracker.vault.commit()?;
        Ok(Self {
            tracker,
            timeline: Timeline::default(),
            run,
            records: 0,
            due: BTreeMap::new(),
            open: BTreeSet::new(),
            sessions: BTreeSet::new(),
        })
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        match &record {
            Record::Touch { time, path, .. } if self.timeline.checks_since(path, *time) == 0 => {
                self.expect(path.clone(), false);
            }
            Record::Check { path, is_open: true, .. } => drop(self.open.insert(path.clone())),
            Record::Check { path, .. } => drop(self.open.remove(path)),
            _ => {}
        }
        if let Record::Touch { authors, .. } = &record
            && self.sessions.len() < MAX_SESSIONS
        {
            self.sessions.extend(authors.iter().filter_map(|it| it.session.clone()));
        }
        if self.timeline.lacks(&record) {
            self.records += 1;
            ensure!(self.records <= MAX_RECORDS, "the run has made too many changes");
            self.tracker.vault.add_record(self.run, &record)?;
            self.timeline.add(record);
        }
        Ok(())
    }

    /// `is_unfinished` says that its writer is still at work.
    fn expect(&mut self, path: String, is_unfinished: bool) {
        let due = self.due.get(&path).copied();
        if due.is_some() && is_unfinished || !self.tracker.follows(&path) {
            return;
        }
        let is_busy =
            self.timeline.checks_since(&path, now() - Duration::from_secs(1)) >= BUSY_CHECKS;
        let time = now() + if is_busy || is_unfinished { BUSY_DELAY } else { DELAY };
        self.due.insert(path, due.map_or(time, |it| it.min(time)));
    }

    pub fn is_waiting(&self) -> bool {
        !self.due.is_empty()
    }

    /// Checks the paths whose time has come.
    pub fn work(&mut self) -> Result<()> {
        self.tracker
            .watches
            .take()
            .into_iter()
            .for_each(|(path, is_unfinished)| self.expect(path, is_unfinished));
        self.check(now())
    }

    /// Checks all that may have changed, as after a call.
    pub fn catch_up(&mut self) -> Result<()> {
        let paths =
            self.tracker.watches.take().into_iter().map(|(it, _)| it).chain(self.open.clone());
        paths.for_each(|it| self.expect(it, false));
        self.check(Time(i64::MAX))
    }

    fn check(&mut self, until: Time) -> Result<()> {
        let due: Vec<_> = self.due.extract_if(.., |_, time| *time <= until).collect();
        let began = now();
        for (path, _) in due {
            // Else the check of a folder above it has just covered it.
            if self.timeline.checks_since(&path, began) == 0 {
                self.tracker.check(&path)?.into_iter().try_for_each(|it| self.add(it))?;
            }
        }
        self.tracker.vault.commit()
    }

    /// For when the sandbox is empty.
    pub fn finish(&mut self) -> Result<()> {
        if self.tracker.watches.has_gaps {
            self.expect(String::new(), false);
        }
        // The second takes what did not fit in the first.
        self.catch_up().and_then(|()| self.catch_up())
    }

    /// Notes that the run has ended, and why its records are not whole.
    pub fn close(&mut self, gap: Option<&str>) -> Result<()> {
        for session in self.sessions.iter().map(Some).chain([None]) {
            let is_its =
                |author: &Author| author.session.is_none() || author.session.as_ref() == session;
            let files = changes(slice::from_ref(&self.timeline), is_its)
                .iter()
                .filter(|it| it.is_of_file())
                .count();
            self.tracker.vault.add_count(self.run, session.map_or("", SessionId::as_str), files)?;
        }
        self.tracker.vault.set_gap(self.run, gap)?;
        self.tracker.vault.commit()
    }
}
