//! Limits the memory that one sender's posts take, and their share of the loop's queue.
//!
//! A sender that has used up its budget waits for its own earlier posts, and never for another sender's.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, Weak},
};

use sandwatch_core::sync::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::MAX_BODY;

/// The total size of a sender's large bodies that are being read, or wait for the loop.
const MAX_BYTES: usize = 2 * MAX_BODY;
/// How many of a sender's posts wait for the loop, and so how many can be ahead of a neighbour's.
pub const MAX_QUEUED: usize = 16;

/// A budget for each sender that has a post under way.
pub struct Budgets<K>(Mutex<HashMap<K, Weak<Budget>>>);

struct Budget {
    bytes: Arc<Semaphore>,
    queue: Arc<Semaphore>,
}

/// What one post has taken from its sender's budget. Dropping it gives that back.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: Option<OwnedSemaphorePermit>,
    place: Option<OwnedSemaphorePermit>,
}

impl<K: Eq + Hash> Budgets<K> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// A charge of nothing so far.
    pub fn charge(&self, sender: K) -> Charge {
        let mut all = lock(&self.0);
        let budget = all.get(&sender).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, budget| budget.strong_count() > 0);
            let [bytes, queue] = [MAX_BYTES, MAX_QUEUED].map(|it| Arc::new(Semaphore::new(it)));
            let budget = Arc::new(Budget { bytes, queue });
            all.insert(sender, Arc::downgrade(&budget));
            budget
        });
        Charge { budget, bytes: None, place: None }
    }
}

impl Charge {
    /// Waits for room for a body of `length` bytes, unless this has room already. The whole length is taken at
    /// once, since bodies that each held a part could wait for each other for ever.
    pub async fn reserve(&mut self, length: usize) {
        if self.bytes.is_none() {
            let length = u32::try_from(length.min(MAX_BODY)).unwrap_or(u32::MAX);
            self.bytes = Arc::clone(&self.budget.bytes).acquire_many_owned(length).await.ok();
        }
    }

    /// Waits for a place in the loop's queue.
    pub async fn queued(mut self) -> Self {
        self.place = Arc::clone(&self.budget.queue).acquire_owned().await.ok();
        self
    }
}
