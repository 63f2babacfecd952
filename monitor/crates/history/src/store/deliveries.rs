//! Stores the alerts that wait for a sink, and the keys of those that were already offered to the sinks.

use std::sync::Arc;

use rusqlite::{Connection, Result, params};
use sandwatch_core::model::{Severity, Time};

use super::sql::{number, run, select};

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

pub fn put(db: &Connection, queue: &QueueId, delivery: &Delivery) -> Result<()> {
    let Delivery { key, severity, alert, queued, fires_until } = delivery;
    let (severity, until) = (severity.name(), fires_until.map(|time| time.0));
    let values = params![queue.sink, queue.position, key, severity, alert, queued.0, until];
    run(db, "INSERT OR REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?)", values)
}

pub fn remove(db: &Connection, queue: &QueueId, key: &str) -> Result<()> {
    let sql = "DELETE FROM deliveries WHERE sink = ? AND position = ? AND key = ?";
    run(db, sql, params![queue.sink, queue.position, key])
}

pub fn replace_all(db: &Connection, queue: &QueueId, deliveries: &[Delivery]) -> Result<()> {
    run(
        db,
        "DELETE FROM deliveries WHERE sink = ? AND position = ?",
        (&queue.sink, queue.position),
    )?;
    deliveries.iter().try_for_each(|delivery| put(db, queue, delivery))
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
