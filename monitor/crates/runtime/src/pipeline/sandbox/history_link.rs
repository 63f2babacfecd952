//! Sends a sandbox's uses of shared state to the history, and fetches the suspicion that it inherits from them.

use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use rusqlite::Connection;
use sandwatch_core::{
    model::{Inheritance, Time, UsualHosts},
    shared_state::{Fact, KnownFiles, Ledger},
};
use sandwatch_history::store::{Store, habits, shared};
use serde::{Deserialize, Serialize};

use crate::pipeline::dataplane::Handle;

/// How long the end of a sandbox waits for the history.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How often an ended sandbox asks the history. Each round may find one more of its sessions suspect.
const MAX_LAST_ROUNDS: usize = 16;

/// Links for a sandbox to alert on, each with its key.
type Links = Vec<(i64, Option<Inheritance>)>;

/// A monitor's cache of the shared files that all monitors have recorded in its history.
#[derive(Default)]
pub struct SharedStateCache {
    reader: Option<Connection>,
    pub(super) known: KnownFiles,
    /// The key of the last file that came from the history.
    last_file: i64,
    latest_link: i64,
}

impl SharedStateCache {
    pub fn new(store: Option<&Store>) -> Self {
        let open = |store: &Store| {
            let reader = store.reader()?;
            // The next tick tries again.
            reader.busy_timeout(Duration::ZERO)?;
            anyhow::Ok(reader)
        };
        let reader = store.map(open).transpose().unwrap_or_else(|error| {
            tracing::warn!("shared state is not followed: {error:#}");
            None
        });
        let mut cache = Self { reader, ..Self::default() };
        cache.refresh();
        cache
    }

    pub fn refresh(&mut self) {
        let Some(reader) = &self.reader else { return };
        // The history has pruned many of the cached files by now, so read them afresh.
        if self.known.count() > 3 * shared::MAX_ROWS {
            (self.known, self.last_file) = Default::default();
        }
        let read = shared::files(reader, &mut self.last_file, |file| self.known.add(file));
        match read.and_then(|()| shared::latest(reader)) {
            Ok(latest) => self.latest_link = latest,
            Err(error) => tracing::debug!("can't read shared state: {error}"),
        }
    }
}

/// What a restart keeps of a [`HistoryLink`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// The key of the last link that has been considered.
    after: i64,
    has_facts: bool,
}

/// The history's answer to what an ended sandbox has inherited.
pub enum FinalAnswer {
    /// The engine must have these, and then the history is asked again.
    Inherited(Vec<Inheritance>),
    Awaited,
    Given,
}

pub struct HistoryLink {
    pub store: Option<Store>,
    cache: Handle<SharedStateCache>,
    sandbox_id: String,
    pub bookmark: Bookmark,
    /// Cloned by each job that is queued in the store, so its count shows whether one is pending.
    in_flight: Arc<()>,
    /// At the sandbox's end: the answer to come, and when that is overdue.
    awaited: Option<(Receiver<Links>, Time)>,
    last_rounds: usize,
}

impl HistoryLink {
    pub fn new(store: Option<Store>, cache: Handle<SharedStateCache>, sandbox_id: String) -> Self {
        let (bookmark, in_flight) = Default::default();
        Self { store, cache, sandbox_id, bookmark, in_flight, awaited: None, last_rounds: 0 }
    }

    /// What the history has found the sandbox to have read since the last call.
    pub fn inherited(&mut self) -> Vec<Inheritance> {
        let (after, latest) = (self.bookmark.after, self.cache.borrow().latest_link);
        let read = |reader| shared::news(reader, &self.sandbox_id, after).ok();
        let links = self.cache.borrow().reader.as_ref().filter(|_| after < latest).and_then(read);
        let Some(links) = links else { return Vec::new() };
        if links.len() < usize::from(shared::PAGE) {
            self.bookmark.after = latest;
        }
        self.consider(links)
    }

    /// None unless the project has had a session.
    pub fn usual_hosts(&self, project: &str) -> Option<UsualHosts> {
        let found = habits::usual_hosts(self.cache.borrow().reader.as_ref()?, project);
        found
            .inspect_err(|error| tracing::warn!("can't read the project's usual hosts: {error}"))
            .ok()
            .filter(|it| it.sessions > 0)
    }

    fn consider(&mut self, links: Links) -> Vec<Inheritance> {
        self.bookmark.after = self.bookmark.after.max(links.last().map_or(0, |(key, _)| *key));
        links.into_iter().filter_map(|(_, it)| it).collect()
    }

    /// While the history is behind, facts are best left in the ledger, where repeats fold.
    pub fn is_behind(&self) -> bool {
        Arc::strong_count(&self.in_flight) > 1
    }

    pub fn submit(&mut self, ledger: &mut Ledger) {
        let Some(store) = self.store.as_ref().filter(|_| ledger.has_facts()) else { return };
        self.bookmark.has_facts = true;
        let (facts, token, id) =
            (ledger.take(), Arc::clone(&self.in_flight), self.sandbox_id.clone());
        store.submit(move |db| {
            let added = shared::add(db, &id, &facts);
            drop(token);
            added
        });
    }

    /// Records the sandbox's end, and asks what it has inherited. Call it after the engine's last events: from that
    /// transaction on, other monitors alert in this sandbox's place. With no `max_wait`, it does not wait.
    pub fn final_answer(
        &mut self,
        ledger: &mut Ledger,
        now: Time,
        max_wait: Option<Duration>,
    ) -> FinalAnswer {
        let Some((answer, due)) = self.awaited.take().or_else(|| self.ask_last(ledger, now)) else {
            return FinalAnswer::Given;
        };
        match answer.recv_timeout(due.since(now).min(max_wait.unwrap_or_default())) {
            Ok(links) => {
                self.bookmark.has_facts = links.len() == usize::from(shared::PAGE);
                FinalAnswer::Inherited(self.consider(links))
            }
            Err(RecvTimeoutError::Timeout) if max_wait.is_none() && now < due => {
                self.awaited = Some((answer, due));
                FinalAnswer::Awaited
            }
            Err(_) => {
                let id = &self.sandbox_id;
                tracing::warn!(
                    "the history did not say in time whether the sandbox {id} read poisoned state"
                );
                FinalAnswer::Given
            }
        }
    }

    fn ask_last(&mut self, ledger: &mut Ledger, now: Time) -> Option<(Receiver<Links>, Time)> {
        let store = self.store.as_ref()?;
        ledger.close_calls(now);
        if !(ledger.has_facts() || self.bookmark.has_facts) || self.last_rounds == MAX_LAST_ROUNDS {
            return None;
        }
        self.last_rounds += 1;
        ledger.add(Fact::Ended);
        let (facts, id, after) = (ledger.take(), self.sandbox_id.clone(), self.bookmark.after);
        let (sender, answer) = mpsc::channel();
        store.submit(move |db| {
            shared::add(db, &id, &facts)?;
            let _ = sender.send(shared::news(db, &id, after)?);
            Ok(())
        });
        Some((answer, now + TIMEOUT))
    }
}
