//! The random values that a sandbox has shown to be secrets. Only their keyed hashes are kept.
//!
//! Nothing is ever forgotten. Once there is no more room, every random value counts as a secret, so a flood can
//! neither push a real one out nor keep one from being hidden.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::random::{self, MIN_LEN};
use crate::model::text::REDACTED;

pub const MAX_VALUES: usize = 2048;
/// Each length costs a hash wherever a text has that beginning.
const MAX_LENGTHS_PER_BEGINNING: usize = 8;
/// Only a word that is built to be slow, by repeating the beginning of long values, takes more.
const MAX_HASHES_PER_BYTE: usize = 2 * MAX_LENGTHS_PER_BEGINNING;

/// What a checkpoint keeps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Remembered {
    /// The lengths of the values, by a hash of their first [`MIN_LEN`] bytes.
    lengths: BTreeMap<u32, BTreeSet<usize>>,
    /// The order in which the values were learned, by their hash.
    ranks: BTreeMap<u64, usize>,
    is_full: bool,
}

pub struct Memory {
    key: [u8; 32],
    pub remembered: Arc<Remembered>,
    /// The values that stay as they are for now: see [`Self::spare`].
    spared: BTreeSet<u64>,
    has_grown: bool,
}

impl Memory {
    pub fn new(key: &[u8; 32], remembered: Arc<Remembered>) -> Self {
        let key = blake3::derive_key("sandwatch: remembered secrets", key);
        let has_grown = !remembered.ranks.is_empty();
        Self { key, remembered, spared: BTreeSet::new(), has_grown }
    }

    pub fn is_empty(&self) -> bool {
        self.remembered.ranks.is_empty()
    }

    fn hash(&self, value: &[u8]) -> u64 {
        let hash = blake3::keyed_hash(&self.key, value);
        u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
    }

    /// Multiply-shift, since this runs at each byte of every long word.
    fn hash_beginning(&self, text: &[u8]) -> u32 {
        let mut beginning = [0; 16];
        beginning[..MIN_LEN].copy_from_slice(&text[..MIN_LEN]);
        let factor = u128::from_le_bytes(std::array::from_fn(|at| self.key[at])) | 1;
        (u128::from_le_bytes(beginning).wrapping_mul(factor) >> 96) as u32
    }

    /// Remembers what is random in a secret, and not yet known.
    pub fn learn(&mut self, secret: &[u8]) {
        for gap in gaps(&self.known_in(secret), secret.len()) {
            for part in random::parts(&secret[gap.clone()]) {
                self.insert(&secret[gap.clone()][part]);
            }
        }
    }

    fn insert(&mut self, value: &[u8]) {
        if self.remembered.is_full {
            return;
        }
        let (beginning, hash) = (self.hash_beginning(value), self.hash(value));
        let Remembered { lengths, ranks, is_full } = Arc::make_mut(&mut self.remembered);
        let (lengths, rank) = (lengths.entry(beginning).or_default(), ranks.len());
        lengths.insert(value.len());
        ranks.entry(hash).or_insert(rank);
        *is_full = ranks.len() >= MAX_VALUES || lengths.len() >= MAX_LENGTHS_PER_BEGINNING;
        self.has_grown = true;
    }

    /// Where `text` has remembered values, in order. Of two that overlap the older counts, so that learning a value
    /// never changes how an earlier one is hidden.
    fn known_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let Remembered { lengths, ranks, .. } = &*self.remembered;
        let mut found = Vec::new();
        for run in random::runs(text, random::is_value_byte) {
            let mut budget = run.len() * MAX_HASHES_PER_BYTE;
            'run: for start in run.start..=run.end - MIN_LEN {
                let lengths = lengths.get(&self.hash_beginning(&text[start..]));
                for end in lengths.into_iter().flatten().map(|length| start + length) {
                    let Some(value) = text[..run.end].get(start..end) else { break };
                    let Some(left) = budget.checked_sub(value.len()) else { break 'run };
                    budget = left;
                    found.extend(ranks.get(&self.hash(value)).map(|rank| (*rank, start, end)));
                }
            }
        }
        found.sort_unstable();
        let mut kept = BTreeMap::new();
        for (_, start, end) in found {
            if kept.range(..end).next_back().is_none_or(|(_, last_end)| *last_end <= start) {
                kept.insert(start, end);
            }
        }
        kept.into_iter().map(|(start, end)| start..end).collect()
    }

    fn secrets_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = self.known_in(text);
        if self.remembered.is_full {
            for gap in gaps(&found, text.len()) {
                let parts = random::parts(&text[gap.clone()]).into_iter();
                let parts = parts.map(|part| gap.start + part.start..gap.start + part.end);
                found.extend(
                    parts.filter(|part| !text[..part.start].ends_with(REDACTED.as_bytes())),
                );
            }
            found.sort_unstable_by_key(|part| part.start);
        }
        found.retain(|part| !random::is_in_path_or_host(text, part));
        found
    }

    /// The parts of `text` that are to be hidden, in order and apart.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = self.secrets_in(text);
        if !self.spared.is_empty() {
            found.retain(|part| !self.spared.contains(&self.hash(&text[part.clone()])));
        }
        found
    }

    /// Leaves alone the values that stand unhidden in `unmatched`: the calls and commands that the engine may yet
    /// compare with what comes. They were recorded before those values were known, and hiding one on one side only
    /// would keep a call from matching its process.
    pub fn spare(&mut self, unmatched: impl FnOnce() -> Vec<String>) {
        if std::mem::take(&mut self.has_grown) || !self.spared.is_empty() {
            let mut spared = BTreeSet::new();
            for text in unmatched().iter().map(String::as_bytes) {
                spared.extend(self.secrets_in(text).into_iter().map(|part| self.hash(&text[part])));
            }
            self.spared = spared;
        }
    }
}

/// What lies around `parts`, which are in order, in a text of this length.
fn gaps(parts: &[Range<usize>], length: usize) -> Vec<Range<usize>> {
    let starts = [0].into_iter().chain(parts.iter().map(|part| part.end));
    let ends = parts.iter().map(|part| part.start).chain([length]);
    starts.zip(ends).map(|(start, end)| start..end).collect()
}

#[cfg(test)]
mod tests;
