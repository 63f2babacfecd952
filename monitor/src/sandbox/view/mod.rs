//! The sandbox's own mount namespace.
//!
//! A passing thread arranges it, and so may allocate and explain its failures, as a forked child may not.
//! Each change to the view is one step of [`arrange`].

mod cover;
mod mirror;
mod pattern;
mod sockets;

use std::{env, os::fd::OwnedFd, path::Path, thread};

use anyhow::{Context, Result};
use nix::{
    sched::{CloneFlags, setns, unshare},
    unistd::{chroot, fchdir},
};
use rustix::{
    fs::{Mode, OFlags, open},
    mount::{MountPropagationFlags, mount_change},
};
pub use sockets::Sockets;

use super::{account::Account, jail::Layout};

/// The namespace lasts until this is dropped and its last process has gone.
pub struct View {
    namespace: OwnedFd,
    root: OwnedFd,
    cwd: OwnedFd,
}

impl View {
    pub fn build(sockets: &Sockets, layout: &Layout, user: &Account, cwd: &Path) -> Result<Self> {
        thread::scope(|scope| {
            let arranging = thread::Builder::new()
                .spawn_scoped(scope, || arrange(sockets, layout, user, cwd))?;
            arranging.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Only makes system calls. The process must have one thread.
    pub fn enter(&self) -> nix::Result<()> {
        setns(&self.namespace, CloneFlags::CLONE_NEWNS)?;
        // That has reset both folders, which would undo a chroot that sandwatch was started in.
        fchdir(&self.root)?;
        chroot(c".")?;
        fchdir(&self.cwd)
    }
}

fn arrange(sockets: &Sockets, layout: &Layout, user: &Account, cwd: &Path) -> Result<View> {
    unshare(CloneFlags::CLONE_NEWNS)
        .context("can't make a mount namespace for the sandbox: that takes CAP_SYS_ADMIN")?;
    // The host's later mounts still arrive, and none of these reaches the host.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC).context(
        "can't part the sandbox's mounts from the host's: in a chroot, make / a mount point",
    )?;
    let hold = |path, flags| {
        open(path, flags | OFlags::CLOEXEC, Mode::empty())
            .with_context(|| format!("can't open {path}"))
    };
    let namespace = hold("/proc/thread-self/ns/mnt", OFlags::RDONLY)?;

    for folder in sockets.runtime_folders() {
        mirror::replace(folder, sockets, user)?;
        // The old working folder is below the mirror, beside what that hides.
        if cwd.starts_with(folder) {
            env::set_current_dir(cwd).with_context(|| {
                format!("{} is hidden from the sandbox: start in another folder", cwd.display())
            })?;
        }
    }
    cover::all(sockets)?;
    // Root can't look into a home folder on NFS or FUSE.
    user.on_files(|| cover::all(sockets))?;
    // Last, so that its copies of the host's mounts have the sockets hidden too.
    layout.impose()?;

    let cwd = hold("/proc/thread-self/cwd", OFlags::PATH)?;
    Ok(View { namespace, root: hold("/", OFlags::PATH)?, cwd })
}
