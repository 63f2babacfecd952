//! Reads a config and the files that it names, from the disk or from the copies of the last good ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use sandwatch_core::config::{self, Config, Include};
use sandwatch_runtime::{policy_file::open_regular, state_file::StateFile};

/// Tells when a file has changed, or a symlink on the way to it.
pub type FileVersion = Option<(u64, u64, u64, i64, i64)>;

pub fn version(path: &Path) -> FileVersion {
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

#[derive(Default)]
pub struct Reader {
    /// The disk is not read, but only `contents`.
    is_copy: bool,
    /// The config's own file, by its whole path.
    file: PathBuf,
    /// Each file that has been read, by its whole path.
    contents: BTreeMap<PathBuf, Vec<u8>>,
    /// The files and folders that have been opened, with their versions from just before.
    pub opened: Vec<(PathBuf, FileVersion)>,
}

/// Reads at most one byte more than a config may have, so that an oversized one is noticed.
fn config_bytes(file: io::Result<File>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file?.take(config::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

impl Reader {
    /// Gives the files as they were when [`Self::save`] was last called. None if it never was.
    pub fn last_good(state_dir: &Path) -> Option<Self> {
        let saved = StateFile::last_good_config(state_dir).read();
        let (file, contents) = saved.inspect_err(|error| tracing::warn!("{error:#}")).ok()??;
        Some(Self { is_copy: true, file, contents, opened: Vec::new() })
    }

    pub fn last_good_config(state_dir: &Path) -> Option<Config> {
        let mut reader = Self::last_good(state_dir)?;
        reader.config(&reader.file.clone()).ok()
    }

    pub fn save(&self, state_dir: &Path) {
        if let Err(error) =
            StateFile::last_good_config(state_dir).write(&(&self.file, &self.contents))
        {
            tracing::warn!("a restart can't fall back on this config: {error:#}");
        }
    }

    /// Has a change of this file cause a reload.
    pub fn watch(&mut self, path: &Path) {
        self.opened.push((path.to_owned(), version(path)));
    }

    pub fn bytes(
        &mut self,
        path: &Path,
        read: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<Vec<u8>> {
        let whole = path::absolute(path)?;
        if !self.is_copy && !self.contents.contains_key(&whole) {
            self.watch(path);
            self.contents.insert(whole.clone(), read()?);
        }
        self.contents.get(&whole).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// A config with its fragments.
    pub fn config(&mut self, path: &Path) -> Result<Config> {
        let bytes = self.bytes(path, || config_bytes(File::open(path)));
        let bytes = bytes.with_context(|| format!("can't read the config {}", path.display()))?;
        let whole = path::absolute(path)?;
        let mut config = config::parse(&whole, &config::decode(path, &bytes)?)?;
        self.file.clone_from(&whole);
        let mut texts = Vec::new();
        let mut added = BTreeSet::from([whole]);
        for include in config.includes.clone() {
            for file in self.fragments(&include)? {
                if !added.insert(file.clone()) {
                    continue;
                }
                let bytes = self.bytes(&file, || config_bytes(open_regular(&file)));
                let bytes =
                    bytes.with_context(|| format!("can't read the fragment {}", file.display()))?;
                texts.push((file.clone(), config::decode(&file, &bytes)?.into_owned()));
            }
        }
        config.add_fragments(&texts)?;
        Ok(config)
    }

    /// In the order of their names.
    fn fragments(&mut self, include: &Include) -> Result<Vec<PathBuf>> {
        let folder = &include.folder;
        let mut files = match include.file() {
            Some(file) => return Ok(vec![file]),
            None if self.is_copy => {
                self.contents.keys().filter(|it| it.parent() == Some(folder)).cloned().collect()
            }
            None => {
                self.watch(folder);
                let list = || {
                    fs::read_dir(folder)?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()
                };
                list().with_context(|| {
                    format!("can't list {}, which `include` names", folder.display())
                })?
            }
        };
        files.retain(|it| {
            it.file_name().is_some_and(|name| include.matches(&name.to_string_lossy()))
        });
        files.sort();
        Ok(files)
    }
}

/// Reads only `state_dir`, so that a mistake elsewhere in the config hides neither the last good one nor what to
/// release.
pub fn state_dir(path: &Path) -> Result<PathBuf> {
    let bytes = config_bytes(File::open(path));
    let bytes = bytes.with_context(|| format!("can't read the config {}", path.display()))?;
    let (whole, text) = (path::absolute(path)?, config::decode(path, &bytes)?);
    // The other lines stay as empty ones, so that an error has the right number.
    let is_it =
        |line: &&str| line.trim_start_matches([' ', '\t', '"', '\'']).starts_with("state_dir");
    let alone = || text.lines().map(|line| Some(line).filter(is_it).unwrap_or_default());
    let config = config::parse(&whole, &text).or_else(|_| {
        config::parse(&whole, &alone().chain(["version = 1"]).collect::<Vec<_>>().join("\n"))
    });
    Ok(config?.state_dir)
}
