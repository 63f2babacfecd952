//! Which sessions wrote and read each piece of shared state, and which of them are suspect.
//!
//! A write and a read are linked when the later of the two arrives, since monitors report in no common order.

use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};
use sandwatch_core::{
    model::{Event, Inheritance, SessionId, SharedFile, SharedState, Suspicion, Time},
    shared_state::{Fact, Who},
};

use super::{
    rows::{json, now, parsed},
    sql::{number, run, select, tuples},
};

/// The most rows in `shared_writes`, and in `shared_reads`.
pub const MAX_ROWS: i64 = 20_000;
const MAX_PER_SESSION: i64 = 4096;
/// The most writers that are remembered for one file or store.
const MAX_WRITERS: i64 = 128;
const MAX_LINKS: i64 = 100_000;
const MAX_SESSIONS: i64 = 100_000;
/// The most links that one call of [`news`] returns.
pub const PAGE: u16 = 256;
const STORE: &str = "store:";

pub const SCHEMA: &str = "
-- The name is empty for what a sandbox has done since its last session began, outside any.
CREATE TABLE shared_sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT, sandbox TEXT NOT NULL, name TEXT NOT NULL,
    ended INTEGER NOT NULL DEFAULT 0, suspicion TEXT, UNIQUE (sandbox, name));

-- `state` is `DEVICE:INODE` or `store:NAME`. What was written is there from `first` until `gone`.
CREATE TABLE shared_writes (
    key INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT NOT NULL, born INTEGER NOT NULL, session INTEGER NOT NULL,
    is_suspect INTEGER NOT NULL, first INTEGER NOT NULL, time INTEGER NOT NULL, gone INTEGER, event TEXT NOT NULL,
    UNIQUE (state, born, session));
CREATE INDEX shared_writes_by_session ON shared_writes (session);
CREATE INDEX shared_writes_by_worth ON shared_writes (is_suspect, time);

CREATE TABLE shared_reads (
    key INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT NOT NULL, born INTEGER NOT NULL, session INTEGER NOT NULL,
    time INTEGER NOT NULL, event TEXT NOT NULL, UNIQUE (state, born, session));
CREATE INDEX shared_reads_by_session ON shared_reads (session);
CREATE INDEX shared_reads_by_time ON shared_reads (time);

-- `audience` is the sandbox that is to alert, if any. A link whose writer turns suspect takes a new key.
CREATE TABLE shared_links (
    key INTEGER PRIMARY KEY AUTOINCREMENT, write INTEGER NOT NULL, read INTEGER NOT NULL,
    is_suspect INTEGER NOT NULL, audience TEXT, UNIQUE (write, read));
CREATE INDEX shared_links_by_audience ON shared_links (audience) WHERE audience IS NOT NULL;
";

/// Deletes the rows that `clause` selects, which may order and limit them. Returns their number.
fn delete(db: &Connection, table: &str, clause: &str, values: impl Params) -> Result<u64> {
    run(
        db,
        &format!("DELETE FROM {table} WHERE key IN (SELECT key FROM {table} {clause})"),
        values,
    )?;
    Ok(db.changes())
}

fn name_of(file: SharedFile) -> String {
    format!("{}:{}", file.device, file.inode)
}

fn columns(state: &SharedState) -> (String, i64) {
    match state {
        SharedState::File(file) => (name_of(*file), file.born),
        SharedState::Store(name) => (format!("{STORE}{name}"), 0),
    }
}

pub fn add(db: &Connection, sandbox: &str, facts: &[Fact]) -> Result<()> {
    let writer = SandboxWriter { db, sandbox };
    facts.iter().try_for_each(|fact| writer.add(fact))?;
    writer.bound()
}

struct SandboxWriter<'a> {
    db: &'a Connection,
    sandbox: &'a str,
}

