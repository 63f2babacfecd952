//! Stores the alerts that wait for a sink, and the keys of those that were already offered to the sinks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rusqlite::{Connection, Result, params};
use sandwatch_core::model::{Severity, Time};

use super::{
    Store,
    sql::{number, run, select},
};

pub const SCHEMA: &str = "
CREATE TABLE deliveries (
    sink TEXT NOT NULL,
    position INTEGER NOT NULL,
    key TEXT NOT NULL,
    severity TEXT NOT NULL,
    alert TEXT NOT NULL,
    queued INTEGER NOT NULL,
    fires_until INTEGER,
    PRIMARY KEY (sink, position, key)
);
CREATE TABLE announced (id INTEGER PRIMARY KEY, key TEXT NOT NULL);
";

const MAX_ANNOUNCED: i64 = 1 << 16;
/// Repairs are spaced out, since a store that is losing writes is overloaded already.
const REPAIR_EVERY: Duration = Duration::from_secs(30);

/// A sink's name and the place of a URL in its list. The URL itself may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    pub sink: String,
    pub position: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub key: Arc<str>,
    pub severity: Severity,
    /// The alert as JSON. The delivery has its own copy, so that retention can't take it away.
    pub alert: Arc<str>,
    pub queued: Time,
    /// Set once a receiver that needs reminders, such as Alertmanager, has accepted the alert.
    pub fires_until: Option<Time>,
}

fn put(db: &Connection, queue: &QueueId, delivery: &Delivery) -> Result<()> {
    let Delivery { key, severity, alert, queued, fires_until } = delivery;
    let (severity, until) = (severity.name(), fires_until.map(|time| time.0));
    let values = params![queue.sink, queue.position, key, severity, alert, queued.0, until];
    run(db, "INSERT OR REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?)", values)
}

/// Keeps a copy of one queue in the store, without ever waiting for the disk.
pub struct Journal {
    store: Option<Store>,
    pub id: QueueId,
    /// The store's count of dropped writes when the copy was last known to be whole.
    dropped: u64,
    saw_error: bool,
    repaired: Option<Instant>,
}

impl Journal {
    pub fn new(store: Option<Store>, id: QueueId) -> Self {
        Self { store, id, dropped: 0, saw_error: false, repaired: None }
    }

    fn submit(&self, job: impl FnOnce(&Connection, &QueueId) -> Result<()> + Send + 'static) {
        if let Some(store) = &self.store {
            let id = self.id.clone();
            store.submit(move |db| job(db, &id));
        }
    }

    pub fn put(&self, delivery: Delivery) {
        self.submit(move |db, id| put(db, id, &delivery));
    }

    pub fn remove(&self, key: Arc<str>) {
        let sql = "DELETE FROM deliveries WHERE sink = ? AND position = ? AND key = ?";
        self.submit(move |db, id| run(db, sql, (&id.sink, id.position, key)));
    }

    pub fn rewrite(&self, all: Vec<Delivery>) {
        self.submit(move |db, id| {
            let sql = "DELETE FROM deliveries WHERE sink = ? AND position = ?";
            run(db, sql, (&id.sink, id.position))?;
            all.iter().try_for_each(|delivery| put(db, id, delivery))
        });
    }

    /// Whether the copy must be rewritten: the store may have lost writes since the last call, and now works again.
    pub fn needs_repair(&mut self, is_last_chance: bool) -> bool {
        let Some(health) = self.store.as_ref().map(Store::health) else { return false };
        if health.error.is_some() {
            self.saw_error = true;
            return false;
        }
        if !is_last_chance && self.repaired.is_some_and(|time| time.elapsed() < REPAIR_EVERY) {
            return false;
        }
        let is_stale = self.saw_error || health.dropped != self.dropped;
        (self.saw_error, self.dropped) = (false, health.dropped);
        self.repaired = is_stale.then(Instant::now);
        is_stale
    }
}

/// Oldest first.
pub fn all(db: &Connection) -> Result<Vec<(QueueId, Delivery)>> {
    let sql = "SELECT sink, position, key, severity, alert, queued, fires_until
        FROM deliveries ORDER BY queued, rowid";
    select(db, sql, [], |row| {
        let delivery = Delivery {
            key: row.get(2)?,
            severity: Severity::from_name(&row.get::<_, String>(3)?).unwrap_or(Severity::Warning),
            alert: row.get(4)?,
            queued: Time(row.get(5)?),
            fires_until: row.get::<_, Option<i64>>(6)?.map(Time),
        };
        Ok((QueueId { sink: row.get(0)?, position: row.get(1)? }, delivery))
    })
}

pub fn announce(db: &Connection, key: &str) -> Result<()> {
    let id = number(db, "INSERT INTO announced (key) VALUES (?) RETURNING id", [key])?;
    run(db, "DELETE FROM announced WHERE id <= ?", [id - MAX_ANNOUNCED])
}

/// Oldest first.
pub fn announced(db: &Connection) -> Result<Vec<String>> {
    select(db, "SELECT key FROM announced ORDER BY id", [], |row| row.get(0))
}

/// The JSON of the daemon's latest alerts in the history, oldest first.
pub fn stored_since(db: &Connection, since: Time, limit: u32) -> Result<Vec<String>> {
    let sql = "SELECT json FROM (
        SELECT alerts.key, json FROM alerts
        JOIN sessions ON sessions.key = alerts.session
        JOIN sandboxes ON sandboxes.key = sessions.sandbox
        WHERE alerts.stored >= ? AND info ->> 'is_hosted' ORDER BY alerts.key DESC LIMIT ?
    ) ORDER BY key";
    select(db, sql, params![since.0, limit], |row| row.get(0))
}
