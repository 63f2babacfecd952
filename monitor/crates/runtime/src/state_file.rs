//! The small files that a daemon keeps in its `state_dir`, beside the history. Each is versioned JSON.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    body: T,
}

pub struct StateFile(PathBuf);

impl StateFile {
    /// The config that was last in force.
    pub fn last_good_config(state_dir: &Path) -> Self {
        Self(state_dir.join("last-good-config.json"))
    }

    /// The containers, pods and services that are isolated or frozen.
    pub fn stops(state_dir: &Path) -> Self {
        Self(state_dir.join("stops.json"))
    }

    /// Where on the node the NRI plugin is.
    pub fn nri_plugin(state_dir: &Path) -> Self {
        Self(state_dir.join("nri-plugin.json"))
    }

    /// None if there is no such file.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let read = || {
            let bytes = match fs::read(&self.0) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                other => other?,
            };
            let Versioned { version, body } = serde_json::from_slice(&bytes)?;
            ensure!(version == VERSION, "it has version {version}, and not {VERSION}");
            Ok(Some(serde_json::from_value(body)?))
        };
        read().with_context(|| format!("can't read {}", self.0.display()))
    }

    /// Replaces it at once, also through a power cut. Only its owner can read it.
    pub fn write(&self, body: &impl Serialize) -> Result<()> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(self.0.parent().unwrap_or(&self.0))?;
            file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, body })?)?;
            file.as_file().sync_data()?;
            anyhow::Ok(file.persist(&self.0)?)
        };
        write().map(drop).with_context(|| format!("can't write {}", self.0.display()))
    }

    pub fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.with_context(|| format!("can't remove {}", self.0.display())),
        }
    }
}
