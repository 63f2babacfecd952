//! Tells a new alert from one that is written again because its count has grown.

use hashlink::LinkedHashSet;

const CAPACITY: usize = 1 << 16;

#[derive(Default)]
pub struct RecentIds(LinkedHashSet<String>);

impl RecentIds {
    /// Remembers the id, and returns whether it is new.
    pub fn insert(&mut self, id: &str) -> bool {
        let is_new = !self.0.contains(id) && self.0.insert(id.into());
        if self.0.len() > CAPACITY {
            self.0.pop_front();
        }
        is_new
    }
}
