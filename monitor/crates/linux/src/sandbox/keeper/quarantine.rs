//! Keeps the sandbox's version of each reverted file, for a person to review.

use std::{
    collections::HashMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::Result;
use sandwatch_core::model::history_files::QUARANTINE;

use crate::sandbox::{account::Account, ignoring, nofollow};

/// The extension of a file that could not be copied, and was only renamed.
pub const SUFFIX: &str = "quarantined";
/// Limits for one run, so that a sandbox can't fill the history's disk.
const MAX_FILES: usize = 1000;
const MAX_BYTES: usize = 256 << 20;

pub struct Quarantine {
    folder: PathBuf,
    owner: Account,
    kept: HashMap<(PathBuf, blake3::Hash), PathBuf>,
    bytes: usize,
}

impl Quarantine {
    pub fn new(history: &Path, run: &str, owner: &Account) -> Self {
        let folder = history.join(QUARANTINE).join(run);
        Self { folder, owner: owner.clone(), kept: HashMap::new(), bytes: 0 }
    }

    /// Keeps a copy that nothing will run, and gives its path. Must be called as root.
    pub fn keep(&mut self, path: &Path, content: &[u8]) -> Result<PathBuf> {
        let key = (path.to_owned(), blake3::hash(content));
        if let Some(copy) = self.kept.get(&key) {
            return Ok(copy.clone());
        }
        anyhow::ensure!(
            self.kept.len() < MAX_FILES && self.bytes + content.len() <= MAX_BYTES,
            "the quarantine is full"
        );
        let name = short_name(path);
        let copy = self.owner.on_files(|| {
            for folder in self.folder.parent().into_iter().chain([&*self.folder]) {
                ignoring(ErrorKind::AlreadyExists, nofollow::make_folder(folder, 0o700))?;
            }
            // The keeper of a killed run may have kept some.
            let copy =
                self.folder.join(format!("{}-{name}", nofollow::list(&self.folder)?.len() + 1));
            nofollow::create(&copy, content, 0o600)?;
            Ok(copy)
        })?;
        self.bytes += content.len();
        self.kept.insert(key, copy.clone());
        Ok(copy)
    }
}

/// A file's name, cut so that there is room to add to it.
pub fn short_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name[..name.floor_char_boundary(100)].into()
}
