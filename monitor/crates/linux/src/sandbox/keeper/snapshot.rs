//! Reading the files at a protected path, and writing one back.

use std::{
    collections::BTreeMap,
    fs::{File, Metadata},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustix::{fs::OFlags, io::Errno};
use sandwatch_core::model::text::{self, path::path_of};
use serde::{Deserialize, Serialize};

use super::quarantine::SUFFIX;
use crate::{sandbox::nofollow, sys::check};

/// A deeper folder counts as one file.
const MAX_DEPTH: usize = 32;
/// File times are coarse, so a second write this soon after the first may leave them as they were.
pub const CLOCK_STEP: Duration = Duration::from_millis(50);

/// Bytes are kept as events spell them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    File(String),
    Link(String),
    /// A file that is too large to keep, or a pipe, a socket or the like.
    Other,
}

/// Differs after any change to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileVersion(u64, u64, i64, i64);

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub content: Content,
    pub mode: u32,
    /// Absent if the file could still change without its version changing.
    #[serde(skip)]
    pub version: Option<FileVersion>,
    /// A process has the file open for writing, so this may be only a part of what it writes.
    #[serde(skip)]
    pub is_being_written: bool,
}

impl FileVersion {
    pub fn of(file: &Metadata) -> Self {
        Self(file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    }
}

/// When a file was last changed in any way. No user can set this time.
pub fn change_time(file: &Metadata) -> SystemTime {
    let nanoseconds = file.ctime_nsec().try_into().unwrap_or_default();
    UNIX_EPOCH + Duration::new(file.ctime().try_into().unwrap_or_default(), nanoseconds)
}

impl Snapshot {
    pub fn take(path: &Path, found: &Metadata) -> io::Result<Self> {
        let mut is_being_written = false;
        let content = if found.is_symlink() {
            Content::Link(text::path::spell(&nofollow::read_link(path)?))
        } else if found.is_file() && found.len() <= nofollow::MAX_BYTES {
            let file =
                nofollow::with_access(path, |it| nofollow::open_regular(it, OFlags::RDONLY))?;
            is_being_written = has_writer(&file);
            Content::File(text::from_bytes(&nofollow::read_all(&file)?))
        } else {
            Content::Other
        };
        let is_old = change_time(found).elapsed().is_ok_and(|age| age > CLOCK_STEP);
        let version = ((is_old && !is_being_written) || content == Content::Other)
            .then(|| FileVersion::of(found));
        Ok(Self { content, mode: found.mode(), version, is_being_written })
    }

    /// For a file that is yet to be written.
    pub fn of_text(text: String, mode: u32) -> Self {
        Self { content: Content::File(text), mode, version: None, is_being_written: false }
    }

    /// A file's content, or a link's text.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match &self.content {
            Content::File(text) | Content::Link(text) => Some(text::to_bytes(text)),
            Content::Other => None,
        }
    }

    /// Recreates the file or link. Nothing may exist at the path.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        nofollow::with_access(path, |path| match &self.content {
            Content::File(text) => nofollow::create(path, &text::to_bytes(text), self.mode),
            Content::Link(text) => nofollow::symlink(&path_of(text), path),
            Content::Other => Err(io::Error::other("it was too large to keep")),
        })
    }
}

/// The kernel gives a read lease only on a file that no process has open for writing.
fn has_writer(file: &File) -> bool {
    // SAFETY: these calls take no pointer.
    let lease =
        |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) };
    let is_refused = check(lease(libc::F_RDLCK)) == Err(Errno::AGAIN);
    lease(libc::F_UNLCK);
    is_refused
}

/// What is at a path or below it.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<(PathBuf, Metadata)>,
    /// Each before those that are in it.
    pub folders: Vec<PathBuf>,
}

impl Listing {
    pub fn inodes(&self) -> BTreeMap<PathBuf, u64> {
        self.files.iter().map(|(path, found)| (path.clone(), found.ino())).collect()
    }

    /// Stops soon after `limit` files, and leaves out what `skips`.
    pub fn of(top: &Path, limit: usize, skips: &dyn Fn(&Path) -> bool) -> Self {
        let mut listing = Self::default();
        let mut waiting = vec![(top.to_owned(), 0)];
        while let Some((path, depth)) = waiting.pop().filter(|_| listing.files.len() <= limit) {
            let Ok(found) = nofollow::with_access(&path, nofollow::metadata) else { continue };
            if !found.is_dir() || depth == MAX_DEPTH {
                listing.files.push((path, found));
                continue;
            }
            let inside = nofollow::with_access(&path, nofollow::list).unwrap_or_default();
            let is_wanted =
                |it: &PathBuf| !(skips(it) || it.extension().is_some_and(|it| it == SUFFIX));
            waiting.extend(inside.into_iter().filter(is_wanted).map(|it| (it, depth + 1)));
            listing.folders.push(path);
        }
        listing
    }
}
