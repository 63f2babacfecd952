//! A file that has been found, and what can be done with it.

use std::{
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, StatxTimestamp, makedev, statx};
use sandwatch_core::model::{
    FileId, Time,
    file_view::{EntryKind, FileStatus},
};

use super::{
    Budget,
    request::{self, Reply, Request},
};

/// The attributes of the file behind a link such as `/proc/PID/exe` or `/proc/PID/fd/3`.
pub fn status_behind(link: &Path) -> io::Result<FileStatus> {
    cached(CWD, link, StatxFlags::BASIC_STATS)
}

fn status_of(file: &OwnedFd) -> io::Result<FileStatus> {
    cached(file.as_fd(), Path::new(""), StatxFlags::BASIC_STATS | StatxFlags::BTIME)
}

/// A FUSE mount that refuses root still tells its device, if nothing else is asked for.
pub(super) fn id_of(file: &OwnedFd) -> io::Result<FileId> {
    Ok(cached(file.as_fd(), Path::new(""), StatxFlags::empty())?.id)
}

/// A file's attributes from the kernel's cache, read without asking its file system.
fn cached(at: BorrowedFd, path: &Path, wanted: StatxFlags) -> io::Result<FileStatus> {
    let found = statx(at, path, AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)?;
    let time = |it: StatxTimestamp| {
        Time(it.tv_sec.saturating_mul(1_000_000).saturating_add(i64::from(it.tv_nsec / 1000)))
    };
    let device = makedev(found.stx_dev_major, found.stx_dev_minor);
    Ok(FileStatus {
        id: FileId { device, inode: found.stx_ino },
        kind: match FileType::from_raw_mode(found.stx_mode.into()) {
            FileType::RegularFile => EntryKind::File,
            FileType::Directory => EntryKind::Folder,
            FileType::Symlink => EntryKind::Symlink,
            FileType::Socket => EntryKind::Socket,
            _ => EntryKind::Other,
        },
        owner: found.stx_uid,
        mode: found.stx_mode.into(),
        size: found.stx_size,
        born: (found.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(found.stx_btime)),
        modified: time(found.stx_mtime),
        changed: time(found.stx_ctime),
    })
}

/// A file of any kind, held but not open. Unlike an open file, it can be closed without waiting for its file system.
pub struct Entry {
    fd: OwnedFd,
    /// The file's attributes when it was found.
    pub stat: FileStatus,
    budget: Budget,
}

impl Entry {
    pub(super) fn new(fd: OwnedFd, budget: &Budget) -> io::Result<Self> {
        Ok(Self { stat: status_of(&fd)?, fd, budget: budget.clone() })
    }

    /// Fails unless it is a regular file.
    pub fn regular(&self) -> io::Result<&Self> {
        match self.stat.kind {
            EntryKind::File => Ok(self),
            EntryKind::Folder => Err(ErrorKind::IsADirectory.into()),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// The first `max` bytes of a regular file.
    pub fn read(&self, max: u64) -> io::Result<Vec<u8>> {
        Ok(self.regular()?.ask(&Request::Read { offset: 0, max })?.bytes)
    }

    /// The inodes and names of a folder's first `max` entries.
    pub fn list(&self, max: usize) -> io::Result<Vec<(u64, OsString)>> {
        let listing = self.ask(&Request::List { max })?.bytes;
        let entries = listing.split(|byte| *byte == 0).filter_map(|entry| {
            let (inode, name) = entry.split_at(memchr::memchr(b'/', entry)?);
            Some((str::from_utf8(inode).ok()?.parse().ok()?, OsStr::from_bytes(&name[1..]).into()))
        });
        Ok(entries.collect())
    }

    /// The text of a symlink.
    pub(super) fn target(&self) -> Option<PathBuf> {
        let reply = (self.stat.kind == EntryKind::Symlink).then(|| self.ask(&Request::ReadLink));
        Some(OsString::from_vec(reply?.ok()?.bytes).into())
    }

    pub(super) fn open(self, is_overlay_local: bool) -> io::Result<Reader> {
        let local = self.regular()?.ask(&Request::OpenLocal { is_overlay_local })?.fd;
        Ok(Reader {
            is_local: local.is_some(),
            entry: Self { fd: local.unwrap_or(self.fd), ..self },
        })
    }

    fn ask(&self, request: &Request) -> io::Result<Reply> {
        self.budget.run(self.stat.id.device, request, &[self.fd.as_fd()])
    }
}

/// A regular file that is read again and again, whatever becomes of its name.
pub struct Reader {
    entry: Entry,
    /// Its descriptor is open for reading, and is used without a worker.
    is_local: bool,
}

impl Reader {
    /// Its attributes when it was found.
    pub fn found(&self) -> FileStatus {
        self.entry.stat
    }

    /// Its attributes now.
    pub fn stat(&self) -> io::Result<FileStatus> {
        if !self.is_local {
            self.entry.ask(&Request::Refresh)?;
        }
        status_of(&self.entry.fd)
    }

    /// Up to `max` bytes. There are none past the end.
    pub fn read_at(&self, offset: u64, max: usize) -> io::Result<Vec<u8>> {
        if !self.is_local {
            return Ok(self.entry.ask(&Request::Read { offset, max: max as u64 })?.bytes);
        }
        let mut bytes = vec![0; max];
        let count = rustix::io::pread(&self.entry.fd, &mut bytes[..], offset)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// Has an inotify instance report writes to it, and gives the watch's number.
    pub fn watch(&self, inotify: BorrowedFd) -> io::Result<i32> {
        let Entry { fd, stat, budget } = &self.entry;
        if self.is_local {
            return request::watch(inotify, fd);
        }
        let number = budget.run(stat.id.device, &Request::Watch, &[fd.as_fd(), inotify])?.bytes;
        Ok(i32::from_ne_bytes(*number.first_chunk().ok_or(ErrorKind::UnexpectedEof)?))
    }
}

impl AsRawFd for Reader {
    fn as_raw_fd(&self) -> RawFd {
        self.entry.fd.as_raw_fd()
    }
}
