//! What a run changed in its project, who changed it, and what can safely be put back.
//!
//! The monitor writes a [`Record`] whenever the sandbox touches a path, and whenever it has checked one. A [`Timeline`]
//! makes [`Change`]s of those, [`undo::plan`] decides which to take back, and [`lost_work`] which deserve an alert.
//! Paths are relative to the project, as events spell them. The project itself is the empty path.

mod entry;
pub mod git;
pub mod lost_work;
mod timeline;
pub mod undo;

use std::ops::Bound;

pub use entry::{Content, Digest, Entry, Omission, is_same};
pub use timeline::{Author, Change, Record, Step, Timeline, Writer, changes};

/// The folders above a path, from the project down.
pub fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    let top = (!path.is_empty()).then_some("");
    top.into_iter().chain(path.match_indices('/').map(|(at, _)| &path[..at]))
}

/// A path's folder and name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() {
        format!("{folder}{name}")
    } else {
        format!("{folder}/{name}")
    }
}

/// What follows `folder` in a path that is at it or below it.
pub fn within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Every path below a folder, as a range of a sorted map: `0` is the character after `/`.
pub fn below(folder: &str) -> (Bound<String>, Bound<String>) {
    if folder.is_empty() {
        (Bound::Excluded(String::new()), Bound::Unbounded)
    } else {
        (Bound::Included(format!("{folder}/")), Bound::Excluded(format!("{folder}0")))
    }
}
