//! Shared state: what a sandbox does to it goes to the history, and what the history makes of that goes to the engine.

mod files;
mod ledger;
mod sight;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use rusqlite::Connection;
use sandwatch_core::model::{Inheritance, Input, SharedFile, Time};
use sandwatch_history::store::{
    Store,
    shared::{self, Fact},
};
use sandwatch_linux::sensor::{Reading, Subject};
use serde::{Deserialize, Serialize};

pub use self::ledger::Ledger;
use self::sight::{Look, Sight};
use super::{watch::Edges, watched::Watched};

/// How long the end of a sandbox waits for the history.
const PATIENCE: Duration = Duration::from_secs(10);
/// How much of that a daemon may stand still, if it must. It has others to serve.
const DAEMON_PAUSE: Duration = Duration::from_secs(1);
/// Each may find one more session suspect for what it read.
const MOST_LAST_ROUNDS: usize = 16;

/// Links for a sandbox to alert on, each with its key.
type News = Vec<(i64, Option<Inheritance>)>;

/// The shared files that any sandbox of the node has written, by inode.
#[derive(Default)]
struct Known {
    files: HashMap<u64, Vec<SharedFile>>,
    count: i64,
    /// The key of the last one that came from the history.
    after: i64,
}

impl Known {
    fn has_inode(&self, inode: u64) -> bool {
        self.files.contains_key(&inode)
    }

    fn has(&self, file: SharedFile) -> bool {
        self.files.get(&file.inode).is_some_and(|all| all.contains(&file))
    }

    fn add(&mut self, file: SharedFile) {
        if !self.has(file) {
            self.files.entry(file.inode).or_default().push(file);
            self.count += 1;
        }
    }
}

/// A monitor's view of what all who use its history have noted.
#[derive(Default)]
pub struct Commons {
    reader: Option<Connection>,
    known: Known,
    latest_link: i64,
}

impl Commons {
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
        let mut commons = Self { reader, ..Self::default() };
        commons.refresh();
        commons
    }

    pub fn refresh(&mut self) {
        let Some(reader) = &self.reader else { return };
        // The history has dropped many of them by now.
        if self.known.count > 3 * shared::MOST_ROWS {
            self.known = Known::default();
        }
        let mut after = self.known.after;
        let read = shared::files(reader, &mut after, |file| self.known.add(file));
        self.known.after = after;
        match read.and_then(|()| shared::latest(reader)) {
            Ok(latest) => self.latest_link = latest,
            Err(error) => tracing::debug!("can't read shared state: {error}"),
        }
    }
}

/// One sandbox's part.
#[derive(Default)]
pub struct Sharing {
    sight: Sight,
    /// A job holds a copy until it has run.
    in_flight: Arc<()>,
    /// At its end: the answer to come, and when that is overdue.
    awaited: Option<(Receiver<News>, Time)>,
    last_rounds: usize,
}

/// What a restart keeps of it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// The key of the last link that has been considered.
    after: i64,
    has_facts: bool,
}

impl Watched {
    /// For when a policy has been fed.
    pub(super) fn survey_shared(&mut self) {
        let engine = &self.flow.engine;
        if let Some(folders) = &engine.sandbox().folders {
            self.sharing.sight.survey(engine.policy().shared(), folders);
        }
    }

    pub(super) fn look_for_shared(
        &mut self,
        edges: &mut Edges,
        subject: Subject,
        reading: &Reading,
    ) {
        let Some(ledger) = &mut self.flow.ledger else { return };
        let mut look = Look {
            sight: &mut self.sharing.sight,
            ledger,
            known: &mut edges.commons.known,
            shared: self.flow.engine.policy().shared(),
            calls: &self.calls,
            pid: subject.0.pid,
            process: subject.process(),
            time: subject.time(&edges.clock),
        };
        look.at(reading);
    }

