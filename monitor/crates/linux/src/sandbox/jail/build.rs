//! Making a plan's mounts.
//!
//! The user, or a sandbox of theirs, can change the host's paths meanwhile. So each is opened through no symlink,
//! and mounted by descriptor.

use std::{
    env,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, mknodat, openat2, symlinkat},
    io::Errno,
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
        fsconfig_create, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree, unmount,
    },
    process::{fchdir, pivot_root, umask},
};
use sandwatch_core::policy::Right;

use super::{
    Layout,
    plan::{Part, Plan},
    shown,
};
use crate::{
    sandbox::{account::Account, protected::Mount},
    sys::check,
};

/// Where the new root is put together. Any folder would do, once all that is needed of the host has been copied.
pub(super) const STAGE: &str = "/proc";
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// With these, a device can't be opened.
const UNOPENABLE: MountAttrFlags = READ_ONLY.union(MountAttrFlags::MOUNT_ATTR_NODEV);
/// Bubblewrap fails on a mount on a link, unless that has all the flags that it would set.
const INERT: MountAttrFlags = UNOPENABLE.union(MountAttrFlags::MOUNT_ATTR_NOSUID);

pub fn build(plan: &Plan, layout: &Layout) -> Result<()> {
    let (user, is_jail) = (&layout.user, layout.files.is_jail);
    let failed = |path: &Path| format!("can't set up {} for the sandbox", shown(path));
    umask(Mode::empty());
    let mut parts = Vec::new();
    for (path, part) in plan.0.iter().skip(1) {
        // A folder can't be renamed while anything is mounted on it, even where that mount is covered. So stacking
        // the folders above the history under it holds them in place, and puts no mount between them and their files.
        if let Part::History { above, .. } = part {
            for folder in above {
                let tree =
                    copy(folder, OpenTreeFlags::empty(), user).with_context(|| failed(path))?;
                parts.push((path, part, Some(tree)));
            }
        }
        parts.push((path, part, tree(path, part, user).with_context(|| failed(path))?));
    }
    let top = Path::new("/");
    let root = match plan.0.get(top).filter(|_| is_jail) {
        Some(part) => {
            let root = tree(top, part, user)?.context("the jail has no root")?;
            attach(&root, &open(CWD, STAGE.as_ref(), user)?).with_context(|| failed(top))?;
            root
        }
        None => open(CWD, top, user)?,
    };
    for (path, part, tree) in &parts {
        let place = || {
            let name = path.strip_prefix(top)?;
            if plan.above(path).is_some_and(Part::is_own) {
                make_name(&root, name, part, tree.as_ref())?;
            }
            tree.as_ref().map_or(Ok(()), |tree| attach(tree, &open(root.as_fd(), name, user)?))
        };
        place().with_context(|| failed(path))?;
    }
    let frames = parts.iter().filter(|(_, part, _)| **part == Part::Frame);
    let frames = frames.filter_map(|(.., tree)| tree.as_ref());
    for frame in frames.chain((plan.0.get(top) == Some(&Part::Frame)).then_some(&root)) {
        restrict(frame, READ_ONLY, 0)?;
    }
    if is_jail {
        fchdir(&root)?;
        pivot_root(".", ".").context(
            "can't give the jail its own root: that can't be done in a chroot or from an initramfs",
        )?;
        unmount(".", UnmountFlags::DETACH).context("can't take the host's root out of the jail")?;
    }
    // The old working folder is below the new mounts.
    if is_jail || parts.iter().any(|(path, ..)| layout.cwd.starts_with(path)) {
        let enter = || Ok(env::set_current_dir(&layout.cwd)?);
        enter().or_else(|_| user.on_files(enter)).with_context(|| failed(&layout.cwd))?;
    }
    Ok(())
}

/// Protects one more path of a sandbox that is running. The calling thread must be in its view.
pub fn mount_over(path: &Path, mount: &Mount, user: &Account) -> Result<()> {
    let part = match mount {
        Mount::ReadOnly => Part::Host(Right::Read),
        Mount::Hidden => Part::Host(Right::Deny),
        Mount::StandIn(source) => Part::StandIn(source.clone()),
    };
    tree(path, &part, user)?.map_or(Ok(()), |tree| attach(&tree, &open(CWD, path, user)?))
}

pub(super) fn copy(path: &Path, flags: OpenTreeFlags, user: &Account) -> Result<OwnedFd> {
    let always = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(open_tree(open(CWD, path, user)?, "", always | flags)?)
}

