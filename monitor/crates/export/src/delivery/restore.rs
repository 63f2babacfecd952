//! Reads from the store the alerts that an earlier daemon did not deliver.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::Result;
use sandwatch_core::model::Alert;
use sandwatch_history::store::{
    Store,
    deliveries::{self, Delivery, QueueId},
};

use super::{RecentIds, key, now};

const LOOK_BACK: Duration = Duration::from_hours(24);
const MAX_MISSED: u32 = 10_000;

pub type Waiting = BTreeMap<QueueId, Vec<Delivery>>;

#[derive(Default)]
pub struct Restored {
    pub waiting: Waiting,
    pub announced: RecentIds,
    /// Stored but never queued. The two are committed separately, so a crash or a full disk can come between them.
    pub missed: Vec<Alert>,
}

/// Only logs a failure, since new alerts must go out even if the store can't be read.
pub fn restore(store: &Store) -> Restored {
    read(store)
        .inspect_err(|error| tracing::warn!("can't read the alerts that wait for sinks: {error:#}"))
        .unwrap_or_default()
}

fn read(store: &Store) -> Result<Restored> {
    let db = store.reader()?;
    let mut waiting = Waiting::new();
    for (id, delivery) in deliveries::all(&db)? {
        waiting.entry(id).or_default().push(delivery);
    }
    let (mut announced, mut known) = (RecentIds::default(), HashSet::new());
    for key in deliveries::announced(&db)? {
        announced.insert(&key);
        known.insert(key);
    }
    let missed = deliveries::stored_since(&db, now() - LOOK_BACK, MAX_MISSED)?
        .into_iter()
        .filter_map(|json| serde_json::from_str(&json).ok())
        .filter(|alert| !known.contains(&key(alert)))
        .collect();
    Ok(Restored { waiting, announced, missed })
}
