//! The sandbox's own mount namespace.
//!
//! A temporary thread arranges it, and so may allocate and explain its failures, as a forked child may not.
//! Each change to the view is one step of [`arrange`].

mod hide;
mod listeners;
mod pattern;
mod sockets;

use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
};

pub use self::{listeners::NewSockets, sockets::Sockets};
use super::{
    account::Account,
    jail::{self, Layout, Opening},
    nofollow,
    protected::Mount,
};
use crate::sys::{on_temporary_thread, raise_file_limit, unshare};
use anyhow::{Context, Result};
use rustix::{
    fs::{Mode, OFlags, open},
    mount::{MountPropagationFlags, mount_change},
    process::{Resource, chroot, fchdir, setrlimit},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};
use sandwatch_core::policy::FileEntry;

/// The namespace lasts until this is dropped and its last process has gone.
pub struct View {
    namespace: OwnedFd,
    root: OwnedFd,
    cwd: OwnedFd,
}

impl View {
    /// With no `sockets`, none is hidden.
    pub fn build(sockets: Option<&Sockets>, layout: &Layout) -> Result<Self> {
        // Each mount takes a descriptor, and a project may hold hundreds of repositories.
        let usual = raise_file_limit()?;
        let view = on_temporary_thread(|| arrange(sockets, layout));
        setrlimit(Resource::Nofile, usual)?;
        view
    }

    /// Protects one more path, while the sandbox runs.
    pub fn mount_over(&self, path: &Path, mount: &Mount, user: &Account) -> Result<()> {
        self.within(|| jail::mount_over(path, mount, user))
    }

    /// Adds an entry to a jail's layout and to its mounts, while the sandbox runs. On an error neither has changed.
    pub(crate) fn open(
        &self,
        entry: &FileEntry,
        layout: &mut Layout,
        sockets: &NewSockets,
    ) -> Result<()> {
        let (mut wider, live) = (layout.clone(), sockets.live(layout));
        let opening = Opening::prepare(&mut wider, entry, |path, place| {
            let mut inside = live.iter().filter_map(|it| it.strip_prefix(path).ok());
            Ok(inside.try_for_each(|it| hide::cover(&place.join(it)))?)
        })?;
        self.within(|| opening.attach(&layout.user))?;
        *layout = wider;
        Ok(())
    }

    /// Hides one more of the host's sockets. One of the same name in a jail's own /tmp stays.
    pub(crate) fn hide_socket(&self, path: &Path, layout: &Layout) -> Result<()> {
        let identity = || {
            let as_user = |_| layout.user.on_files(|| Ok(nofollow::metadata(path)?));
            nofollow::metadata(path).or_else(as_user).map(|it| (it.dev(), it.ino()))
        };
        let hosts = identity()?;
        self.within(|| {
            if identity()? == hosts {
                hide::cover(path)?;
                layout.user.on_files(|| Ok(hide::cover(path)?))?;
            }
            Ok(())
        })
    }

    fn within(&self, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        on_temporary_thread(|| {
            unshare(UnshareFlags::FS)?;
            self.enter_root()?;
            work()
        })
    }

    /// Only makes system calls. The calling thread must share its root and working folder with no other.
    pub fn enter(&self) -> rustix::io::Result<()> {
        self.enter_root()?;
        fchdir(&self.cwd)
    }

    fn enter_root(&self) -> rustix::io::Result<()> {
        move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        // That has reset the root folder, which would undo a chroot that sandwatch was started in.
        fchdir(&self.root)?;
        chroot(c".")
    }
}

fn arrange(sockets: Option<&Sockets>, layout: &Layout) -> Result<View> {
    unshare(UnshareFlags::NEWNS)
        .context("can't make a mount namespace for the sandbox: that takes CAP_SYS_ADMIN")?;
    // The host's later mounts still arrive, and none of these reaches the host.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC).context(
        "can't separate the sandbox's mounts from the host's: in a chroot, make / a mount point",
    )?;
    let hold = |path, flags| {
        open(path, flags | OFlags::CLOEXEC, Mode::empty())
            .with_context(|| format!("can't open {path}"))
    };
    let namespace = hold("/proc/thread-self/ns/mnt", OFlags::RDONLY)?;

    sockets.map_or(Ok(()), |sockets| hide::all(sockets, &layout.user, &layout.cwd))?;
    // Last, so that its copies of the host's mounts have the sockets hidden too.
    layout.impose()?;

    let cwd = hold("/proc/thread-self/cwd", OFlags::PATH)?;
    Ok(View { namespace, root: hold("/", OFlags::PATH)?, cwd })
}
