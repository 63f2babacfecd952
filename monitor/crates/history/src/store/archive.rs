//! Reading the history back as the model's types.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use rusqlite::{Connection, Params};
use sandwatch_core::model::{
    Alert, CallId, Event, SandboxInfo, SessionId, Severity, Time, history_files::DATABASE,
};

use super::{
    Filter, database,
    events::Events,
    folder::{self, FileId},
    rows::parsed,
    sql::select,
};

/// One session of one sandbox, or with no `id`, what that sandbox did outside any session.
#[derive(Clone, Debug)]
pub struct Session {
    pub(super) key: i64,
    pub id: Option<SessionId>,
    pub sandbox: Arc<SandboxInfo>,
    pub first: Time,
    pub last: Time,
    /// When the sandbox ended, if that was seen.
    pub ended: Option<Time>,
    pub calls: u64,
    pub events: u64,
    /// Events that were never recorded.
    pub lost: u64,
    /// Events that retention has removed.
    pub removed: u64,
    pub alerts: u64,
    pub worst: Option<Severity>,
}

pub struct StoredAlert {
    /// Grows with every alert and every update of one.
    pub revision: i64,
    pub sandbox: SandboxInfo,
    pub alert: Alert,
}

pub struct Archive {
    db: Connection,
    dir: PathBuf,
    file: Option<FileId>,
}

impl Archive {
    /// Opens the history read-only. Creates no file.
    pub fn open(dir: &Path) -> Result<Self> {
        let file = folder::database_id(dir);
        Ok(Self { db: database::open_to_read(dir)?, dir: dir.to_owned(), file })
    }

    /// The database that has taken this one's place, as happens after damage.
    pub fn successor(&self) -> Option<Self> {
        (folder::database_id(&self.dir) != self.file).then(|| Self::open(&self.dir).ok())?
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn exists(dir: &Path) -> std::io::Result<bool> {
        dir.join(DATABASE).try_exists()
    }

    /// Whether this names the database, or a file that SQLite keeps beside it.
    pub fn is_part(path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str());
        let suffix = name.and_then(|name| name.strip_prefix(DATABASE));
        matches!(suffix, Some("" | "-wal" | "-shm"))
    }

    /// All sessions, the most recently active last.
    pub fn sessions(&self) -> Result<Vec<Session>> {
        let sql = "SELECT s.key, name, info, first, last, ended, calls, events, lost, removed,
                (SELECT count(*) FROM alerts WHERE session = s.key),
                (SELECT group_concat(DISTINCT severity) FROM alerts WHERE session = s.key)
             FROM sessions s JOIN sandboxes ON sandboxes.key = sandbox ORDER BY last, s.key";
        select(&self.db, sql, [], |row| {
            let count = |column| row.get(column).map(i64::unsigned_abs);
            let (name, severities): (String, Option<String>) = (row.get(1)?, row.get(11)?);
            let severities = severities.unwrap_or_default();
            Ok(Session {
                key: row.get(0)?,
                id: (!name.is_empty()).then(|| name.as_str().into()),
                sandbox: parsed(row, 2)?,
                first: Time(row.get(3)?),
                last: Time(row.get(4)?),
                ended: row.get::<_, Option<i64>>(5)?.map(Time),
                calls: count(6)?,
                events: count(7)?,
                lost: count(8)?,
                removed: count(9)?,
                alerts: count(10)?,
                worst: severities.split(',').filter_map(Severity::from_name).max(),
            })
        })
    }

    /// The session's events that pass `filter`, in order of time.
    pub fn events<'a>(
        &'a self,
        session: &'a Session,
        filter: &'a Filter,
    ) -> Result<impl Iterator<Item = Result<Event>> + use<'a>> {
        Events::select(&self.db, session, filter)
    }

    /// The session's alerts, in order of time.
    pub fn alerts(&self, session: &Session) -> Result<Vec<Alert>> {
        let sql = "SELECT json FROM alerts WHERE session = ?";
        let mut alerts: Vec<Alert> = select(&self.db, sql, [session.key], |row| parsed(row, 0))?;
        alerts.sort_by_key(|alert| alert.time);
        Ok(alerts)
    }

    /// The next few alerts that were stored or updated after `revision`.
    pub fn alerts_after(&self, revision: i64) -> Result<Vec<StoredAlert>> {
        self.stored_alerts("alerts.key > ? ORDER BY alerts.key LIMIT 512", [revision])
    }

    /// A few alerts whose id starts with `prefix`, an exact match first.
    pub(crate) fn alerts_named(&self, prefix: &str) -> Result<Vec<StoredAlert>> {
        let clause =
            "alerts.id >= ?1 AND alerts.id < ?1 || char(1114111) ORDER BY alerts.id LIMIT 16";
        self.stored_alerts(clause, [prefix])
    }

    fn stored_alerts(&self, clause: &str, values: impl Params) -> Result<Vec<StoredAlert>> {
        let sql = format!(
            "SELECT alerts.key, info, json FROM alerts JOIN sessions ON sessions.key = session
             JOIN sandboxes ON sandboxes.key = sandbox WHERE {clause}"
        );
        select(&self.db, &sql, values, |row| {
            let (sandbox, alert) = (parsed(row, 1)?, parsed(row, 2)?);
            Ok(StoredAlert { revision: row.get(0)?, sandbox, alert })
        })
    }

    /// A few call ids that start with `prefix`, an exact match first.
    pub(crate) fn calls_named(&self, prefix: &str) -> Result<Vec<CallId>> {
        let sql = "SELECT DISTINCT call FROM actors WHERE call >= ?1 AND call < ?1 || char(1114111)
            ORDER BY call LIMIT 16";
        select(&self.db, sql, [prefix], |row| Ok(row.get_ref(0)?.as_str()?.into()))
    }
}