    pub(super) fn tend_shared(&mut self, edges: &mut Edges) {
        self.sharing.sight.age += 1;
        let (after, latest) = (self.notes.shared.after, edges.commons.latest_link);
        if let Some(reader) = edges.commons.reader.as_ref().filter(|_| after < latest)
            && let Ok(news) = shared::news(reader, &self.info().id, after)
        {
            if news.len() < usize::from(shared::PAGE) {
                self.notes.shared.after = latest;
            }
            self.inherit(edges, news);
        }
        // While the history is behind, repeats fold here.
        if Arc::strong_count(&self.sharing.in_flight) == 1 {
            self.submit_shared(edges);
        }
    }

    pub(super) fn submit_shared(&mut self, edges: &Edges) {
        let (Some(ledger), Some(store)) = (&mut self.flow.ledger, &edges.out.store) else { return };
        self.intake.lost += std::mem::take(&mut ledger.lost);
        if ledger.has_facts() {
            self.notes.shared.has_facts = true;
            let (facts, token) = (ledger.take(), Arc::clone(&self.sharing.in_flight));
            let id = self.info().id.clone();
            store.submit(move |db| {
                let added = shared::add(db, &id, &facts);
                drop(token);
                added
            });
        }
    }

    fn inherit(&mut self, edges: &mut Edges, news: News) {
        let last = news.last().map_or(0, |(key, _)| *key);
        self.notes.shared.after = self.notes.shared.after.max(last);
        let all: Vec<_> = news.into_iter().filter_map(|(_, it)| it).collect();
        for of_one in all.chunk_by(|one, other| one.reader == other.reader) {
            self.set_reader(of_one.first().map(|it| it.reader));
            self.feed(edges, [Input::Inherited(of_one.to_vec())]);
        }
        self.set_reader(None);
    }

    fn set_reader(&mut self, reader: Option<i64>) {
        if let Some(ledger) = &mut self.flow.ledger {
            ledger.reader = reader;
        }
    }

    /// The engine's last events are out. From the transaction that says so, others alert in this sandbox's place.
    /// False if the history has yet to answer, and this must be called again.
    pub(super) fn end_shared(&mut self, edges: &mut Edges, may_wait: bool) -> bool {
        while let Some((answer, due)) = self.sharing.awaited.take().or_else(|| self.ask_last(edges))
        {
            let left = due.since(edges.clock.now());
            let wait = match (may_wait, self.info().is_hosted) {
                (false, _) => Duration::ZERO,
                (true, true) => left.min(DAEMON_PAUSE),
                (true, false) => left,
            };
            match answer.recv_timeout(wait) {
                Ok(news) => {
                    self.notes.shared.has_facts = news.len() == usize::from(shared::PAGE);
                    self.inherit(edges, news);
                }
                Err(RecvTimeoutError::Timeout) if !may_wait && !left.is_zero() => {
                    self.sharing.awaited = Some((answer, due));
                    return false;
                }
                Err(_) => {
                    tracing::warn!(
                        "the history did not say in time whether {:?} read poisoned state",
                        self.info().name
                    );
                    break;
                }
            }
        }
        true
    }

    fn ask_last(&mut self, edges: &Edges) -> Option<(Receiver<News>, Time)> {
        let (ledger, store) = self.flow.ledger.as_mut().zip(edges.out.store.as_ref())?;
        ledger.close_calls(edges.clock.now());
        if !(ledger.has_facts() || self.notes.shared.has_facts)
            || self.sharing.last_rounds == MOST_LAST_ROUNDS
        {
            return None;
        }
        self.sharing.last_rounds += 1;
        ledger.add(Fact::Ended);
        let (facts, id, after) = (ledger.take(), self.info().id.clone(), self.notes.shared.after);
        let (sender, answer) = mpsc::channel();
        store.submit(move |db| {
            shared::add(db, &id, &facts)?;
            let _ = sender.send(shared::news(db, &id, after)?);
            Ok(())
        });
        Some((answer, edges.clock.now() + PATIENCE))
    }
}