/// The mount for a part, not yet attached anywhere.
pub(super) fn tree(path: &Path, part: &Part, user: &Account) -> Result<Option<OwnedFd>> {
    let copy = |path: &Path, flags| copy(path, flags, user);
    let restricted =
        |tree: OwnedFd, attributes| restrict(&tree, attributes, libc::AT_RECURSIVE).map(|()| tree);
    let (alone, whole) = (OpenTreeFlags::empty(), OpenTreeFlags::AT_RECURSIVE);
    Ok(Some(match part {
        Part::StandIn(source) => restricted(copy(source, alone)?, INERT)?,
        Part::Host(Right::Read | Right::Write) if path.is_symlink() => {
            restricted(copy(path, alone)?, INERT)?
        }
        Part::Host(Right::Write) | Part::History { right: Right::Write, .. } => copy(path, whole)?,
        Part::Host(Right::Read) | Part::History { .. } => {
            restricted(copy(path, whole)?, READ_ONLY)?
        }
        Part::Host(Right::Deny) if is_folder(&open(CWD, path, user)?)? => {
            restricted(fresh("tmpfs", &[("mode", "0")])?, READ_ONLY)?
        }
        Part::Host(Right::Deny) => restricted(copy("/dev/null".as_ref(), alone)?, UNOPENABLE)?,
        Part::Sys => restricted(copy(path, alone)?, READ_ONLY)?,
        Part::Frame => fresh("tmpfs", &[("mode", "755")])?,
        Part::Scratch => fresh("tmpfs", &[("mode", "1777")])?,
        Part::Terminals => fresh("devpts", &[("mode", "600"), ("ptmxmode", "666")])?,
        Part::Console(terminal) => copy(terminal, alone)?,
        Part::Link(_) | Part::Folder => return Ok(None),
    }))
}

/// Opens a path without following symlinks. Retries as the user, since root can't look into a home on NFS or FUSE.
pub(super) fn open(from: BorrowedFd, path: &Path, user: &Account) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let attempt = || openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    match attempt() {
        Err(Errno::ACCESS) => user.on_files(|| Ok(attempt()?)),
        opened => Ok(opened?),
    }
}

pub(super) fn is_folder(file: &OwnedFd) -> Result<bool> {
    match fstat(file) {
        // A user's FUSE mount.
        Err(Errno::ACCESS) => Ok(true),
        found => Ok(FileType::from_raw_mode(found?.st_mode) == FileType::Directory),
    }
}

fn fresh(kind: &str, options: &[(&str, &str)]) -> Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", "sandwatch")].iter().chain(options) {
        fsconfig_set_string(&context, *key, *value)?;
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

/// Sets a mount's attributes and makes it private, or a later host mount below it would arrive writable.
fn restrict(tree: &OwnedFd, attributes: MountAttrFlags, flags: libc::c_int) -> Result<()> {
    change_mount(tree, (attributes.bits().into(), 0), flags).context("can't make a mount read-only")
}

pub(super) fn change_mount(
    tree: &OwnedFd,
    (set, cleared): (u64, u64),
    flags: libc::c_int,
) -> Result<()> {
    // `struct mount_attr`: what to set, what to clear, the propagation, a user namespace.
    let change: [u64; 4] = [set, cleared, libc::MS_PRIVATE, 0];
    // SAFETY: the path is a C string, and the size is that of `change`. The kernel only reads them.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | flags,
            &change,
            size_of_val(&change),
        )
    };
    Ok(check(result).map(drop)?)
}

pub(super) fn attach(tree: &OwnedFd, place: &OwnedFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(tree, "", place, "", flags)?)
}

/// Makes a part's name, and the folders above it, in a file system that nothing else can reach yet.
fn make_name(root: &OwnedFd, name: &Path, part: &Part, tree: Option<&OwnedFd>) -> Result<()> {
    let make_folder = |name| match mkdirat(root, name, Mode::from_raw_mode(0o755)) {
        Err(Errno::EXIST) => Ok(()),
        made => made,
    };
    let above: Vec<_> = name.ancestors().skip(1).filter(|it| it.file_name().is_some()).collect();
    above.into_iter().rev().try_for_each(make_folder)?;
    Ok(match (part, tree) {
        (Part::Link(text), _) => symlinkat(text, root, name),
        (_, Some(tree)) if !is_folder(tree)? => {
            mknodat(root, name, FileType::RegularFile, Mode::empty(), 0)
        }
        _ => make_folder(name),
    }?)
}
