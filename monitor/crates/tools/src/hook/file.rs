//! Reading and replacing a file of the user's.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sandwatch_harness::hook::SettingsFiles;

const MAX_LINKS: usize = 40;
const MAX_SETTINGS_BYTES: u64 = 4 << 20;

/// The files that this process sees. A sandbox can write some of them, so one may be a pipe, or huge.
pub struct LocalFiles;

impl SettingsFiles for LocalFiles {
    fn text(&self, path: &Path) -> String {
        let mut text = String::new();
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let _ = file.and_then(|file| file.take(MAX_SETTINGS_BYTES).read_to_string(&mut text));
        text
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect()
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        path.canonicalize().unwrap_or_else(|_| path.into())
    }
}

/// A missing file reads as empty.
pub fn read(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        other => other.with_context(|| format!("can't read {}", path.display())),
    }
}

/// Replaces a file atomically, following symlinks. The file keeps its mode and owner.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    write(&behind_links(path), text).with_context(|| format!("can't write {}", path.display()))
}

/// Unlike `canonicalize`, this follows a link to a file that does not exist yet.
fn behind_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), next);
    chain.take(MAX_LINKS).last().unwrap_or_default()
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let old = fs::metadata(path).ok();
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let mut new = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
    if let Some(old) = old {
        fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
