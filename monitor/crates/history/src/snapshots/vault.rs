//! One project's snapshots: a SQLite database of chunks, which are named by their hashes, and of each run's records.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use sandwatch_core::{
    model::{history_files::SNAPSHOTS, text::path},
    snapshot::{Content, Digest, Entry, Record, Timeline},
};

use crate::store::{database, now, sql};

pub const CHUNK_BYTES: usize = 1 << 20;
/// A transaction is ended at this size, so that another run in the project never waits for long.
const BATCH_BYTES: usize = 8 << 20;
/// Contents are saved only while the disk has this much room, or an eighth of its size.
const MIN_FREE_BYTES: u64 = 256 << 20;
const DATABASE: &str = "snapshots.db";
/// Step N leads from version N to N + 1. A step that has been released never changes.
const MIGRATIONS: &[&[&str]] = &[&["
CREATE TABLE chunks (digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
-- The files as the latest run found them. One whose stamp is still the same need not be read.
CREATE TABLE files (path TEXT PRIMARY KEY, stamp INTEGER NOT NULL, entry BLOB NOT NULL) WITHOUT ROWID;
-- `id` is a sandbox's or an undo's. `gap` says why its records are not whole.
CREATE TABLE runs (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, project TEXT NOT NULL,
    started INTEGER NOT NULL, gap TEXT);
CREATE TABLE records (key INTEGER PRIMARY KEY, run INTEGER NOT NULL, record BLOB NOT NULL);
CREATE INDEX records_by_run ON records (run);
-- How many files each session of a run has changed. The name is empty for what was done outside any.
CREATE TABLE counts (run INTEGER NOT NULL, session TEXT NOT NULL, files INTEGER NOT NULL);
"]];

/// An entry, with a hash of its file's metadata. That is 0 if a change might not show in it.
#[derive(Clone, PartialEq)]
pub struct Known {
    pub entry: Entry,
    pub stamp: i64,
}

pub struct Run {
    pub key: i64,
    pub project: PathBuf,
    pub gap: Option<String>,
}

pub struct Vault {
    pub(super) db: Connection,
    pub(super) folder: PathBuf,
    /// Shared by all who use the vault. Only whoever has it alone may delete anything.
    pub(super) lock: File,
    /// How many bytes of content have been added since it was opened.
    pub added_bytes: u64,
    unsaved_bytes: usize,
    /// How many more bytes of content this transaction may add.
    room: u64,
}

impl Vault {
    /// Makes the project's vault if it has none.
    pub fn of(state_dir: &Path, project: &Path) -> Result<Self> {
        let folder = state_dir
            .join(SNAPSHOTS)
            .join(&blake3::hash(project.as_os_str().as_bytes()).to_hex()[..32]);
        let attempt = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            Self::open(&folder, OpenFlags::SQLITE_OPEN_CREATE)
        };
        // Retention may just have removed it.
        attempt().or_else(|_| attempt()).with_context(|| format!("can't use {}", folder.display()))
    }

    /// The folder of each project's vault.
    pub fn folders(state_dir: &Path) -> Result<Vec<PathBuf>> {
        let top = state_dir.join(SNAPSHOTS);
        if !top.exists() {
            return Ok(Vec::new());
        }
        let all = fs::read_dir(&top)
            .with_context(|| format!("can't read {}, which no sandbox may", top.display()))?;
        Ok(all.flatten().map(|it| it.path()).filter(|it| it.join(DATABASE).exists()).collect())
    }

    pub fn open(folder: &Path, flags: OpenFlags) -> Result<Self> {
        let lock = File::open(folder)?;
        lock.lock_shared()?;
        ensure!(lock.metadata()?.nlink() > 0, "it has been removed");
        let mut db =
            database::open_file(folder, DATABASE, "", flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        database::prepare_to_write(&mut db, MIGRATIONS)?;
        db.busy_timeout(Duration::from_secs(30))?;
        Ok(Self { db, folder: folder.into(), lock, added_bytes: 0, unsaved_bytes: 0, room: 0 })
    }

    fn begin(&mut self) -> Result<()> {
        if self.unsaved_bytes >= BATCH_BYTES {
            self.commit()?;
        }
        if self.db.is_autocommit() {
            let disk = rustix::fs::fstatvfs(&self.lock)?;
            let [free, total] =
                [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
            // All is written twice, first to the WAL. Some file systems tell no size.
            self.room = if total == 0 {
                u64::MAX
            } else {
                free.saturating_sub(MIN_FREE_BYTES.min(total / 8)) / 2
            };
            self.db.execute_batch("BEGIN IMMEDIATE")?;
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.unsaved_bytes = 0;
        if !self.db.is_autocommit() {
            self.db.execute_batch("COMMIT")?;
        }
        Ok(())
    }

    /// Commits, so that even a power cut loses nothing.
    pub fn sync(&mut self) -> Result<()> {
        self.commit()?;
        Ok(self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }

    /// None if the disk is too full.
    pub fn put(&mut self, chunk: &[u8]) -> Result<Option<Digest>> {
        let digest: Digest = blake3::hash(chunk).into();
        self.begin()?;
        if !self.db.prepare_cached("SELECT 1 FROM chunks WHERE digest = ?")?.exists([digest])? {
            let Some(room) = self.room.checked_sub(chunk.len() as u64) else { return Ok(None) };
            sql::run(&self.db, "INSERT INTO chunks VALUES (?, ?)", params![digest, chunk])?;
            self.added_bytes += chunk.len() as u64;
            (self.room, self.unsaved_bytes) = (room, self.unsaved_bytes + chunk.len() + 100);
        }
        Ok(Some(digest))
    }

    pub fn chunk(&self, digest: &Digest) -> Result<Vec<u8>> {
        let mut select = self.db.prepare_cached("SELECT data FROM chunks WHERE digest = ?")?;
        let found: Option<Vec<u8>> = select.query_row([digest], |row| row.get(0)).optional()?;
        found.filter(|it| blake3::hash(it) == *digest).context("its snapshot is damaged")
    }

    /// A file's bytes or a link's text. All else has none.
    pub fn content(&self, entry: Option<&Entry>) -> Result<Vec<u8>> {
        if let Some(Entry { content: Content::Link(target), .. }) = entry {
            return Ok(target.clone());
        }
        let chunks = entry.and_then(Entry::chunks).unwrap_or_default();
        Ok(chunks.iter().map(|it| self.chunk(it)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn files(&self) -> Result<HashMap<String, Known>> {
        let mut select = self.db.prepare("SELECT path, stamp, entry FROM files")?;
        let rows = select.query_and_then([], |row| {
            Ok((
                row.get(0)?,
                Known {
                    stamp: row.get(1)?,
                    entry: postcard::from_bytes(row.get_ref(2)?.as_blob()?)?,
                },
            ))
        })?;
        rows.collect()
    }

    pub fn set_file(&mut self, path: &str, known: Option<&Known>) -> Result<()> {
        self.begin()?;
        self.unsaved_bytes += path.len() + 100;
        match known {
            Some(it) => sql::run(
                &self.db,
                "REPLACE INTO files VALUES (?, ?, ?)",
                params![path, it.stamp, postcard::to_allocvec(&it.entry)?],
            )?,
            None => sql::run(&self.db, "DELETE FROM files WHERE path = ?", [path])?,
        }
        Ok(())
    }

    /// Gives its key.
    pub fn add_run(&mut self, id: &str, project: &Path, gap: Option<&str>) -> Result<i64> {
        self.begin()?;
        let insert =
            "INSERT INTO runs (id, project, started, gap) VALUES (?, ?, ?, ?) RETURNING key";
        Ok(sql::number(&self.db, insert, params![id, path::spell(project), now().0, gap])?)
    }

    pub fn set_gap(&mut self, run: i64, gap: Option<&str>) -> Result<()> {
        self.begin()?;
        Ok(sql::run(&self.db, "UPDATE runs SET gap = ? WHERE key = ?", params![gap, run])?)
    }

    pub fn add_count(&mut self, run: i64, session: &str, files: usize) -> Result<()> {
        self.begin()?;
        Ok(sql::run(
            &self.db,
            "INSERT INTO counts VALUES (?, ?, ?)",
            params![run, session, i64::try_from(files)?],
        )?)
    }

    /// Each with its run's id and its session's name.
    pub fn counts(&self) -> Result<Vec<(String, String, u32)>> {
        Ok(sql::tuples(
            &self.db,
            "SELECT id, session, files FROM counts JOIN runs ON key = run",
            [],
        )?)
    }

    pub fn add_record(&mut self, run: i64, record: &Record) -> Result<()> {
        let bytes = postcard::to_allocvec(record)?;
        self.begin()?;
        self.unsaved_bytes += bytes.len();
        Ok(sql::run(
            &self.db,
            "INSERT INTO records (run, record) VALUES (?, ?)",
            params![run, bytes],
        )?)
    }

    pub fn run(&self, id: &str) -> Result<Option<Run>> {
        let read = |row: &rusqlite::Row| {
            Ok(Run {
                key: row.get(0)?,
                project: path::path_of(&row.get::<_, String>(1)?),
                gap: row.get(2)?,
            })
        };
        Ok(self
            .db
            .query_row("SELECT key, project, gap FROM runs WHERE id = ?", [id], read)
            .optional()?)
    }

    pub fn timeline(&self, run: i64) -> Result<Timeline> {
        let mut timeline = Timeline::default();
        sql::select(
            &self.db,
            "SELECT record FROM records WHERE run = ? ORDER BY key",
            [run],
            |row| {
                timeline.add(
                    postcard::from_bytes(row.get_ref(0)?.as_blob()?)
                        .context("a record is damaged")?,
                );
                anyhow::Ok(())
            },
        )?;
        Ok(timeline)
    }
}
