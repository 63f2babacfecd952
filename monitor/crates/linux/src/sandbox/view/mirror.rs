//! Replacing /run with a copy that lacks the hidden sockets.
//!
//! A mount on a socket or on its folder would be dropped when a restarting service removed that. So each
//! folder on the way to a hidden name is made anew in a tmpfs, and all else in it is bound into place.

use std::{
    ffi::{CStr, OsStr},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{
        AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Uid, chmod, chown, fstat, mkdir, mknodat,
        open, openat, readlinkat, statat, symlink,
    },
    io::Errno,
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree},
};

use super::Sockets;
use crate::sandbox::{account::Account, shown};

/// The originals may be a user's to change, so they are reached by descriptor and through no link.
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn replace(folder: &Path, sockets: &Sockets, user: &Account) -> Result<()> {
    let failed = || format!("can't give the sandbox its own {}", folder.display());
    let original = open(folder, FOLDER, Mode::empty()).with_context(failed)?;
    mount("sandwatch", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"size=10%")
        .with_context(failed)?;
    Mirror { sockets, user }.fill(&original, folder).with_context(failed)
}

struct Mirror<'a> {
    sockets: &'a Sockets,
    user: &'a Account,
}

impl Mirror<'_> {
    fn fill(&self, original: &OwnedFd, copy: &Path) -> Result<()> {
        let stat = fstat(original)?;
        chown(copy, Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)))?;
        chmod(copy, Mode::from_raw_mode(stat.st_mode))?;
        let uid = self.user.uid;
        // Another user's folder could not be entered anyway, and may hold more than can be mounted.
        if !uid.is_root() && stat.st_uid != uid.as_raw() && stat.st_mode & 0o011 == 0 {
            return Ok(());
        }
        for entry in Dir::read_from(original)? {
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let path = copy.join(OsStr::from_bytes(name.to_bytes()));
            match self.add(original, name, entry.file_type(), &path) {
                Err(error) if error.downcast_ref() == Some(&Errno::NOENT) => {}
                added => added.with_context(|| shown(&path))?,
            }
        }
        Ok(())
    }

    fn add(&self, parent: &OwnedFd, name: &CStr, kind: FileType, path: &Path) -> Result<()> {
        // The type from the listing is preferred, since root can't stat a user's FUSE mount.
        let kind = match kind {
            FileType::Unknown => {
                FileType::from_raw_mode(statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
            }
            kind => kind,
        };
        let is_hidden = self.sockets.hides(path);
        match kind {
            FileType::Symlink => symlink(readlinkat(parent, name, Vec::new())?, path)?,
            FileType::Directory if is_hidden && !self.sockets.allows_within(path) => {}
            FileType::Directory if self.sockets.hides_within(path) => {
                let original = openat(parent, name, FOLDER, Mode::empty())?;
                mkdir(path, Mode::empty())?;
                self.fill(&original, path)?;
            }
            _ if is_hidden => {}
            _ => bind(parent, name, kind, path)?,
        }
        Ok(())
    }
}

fn bind(parent: &OwnedFd, name: &CStr, kind: FileType, path: &Path) -> rustix::io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_NO_AUTOMOUNT
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = open_tree(parent, name, flags)?;
    match kind {
        FileType::Directory => mkdir(path, Mode::empty())?,
        // A listing gives the type of what is under the mount.
        FileType::Socket | FileType::Fifo => mknodat(CWD, path, kind, Mode::empty(), 0)?,
        _ => mknodat(CWD, path, FileType::RegularFile, Mode::empty(), 0)?,
    }
    move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}
