//! Retention, in steps short enough that an alert never waits long for one.

use std::{collections::HashMap, time::Duration};

use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior::Immediate};
use sandwatch_core::config::Retention;

use super::{
    queue::BATCH,
    rows::{now, signed},
    shared,
};

const MOST_ALERTS: i64 = 64;

/// Removes some of what is too old or too much, and gives whether it changed anything.
pub fn step(connection: &mut Connection) -> Result<bool> {
    let transaction = connection.transaction_with_behavior(Immediate)?;
    let Retention { age, bytes } = retention(&transaction)?;
    let (cutoff, limit) = ((now() - age).0, signed(bytes));
    let (size, free) = sizes(&transaction)?;
    // Short of the limit, so that under a steady load pages are used again rather than moved.
    let is_over = size - free > limit / 10 * 9;
    let before = if is_over { i64::MAX } else { cutoff };
    // More than a batch can add, unless that would be much of a small store.
    let most = (limit / 2048).clamp(256, signed(BATCH as u64 * 3));
    let mut removed = events(&transaction, before, most)?;
    let alerts = |before: i64| {
        transaction.execute(
            "DELETE FROM alerts WHERE key IN
             (SELECT key FROM (SELECT key, stored FROM alerts ORDER BY key LIMIT ?) WHERE stored < ?)",
            [MOST_ALERTS, before],
        )
    };
    if removed == 0 {
        removed = sessions(&transaction, before)?;
    }
    removed += alerts(if removed == 0 { before } else { cutoff })?;
    removed += shared::prune(&transaction, cutoff, is_over && removed == 0)?;

    let (size, free) = sizes(&transaction)?;
    let shrinks = free > 0 && (size > limit || free > (size / 4).max(256 << 10));
    if shrinks {
        // It frees one page for each row that is asked of it.
        let mut vacuum = transaction.prepare("PRAGMA incremental_vacuum(1024)")?;
        let mut pages = vacuum.query([])?;
        while pages.next()?.is_some() {}
    }
    let has_shrunk = sizes(&transaction)?.0 < size;
    transaction.commit()?;
    Ok(removed > 0 || has_shrunk)
}

fn retention(connection: &Connection) -> Result<Retention> {
    let stored = connection.query_row("SELECT seconds, bytes FROM retention", [], |row| {
        let number = |column| row.get(column).map(i64::unsigned_abs);
        Ok(Retention { age: Duration::from_secs(number(0)?), bytes: number(1)? })
    });
    Ok(stored.optional()?.unwrap_or_default())
}

/// The bytes of the database, and how many of them are free.
fn sizes(connection: &Connection) -> Result<(i64, i64)> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let page = pragma("page_size")?;
    Ok((pragma("page_count")? * page, pragma("freelist_count")? * page))
}

/// Removes the oldest events, up to the first that was stored at `before` or later.
fn events(connection: &Connection, before: i64, most: i64) -> Result<usize> {
    let mut oldest = connection.prepare_cached(
        "SELECT events.key, actor, stored FROM events LEFT JOIN actors ON actors.key = actor
         ORDER BY events.key LIMIT ?",
    )?;
    let mut counts = HashMap::<i64, i64>::new();
    let mut last = None;
    let mut rows = oldest.query([most])?;
    while let Some(row) = rows.next()? {
        if row.get::<_, Option<i64>>(2)? >= Some(before) {
            break;
        }
        last = Some(row.get::<_, i64>(0)?);
        *counts.entry(row.get(1)?).or_default() += 1;
    }
    drop(rows);
    let Some(last) = last else { return Ok(0) };
    let removed = connection.execute("DELETE FROM events WHERE key <= ?", [last])?;
    let mut note = connection.prepare_cached(
        "UPDATE sessions SET removed = removed + ? WHERE key = (SELECT session FROM actors WHERE key = ?)",
    )?;
    let mut forget = connection.prepare_cached(
        "DELETE FROM actors WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM events WHERE actor = ?1)",
    )?;
    for (actor, count) in counts {
        note.execute([count, actor])?;
        forget.execute([actor])?;
    }
    Ok(removed)
}

/// Removes sessions and sandboxes of which nothing is left.
fn sessions(connection: &Connection, before: i64) -> Result<usize> {
    let removed = connection.execute(
        "DELETE FROM sessions WHERE stored < ?
         AND NOT EXISTS (SELECT 1 FROM actors WHERE session = sessions.key)
         AND NOT EXISTS (SELECT 1 FROM alerts WHERE session = sessions.key)",
        [before],
    )?;
    if removed > 0 {
        connection.execute(
            "DELETE FROM sandboxes WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE sandbox = sandboxes.key)",
            [],
        )?;
    }
    Ok(removed)
}
