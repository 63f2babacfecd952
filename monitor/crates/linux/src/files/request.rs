//! The operations that may block on a file system, and that only a worker carries out.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::DirEntryExt,
    },
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, Mode, OFlags, ResolveFlags, StatxFlags, fstatfs, inotify, open, openat2,
        readlinkat, statx,
    },
    io::Errno,
};
use serde::{Deserialize, Serialize};

use crate::kernel::fd_path;

/// ext2 to ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and ramfs, whose reads wait for no process and no server.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x8584_58f6];
const OVERLAY: u32 = 0x794c_7630;
/// A rename or a mount anywhere can make the kernel ask for another try of a lookup.
const MAX_TRIES: usize = 8;

/// What a lookup does with a symlink.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Links {
    /// Fails with `ELOOP`.
    Refuse,
    /// Finds a symlink at the path's end itself, and refuses any other.
    FindLast,
    /// Follows it within the root, unless it is one of procfs's links to an open file.
    Follow,
}

/// Each comes with an `O_PATH` descriptor of the file that it is about.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Gives an `O_PATH` descriptor. The file is the root.
    Find {
        path: OsString,
        links: Links,
    },
    /// Gives a descriptor to read from, but only on a local file system.
    OpenLocal {
        is_overlay_local: bool,
    },
    Read {
        offset: u64,
        max: u64,
    },
    /// Gives a folder's first entries, each as its inode, a slash, its name and a NUL.
    List {
        max: usize,
    },
    ReadLink,
    /// Brings the attributes in the kernel's cache up to date.
    Refresh,
    /// Gives the number of a watch for writes. A second descriptor is the inotify instance.
    Watch,
}

#[derive(Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    pub fd: Option<OwnedFd>,
}

impl Request {
    pub fn carry_out(&self, fds: &[OwnedFd]) -> io::Result<Reply> {
        let file = fds.first().ok_or(Errno::MFILE)?;
        let mut reply = Reply::default();
        match *self {
            Self::Find { ref path, links } => {
                let attempt = |_| find(file.as_fd(), path.as_ref(), links, ResolveFlags::IN_ROOT);
                let found = (0..MAX_TRIES).map(attempt).find(|it| !matches!(it, Err(Errno::AGAIN)));
                reply.fd = Some(found.ok_or(Errno::AGAIN)??);
            }
            Self::OpenLocal { is_overlay_local } => {
                let kind = u32::try_from(fstatfs(file)?.f_type).unwrap_or_default();
                if LOCAL_FILE_SYSTEMS.contains(&kind) || (kind == OVERLAY && is_overlay_local) {
                    reply.fd = Some(reopen(file, OFlags::RDONLY)?.into());
                }
            }
            Self::Read { offset, max } => {
                let mut file = reopen(file, OFlags::RDONLY)?;
                file.seek(SeekFrom::Start(offset))?;
                file.take(max).read_to_end(&mut reply.bytes)?;
            }
            Self::List { max } => {
                for entry in fs::read_dir(fd_path(file))?.take(max).map_while(Result::ok) {
                    reply.bytes.extend(format!("{}/", entry.ino()).bytes());
                    reply
                        .bytes
                        .extend(entry.file_name().into_encoded_bytes().into_iter().chain([0]));
                }
            }
            Self::ReadLink => reply.bytes = readlinkat(file, "", Vec::new())?.into_bytes(),
            Self::Refresh => drop(statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?),
            Self::Watch => {
                reply.bytes = watch(fds.get(1).ok_or(Errno::MFILE)?, file)?.to_ne_bytes().into();
            }
        }
        Ok(reply)
    }
}

/// Finds a file without opening it, which for a FIFO or a device would have effects.
pub fn find(
    root: BorrowedFd,
    path: &Path,
    links: Links,
    how: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    let (flags, refused) = match links {
        Links::Refuse => (OFlags::empty(), ResolveFlags::NO_SYMLINKS),
        Links::FindLast => (OFlags::NOFOLLOW, ResolveFlags::NO_SYMLINKS),
        Links::Follow => (OFlags::empty(), ResolveFlags::NO_MAGICLINKS),
    };
    openat2(root, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how | refused)
}

/// Opens the very file that a descriptor holds, whatever its name leads to by now. It does not wait for a lease.
pub fn reopen(held: &impl AsFd, flags: OFlags) -> io::Result<File> {
    Ok(open(fd_path(held), flags | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?.into())
}

pub fn watch(inotify: impl AsFd, file: &OwnedFd) -> io::Result<i32> {
    Ok(inotify::add_watch(inotify, fd_path(file), inotify::WatchFlags::MODIFY)?)
}
