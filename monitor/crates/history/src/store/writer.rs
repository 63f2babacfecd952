//! The thread that writes queued records to the database, and applies retention.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, TransactionBehavior::Immediate};
use rustix::process::{Gid, Uid, geteuid};
use sandwatch_core::{config::Retention, model::history_files::DATABASE};

use super::{
    database::BUSY_TIMEOUT,
    folder::{self, FileId},
    prune,
    queue::{Batch, Job, Queue, Sandbox, Urgent},
    recovery::{self, Opened, is_damage},
    reserve::Reserve,
    rows::{Keys, Rows},
    series::Series,
};

const PRUNE_EVERY: Duration = Duration::from_mins(1);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// A failing disk must not be filled with damaged databases.
const MAX_REOPENS: u32 = 8;
const DISK_FULL: &str = "the disk is full";

pub struct Writer {
    dir: PathBuf,
    /// The owner of the files.
    uid: Uid,
    connection: Connection,
    /// The file that `connection` has open.
    file: Option<FileId>,
    reopens: u32,
    /// The retention that this monitor last set, which a new database needs again.
    retention: Option<Retention>,
    queue: Arc<Queue>,
    reserve: Reserve,
    keys: Keys,
    next_prune: Instant,
    /// Events stored since the size was last checked.
    unchecked: u64,
    /// A reader keeps pages in the WAL from being checkpointed, so the database's file can't shrink yet.
    is_wal_stuck: bool,
}

/// `set_aside` is the folder that now holds the damaged database, if this monitor moved it.
fn replacement(dir: &Path, set_aside: Option<PathBuf>) -> String {
    let why = match set_aside {
        Some(folder) => format!("it was damaged; the old files are in {}", folder.display()),
        None => "another process moved or deleted its database".into(),
    };
    format!("the history in {} has started anew, because {why}", dir.display())
}

impl Writer {
    pub fn open(dir: &Path, owner: Option<(Uid, Gid)>, queue: Arc<Queue>) -> Result<Self> {
        folder::act_as(owner)?;
        let uid = owner.map_or_else(geteuid, |(uid, _)| uid);
        let Opened { connection, file, set_aside } = recovery::open(dir, uid, None)?;
        if set_aside.is_some() {
            queue.report_replacement(replacement(dir, set_aside));
        }
        let reserve = Reserve::open(dir).context("can't make the file `reserve`")?;
        let error = (!reserve.leaves_room()).then(|| DISK_FULL.to_owned());
        queue.report(folder::bytes(dir), error);
        Ok(Self {
            dir: dir.to_owned(),
            uid,
            connection,
            file,
            reopens: 0,
            retention: None,
            queue,
            reserve,
            keys: Keys::default(),
            next_prune: Instant::now(),
            unchecked: 0,
            is_wal_stuck: false,
        })
    }

    /// Changes to a new database, after the open one was damaged, replaced or deleted.
    fn reopen(&mut self) -> Result<()> {
        ensure!(self.reopens < MAX_REOPENS, "{DATABASE} keeps getting damaged: check the disk");
        let Opened { connection, file, set_aside } =
            recovery::open(&self.dir, self.uid, self.file)?;
        (self.connection, self.file, self.keys) = (connection, file, Keys::default());
        self.reopens += 1;
        self.queue.put_back(Urgent { retention: self.retention, ..Urgent::default() });
        self.queue.report_replacement(replacement(&self.dir, set_aside));
        Ok(())
    }

    pub fn run(mut self) {
        let (mut backoff, mut idle) = (Duration::ZERO, Duration::ZERO);
        let mut has_retried = false;
        loop {
            let Batch { urgent, events, completes_flush, is_closing } =
                self.queue.take(backoff, idle);
            self.retention = urgent.retention.or(self.retention);
            let is_replaced = folder::database_id(&self.dir) != self.file && self.dir.exists();
            let mut reopened = if is_replaced { self.reopen() } else { Ok(()) };
            let has_room = self.reserve.leaves_room();
            let is_idle = events.is_empty();
            let is_awaited = completes_flush.is_some() || is_closing;
            let stored = self.store(urgent, events, has_room, is_awaited);
            let pruned = if stored.is_ok() { self.prune() } else { Ok(false) };
            if stored.as_ref().and(pruned.as_ref()).is_err_and(is_damage) {
                reopened = self.reopen();
                if reopened.is_ok() {
                    (backoff, idle) = (Duration::ZERO, Duration::ZERO);
                    continue;
                }
            }
            if is_awaited || !has_room {
                self.empty_wal(has_room);
            } else if is_idle && self.is_wal_stuck {
                self.empty_wal(false);
            }
            backoff = if stored.is_ok() { Duration::ZERO } else { RETRY_AFTER };
            idle = match pruned {
                Ok(true) => Duration::ZERO,
                _ if has_room && !self.queue.has_urgent() && !self.is_wal_stuck => PRUNE_EVERY,
                _ => RETRY_AFTER * 4,
            };
            let is_whole = stored.is_ok() && reopened.is_ok();
            let error = stored.and(pruned).err().map(|error| error.to_string());
            let error = reopened.err().map(|error| format!("{error:#}")).or(error);
            let error = if has_room { error } else { Some(DISK_FULL.to_owned()) };
            self.queue.report(folder::bytes(&self.dir), error);
            // If this batch dropped events, go round once more to store the `loss` event before completing the flush.
            has_retried = is_awaited && is_whole && !has_retried && self.queue.has_urgent();
            if has_retried {
                continue;
            }
            if let Some(ticket) = completes_flush {
                self.queue.complete_flush(ticket, is_whole);
            }
            if is_closing {
                return;
            }
        }
    }

