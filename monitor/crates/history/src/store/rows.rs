//! Turns events, alerts and checkpoints into rows, and inserts them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::Context;
use rusqlite::{Connection, Result, Row, Statement, params, types::ValueRef};
use sandwatch_core::model::{
    CallId, CallRef, Detail, EffectIntent, Event, FileAccess, Origin, Output, PolicyMatch,
    ProcessId, SessionId, Time, Verdict,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    queue::{Sandbox, Urgent},
    series::{Series, number_of},
    sql::{number, run},
};

/// Retention dates events by their actor's row, so a new row is made at least this often.
const MAX_KEYS_AGE: Duration = Duration::from_mins(10);
/// Retention scans an actor's rows to find its reads, so an actor has no more than this.
const MAX_ROWS_PER_ACTOR: usize = 4096;
/// About how much room a row and its index entry take, apart from their text.
pub const ROW_BYTES: i64 = 40;
const MAX_KEYS: usize = 16_384;
/// How many rows one statement inserts. Starting a statement costs more than a row does.
const ROWS_PER_INSERT: usize = 64;
/// With `OR FAIL`, SQLite keeps no journal to undo one statement. A failure undoes the whole transaction anyway.
const INSERT_ONE: &str =
    "INSERT OR FAIL INTO events (actor, id, time, kind, path, json, followers, digests, packed)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
static INSERT_MANY: LazyLock<String> = LazyLock::new(|| {
    INSERT_ONE.to_owned() + &", (?, ?, ?, ?, ?, ?, ?, ?, ?)".repeat(ROWS_PER_INSERT - 1)
});
const COLUMNS: usize = 9;

/// The `json` of a row in `actors`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub pid: Option<u32>,
    pub process: Option<ProcessId>,
    pub exe: Option<Arc<str>>,
    pub origin: Option<Origin>,
    pub call: Option<CallRef>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<CallId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plumbing: bool,
}

impl Actor {
    fn of(event: &Event) -> Self {
        Self {
            pid: event.pid,
            process: event.process,
            exe: event.exe.clone(),
            origin: event.origin,
            call: event.call.clone(),
            candidates: event.candidates.clone(),
            plumbing: event.plumbing,
        }
    }

    fn is_of(&self, event: &Event) -> bool {
        let Self { pid, process, exe, origin, call, candidates, plumbing } = self;
        (*pid, *process, *origin, *plumbing)
            == (event.pid, event.process, event.origin, event.plumbing)
            && (exe, call, candidates) == (&event.exe, &event.call, &event.candidates)
    }
}

/// The `json` of a row in `events`. A file's path is left empty, since it has a column.
#[derive(Serialize, Deserialize)]
pub struct Rest<D> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<EffectIntent>,
    #[serde(flatten)]
    pub policy_match: PolicyMatch,
    #[serde(flatten)]
    pub detail: D,
}

/// A cache of the keys of recently written rows. It must be cleared when a transaction fails or retention runs.
#[derive(Default)]
pub struct Keys {
    since: Time,
    data_version: i64,
    sandboxes: HashMap<String, (Sandbox, i64)>,
    sessions: BTreeMap<(i64, Option<SessionId>), i64>,
    /// Each with its key, and the number of rows that refer to it.
    actors: BTreeMap<(i64, Option<ProcessId>), (Actor, i64, usize)>,
}

impl Keys {
    fn forget(&mut self, sandbox: &str) {
        let Some((_, key)) = self.sandboxes.remove(sandbox) else { return };
        for (_, session) in self.sessions.extract_if((key, None)..(key + 1, None), |_, _| true) {
            self.actors
                .extract_if((session, None)..(session + 1, None), |_, _| true)
                .for_each(drop);
        }
    }
}

/// What a transaction adds to a session's row.
struct Tally {
    first: Time,
    last: Time,
    events: i64,
    calls: i64,
    lost: i64,
    bytes: i64,
}

pub struct Rows<'a> {
    db: &'a Connection,
    keys: &'a mut Keys,
    tallies: BTreeMap<i64, Tally>,
    /// The session that was last looked up, which is nearly always the next one too.
    latest: Option<(Sandbox, Option<SessionId>, i64)>,
    now: Time,
}

