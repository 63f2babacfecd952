//! The mounts that hide sockets: /run is replaced with a copy that lacks them, and any other is covered.
//!
//! A mount on a socket or on its folder would be dropped when a restarting service removed that. So in /run
//! each folder on the way to a hidden name is made anew in a tmpfs, and all else in it is bound into place.

use std::{
    env,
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
const CLONE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE.union(OpenTreeFlags::OPEN_TREE_CLOEXEC);

pub fn all(sockets: &Sockets, user: &Account, cwd: &Path) -> Result<()> {
    for folder in &sockets.runtime_folders {
        replace(folder, sockets, user)?;
        // The old working folder is below the mirror, beside what that hides.
        if cwd.starts_with(folder) {
            env::set_current_dir(cwd).with_context(|| {
                format!("{} is hidden from the sandbox: start in another folder", cwd.display())
            })?;
        }
    }
    let cover_all = || {
        sockets.candidates().try_for_each(|path| {
            cover(&path).with_context(|| format!("can't hide the socket {}", shown(&path)))
        })
    };
    cover_all()?;
    // Root can't look into a home folder on NFS or FUSE.
    user.on_files(cover_all)
}

/// Hides a single socket, where the folder must stay the host's own, as /tmp and HOME must. The kernel drops the mount
/// when the socket is removed, so the keeper hides one that is made anew.
pub fn cover(path: &Path) -> rustix::io::Result<()> {
    // By descriptor, since the path is the user's to change.
    let socket = match open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG) => {
            return Ok(());
        }
        opened => opened?,
    };
    if !fstat(&socket).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Socket) {
        return Ok(());
    }
    let null = open_tree(CWD, "/dev/null", CLONE)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    match move_mount(null, "", socket, "", flags) {
        Err(Errno::NOENT) => Ok(()),
        moved => moved,
    }
}

fn replace(folder: &Path, sockets: &Sockets, user: &Account) -> Result<()> {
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
    let flags = CLONE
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