    fn store(
        &mut self,
        mut urgent: Urgent,
        mut events: Vec<(Sandbox, Series)>,
        has_room: bool,
        is_awaited: bool,
    ) -> rusqlite::Result<()> {
        if !has_room {
            self.queue.give_up(&mem::take(&mut events), 0, DISK_FULL);
            // Storing a `loss` event for every dropped batch would use up the reserve.
            if !urgent.has_records() && !is_awaited {
                self.queue.put_back(urgent);
                return Ok(());
            }
            if !urgent.is_empty() {
                self.reserve.make_room();
            }
        }
        let holes = (!has_room && !is_awaited).then(|| mem::take(&mut urgent.holes));
        self.queue.put_back(Urgent { holes: holes.unwrap_or_default(), ..Urgent::default() });
        while let Err(error) = self.commit(&urgent, &events) {
            self.keys = Keys::default();
            let code = error.sqlite_error_code();
            let is_full = matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure));
            let had_events = !events.is_empty();
            self.queue.give_up(&mem::take(&mut events), 0, &error.to_string());
            if !(is_full && (had_events || self.reserve.release())) {
                self.queue.put_back(urgent);
                return Err(error);
            }
        }
        self.unchecked +=
            events.iter().map(|(_, it)| it.events()).sum::<u64>() + urgent.alerts.len() as u64;
        if urgent.retention.is_some() {
            self.next_prune = Instant::now();
        }
        self.run_jobs(urgent.jobs)
    }

    fn commit(&mut self, urgent: &Urgent, events: &[(Sandbox, Series)]) -> rusqlite::Result<()> {
        if urgent.is_empty() && events.is_empty() {
            return Ok(());
        }
        // An alert is worth a wait for the disk, so that it outlasts a power cut too.
        let level = if urgent.alerts.is_empty() { "NORMAL" } else { "FULL" };
        self.connection.pragma_update(None, "synchronous", level)?;
        let transaction = self.connection.transaction_with_behavior(Immediate)?;
        Rows::new(&transaction, &mut self.keys)?.insert(urgent, events)?;
        transaction.commit()
    }

    /// A job can't be retried, so jobs get their own transaction, once the batch's has shown that writing works.
    fn run_jobs(&mut self, jobs: Vec<Job>) -> rusqlite::Result<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        self.reserve.make_room();
        let transaction = match self.connection.transaction_with_behavior(Immediate) {
            Ok(transaction) => transaction,
            Err(error) => {
                self.queue.put_back(Urgent { jobs, ..Urgent::default() });
                return Err(error);
            }
        };
        let mut count = jobs.len();
        let ran = jobs.into_iter().try_for_each(|job| {
            transaction.execute_batch("SAVEPOINT job")?;
            match job(&transaction) {
                Ok(()) => {}
                Err(error) if is_damage(&error) => return Err(error),
                Err(error) => {
                    count -= 1;
                    self.queue.give_up(&[], 1, &error.to_string());
                    transaction.execute_batch("ROLLBACK TO job")?;
                }
            }
            transaction.execute_batch("RELEASE job")
        });
        ran.and_then(|()| transaction.commit())
            .inspect_err(|error| self.queue.give_up(&[], count, &error.to_string()))
    }

    /// Takes one step of retention if one is due, and gives whether there is more to do.
    fn prune(&mut self) -> rusqlite::Result<bool> {
        if self.unchecked < 256 && Instant::now() < self.next_prune {
            return Ok(false);
        }
        (self.unchecked, self.next_prune) = (0, Instant::now() + PRUNE_EVERY);
        let changed = prune::step(&mut self.connection)?;
        if changed {
            (self.keys, self.next_prune) = (Keys::default(), Instant::now());
            self.empty_wal(false);
        }
        Ok(changed)
    }

    /// Checkpoints the WAL without waiting for readers. If that fails, a later call does the work.
    fn empty_wal(&mut self, shrink: bool) {
        let mode = if shrink { "TRUNCATE" } else { "PASSIVE" };
        let _ = self.connection.busy_timeout(Duration::ZERO);
        let is_done =
            self.connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| {
                let (pages, moved): (i64, i64) = (row.get(1)?, row.get(2)?);
                Ok(pages >= 0 && moved == pages)
            });
        self.is_wal_stuck = !is_done.unwrap_or(false);
        let _ = self.connection.busy_timeout(BUSY_TIMEOUT);
    }
}
