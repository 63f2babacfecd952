//! The alerts that wait to be sent to one URL, and their order.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use itertools::Itertools;
use prometheus::IntCounter;
use sandwatch_core::model::Time;
use sandwatch_history::store::deliveries::{Delivery, Journal};

use super::kinds::Format;

pub const MAX_ALERTS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;
pub const REMIND_EVERY: Duration = Duration::from_mins(1);
/// How long a refused alert is retried, so that someone has time to fix a token or a URL.
pub const REFUSED_FOR: Duration = Duration::from_hours(24);

pub struct Counters {
    pub ok: IntCounter,
    pub error: IntCounter,
    pub dropped: IntCounter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    /// The receiver is unreachable or busy, which has nothing to do with this alert.
    Unavailable,
    /// The receiver failed, perhaps on this alert alone.
    Failed,
    /// The fault may be in the alert, or in a token or a URL.
    Refused,
    /// The receiver will never take this request.
    Invalid,
}

struct Entry {
    delivery: Delivery,
    order: u64,
    /// A rejected alert is retried after the others, in a request of its own.
    rejections: u32,
    first_refused: Option<Time>,
    last_sent: Option<Time>,
}

impl Entry {
    fn is_waiting(&self) -> bool {
        self.delivery.fires_until.is_none()
    }

    fn is_due(&self, now: Time) -> bool {
        // The clock may have been set back.
        self.last_sent.is_none_or(|sent| now < sent || now >= sent + REMIND_EVERY)
    }
}

pub struct Queue {
    entries: HashMap<Arc<str>, Entry>,
    bytes: usize,
    added: u64,
    journal: Journal,
    counters: Counters,
}

impl Queue {
    /// `backlog` is in the journal already.
    pub fn new(journal: Journal, counters: Counters, backlog: Vec<Delivery>) -> Self {
        let mut queue = Self { entries: HashMap::new(), bytes: 0, added: 0, journal, counters };
        for delivery in backlog {
            queue.insert(delivery);
        }
        queue
    }

    pub fn add(&mut self, delivery: Delivery) {
        if !self.entries.contains_key(&delivery.key) {
            self.journal.put(delivery.clone());
            self.insert(delivery);
        }
    }

    /// Updates a queued alert with its repeat. An alert that has left the queue is sent again only to a receiver in
    /// which it has stopped firing.
    pub fn repeat(&mut self, repeat: Delivery, format: &Format) {
        if let Some(Entry { delivery, .. }) = self.entries.get_mut(&repeat.key) {
            self.bytes = self.bytes - delivery.alert.len() + repeat.alert.len();
            delivery.alert = repeat.alert;
            if let (Some(until), Some(span)) = (&mut delivery.fires_until, format.fires_for) {
                *until = repeat.queued + span;
            }
            self.journal.put(delivery.clone());
            self.trim();
        } else if format.fires_for.is_some() {
            self.add(repeat);
        }
    }

    fn insert(&mut self, delivery: Delivery) {
        self.added += 1;
        self.bytes += delivery.alert.len();
        let (key, order) = (delivery.key.clone(), self.added);
        let entry = Entry { delivery, order, rejections: 0, first_refused: None, last_sent: None };
        self.entries.insert(key, entry);
        self.trim();
    }

    fn trim(&mut self) {
        while self.entries.len() > MAX_ALERTS || self.bytes > MAX_BYTES {
            let worth = |entry: &&Entry| (entry.is_waiting(), entry.delivery.severity, entry.order);
            let Some(least) = self.entries.values().min_by_key(worth) else { return };
            self.give_up(&least.delivery.key.clone());
        }
    }

    pub fn give_up(&mut self, key: &str) {
        if self.remove(key).is_some_and(|entry| entry.is_waiting()) {
            self.counters.dropped.inc();
        }
    }

    /// For alerts that a receiver has accepted, and says that it did not keep.
    pub fn count_dropped(&self, count: u64) {
        self.counters.dropped.inc_by(count);
    }

    fn remove(&mut self, key: &str) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        self.bytes -= entry.delivery.alert.len();
        self.journal.remove(entry.delivery.key.clone());
        Some(entry)
    }

    /// Forgets the alerts that have stopped firing, and repairs the journal.
    pub fn expire(&mut self, format: &Format, now: Time) {
        let is_over = |until| format.fires_for.is_none() || until <= now;
        let over = self.entries.values().filter(|it| it.delivery.fires_until.is_some_and(is_over));
        for key in over.map(|entry| entry.delivery.key.clone()).collect::<Vec<_>>() {
            self.remove(&key);
        }
        self.repair_journal(false);
    }

    pub fn repair_journal(&mut self, is_last_chance: bool) {
        if self.journal.needs_repair(is_last_chance) {
            self.journal.rewrite(self.all());
        }
    }

    /// The deliveries for the next request. They stay queued until [`Self::settle`] removes them.
    pub fn next(&self, format: &Format, now: Time) -> Vec<Delivery> {
        let rank = |entry: &&Entry| {
            (entry.rejections, !entry.is_waiting(), Reverse(entry.delivery.severity), entry.order)
        };
        let due = self.entries.values().filter(|entry| entry.is_due(now));
        let due = due.k_smallest_by_key(format.batch, rank).collect_vec();
        let together = due.iter().take_while(|entry| entry.rejections == 0).count();
        due.iter().take(together.max(1)).map(|entry| entry.delivery.clone()).collect()
    }

    /// Records a request's outcome, and returns whether an alert was dropped for good.
    pub fn settle(
        &mut self,
        sent: &[Delivery],
        outcome: Outcome,
        format: &Format,
        now: Time,
    ) -> bool {
        if outcome != Outcome::Accepted {
            self.counters.error.inc();
        }
        let mut gave_up = false;
        for Delivery { key, .. } in sent {
            let Some(entry) = self.entries.get_mut(key) else { continue };
            let is_hopeless = match outcome {
                Outcome::Accepted => {
                    self.accept(key, format, now);
                    continue;
                }
                Outcome::Unavailable => continue,
                Outcome::Failed => false,
                Outcome::Refused => now >= *entry.first_refused.get_or_insert(now) + REFUSED_FOR,
                Outcome::Invalid => sent.len() == 1,
            };
            entry.rejections = entry.rejections.saturating_add(1);
            if is_hopeless {
                self.give_up(key);
                gave_up = true;
            }
        }
        gave_up
    }

    fn accept(&mut self, key: &str, format: &Format, now: Time) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        (entry.rejections, entry.first_refused, entry.last_sent) = (0, None, Some(now));
        if !entry.is_waiting() {
            return;
        }
        self.counters.ok.inc();
        if let Some(span) = format.fires_for {
            entry.delivery.fires_until = Some(now + span);
            self.journal.put(entry.delivery.clone());
        } else {
            self.remove(key);
        }
    }

    /// When each alert that has yet to be delivered was queued.
    pub fn waiting(&self) -> impl Iterator<Item = Time> {
        self.entries.values().filter(|entry| entry.is_waiting()).map(|entry| entry.delivery.queued)
    }

    pub fn all(&self) -> Vec<Delivery> {
        let entries = self.entries.values().sorted_by_key(|entry| entry.order);
        entries.map(|entry| entry.delivery.clone()).collect()
    }

    pub fn name(&self) -> String {
        let id = &self.journal.id;
        format!("sink {}, URL {}", id.sink, id.position + 1)
    }
}
