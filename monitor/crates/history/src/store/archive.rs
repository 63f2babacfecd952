//! Reading the history back as the model's types.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use rusqlite::{Connection, Params, Row, named_params};
use sandwatch_core::model::{
    Alert, CallId, Detail, Event, FileAccess, FileOp, PolicyMatch, SCHEMA, SandboxInfo, SessionId,
    Severity, Time, history_files::DATABASE,
};

use super::{
    Filter, database,
    folder::{self, FileId},
    rows::{Actor, Rest, parsed},
    sql::{select, tuples},
};

/// Rows are read this many at a time, so that a slow reader never keeps the WAL from starting over.
const PAGE: usize = 512;

/// One session of one sandbox, or with no `id`, what that sandbox did outside any session.
#[derive(Clone, Debug)]
pub struct Session {
    key: i64,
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
        let keys = self.candidates(session, filter)?;
        let starts = (0..keys.len()).step_by(PAGE);
        let pages = starts.map(move |at| self.page(session, &keys[at..keys.len().min(at + PAGE)]));
        Ok(pages.flatten_ok().filter_ok(|event| filter.admits(event)))
    }

    /// The time and key of each event that may pass `filter`. The caller must still apply the filter.
    fn candidates(&self, session: &Session, filter: &Filter) -> Result<Vec<(i64, i64)>> {
        let sql = "SELECT time, events.key FROM actors CROSS JOIN events ON actor = actors.key
             WHERE session = :session AND time BETWEEN :since AND :until
             AND (:call IS NULL OR call = :call OR instr(actors.json, '\"candidates\"'))
             AND (NOT :calls OR kind IN ('call', 'result'))
             AND (NOT :host OR kind IN ('connect', 'dns'))
             AND (:one IS NULL OR path >= :one AND path < :one || '0'
                OR path >= :other AND path < :other || '0' OR kind IN ('rename', 'link'))";
        let values = named_params! {
            ":session": session.key,
            ":since": filter.since.map_or(i64::MIN, |time| time.0),
            ":until": filter.until.map_or(i64::MAX, |time| time.0),
            ":call": filter.call.as_ref().map(CallId::as_str),
            ":calls": filter.only_calls,
            ":host": filter.host.is_some(),
            ":one": filter.paths.first().filter(|_| filter.paths.len() <= 2).map(|it| it.trim_end_matches('/')),
            ":other": filter.paths.last().map(|it| it.trim_end_matches('/')),
        };
        let mut keys = tuples(&self.db, sql, values)?;
        keys.sort_unstable();
        Ok(keys)
    }

    fn page(&self, session: &Session, keys: &[(i64, i64)]) -> Result<Vec<Event>> {
        let snapshot = self.db.unchecked_transaction()?;
        let mut select = snapshot.prepare_cached(
            "SELECT actor, actors.json, id, time, kind, path, events.json
             FROM events JOIN actors ON actors.key = actor WHERE time = ? AND events.key = ? AND session = ?",
        )?;
        let mut latest: Option<(i64, Actor)> = None;
        let mut events = Vec::with_capacity(keys.len());
        for (time, key) in keys {
            let mut rows = select.query([*time, *key, session.key])?;
            // Retention may have removed it meanwhile.
            let Some(row) = rows.next()? else { continue };
            let key = row.get(0)?;
            let actor = match latest.take().filter(|(latest, _)| *latest == key) {
                Some((_, actor)) => actor,
                None => parsed(row, 1)?,
            };
            events.push(event(session, actor.clone(), row)?);
            latest = Some((key, actor));
        }
        Ok(events)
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

fn event(session: &Session, actor: Actor, row: &Row) -> Result<Event> {
    let Rest { count, truncated, intent, policy_match, mut detail } =
        if row.get_ref(6)?.as_str().is_ok() {
            parsed(row, 6)?
        } else {
            let op = FileOp::from_name(row.get_ref(4)?.as_str()?).context("a record is damaged")?;
            let detail = Detail::File(FileAccess::plain(op, String::new()));
            Rest {
                count: None,
                truncated: false,
                intent: None,
                policy_match: PolicyMatch::default(),
                detail,
            }
        };
    if let Detail::File(file) = &mut detail {
        file.path = row.get(5)?;
    }
    let Actor { pid, process, exe, origin, call, candidates, plumbing } = actor;
    Ok(Event {
        schema: SCHEMA,
        id: match row.get_ref(2)?.as_i64() {
            Ok(number) => format!("{}-{number}", session.sandbox.id),
            Err(_) => row.get(2)?,
        },
        time: Time(row.get(3)?),
        sandbox: session.sandbox.name.clone(),
        workload: session.sandbox.workload.clone(),
        session: session.id.clone(),
        pid,
        process,
        exe,
        origin,
        call,
        candidates,
        count,
        truncated,
        plumbing,
        intent,
        policy_match,
        detail,
    })
}
