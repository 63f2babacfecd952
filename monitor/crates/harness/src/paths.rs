//! Paths inside a sandbox, and the files that they name.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use sandwatch_core::model::text::path::{path_of as path, spell as text};
use sandwatch_core::model::{file_view::FileView, text::decode_file};
use sandwatch_core::policy::files::collapse_parents;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// A sandbox's files, for a decoder to keep.
pub type Files = Arc<dyn FileView + Send + Sync>;

/// An absolute path with the symlinks that exist resolved. The rest of it need not exist.
pub fn resolve(files: &dyn FileView, given: &Path) -> PathBuf {
    path(&files.resolve(&text(given)))
}

/// A path as it resolves, and as it is given if that differs.
pub(crate) fn spellings(files: &Files, given: String) -> Vec<String> {
    let resolved = text(&resolve(&**files, Path::new(&given)));
    if resolved == given { vec![given] } else { vec![resolved, given] }
}

/// A harness's configuration file. It follows symlinks, so nothing of the text may be shown.
pub fn read_config(files: &dyn FileView, path: &Path) -> Option<String> {
    let content = files.read(&text(path), None, MAX_CONFIG_BYTES)?;
    Some(decode_file(&content).ok()?.into_owned())
}

/// An absolute path without `.` and `..`, going by its text alone.
pub fn normalise(path: &Path) -> PathBuf {
    collapse_parents(&Path::new("/").join(path))
}