pub fn now() -> Time {
    Time(jiff::Timestamp::now().as_microsecond())
}

pub fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|it| rusqlite::Error::ToSqlConversionFailure(it.into()))
}

pub fn parsed<T: DeserializeOwned>(row: &Row, column: usize) -> anyhow::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).context("a record is damaged")
}

impl<'a> Rows<'a> {
    pub fn new(db: &'a Connection, keys: &'a mut Keys) -> Result<Self> {
        let now = now();
        // `data_version` changes when another monitor commits, which may have removed rows.
        let data_version = db.query_row("PRAGMA data_version", [], |row| row.get(0))?;
        if data_version != keys.data_version
            || now.since(keys.since) > MAX_KEYS_AGE
            || keys.actors.len() + keys.sessions.len() > MAX_KEYS
        {
            *keys = Keys { since: now, data_version, ..Keys::default() };
        }
        Ok(Self { db, keys, tallies: BTreeMap::new(), latest: None, now })
    }

    pub fn insert(mut self, urgent: &Urgent, events: &[(Sandbox, Series)]) -> Result<()> {
        let (chunks, rest) = events.as_chunks::<ROWS_PER_INSERT>();
        for chunk in chunks {
            let mut insert = self.db.prepare_cached(&INSERT_MANY)?;
            for (row, (sandbox, series)) in chunk.iter().enumerate() {
                self.bind(&mut insert, row, sandbox, series)?;
            }
            insert.raw_execute()?;
        }
        for (sandbox, series) in rest {
            self.series(sandbox, series)?;
        }
        for (sandbox, event) in urgent.holes.values() {
            self.event(sandbox, event)?;
        }
        let mut alerts: Vec<_> = urgent.alerts.values().collect();
        alerts.sort_by_key(|(_, alert)| (alert.time, alert.id.len(), &alert.id));
        for (sandbox, alert) in alerts {
            let session = self.session(sandbox, alert.session.as_ref(), alert.time)?;
            self.tally(session, alert.time);
            let sql =
                "REPLACE INTO alerts (id, session, stored, severity, json) VALUES (?, ?, ?, ?, ?)";
            run(
                self.db,
                sql,
                (&alert.id, session, self.now.0, alert.severity.name(), json(alert)?),
            )?;
        }
        for (sandbox, note) in &urgent.notes {
            self.note(sandbox, note)?;
        }
        for (id, state) in &urgent.checkpoints {
            match state {
                Some(state) => run(self.db, "REPLACE INTO checkpoints VALUES (?, ?)", (id, state)),
                None => run(self.db, "DELETE FROM checkpoints WHERE sandbox = ?", [id]),
            }?;
        }
        if let Some(retention) = urgent.retention {
            let values = [signed(retention.age.as_secs()), signed(retention.bytes)];
            run(self.db, "REPLACE INTO retention VALUES (1, ?, ?)", values)?;
        }
        for (session, Tally { first, last, events, calls, lost, bytes }) in &self.tallies {
            run(
                self.db,
                "UPDATE sessions SET first = min(first, ?), last = max(last, ?), stored = ?,
                 events = events + ?, calls = calls + ?, lost = lost + ?, bytes = bytes + ? WHERE key = ?",
                params![first.0, last.0, self.now.0, events, calls, lost, bytes, session],
            )?;
        }
        Ok(())
    }

    fn note(&mut self, sandbox: &Sandbox, note: &Output) -> Result<()> {
        let (time, ended) = match note {
            Output::Event(event) => return self.event(sandbox, event),
            Output::Began(time) => (*time, None),
            Output::Ended(time) => (*time, Some(time.0)),
            _ => return Ok(()),
        };
        let session = self.session(sandbox, None, time)?;
        self.tally(session, time);
        if ended.is_some() {
            self.keys.forget(&sandbox.id);
        }
        let sql = "UPDATE sandboxes SET info = ?, ended = ? WHERE id = ?";
        run(self.db, sql, params![json(sandbox)?, ended, sandbox.id])
    }