impl SandboxWriter<'_> {
    fn add(&self, fact: &Fact) -> Result<()> {
        let Self { db, sandbox } = *self;
        match fact {
            Fact::Began(name) => run(
                db,
                "UPDATE OR IGNORE shared_sessions SET name = ? WHERE sandbox = ? AND name = ''",
                [name.as_str(), sandbox],
            ),
            Fact::Wrote(state, since, event) => self.wrote(state, *since, event),
            Fact::Read(state, time, event) => self.read(state, *time, event),
            Fact::Emptied(file, time) => run(
                db,
                "UPDATE shared_writes SET gone = ?3 WHERE state = ?1 AND born = ?2 AND time < ?3 AND gone IS NULL",
                params![name_of(*file), file.born, time.0],
            ),
            Fact::Replaced(old, new) => run(
                db,
                "INSERT OR IGNORE INTO shared_writes (state, born, session, is_suspect, first, time, event)
                 SELECT ?, ?, session, is_suspect, first, time, event FROM shared_writes
                 WHERE state = ?3 AND ?4 IN (born, 0) AND gone IS NULL",
                params![name_of(*new), new.born, name_of(*old), old.born],
            ),
            Fact::Suspect(Who::Session(name), why) => self.suspect(self.session(name.as_ref())?, why),
            Fact::Suspect(Who::Reader(session), why) => self.suspect(*session, why),
            Fact::Ended => {
                run(db, "UPDATE shared_sessions SET ended = 1 WHERE sandbox = ?", [sandbox])?;
                run(db, &format!("DELETE FROM shared_sessions WHERE sandbox = ? AND {UNUSED}"), [sandbox])
            }
        }
    }

    fn session(&self, name: Option<&SessionId>) -> Result<i64> {
        let values = [self.sandbox, name.map_or("", SessionId::as_str)];
        let find = "SELECT key FROM shared_sessions WHERE sandbox = ? AND name = ?";
        let add = "INSERT INTO shared_sessions (sandbox, name) VALUES (?, ?) RETURNING key";
        number(self.db, find, values).optional()?.map_or_else(|| number(self.db, add, values), Ok)
    }

    fn wrote(&self, state: &SharedState, since: Time, event: &Event) -> Result<()> {
        let ((state, born), session) = (columns(state), self.session(event.session.as_ref())?);
        // A call's time comes from its log. A time in the future would hide the write from every read.
        let [since, time] = [since, event.time].map(|time| time.min(now()).0);
        let key = number(
            self.db,
            "INSERT INTO shared_writes (state, born, session, is_suspect, first, time, event)
             VALUES (?1, ?2, ?3, (SELECT suspicion IS NOT NULL FROM shared_sessions WHERE key = ?3), ?4, ?5, ?6)
             ON CONFLICT (state, born, session) DO UPDATE SET first = iif(gone IS NULL, min(first, ?4), ?4),
             time = max(time, ?5), gone = NULL, event = ?6 RETURNING key",
            params![state, born, session, since, time, json(&event)?],
        )?;
        self.link("w.key", key)?;
        let others = "WHERE state = ? AND key != ?
            ORDER BY gone IS NULL DESC, is_suspect DESC, time DESC LIMIT -1 OFFSET ?";
        delete(self.db, "shared_writes", others, params![state, key, MAX_WRITERS]).map(drop)
    }

    fn read(&self, state: &SharedState, time: Time, event: &Event) -> Result<()> {
        let ((state, born), session) = (columns(state), self.session(event.session.as_ref())?);
        let key = number(
            self.db,
            "INSERT INTO shared_reads (state, born, session, time, event) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (state, born, session) DO UPDATE SET time = max(time, ?4), event = ?5 RETURNING key",
            params![state, born, session, time.0, json(&event)?],
        )?;
        self.link("r.key", key)
    }

    /// Links one write to its reads, or one read to its writes. Of unsuspected writers, only the last is reported.
    fn link(&self, column: &str, key: i64) -> Result<()> {
        // `born` is 0 if the file vanished before it was examined. A file born after a write is a different file.
        let sql = format!(
            "INSERT OR IGNORE INTO shared_links (write, read, is_suspect, audience)
             SELECT w.key, r.key, w.is_suspect, CASE
                 WHEN w.is_suspect THEN iif(s.ended, ?2, s.sandbox)
                 WHEN NOT s.ended AND NOT EXISTS (SELECT 1 FROM shared_writes later WHERE later.state = w.state
                     AND later.born = w.born AND later.time > w.time AND later.first <= r.time) THEN s.sandbox END
             FROM shared_writes w JOIN shared_reads r ON r.state = w.state JOIN shared_sessions s ON s.key = r.session
             WHERE {column} = ?1 AND w.session != r.session AND w.first <= r.time AND (w.gone IS NULL OR w.gone > r.time)
             AND (r.born IN (w.born, 0) OR (w.born = 0 AND r.born <= w.time))
             AND NOT EXISTS (SELECT 1 FROM shared_links WHERE write = w.key AND read = r.key)"
        );
        run(self.db, &sql, params![key, self.sandbox])
    }

    fn suspect(&self, session: i64, why: &Suspicion) -> Result<()> {
        let mark = "UPDATE shared_sessions SET suspicion = ? WHERE key = ? AND suspicion IS NULL";
        if self.db.prepare_cached(mark)?.execute(params![json(&why)?, session])? == 0 {
            return Ok(());
        }
        run(self.db, "UPDATE shared_writes SET is_suspect = 1 WHERE session = ?", [session])?;
        run(
            self.db,
            "REPLACE INTO shared_links (write, read, is_suspect, audience)
             SELECT write, read, 1, iif(s.ended, ?2, s.sandbox)
             FROM shared_writes w JOIN shared_links ON write = w.key JOIN shared_reads r ON r.key = read
             JOIN shared_sessions s ON s.key = r.session WHERE w.session = ?1",
            params![session, self.sandbox],
        )
    }

    /// A session that floods loses its own oldest rows. After those, a suspect session's writes are the last to go.
    fn bound(&self) -> Result<()> {
        let Self { db, sandbox } = *self;
        let mut removed = 0;
        for (table, order) in TABLES {
            let over = format!(
                "SELECT session, count(*) - ?2 FROM {table} WHERE session IN
                 (SELECT key FROM shared_sessions WHERE sandbox = ?1) GROUP BY session HAVING count(*) > ?2"
            );
            for values in tuples::<(i64, i64)>(db, &over, params![sandbox, MAX_PER_SESSION])? {
                delete(db, table, "WHERE session = ? ORDER BY time LIMIT ?", values)?;
            }
            let excess = number(db, &format!("SELECT count(*) FROM {table}"), [])? - MAX_ROWS;
            if excess > 0 {
                let least = format!("ORDER BY {order} LIMIT ?");
                removed += delete(db, table, &least, [excess + MAX_ROWS / 20])?;
            }
        }
        let links = "DELETE FROM shared_links WHERE key <= (SELECT max(key) FROM shared_links) - ?";
        run(db, links, [MAX_LINKS])?;
        // The sessions of a monitor that was killed are never marked as ended.
        let sessions = format!(
            "DELETE FROM shared_sessions WHERE key <= (SELECT max(key) FROM shared_sessions) - ? AND {UNUSED}"
        );
        run(db, &sessions, [MAX_SESSIONS])?;
        if removed > 0 { sweep(db) } else { Ok(()) }
    }
}

