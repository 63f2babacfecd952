//! The tables, and the steps from each version of them to the next.

use anyhow::{Result, bail};
use rusqlite::{Connection, TransactionBehavior};

use super::{deliveries, habits, shared};

/// "SNDW", which tells this database from any other program's.
const APPLICATION_ID: i32 = 0x534e_4457;

/// Step N leads from version N to N + 1. A step that has been released never changes.
pub const MIGRATIONS: &[&[&str]] =
    &[&[HISTORY, deliveries::SCHEMA], &[shared::SCHEMA], &[SIZES], &[habits::SCHEMA], &[SERIES]];
/// The oldest version that queries can read as it is.
pub const MIN_READABLE: usize = 2;
/// The first version in which a row of `events` can hold several.
pub const WITH_SERIES: usize = 5;

/// Times are microseconds. `stored` is by the monitor's clock, which the sandbox's logs can't set.
const HISTORY: &str = "
CREATE TABLE retention (key INTEGER PRIMARY KEY CHECK (key = 1), seconds INTEGER NOT NULL, bytes INTEGER NOT NULL);
CREATE TABLE checkpoints (sandbox TEXT PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE sandboxes (key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, info TEXT NOT NULL, ended INTEGER);

-- The name is empty for what a sandbox does outside any session.
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY, sandbox INTEGER NOT NULL, name TEXT NOT NULL,
    first INTEGER NOT NULL, last INTEGER NOT NULL, stored INTEGER NOT NULL,
    events INTEGER NOT NULL DEFAULT 0, calls INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0, removed INTEGER NOT NULL DEFAULT 0,
    UNIQUE (sandbox, name));

-- What a run of events has in common: the process, its program and its call.
CREATE TABLE actors (
    key INTEGER PRIMARY KEY, session INTEGER NOT NULL, stored INTEGER NOT NULL, call TEXT, json TEXT NOT NULL);
CREATE INDEX actors_by_session ON actors (session);

-- `id` is the number after the sandbox's id. `kind` is a file event's `op`; `json` is null if it has no more to say.
CREATE TABLE events (
    key INTEGER PRIMARY KEY, actor INTEGER NOT NULL, id NOT NULL, time INTEGER NOT NULL,
    kind TEXT NOT NULL, path TEXT, json TEXT);
CREATE INDEX events_by_actor ON events (actor);

-- An update takes a new key, by which a follower finds it.
CREATE TABLE alerts (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, session INTEGER NOT NULL,
    stored INTEGER NOT NULL, severity TEXT NOT NULL, json TEXT NOT NULL);
CREATE INDEX alerts_by_session ON alerts (session, severity);
";

/// Lets retention find the largest sandbox, and its least valuable events, without reading the events.
const SIZES: &str = "
-- About how much room the session's events and actors take. Measuring the existing ones would delay the start.
ALTER TABLE sessions ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
UPDATE sessions SET bytes = 100 * (events - removed);

-- The actor has no event of a lower retention rank than this.
ALTER TABLE actors ADD COLUMN min_rank INTEGER NOT NULL DEFAULT 0;
DROP INDEX actors_by_session;
CREATE INDEX actors_by_session ON actors (session, min_rank);
";

/// See [`super::series`]. Every earlier row is a series of one, so none is rewritten.
const SERIES: &str = "
ALTER TABLE events ADD COLUMN followers INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN digests BLOB;
ALTER TABLE events ADD COLUMN packed BLOB;
";

/// The database's version, or 0 if it is empty. Fails if it is another program's, or newer than `steps`.
pub fn version(connection: &Connection, steps: &[&[&str]]) -> Result<usize> {
    let (id, version, is_empty): (i32, i32, bool) = connection.query_row(
        "SELECT application_id, user_version, NOT EXISTS (SELECT 1 FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    if id != APPLICATION_ID && (id, version, is_empty) != (0, 0, true) {
        bail!("it is another program's database: choose another folder");
    }
    match usize::try_from(version) {
        Ok(version) if version <= steps.len() => Ok(version),
        _ => bail!(
            "a newer sandwatch wrote it (version {version}; this one knows {}): upgrade, or choose another folder",
            steps.len()
        ),
    }
}

/// Applies the missing steps in one transaction.
pub fn migrate(connection: &mut Connection, steps: &[&[&str]]) -> Result<()> {
    if version(connection, steps)? == steps.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another monitor may have got the lock first.
    for sql in steps[version(&transaction, steps)?..].iter().copied().flatten() {
        transaction.execute_batch(sql)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", i32::try_from(steps.len())?)?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_keeps_the_rows_and_a_failed_one_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection, MIGRATIONS).unwrap();
        connection.execute("INSERT INTO checkpoints VALUES ('a', x'01')", []).unwrap();
        let step = "ALTER TABLE checkpoints ADD COLUMN more DEFAULT 7";
        migrate(&mut connection, &[MIGRATIONS, &[&[step, "nonsense"]]].concat()).unwrap_err();
        assert_eq!(version(&connection, MIGRATIONS).unwrap(), MIGRATIONS.len());
        migrate(&mut connection, &[MIGRATIONS, &[&[step]]].concat()).unwrap();
        let more = connection.query_row("SELECT more FROM checkpoints", [], |row| row.get(0));
        assert_eq!(more, Ok(7));
    }
}
