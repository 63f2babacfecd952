//! Tells a new alert from one that is written again because its count has grown.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

const CAPACITY: usize = 1 << 16;

#[derive(Default)]
pub struct RecentIds {
    ids: HashSet<Arc<str>>,
    order: VecDeque<Arc<str>>,
}

impl RecentIds {
    /// Remembers the id, and returns whether it is new.
    pub fn insert(&mut self, id: &str) -> bool {
        let id = Arc::<str>::from(id);
        if !self.ids.insert(id.clone()) {
            return false;
        }
        self.order.push_back(id);
        if self.order.len() > CAPACITY
            && let Some(oldest) = self.order.pop_front()
        {
            self.ids.remove(&oldest);
        }
        true
    }
}
