//! The plugin's files in the runtime's folder of plugins.
//!
//! A runtime starts each file there with no arguments, and passes over folders. So the program is in a folder, and
//! beside that is a launcher of two lines: `#!` with that program, and the daemon's `state_dir`.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{CGROUP, COMMAND, INDEX, plugin::POLL_INTERVAL};
use crate::sandbox::hierarchy;

/// The node's root, as a container with the node's pids reaches it.
pub(super) const NODE: &str = "/proc/1/root";
/// Leaves room for the rest of a `#!` line, of which the kernel reads 255 bytes.
const MAX_FOLDER_BYTES: usize = 160;

/// Both paths are the node's.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    plugins: PathBuf,
    pub(super) state_dir: PathBuf,
}

pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

impl Installation {
    pub fn new(plugins: &Path, state_dir: &Path) -> Result<Self> {
        let is_plain = |it: &str| {
            it.starts_with('/') && it.len() <= MAX_FOLDER_BYTES && !it.contains(char::is_whitespace)
        };
        ensure!(
            plugins.to_str().is_some_and(is_plain),
            "the folder of NRI plugins must be a whole path of at most {MAX_FOLDER_BYTES} bytes, with no space"
        );
        Ok(Self { plugins: plugins.into(), state_dir: state_dir.into() })
    }

    pub(super) fn of_launcher(launcher: &Path) -> Result<Self> {
        let text = fs::read_to_string(launcher)
            .with_context(|| format!("can't read {}", launcher.display()))?;
        let found = launcher.parent().zip(text.lines().nth(1));
        let (plugins, state_dir) =
            found.context("that is not the launcher of sandwatch's NRI plugin")?;
        Self::new(plugins, state_dir.as_ref())
    }

    /// Each daemon of a node has its own.
    pub(super) fn name(&self) -> String {
        format!(
            "sandwatch-{}",
            &blake3::hash(self.state_dir.as_os_str().as_encoded_bytes()).to_hex()[..8]
        )
    }

    pub(super) fn launcher(&self) -> PathBuf {
        self.plugins.join(format!("{INDEX}-{}", self.name()))
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.plugins.join(self.name())
    }

    pub(super) fn program(&self) -> PathBuf {
        self.folder().join("sandwatch")
    }

    /// Only on the node itself.
    pub(super) fn exists(&self) -> bool {
        self.launcher().exists()
    }

    /// Replaces each file at once, also through a power cut: a runtime may not start with half a plugin.
    pub(super) fn write(&self, root: &Path, program: &Path) -> Result<()> {
        let folder = under(root, &self.folder());
        let put = |path: PathBuf, contents: &mut dyn Read| {
            let mut file = NamedTempFile::new_in(&folder)?;
            io::copy(contents, &mut file)?;
            file.as_file().set_permissions(Permissions::from_mode(0o700))?;
            file.as_file().sync_all()?;
            // A file can't be run while it is open for writing.
            file.into_temp_path().persist(under(root, &path))?;
            File::open(&folder)?.sync_all()
        };
        let launcher =
            format!("#!{} {COMMAND}\n{}\n", self.program().display(), self.state_dir.display());
        let write = || {
            DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
            put(self.program(), &mut File::open(program)?)?;
            put(self.launcher(), &mut launcher.as_bytes())
        };
        write().with_context(|| format!("can't write to the node's {}", self.plugins.display()))
    }

    /// The program stays for a moment, for the containers that have just been given the hook.
    pub fn remove(&self) -> Result<()> {
        let [launcher, folder] =
            [self.launcher(), self.folder()].map(|it| under(NODE.as_ref(), &it));
        let removed = fs::remove_file(launcher).inspect(|()| thread::sleep(6 * POLL_INTERVAL));
        if let Ok(hierarchy) = hierarchy::root() {
            // Another daemon's plugin, or a `run`, may still be in them.
            let cgroup = hierarchy.join(CGROUP);
            let _ =
                cgroup.ancestors().take_while(|it| *it != hierarchy).try_for_each(fs::remove_dir);
        }
        let is_failure = |it: &io::Error| it.kind() != ErrorKind::NotFound;
        let failure = removed
            .err()
            .filter(is_failure)
            .or_else(|| fs::remove_dir_all(folder).err().filter(is_failure));
        failure.map_or(Ok(()), Err).with_context(|| {
            format!("can't remove the NRI plugin from the node's {}", self.plugins.display())
        })
    }
}
