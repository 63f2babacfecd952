//! The store that a run writes to.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rustix::process::{Gid, Uid};
use sandwatch_core::model::history_files::SNAPSHOTS;
use sandwatch_history::store::Store;
use sandwatch_linux::sandbox::caller::Caller;

use super::warn;
use crate::cli::state_dir;

pub struct HistoryFolder {
    dir: Result<PathBuf>,
    is_chosen: bool,
    pub owner: (Uid, Gid),
}

impl HistoryFolder {
    pub fn new(chosen: Option<&Path>, caller: &Caller) -> Self {
        let default = || state_dir::default(&caller.account, &caller.env, &caller.env_owner);
        Self {
            dir: chosen.map_or_else(default, |dir| Ok(dir.to_owned())),
            is_chosen: chosen.is_some(),
            owner: (caller.account.uid, caller.account.gid),
        }
    }

    /// Makes the folder ahead of the store, which is left to explain a failure.
    pub fn make(&self) -> Option<PathBuf> {
        let dir = self.dir.as_ref().ok()?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir).ok()?;
        // The sandbox's view hides it, which takes something to mount on. A failure shows at the first snapshot.
        let _ = DirBuilder::new().mode(0o700).create(dir.join(SNAPSHOTS));
        std::path::absolute(dir).ok()
    }

    /// Opens the store, which starts a thread. A failure ends the run only if `--state-dir` chose the folder.
    pub fn open(self) -> Result<Option<Store>> {
        match self.dir.and_then(|dir| Store::join(&dir, Some(self.owner))) {
            Ok(store) => Ok(Some(store)),
            Err(error) if self.is_chosen => Err(error.context("--state-dir")),
            Err(error) => {
                warn(&format_args!(
                    "{error:#}; this run is not kept (--state-dir chooses another folder)"
                ));
                Ok(None)
            }
        }
    }
}
