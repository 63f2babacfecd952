//! Keeps the NRI plugin on the node as `--nri-plugins` asks, and removes it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sandwatch_linux::nri::{Installation, Resident};
use sandwatch_runtime::state_file::StateFile;

pub fn folder(text: &str) -> Result<PathBuf> {
    Installation::new(text.as_ref(), "".as_ref()).map(|_| text.into())
}

pub struct Nri(Option<Resident>);

impl Nri {
    /// Removes a plugin that an earlier daemon put elsewhere.
    pub fn start(plugins: Option<&Path>, state_dir: &Path) -> Result<Self> {
        let wanted = plugins.map(|it| Installation::new(it, state_dir)).transpose()?;
        let file = StateFile::nri_plugin(state_dir);
        let earlier: Option<Installation> = file.read()?;
        if earlier != wanted {
            earlier.as_ref().map(Installation::remove).transpose()?;
            wanted.as_ref().map_or_else(|| file.remove(), |it| file.write(it))?;
        }
        Ok(Self(wanted.map(Resident::new)))
    }

    pub fn remove(state_dir: &Path) -> Result<()> {
        Self::start(None, state_dir).map(drop)
    }

    /// Gives a new reason why containers are not held.
    pub fn tend(&mut self) -> Option<&str> {
        self.0.as_mut()?.tend()
    }
}
