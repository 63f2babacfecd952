//! Retention, in steps short enough that an alert never waits long for one.
//!
//! Old events go by age. While the store is over its size, events go from whichever sandbox takes the most room,
//! lowest [`RANK`] first, so that a flood in one sandbox never erases the record of a smaller one.

use std::{
    collections::{BinaryHeap, HashMap, VecDeque},
    time::Duration,
};

use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior::Immediate};
use sandwatch_core::config::Retention;

use super::{
    queue::BATCH,
    rows::{ROW_BYTES, now, signed},
    shared,
    sql::{run, select, tuples},
};

/// The most alerts that one step removes.
const MAX_ALERTS: i64 = 64;
/// About how many events, or empty sessions, are taken from one sandbox before the sizes are compared again.
const MAX_PER_TURN: i64 = 512;
/// The least room that an event takes, as a follower in a series.
const MIN_EVENT_BYTES: i64 = 4;
/// An event's worth: 0 for an ordinary read, 1 for any other file event, such as a change, a refusal or the read of
/// a secret, and 2 for the rest.
const RANK: &str = r#"CASE WHEN path IS NULL THEN 2
    WHEN kind = 'read' AND (json IS NULL OR instr(json, '"verdict":"allowed"') AND NOT instr(json, '"secret":')) THEN 0
    ELSE 1 END"#;
const MAX_RANK: i64 = 2;
/// Followers go with their row, so this many count as one row towards a step's limit.
const EVENTS_PER_ROW: i64 = 16;
/// About how much room a row of `sessions` takes.
const SESSION_BYTES: &str = "(128 + 2 * octet_length(name))";
const IS_EMPTY_SESSION: &str = "NOT EXISTS (SELECT 1 FROM actors WHERE session = sessions.key)
    AND NOT EXISTS (SELECT 1 FROM alerts WHERE session = sessions.key)";
const DELETE_EMPTY_SANDBOXES: &str =
    "DELETE FROM sandboxes WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE sandbox = sandboxes.key)";

/// Removes some of what is too old or over the size, and returns whether it changed anything.
///
/// After a change no writer may add events to an existing actor, or that actor's `min_rank` would be wrong.
pub fn step(connection: &mut Connection) -> Result<bool> {
    let transaction = connection.transaction_with_behavior(Immediate)?;
    let Retention { age, bytes } = retention(&transaction)?;
    let (cutoff, limit) = ((now() - age).0, signed(bytes));
    let (size, free) = sizes(&transaction)?;
    // Aims at 90% of the limit, so that under a steady load pages are reused rather than vacuumed.
    let excess = size - free - limit / 10 * 9;
    // More than a batch can add, unless that would be much of a small store.
    let max_rows = (limit / 2048).clamp(256, signed(BATCH as u64 * 3));
    let mut pruner = Pruner { db: &transaction, rows_left: max_rows };
    pruner.remove_old(cutoff)?;
    let is_over = excess > 0;
    if is_over {
        // A little more than is needed, so that the next batch does not call for another step.
        pruner.remove_from_largest(excess + limit / 64)?;
    }
    let mut removed = usize::from(pruner.rows_left < max_rows);
    let alerts = |before: i64| {
        transaction.execute(
            "DELETE FROM alerts WHERE key IN
             (SELECT key FROM (SELECT key, stored FROM alerts ORDER BY key LIMIT ?) WHERE stored < ?)",
            [MAX_ALERTS, before],
        )
    };
    if removed == 0 {
        let old = format!("DELETE FROM sessions WHERE stored < ? AND {IS_EMPTY_SESSION}");
        removed = transaction.execute(&old, [cutoff])?;
        if removed > 0 {
            transaction.execute(DELETE_EMPTY_SANDBOXES, [])?;
        }
    }
    removed += alerts(if is_over && removed == 0 { i64::MAX } else { cutoff })?;
    super::habits::prune(&transaction, cutoff)?;
    let shared = shared::prune(&transaction, cutoff, is_over && removed == 0)?;

    let (size, free) = sizes(&transaction)?;
    let shrinks = free > 0 && (size > limit || free > (size / 4).max(256 << 10));
    if shrinks {
        // The pragma frees one page for each row that is fetched.
        let mut vacuum = transaction.prepare("PRAGMA incremental_vacuum(1024)")?;
        let mut pages = vacuum.query([])?;
        while pages.next()?.is_some() {}
    }
    let has_shrunk = sizes(&transaction)?.0 < size;
    transaction.commit()?;
    Ok(removed > 0 || shared > 0 || has_shrunk)
}

fn retention(connection: &Connection) -> Result<Retention> {
    let stored = connection.query_row("SELECT seconds, bytes FROM retention", [], |row| {
        let number = |column| row.get(column).map(i64::unsigned_abs);
        Ok(Retention { age: Duration::from_secs(number(0)?), bytes: number(1)? })
    });
    Ok(stored.optional()?.unwrap_or_default())
}

/// The bytes of the database, and how many of them are free.
pub fn sizes(connection: &Connection) -> Result<(i64, i64)> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let page = pragma("page_size")?;
    Ok((pragma("page_count")? * page, pragma("freelist_count")? * page))
}

/// The events of one actor, up to a rank: the key of the actor, the key of its session, and the rank.
type Target = (i64, i64, i64);

struct Freed {
    bytes: i64,
    events: i64,
    /// The target may have more events to remove.
    has_more: bool,
}

struct Pruner<'a> {
    db: &'a Connection,
    /// How many more rows this step may remove.
    rows_left: i64,
}

