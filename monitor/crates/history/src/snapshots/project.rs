//! The project's files. The sandbox may have made any of them a link, so no path is followed through one.

use std::{
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Component, Path, PathBuf},
};

use anyhow::{Result, ensure};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, openat2, readlinkat},
    io::Errno,
};
use sandwatch_core::{model::text::path::path_of, snapshot::split};

pub const LINKED_WORKTREE: &str =
    "snapshots leave out commits and the index, since this project's git folder is elsewhere";

/// The folder that a command which starts in `start` works on: the repository that holds it, if that is below the homes.
pub fn find(start: &Path, homes: &[PathBuf]) -> Result<PathBuf> {
    let start = start.canonicalize()?;
    let homes: Vec<_> = homes.iter().flat_map(|it| it.canonicalize()).collect();
    let is_project = |folder: &&Path| {
        let is_shared = folder.metadata().is_ok_and(|it| it.mode() & libc::S_ISVTX != 0);
        folder.parent().is_some() && !is_shared && !homes.iter().any(|it| it.starts_with(folder))
    };
    ensure!(is_project(&&*start), "{} is no project's folder", start.display());
    Ok(start
        .ancestors()
        .take_while(is_project)
        .find(|it| it.join(".git").exists())
        .unwrap_or(&start)
        .into())
}

/// A whole path with no link in it.
#[derive(Clone)]
pub struct Project(pub PathBuf);

/// A name of an open file, for the calls that take no descriptor of the kind `O_PATH`.
pub fn name_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Project {
    pub fn whole(&self, path: &str) -> PathBuf {
        if path.is_empty() { self.0.clone() } else { self.0.join(path_of(path)) }
    }

    pub fn open(&self, path: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        if !Path::new(path).components().all(|it| matches!(it, Component::Normal(_))) {
            return Err(Errno::NOENT);
        }
        openat2(
            CWD,
            self.whole(path),
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        )
    }

    /// None if nothing is there, or something above it is no folder.
    pub fn metadata(&self, path: &str) -> io::Result<Option<Metadata>> {
        match self.open(path, OFlags::PATH) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => File::from(opened?).metadata().map(Some),
        }
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.file(".git").is_ok()
    }

    pub fn has(&self, path: &str) -> bool {
        self.open(path, OFlags::PATH).is_ok()
    }

    /// Opens a regular file for reading. A pipe in its place blocks nothing.
    pub fn file(&self, path: &str) -> io::Result<(File, Metadata)> {
        let file = File::from(self.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        let metadata = file.metadata()?;
        if metadata.is_file() {
            Ok((file, metadata))
        } else {
            Err(io::ErrorKind::InvalidInput.into())
        }
    }

    /// The start of a regular file.
    pub fn read(&self, path: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(path)?.0.take(max_bytes).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn link(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(readlinkat(self.open(path, OFlags::PATH)?, "", Vec::new())?.into_bytes())
    }

    pub fn folder(&self, path: &str) -> rustix::io::Result<OwnedFd> {
        self.open(path, OFlags::PATH | OFlags::DIRECTORY)
    }

    /// The folder that holds a path, and the name in that.
    pub fn place(&self, path: &str) -> rustix::io::Result<(OwnedFd, PathBuf)> {
        let (folder, name) = split(path);
        Ok((self.folder(folder)?, path_of(name)))
    }

    pub fn names(&self, path: &str) -> io::Result<Vec<OsString>> {
        let folder = self.folder(path)?;
        fs::read_dir(name_of(&folder))?.map(|it| Ok(it?.file_name())).collect()
    }
}

/// Whether anyone has this file open for writing. Only then is a lease for reading refused.
pub fn is_being_written(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take numbers.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0;
    // A writer that comes just now would else end this process with SIGIO. This signal is ignored.
    if !set(F_SETSIG, libc::SIGURG) {
        return false;
    }
    let is_refused = !set(libc::F_SETLEASE, libc::F_RDLCK)
        && io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
    set(libc::F_SETLEASE, libc::F_UNLCK);
    is_refused
}
