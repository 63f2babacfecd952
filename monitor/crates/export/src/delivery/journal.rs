//! Keeps a copy of one queue in the store, without ever waiting for the disk.

use std::time::{Duration, Instant};

use sandwatch_history::store::{
    Store,
    deliveries::{self, Delivery, QueueId},
};

/// Repairs are spaced out, since a store that is losing writes is overloaded already.
const REPAIR_EVERY: Duration = Duration::from_secs(30);

pub struct Journal {
    store: Option<Store>,
    id: QueueId,
    /// The store's count of dropped writes when the copy was last known to be whole.
    dropped: u64,
    saw_error: bool,
    repaired: Option<Instant>,
}

impl Journal {
    pub fn new(store: Option<Store>, id: QueueId) -> Self {
        Self { store, id, dropped: 0, saw_error: false, repaired: None }
    }

    pub fn id(&self) -> &QueueId {
        &self.id
    }

    pub fn put(&self, delivery: &Delivery) {
        if let Some(store) = &self.store {
            let (id, delivery) = (self.id.clone(), delivery.clone());
            store.submit(move |db| deliveries::put(db, &id, &delivery));
        }
    }

    pub fn remove(&self, key: &str) {
        if let Some(store) = &self.store {
            let (id, key) = (self.id.clone(), key.to_owned());
            store.submit(move |db| deliveries::remove(db, &id, &key));
        }
    }

    pub fn rewrite(&self, all: Vec<Delivery>) {
        if let Some(store) = &self.store {
            let id = self.id.clone();
            store.submit(move |db| deliveries::replace_all(db, &id, &all));
        }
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