    fn sandbox(&mut self, sandbox: &Sandbox) -> Result<i64> {
        if let Some((_, key)) = self.keys.sandboxes.get(&sandbox.id).filter(|it| it.0 == *sandbox) {
            return Ok(*key);
        }
        // An event that waited in the queue must not undo what has been learned since.
        let key = number(
            self.db,
            "INSERT INTO sandboxes (id, info) VALUES (?, ?) ON CONFLICT (id) DO UPDATE
             SET info = iif(length(excluded.info) > length(info), excluded.info, info) RETURNING key",
            params![sandbox.id, json(sandbox)?],
        )?;
        self.keys.sandboxes.insert(sandbox.id.clone(), (sandbox.clone(), key));
        Ok(key)
    }

    fn session(&mut self, sandbox: &Sandbox, name: Option<&SessionId>, time: Time) -> Result<i64> {
        if let Some((latest, session, key)) = &self.latest
            && Arc::ptr_eq(latest, sandbox)
            && session.as_ref() == name
        {
            return Ok(*key);
        }
        let place = (self.sandbox(sandbox)?, name.cloned());
        let key = match self.keys.sessions.get(&place) {
            Some(key) => *key,
            None => number(
                self.db,
                "INSERT INTO sessions (sandbox, name, first, last, stored) VALUES (?1, ?2, ?3, ?3, ?4)
                 ON CONFLICT (sandbox, name) DO UPDATE SET stored = ?4 RETURNING key",
                params![place.0, name.map_or("", SessionId::as_str), time.min(self.now).0, self.now.0],
            )?,
        };
        if self.keys.sessions.insert(place, key).is_none()
            && let Some((project, name)) = sandbox.project().zip(name)
        {
            super::habits::add_session(
                self.db,
                project,
                &format!("{} {name}", sandbox.id),
                self.now,
            )?;
        }
        self.latest = Some((sandbox.clone(), name.cloned(), key));
        Ok(key)
    }

    fn tally(&mut self, session: i64, time: Time) -> &mut Tally {
        // A log that is dated in the future must not make its session the latest for ever.
        let time = time.min(self.now);
        let new = Tally { first: time, last: time, events: 0, calls: 0, lost: 0, bytes: 0 };
        let tally = self.tallies.entry(session).or_insert(new);
        (tally.first, tally.last) = (tally.first.min(time), tally.last.max(time));
        tally
    }

    fn actor(&mut self, session: i64, event: &Event) -> Result<i64> {
        let place = (session, event.process);
        if let Some((actor, key, rows)) = self.keys.actors.get_mut(&place)
            && actor.is_of(event)
            && *rows < MAX_ROWS_PER_ACTOR
        {
            *rows += 1;
            return Ok(*key);
        }
        let actor = Actor::of(event);
        let (call, text) = (actor.call.as_ref().map(|call| call.id.as_str()), json(&actor)?);
        self.tally(session, event.time).bytes += ROW_BYTES + signed(text.len() as u64);
        let sql = "INSERT INTO actors (session, stored, call, json) VALUES (?, ?, ?, ?)";
        run(self.db, sql, params![session, self.now.0, call, text])?;
        let key = self.db.last_insert_rowid();
        self.keys.actors.insert(place, (actor, key, 1));
        Ok(key)
    }

    fn event(&mut self, sandbox: &Sandbox, event: &Event) -> Result<()> {
        self.series(sandbox, &Series::new(event.clone(), &sandbox.id))
    }

    fn series(&mut self, sandbox: &Sandbox, series: &Series) -> Result<()> {
        let mut insert = self.db.prepare_cached(INSERT_ONE)?;
        self.bind(&mut insert, 0, sandbox, series)?;
        insert.raw_execute().map(drop)
    }

