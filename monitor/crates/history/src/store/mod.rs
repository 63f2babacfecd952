//! The history: one SQLite database in a private folder, which several monitors may share.

mod archive;
pub(crate) mod database;
pub mod deliveries;
mod events;
mod filter;
pub(crate) mod folder;
pub mod habits;
mod prune;
mod queue;
mod recovery;
mod reserve;
mod rows;
mod schema;
mod series;
pub mod shared;
pub(crate) mod sql;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow, bail};
use rusqlite::{Connection, Transaction};
use rustix::process::{Gid, Uid};
use sandwatch_core::{
    config::Retention,
    model::{Output, SandboxInfo, StoreHealth},
};

pub use self::{
    archive::{Archive, Session, StoredAlert},
    filter::{Filter, calls_of},
    rows::now,
};
use self::{queue::Queue, writer::Writer};

/// A handle on the writing thread. No method waits for the disk unless it says so.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

struct Handle {
    dir: PathBuf,
    owner: Option<(Uid, Gid)>,
    queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

impl Store {
    /// Creates the store if it is missing, and replaces it if it is damaged.
    /// With an `owner`, every file is opened with that user's rights.
    pub fn open(dir: &Path, owner: Option<(Uid, Gid)>, retention: Retention) -> Result<Self> {
        Self::start(dir, owner, Some(retention))
    }

    /// Like [`Self::open`], but leaves the retention as it was last set.
    pub fn join(dir: &Path, owner: Option<(Uid, Gid)>) -> Result<Self> {
        Self::start(dir, owner, None)
    }

    fn start(dir: &Path, owner: Option<(Uid, Gid)>, retention: Option<Retention>) -> Result<Self> {
        let failed = || format!("can't keep history in {}", dir.display());
        let dir = std::path::absolute(dir).with_context(failed)?;
        let queue = Arc::new(Queue::default());
        queue.state().urgent.retention = retention;
        let (opened, outcome) = mpsc::channel();
        let (its_dir, its_queue) = (dir.clone(), Arc::clone(&queue));
        let work = move || match Writer::open(&its_dir, owner, its_queue) {
            Ok(writer) => {
                let _ = opened.send(Ok(()));
                writer.run();
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        let thread = thread::Builder::new().name("store".into()).spawn(work)?;
        outcome.recv()?.with_context(failed)?;
        Ok(Self(Arc::new(Handle { dir, owner, queue, thread: Some(thread) })))
    }

    /// The folder, as an absolute path.
    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    pub fn write(&self, sandbox: &SandboxInfo, output: Output) {
        self.0.queue.change(|state| state.write(sandbox, output));
    }

    /// Saves a sandbox's checkpoint, no earlier than the alerts and calls written before it. `None` deletes it.
    pub fn checkpoint(&self, sandbox_id: &str, saved: Option<Vec<u8>>) {
        self.0.queue.change(|state| state.checkpoint(sandbox_id, saved));
    }

    /// Every sandbox's id and checkpoint. Blocks. If reading them shows that the database is damaged, it is replaced.
    pub fn checkpoints(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let select = |db: &Connection| {
            sql::tuples(db, "SELECT sandbox, state FROM checkpoints ORDER BY 1", [])
        };
        let read = || {
            self.0.queue.flush();
            select(&self.reader()?).context("can't read the checkpoints")
        };
        read().or_else(|_| {
            // Only the writer can replace the database, so let it meet the same error.
            self.submit(move |db| select(db).map(drop));
            read()
        })
    }

    /// Says why the database was replaced, once each time. Connections from [`Self::reader`] still show the old one.
    pub fn take_replacement(&self) -> Option<String> {
        self.0.queue.state().replacement_for_loop.take()
    }

    /// Runs `job` promptly, once the alerts written before it are stored. A job that fails is rolled back.
    pub fn submit(&self, job: impl FnOnce(&Transaction) -> rusqlite::Result<()> + Send + 'static) {
        // A refused job is dropped outside the lock, since it may hold a handle on the store.
        let _refused = self.0.queue.change(|state| state.job(Box::new(job)));
    }

    /// A read-only connection. Blocks.
    pub fn reader(&self) -> Result<Connection> {
        let open = || {
            folder::act_as(self.0.owner)?;
            database::open_to_read(&self.0.dir)
        };
        thread::scope(|scope| scope.spawn(open).join())
            .map_err(|_| anyhow!("opening the history panicked"))?
    }

    pub fn set_retention(&self, retention: Retention) {
        self.0.queue.change(|state| state.urgent.retention = Some(retention));
    }

    pub fn health(&self) -> StoreHealth {
        self.0.queue.state().health.clone()
    }

    /// Blocks until everything is committed or has failed. An error says what was lost since the last call.
    pub fn finish(&self) -> Result<()> {
        let is_flushed = self.0.queue.flush();
        let mut state = self.0.queue.state();
        let (count, why) = state.take_losses();
        if let Some(replacement) = state.replacement_for_finish.take() {
            bail!("{replacement}");
        }
        let lacking = match (count, is_flushed) {
            (0, true) => return Ok(()),
            (0, false) => "its last".into(),
            (_, true) => count.to_string(),
            (_, false) => format!("over {count}"),
        };
        bail!("the history in {} lacks {lacking} records: {why}", self.0.dir.display())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.queue.change(|state| state.is_closing = true);
        // If a job held the last handle, this is the writer's own thread, which can't join itself.
        if let Some(writer) = self.thread.take_if(|it| it.thread().id() != thread::current().id()) {
            let _ = writer.join();
        }
    }
}
