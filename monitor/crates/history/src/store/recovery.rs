//! Opens the database for writing, and replaces one that is damaged with an empty one.
//!
//! The damaged files are moved to a new folder and never deleted. Other monitors that share the store notice that
//! the database is another file, and open that.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode, ffi};
use rustix::process::Uid;
use sandwatch_core::model::history_files::{DATABASE, RESERVE, SHM, WAL};

use super::{
    database::{self, BUSY_TIMEOUT},
    folder::{self, FileId},
    prune,
    reserve::Reserve,
    rows::now,
};

/// A database of up to this size can be checked in full without delaying the start.
const MAX_CHECKED_BYTES: u64 = 32 << 20;

pub struct Opened {
    pub connection: Connection,
    pub file: Option<FileId>,
    /// The folder to which a damaged database was moved.
    pub set_aside: Option<PathBuf>,
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// `previous` is the file that the caller has had open. If that is still the database, it is taken to be damaged.
pub fn open(dir: &Path, uid: Uid, previous: Option<FileId>) -> Result<Opened> {
    let _lock = lock(dir);
    let mut set_aside = None;
    match folder::database_id(dir) {
        current if current.is_some() && current == previous => set_aside = Some(move_away(dir)?),
        // These belong to the deleted database, which may still be open.
        None if previous.is_some() => drop([WAL, SHM].map(|it| fs::remove_file(dir.join(it)))),
        _ => {}
    }
    let connection = loop {
        folder::prepare(dir, uid)?;
        match connect(dir) {
            Err(error) if set_aside.is_none() && error.downcast_ref().is_some_and(is_damage) => {
                set_aside = Some(move_away(dir)?);
            }
            connection => break connection?,
        }
    };
    if previous.is_some() || set_aside.is_some() {
        // Readers keep their place by key, so the new database's keys must exceed the old one's.
        connection.execute(
            "INSERT INTO sqlite_sequence SELECT name, ? FROM sqlite_schema
             WHERE sql LIKE '%AUTOINCREMENT%' AND name NOT IN (SELECT name FROM sqlite_sequence)",
            [now().0],
        )?;
    }
    Ok(Opened { connection, file: folder::database_id(dir), set_aside })
}

/// Keeps other monitors from opening the files while they are moved. Anyone who can read the folder can hold this
/// lock, so after a while we go on without it.
fn lock(dir: &Path) -> Option<File> {
    let folder = File::open(dir.join(".")).ok()?;
    let deadline = Instant::now() + BUSY_TIMEOUT;
    while matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
    Some(folder)
}

fn connect(dir: &Path) -> Result<Connection> {
    let connection = database::open_to_write(dir).or_else(|error| {
        // Even opening takes a little room on the disk.
        match dir.join(RESERVE).exists().then(|| Reserve::open(dir)) {
            Some(Ok(reserve)) if !reserve.leaves_room() && reserve.release() => {
                database::open_to_write(dir)
            }
            _ => Err(error),
        }
    })?;
    check_length(&connection, dir)?;
    Ok(connection)
}

/// SQLite notices a truncated database only if the WAL is empty. Otherwise it reads the missing pages as zeros.
fn check_length(connection: &Connection, dir: &Path) -> rusqlite::Result<()> {
    let size = prune::sizes(connection)?.0.unsigned_abs();
    let on_disk = dir.join(DATABASE).metadata().map_or(0, |file| file.len());
    // A short file is normal while the rest of its pages are in the WAL.
    let needs_check = on_disk < size && (size <= MAX_CHECKED_BYTES || folder::bytes(dir) < size);
    let check = || connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    if needs_check && check()? != "ok" {
        return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), None));
    }
    Ok(())
}

fn move_away(dir: &Path) -> Result<PathBuf> {
    let folder = dir.join(format!("damaged-{}", now()).replace(':', ""));
    let failed = || format!("{DATABASE} is damaged, and can't be moved to {}", folder.display());
    DirBuilder::new().mode(0o700).create(&folder).with_context(failed)?;
    // The database goes last, so that a new one never meets the old WAL.
    for name in [SHM, WAL, DATABASE] {
        match fs::rename(dir.join(name), folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            moved => moved.with_context(failed)?,
        }
    }
    Ok(folder)
}