    /// Makes the series a row of `insert`. Its session and actor are stored at once, if they are new.
    fn bind(
        &mut self,
        insert: &mut Statement,
        row: usize,
        sandbox: &Sandbox,
        series: &Series,
    ) -> Result<()> {
        let event = &series.first;
        let session = self.session(sandbox, event.session.as_ref(), event.time)?;
        let tally = self.tally(session, event.time);
        tally.events += signed(series.events());
        match event.detail {
            Detail::Call { .. } => tally.calls += 1,
            Detail::Loss => {
                tally.lost = tally.lost.saturating_add(signed(event.count.unwrap_or(0)));
            }
            _ => {}
        }
        if let Detail::Connect(connect) = &event.detail
            && connect.verdict != Verdict::Denied
            && let Some((project, host)) = sandbox.project().zip(connect.outside_host())
        {
            super::habits::add_host(self.db, project, host, self.now)?;
        }
        let actor = self.actor(session, event)?;
        let id = number_of(&event.id, &sandbox.id);
        let id = id.map_or(ValueRef::from(event.id.as_str()), ValueRef::Integer);
        let Event { count, truncated, intent, policy_match, .. } = *event;
        let rest = |detail: &Detail| {
            json(&Rest { count, truncated, intent, policy_match, detail }).map(Some)
        };
        let (kind, path, rest) = match &event.detail {
            Detail::File(FileAccess {
                op,
                path,
                from: None,
                verdict: Verdict::Allowed,
                kind: None,
                created: false,
                unresolved: false,
                guarded: None,
                secret: None,
            }) if count.is_none()
                && intent.is_none()
                && !truncated
                && policy_match == PolicyMatch::default() =>
            {
                (op.name(), Some(path), None)
            }
            Detail::File(file) => {
                let pathless = FileAccess { path: String::new(), ..file.clone() };
                (file.op.name(), Some(&file.path), rest(&Detail::File(pathless))?)
            }
            detail => (detail.kind(), None, rest(detail)?),
        };
        let blobs =
            series.pack().map_err(|it| rusqlite::Error::ToSqlConversionFailure(it.into()))?;
        let length = path.map_or(0, String::len)
            + rest.as_ref().map_or(0, String::len)
            + blobs.iter().flatten().map(Vec::len).sum::<usize>();
        let blob = |at: usize| blobs.as_ref().map(|it| it[at].as_slice()).into();
        self.tally(session, series.end).bytes += ROW_BYTES + signed(length as u64);
        let [path, rest] = [path, rest.as_ref()].map(|text| text.map(String::as_str).into());
        let values: [_; COLUMNS] = [
            ValueRef::Integer(actor),
            id,
            ValueRef::Integer(event.time.0),
            kind.into(),
            path,
            rest,
            ValueRef::Integer(signed(series.followers as u64)),
            blob(0),
            blob(1),
        ];
        (row * COLUMNS + 1..).zip(values).try_for_each(|(at, it)| insert.raw_bind_parameter(at, it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::schema::{MIGRATIONS, migrate};
    use sandwatch_core::model::SandboxInfo;

    #[test]
    fn no_key_of_an_ended_sandbox_is_kept() {
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection, MIGRATIONS).unwrap();
        let sandboxes = ["a", "b", "c"]
            .map(|id| Arc::new(SandboxInfo { id: id.into(), ..SandboxInfo::default() }));
        let events = sandboxes.clone().map(|it| {
            let event = Event::new(
                it.id.clone(),
                Time(1),
                it.name.clone(),
                it.workload.clone(),
                Detail::Loss,
            );
            let event = Event { session: Some("s".into()), process: Some(ProcessId(7)), ..event };
            (it, Series::new(event, ""))
        });
        let notes = vec![(sandboxes[1].clone(), Output::Ended(Time(2)))];
        let (urgent, mut keys) = (Urgent { notes, ..Urgent::default() }, Keys::default());

        Rows::new(&connection, &mut keys).unwrap().insert(&urgent, &events).unwrap();

        assert!(keys.sandboxes.len() == 2 && !keys.sandboxes.contains_key("b"));
        assert_eq!(keys.sessions.keys().map(|it| it.0).collect::<Vec<_>>(), [1, 3]);
        assert_eq!(keys.actors.keys().map(|it| it.0).collect::<Vec<_>>(), [1, 3]);
    }
}
