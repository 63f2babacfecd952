//! Opening the database, whose content is not trusted: root may open one that a user can write.

use std::{
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig};
use sandwatch_core::model::history_files::{DATABASE, WAL};

use super::{
    folder,
    schema::{self, MIGRATIONS},
};

/// How long to wait for another monitor's transaction.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub fn open_file(
    dir: &Path,
    name: &str,
    parameters: &str,
    access: OpenFlags,
) -> Result<Connection> {
    let mut uri = String::from("file:");
    for byte in dir.canonicalize()?.join(name).as_os_str().as_bytes() {
        write!(uri, "%{byte:02x}")?;
    }
    let flags = OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX
        | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let connection = Connection::open_with_flags(uri + parameters, access | flags)
        .ok()
        .with_context(|| format!("can't open {name}: check its owner and mode"))?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    for (setting, value) in [
        (DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true),
        (DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false),
        (DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false),
        (DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false),
        // Leaves the WAL's files in place on closing, so that a reader never has to create them.
        (DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true),
    ] {
        connection.set_db_config(setting, value)?;
    }
    connection.execute_batch("PRAGMA cell_size_check = ON; PRAGMA mmap_size = 0")?;
    Ok(connection)
}

pub fn open_to_write(dir: &Path) -> Result<Connection> {
    let mut connection = open_file(dir, DATABASE, "", OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Another program's database keeps its mode.
    schema::version(&connection, MIGRATIONS).context(DATABASE)?;
    folder::make_private(dir)?;
    prepare_to_write(&mut connection, MIGRATIONS).context(DATABASE)?;
    Ok(connection)
}

/// Turns the WAL on, and brings the tables up to date.
pub fn prepare_to_write(connection: &mut Connection, migrations: &[&[&str]]) -> Result<()> {
    if schema::version(connection, migrations)? == 0 {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // SQLite does not wait for the lock that this change takes.
    let deadline = Instant::now() + BUSY_TIMEOUT;
    let is_busy = |it: &rusqlite::Error| it.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    let mode: String = loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)) {
            Err(error) if is_busy(&error) && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            mode => break mode?,
        }
    };
    ensure!(mode == "wal", "its file system can't hold a WAL: choose a folder on a local disk");
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304; PRAGMA temp_store = MEMORY",
    )?;
    connection.set_prepared_statement_cache_capacity(64);
    schema::migrate(connection, migrations)
}

pub fn open_to_read(dir: &Path) -> Result<Connection> {
    ensure!(dir.join(DATABASE).symlink_metadata()?.is_file(), "{DATABASE} is not a regular file");
    // A database with no WAL is a copy that nothing writes to. `immutable` keeps SQLite from creating a WAL.
    let parameters = if dir.join(WAL).exists() { "" } else { "?immutable=1" };
    let connection = open_file(dir, DATABASE, parameters, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    match schema::version(&connection, MIGRATIONS)? {
        0 => bail!("nothing has been recorded there yet"),
        version if version < schema::MIN_READABLE => {
            bail!("an older sandwatch wrote it: the next `run` or `daemon` there upgrades it")
        }
        _ => Ok(connection),
    }
}