impl Pruner<'_> {
    fn remove_old(&mut self, cutoff: i64) -> Result<()> {
        let oldest = "SELECT key, session FROM actors WHERE key = (SELECT min(key) FROM actors) AND stored < ?";
        while self.rows_left > 0
            && let Some((actor, session)) = tuples(self.db, oldest, [cutoff])?.pop()
        {
            self.remove_events((actor, session, MAX_RANK))?;
        }
        Ok(())
    }

    /// Frees about `wanted` bytes, each time from the sandbox that is then the largest.
    fn remove_from_largest(&mut self, mut wanted: i64) -> Result<()> {
        let sql = format!(
            "SELECT sum(iif(events > removed, max(bytes, 0), 0) + {SESSION_BYTES}), sum(events - removed), sandbox
             FROM sessions GROUP BY sandbox"
        );
        // The `bytes` of a migrated session began as an estimate, and may run out before its events do.
        let entry = |(bytes, events, sandbox): (i64, i64, i64)| {
            (bytes.max(events.saturating_mul(MIN_EVENT_BYTES)), events, sandbox)
        };
        let mut sizes: BinaryHeap<_> = tuples(self.db, &sql, [])?.into_iter().map(entry).collect();
        let mut targets = HashMap::<i64, VecDeque<Target>>::new();
        while wanted > 0
            && self.rows_left > 0
            && let Some((size, events, sandbox)) = sizes.pop()
        {
            let queue = targets.entry(sandbox).or_default();
            if queue.is_empty() {
                *queue = self.least_valuable(sandbox)?;
            }
            let freed = if let Some(target) = queue.pop_front() {
                let freed = self.remove_events(target)?;
                if freed.has_more {
                    queue.push_front(target);
                }
                freed
            } else {
                match self.remove_empty_sessions(sandbox)? {
                    0 => continue,
                    bytes => Freed { bytes, events: 0, has_more: false },
                }
            };
            wanted -= freed.bytes;
            sizes.push(entry((size - freed.bytes, events - freed.events, sandbox)));
        }
        Ok(())
    }

    /// The sandbox's actors that may have events of its lowest rank, by session and then by age.
    fn least_valuable(&self, sandbox: i64) -> Result<VecDeque<Target>> {
        let sql = "SELECT key, session, min_rank FROM actors
            WHERE session IN (SELECT key FROM sessions WHERE sandbox = ?) AND min_rank = ?
            ORDER BY session, key LIMIT ?";
        for rank in 0..=MAX_RANK {
            let targets = tuples(self.db, sql, [sandbox, rank, self.rows_left])?;
            if !targets.is_empty() {
                return Ok(targets.into());
            }
        }
        Ok(VecDeque::new())
    }

    /// Removes the oldest few of a target's events.
    fn remove_events(&mut self, (actor, session, rank): Target) -> Result<Freed> {
        let limit = self.rows_left.min(MAX_PER_TURN);
        let oldest = format!(
            "DELETE FROM events WHERE key IN (SELECT key FROM
                (SELECT key, sum(1 + followers) OVER (ORDER BY key) - followers AS place FROM
                    (SELECT key, followers FROM events WHERE actor = ?1 AND {RANK} <= ?2 ORDER BY key LIMIT ?3))
                WHERE place <= ?3)
             RETURNING 1 + followers, coalesce(octet_length(path), 0) + coalesce(octet_length(json), 0)
                + coalesce(length(digests) + length(packed), 0)"
        );
        let rows: Vec<(i64, i64)> = tuples(self.db, &oldest, [actor, rank, limit])?;
        let (events, event_bytes) =
            rows.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let rows = signed(rows.len() as u64);
        let (actors, actor_bytes) = self.delete(
            "DELETE FROM actors WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM events WHERE actor = ?1)
             RETURNING octet_length(json)",
            [actor],
        )?;
        if actors == 0 && events < limit {
            let least = format!("SELECT min({RANK}) FROM events WHERE actor = ?1");
            run(
                self.db,
                &format!("UPDATE actors SET min_rank = ({least}) WHERE key = ?1"),
                [actor],
            )?;
        }
        let bytes = event_bytes + actor_bytes + (rows + actors) * ROW_BYTES;
        let sql = "UPDATE sessions SET removed = removed + ?, bytes = bytes - ? WHERE key = ?";
        run(self.db, sql, [events, bytes, session])?;
        self.rows_left -= rows.max(events / EVENTS_PER_ROW).max(1);
        Ok(Freed { bytes, events, has_more: actors == 0 && events >= limit })
    }

    /// Returns the bytes freed.
    fn remove_empty_sessions(&mut self, sandbox: i64) -> Result<i64> {
        let sql = format!(
            "DELETE FROM sessions WHERE key IN
             (SELECT key FROM sessions WHERE sandbox = ? AND {IS_EMPTY_SESSION} LIMIT ?) RETURNING {SESSION_BYTES}"
        );
        let (sessions, bytes) = self.delete(&sql, [sandbox, MAX_PER_TURN])?;
        self.rows_left -= sessions;
        if sessions > 0 {
            self.db.execute(&format!("{DELETE_EMPTY_SANDBOXES} AND key = ?"), [sandbox])?;
        }
        Ok(bytes)
    }

    /// Runs a `DELETE` that returns each row's size. Returns the number of rows and their total size.
    fn delete(&self, sql: &str, values: impl rusqlite::Params) -> Result<(i64, i64)> {
        let sizes = select(self.db, sql, values, |row| row.get::<_, i64>(0))?;
        Ok((signed(sizes.len() as u64), sizes.iter().sum()))
    }
}
