//! The remembered calls, filed so that a search leaves out those of other times.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{BACKGROUND_START, CLOCK_SLACK, CallCell, Known};
use crate::model::{CallId, Time};

/// An ended call stays this long for events that are still on their way.
const KEEP: Duration = Duration::from_secs(30);
/// Past this many calls, the oldest are forgotten, though their processes keep them.
pub const MAX_CALLS: usize = 4096;
/// Nor may their commands and paths take more than this.
const MAX_BYTES: usize = 16 << 20;

/// Where a search looks. That must take in every call that can pass its test.
#[derive(Clone, Copy)]
pub enum Among<'a> {
    /// Those to which a source has given this id.
    Named(&'a CallId),
    /// Those whose [`Known::span`] meets the time from the first to the second.
    During(Time, Time),
    /// Those whose span reaches this time or a later one.
    Since(Time),
    /// The same, and those that are [`Known::is_lasting`].
    Lasting(Time),
}

impl Among<'_> {
    pub fn at(time: Time) -> Self {
        Self::During(time, time)
    }
}

impl Known {
    /// From when it was asked for until when its command may start, at the widest.
    fn span(&self) -> (Time, Time) {
        let slack = if self.background { BACKGROUND_START } else { Duration::ZERO };
        let end = self.ended.map_or(Time(i64::MAX), |ended| ended.max(self.asked) + slack);
        (self.asked - CLOCK_SLACK, end + CLOCK_SLACK)
    }

    /// Whether it may matter however long ago it ended.
    fn is_lasting(&self) -> bool {
        self.background || self.denied || self.is_barred()
    }

    fn ids(&self) -> impl Iterator<Item = &CallId> {
        let others = self.sources.iter().map(|(_, id)| id).filter(|id| **id != self.id);
        std::iter::once(&self.id).chain(others)
    }

    /// The longest span of its shelf, and its place there.
    fn place(&self) -> (u64, (Time, u64)) {
        let (start, end) = self.span();
        (u64::MAX >> (end.0.abs_diff(start.0) | 1).leading_zeros(), (end, self.number))
    }
}

/// Calls whose spans are about as long, by the span's end and the call's number. So those that meet a given time lie
/// together, between that time and the longest span after it.
type Shelf = BTreeMap<(Time, u64), CallCell>;

/// The indexes hold the calls' numbers.
#[derive(Clone, Default)]
pub struct Book {
    calls: BTreeMap<u64, CallCell>,
    by_id: BTreeSet<(CallId, u64)>,
    /// By the longest span that each may hold, in microseconds.
    shelves: BTreeMap<u64, Shelf>,
    lasting: BTreeSet<u64>,
    ended: BTreeSet<u64>,
    by_end: BTreeSet<(Time, u64)>,
    bytes: usize,
}

impl Book {
    pub fn insert(&mut self, shared: CallCell) {
        let call = shared.borrow();
        let number = call.number;
        // A damaged checkpoint may give a number twice.
        self.remove(number);
        self.by_id.extend(call.ids().map(|id| (id.clone(), number)));
        let (longest, place) = call.place();
        self.shelves.entry(longest).or_default().insert(place, shared.clone());
        self.lasting.extend(call.is_lasting().then_some(number));
        self.by_end.extend(call.ended.map(|ended| (ended, number)));
        self.ended.extend(call.ended.map(|_| number));
        self.bytes = self.bytes.saturating_add(call.bytes);
        drop(call);
        self.calls.insert(number, shared);
    }

    fn remove(&mut self, number: u64) {
        let Some(shared) = self.calls.remove(&number) else { return };
        let call = shared.borrow();
        for id in call.ids() {
            self.by_id.remove(&(id.clone(), number));
        }
        let (longest, place) = call.place();
        self.shelves.entry(longest).or_default().remove(&place);
        self.lasting.remove(&number);
        if let Some(ended) = call.ended {
            self.by_end.remove(&(ended, number));
            self.ended.remove(&number);
        }
        self.bytes = self.bytes.saturating_sub(call.bytes);
    }

    /// The only way to change what a remembered call is filed by: its ids, its times, its size, and whether it lasts.
    pub fn change<T>(&mut self, call: &CallCell, change: impl FnOnce(&mut Known) -> T) -> T {
        self.remove(call.borrow().number);
        let result = change(&mut call.borrow_mut());
        self.insert(call.clone());
        result
    }

    /// Makes room for one more.
    pub fn forget_old(&mut self, now: Time) {
        while let Some(&(ended, number)) = self.by_end.first()
            && ended + KEEP <= now
        {
            self.remove(number);
        }
        while (self.calls.len() >= MAX_CALLS || self.bytes > MAX_BYTES)
            && let Some(&oldest) = self.ended.first().or_else(|| self.calls.keys().next())
        {
            self.remove(oldest);
        }
    }

    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = &CallCell> {
        self.calls.values()
    }

    /// Oldest first.
    pub fn named(&self, id: &CallId) -> impl DoubleEndedIterator<Item = &CallCell> {
        let numbers = self.by_id.range((id.clone(), 0)..=(id.clone(), u64::MAX));
        numbers.map(|(_, number)| &self.calls[number])
    }

    /// It may give some that begin after `to` as well.
    fn during(&self, from: Time, to: Time) -> impl Iterator<Item = &CallCell> {
        self.shelves.iter().flat_map(move |(longest, shelf)| {
            let last = Time(to.0.saturating_add_unsigned(*longest)).max(from);
            shelf.range((from, 0)..=(last, u64::MAX)).map(|(_, call)| call)
        })
    }

    /// Oldest first.
    pub fn select(&self, among: Among, test: impl Fn(&Known) -> bool) -> Vec<CallCell> {
        let passes = |call: &&CallCell| test(&call.borrow());
        let since = |time| self.during(time, Time(i64::MAX));
        let mut found: Vec<_> = match among {
            Among::Named(id) => self.named(id).filter(passes).cloned().collect(),
            Among::During(from, to) => self.during(from, to).filter(passes).cloned().collect(),
            Among::Since(time) => since(time).filter(passes).cloned().collect(),
            Among::Lasting(time) => {
                let lasting = self.lasting.iter().map(|number| &self.calls[number]);
                since(time).chain(lasting).filter(passes).cloned().collect()
            }
        };
        found.sort_unstable_by_key(|call| call.borrow().number);
        found.dedup_by_key(|call| call.borrow().number);
        found
    }
}

impl Serialize for Book {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.all())
    }
}

impl<'de> Deserialize<'de> for Book {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut book = Self::default();
        for call in Vec::<CallCell>::deserialize(deserializer)? {
            call.borrow_mut().analyse();
            book.insert(call);
        }
        Ok(book)
    }
}
