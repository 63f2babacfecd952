//! Paths inside a sandbox, and the files that they name.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use sandwatch_core::model::{file_view::FileView, text};

const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// A sandbox's files, for a decoder to keep.
pub type Files = Arc<dyn FileView + Send + Sync>;

/// An absolute path with the symlinks that exist resolved. The rest of it need not exist.
pub fn resolve(files: &dyn FileView, given: &Path) -> PathBuf {
    path(&files.resolve(&text(given)))
}

/// A harness's configuration file. It follows symlinks, so nothing of the text may be shown.
pub fn read_config(files: &dyn FileView, path: &Path) -> Option<String> {
    let content = String::from_utf8(files.read(&text(path), None, MAX_CONFIG_BYTES)?).ok()?;
    Some(content.trim_start_matches('\u{feff}').to_owned())
}

/// An absolute path without `.` and `..`, going by its text alone.
pub fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}

/// The inverse of [`text`].
pub fn path(text: &str) -> PathBuf {
    OsString::from_vec(text::to_bytes(text)).into()
}

/// A path as events spell it.
pub fn text(path: &Path) -> String {
    text::from_bytes(path.as_os_str().as_bytes())
}
