//! Absolute paths in which a name that ends in `*` stands for all that start so.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

pub struct Pattern(pub PathBuf);

impl Pattern {
    /// Whether `path` is a match, or is inside one.
    pub fn covers(&self, path: &Path) -> bool {
        self.agrees(path) && path.iter().count() >= self.0.iter().count()
    }

    /// Whether `path` is a match, is inside one, or is a folder on the way to one.
    pub fn agrees(&self, path: &Path) -> bool {
        self.0.iter().zip(path).all(|(wanted, name)| fits(wanted, name))
    }

    /// The paths that it stands for now. Names without a `*` need not exist.
    pub fn expand(&self) -> Vec<PathBuf> {
        self.0.iter().fold(vec![PathBuf::new()], |folders, wanted| {
            if !wanted.as_bytes().ends_with(b"*") {
                return folders.iter().map(|folder| folder.join(wanted)).collect();
            }
            let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
            entries.filter(|entry| fits(wanted, &entry.file_name())).map(|it| it.path()).collect()
        })
    }
}

fn fits(wanted: &OsStr, name: &OsStr) -> bool {
    let start = wanted.as_bytes().strip_suffix(b"*");
    start.map_or(wanted == name, |start| name.as_bytes().starts_with(start))
}

/// Follows symbolic links in as much of the path as exists.
pub fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}
