//! What a keeper has on disk, so that another can finish its work if it is killed.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use crate::sandbox::entries;

const FORMAT: u32 = 1;
/// Root-only folders for journals. The second is used if the first is read-only, and is lost at a reboot.
const FOLDERS: [&str; 2] = ["/var/lib/sandwatch/runs", "/run/sandwatch/runs"];
const FILE: &str = "journal.json";

/// A keeper's saved state. Paths are as events spell them.
#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    format: u32,
    pub uid: u32,
    pub cgroup: Option<PathBuf>,
    pub project: Vec<String>,
    /// The git folders and `.git` files that have baselines, or need none.
    pub known: BTreeSet<String>,
    pub private_folders: BTreeSet<String>,
    pub baselines: Vec<Baseline>,
}

/// One run's folder. It is locked for as long as a keeper works on that run.
pub struct Slot {
    folder: PathBuf,
    _lock: File,
}

/// The folder of all runs' slots.
pub struct Slots(PathBuf);

impl Journal {
    pub fn new(uid: u32) -> Self {
        Self { format: FORMAT, uid, ..Self::default() }
    }

    /// For the time before the baselines are taken, when there is only cleaning up to do.
    pub fn for_cleanup(&self) -> Self {
        Self {
            private_folders: self.private_folders.clone(),
            baselines: self.baselines.iter().map(Baseline::for_cleanup).collect(),
            ..Self::new(self.uid)
        }
    }

    fn read(folder: &Path) -> Result<Self> {
        let journal: Self = serde_json::from_slice(&fs::read(folder.join(FILE))?)?;
        ensure!(journal.format == FORMAT, "it has format {}, of another release", journal.format);
        Ok(journal)
    }
}

impl Slots {
    pub fn open() -> Result<Self> {
        let is_usable = |folder: &&str| {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
                && rustix::fs::access(*folder, rustix::fs::Access::WRITE_OK).is_ok()
        };
        let folder = FOLDERS.into_iter().find(is_usable);
        Ok(Self(folder.with_context(|| format!("can't write in {}", FOLDERS[0]))?.into()))
    }

    /// Held while placeholders are made or removed, since runs in one project share them.
    pub fn lock(&self) -> Result<File> {
        let folder = File::open(&self.0)?;
        folder.lock()?;
        Ok(folder)
    }

    pub fn create(&self, run: &str) -> Result<Slot> {
        DirBuilder::new().mode(0o700).create(self.0.join(run))?;
        self.take(run, true).context("can't lock the journal")
    }

    /// Locks a run's slot. None if there is no such run, or if its keeper is alive and `waits` is false.
    pub fn take(&self, run: &str, waits: bool) -> Option<Slot> {
        let folder = self.0.join(run);
        let lock = File::open(&folder).ok()?;
        let is_locked = if waits { lock.lock().is_ok() } else { lock.try_lock().is_ok() };
        (is_locked && folder.exists()).then_some(Slot { folder, _lock: lock })
    }

    pub fn runs(&self) -> Vec<String> {
        entries(&self.0).flat_map(|it| it.file_name().into_string()).collect()
    }

    /// The placeholders that other runs rely on.
    pub fn placeholders_of_others(&self, own: &str) -> BTreeSet<PathBuf> {
        let others = self.runs().into_iter().filter(|it| it != own);
        let baselines =
            others.flat_map(|it| Journal::read(&self.0.join(it))).flat_map(|it| it.baselines);
        baselines.filter(|it| it.is_placeholder).map(|it| it.protected.path).collect()
    }
}

impl Slot {
    pub fn is_empty(&self) -> bool {
        !self.folder.join(FILE).exists()
    }

    pub fn read(&self) -> Result<(Journal, std::time::SystemTime)> {
        let failed = || format!("can't read the journal in {}", self.folder.display());
        Ok((Journal::read(&self.folder).with_context(failed)?, self.folder.metadata()?.modified()?))
    }

    pub fn write(&self, journal: &Journal) -> Result<()> {
        let next = self.folder.join("next");
        let content = serde_json::to_vec(journal)?;
        File::create(&next)
            .and_then(|mut file| file.write_all(&content).and_then(|()| file.sync_data()))
            .and_then(|()| fs::rename(next, self.folder.join(FILE)))
            .with_context(|| format!("can't write the journal in {}", self.folder.display()))
    }

    pub fn remove(&self) -> Result<()> {
        Ok(fs::remove_dir_all(&self.folder)?)
    }
}