/// The tables of bounded size, each with the order in which its rows are removed.
const TABLES: [(&str, &str); 2] = [("shared_reads", "time"), ("shared_writes", "is_suspect, time")];
const UNUSED: &str = "NOT EXISTS (SELECT 1 FROM shared_writes WHERE session = shared_sessions.key)
    AND NOT EXISTS (SELECT 1 FROM shared_reads WHERE session = shared_sessions.key)";

/// Removes the links and ended sessions that refer only to removed rows.
fn sweep(db: &Connection) -> Result<()> {
    db.execute_batch(&format!(
        "DELETE FROM shared_links WHERE NOT EXISTS (SELECT 1 FROM shared_reads WHERE key = read)
         OR NOT EXISTS (SELECT 1 FROM shared_writes WHERE key = write);
         DELETE FROM shared_sessions WHERE ended AND {UNUSED}"
    ))
}

/// Removes some rows from before a time. What a suspect session wrote does not age, and goes only when there is no
/// other way to make room.
pub fn prune(db: &Connection, before: i64, needs_room: bool) -> Result<u64> {
    let before = if needs_room { i64::MAX } else { before };
    let remove = |table: &str, condition: &str| {
        delete(
            db,
            table,
            &format!("WHERE {condition} AND time < ? ORDER BY time LIMIT 256"),
            [before],
        )
    };
    let mut removed = remove("shared_reads", "1")? + remove("shared_writes", "is_suspect = 0")?;
    if removed == 0 && needs_room {
        removed = remove("shared_writes", "is_suspect = 1")?;
    }
    if removed > 0 {
        sweep(db)?;
    }
    Ok(removed)
}

/// The key of the newest link.
pub fn latest(db: &Connection) -> Result<i64> {
    number(db, "SELECT coalesce(max(key), 0) FROM shared_links", [])
}

/// Calls `found` for each file written since the key `after`, and advances `after`.
pub fn files(db: &Connection, after: &mut i64, mut found: impl FnMut(SharedFile)) -> Result<()> {
    let sql = "SELECT key, state, born FROM shared_writes WHERE key > ? ORDER BY key LIMIT ?";
    for (key, state, born) in tuples::<(i64, String, i64)>(db, sql, [*after, 2 * MAX_ROWS])? {
        *after = key;
        if let Some((device, inode)) = state.split_once(':')
            && let (Ok(device), Ok(inode)) = (device.parse(), inode.parse())
        {
            found(SharedFile { device, inode, born });
        }
    }
    Ok(())
}

/// The next links that a sandbox is to alert on, each with its key. A link that can't be parsed is None.
pub fn news(db: &Connection, sandbox: &str, after: i64) -> Result<Vec<(i64, Option<Inheritance>)>> {
    let sql = "SELECT l.key, r.session, w.session, w.state, r.event, reader.name, w.event, writer.name,
                iif(l.is_suspect, writer.suspicion, NULL), reader.sandbox != ?1
         FROM shared_links l JOIN shared_reads r ON r.key = read JOIN shared_writes w ON w.key = write
         JOIN shared_sessions reader ON reader.key = r.session JOIN shared_sessions writer ON writer.key = w.session
         WHERE audience = ?1 AND l.key > ?2 ORDER BY l.key LIMIT ?3";
    select(db, sql, params![sandbox, after, PAGE], |row| Ok((row.get(0)?, inheritance(row))))
}

fn inheritance(row: &Row) -> Option<Inheritance> {
    let text = |column: usize| row.get_ref(column).ok()?.as_str().ok();
    // The session may have had no name yet when the event was stored.
    let event = |column: usize| {
        let session = text(column + 1).filter(|it| !it.is_empty()).map(SessionId::from);
        Some(Event { session, ..parsed(row, column).ok()? })
    };
    Some(Inheritance {
        reader: row.get(1).ok()?,
        writer: row.get(2).ok()?,
        store: text(3)?.strip_prefix(STORE).map(str::to_owned),
        read: event(4)?,
        write: event(6)?,
        suspicion: parsed(row, 8).ok(),
        has_ended: row.get(9).ok()?,
    })
}

#[cfg(test)]
mod tests;
