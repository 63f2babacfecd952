//! How much a report holds. Each category of record has its own limits, so a flood of one evicts no other.

use std::collections::BTreeMap;

use serde::Serialize;

const MAX_RECORDS: usize = 150_000;
const MAX_BYTES: usize = 24 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    Alerts,
    Calls,
    Denials,
    Processes,
    Hosts,
    Changes,
    Reads,
    Others,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Use {
    kept: usize,
    left_out: u64,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Default, Serialize)]
pub struct Budget(BTreeMap<Sort, Use>);

impl Budget {
    /// Whether there is room for a record of this size. If not, it is counted as left out.
    pub fn admits(&mut self, sort: Sort, bytes: usize) -> bool {
        let used = self.0.entry(sort).or_default();
        let fits = used.kept < MAX_RECORDS && used.bytes + bytes <= MAX_BYTES;
        if fits {
            used.kept += 1;
            used.bytes += bytes;
        } else {
            used.left_out += 1;
        }
        fits
    }

    pub fn left_out(&self) -> u64 {
        self.0.values().map(|used| used.left_out).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_sort_leaves_room_for_the_others() {
        let mut budget = Budget::default();
        assert!(budget.admits(Sort::Reads, MAX_BYTES));
        assert!(!budget.admits(Sort::Reads, 1));
        assert!(budget.admits(Sort::Denials, 1));
        assert_eq!(budget.left_out(), 1);
    }
}
