//! The file tree that a sandbox sees.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    sync::Arc,
    thread,
};

use nix::sched::{CloneFlags, setns, unshare};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, fstat, open, openat2},
    io::Errno,
};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A mount namespace. Holding it keeps its mounts in place when its last process is gone.
#[derive(Clone)]
pub struct Namespace {
    file: Arc<File>,
    pub id: u64,
}

impl Namespace {
    pub fn of(pid: u32) -> Option<Self> {
        let file = File::open(format!("/proc/{pid}/ns/mnt")).ok()?;
        Some(Self { id: file.metadata().ok()?.ino(), file: Arc::new(file) })
    }

    /// A runtime passes through these on its way into a container.
    pub fn is_hosts(&self) -> bool {
        let is = |path| fs::metadata(path).is_ok_and(|found| found.ino() == self.id);
        is("/proc/self/ns/mnt") || is("/proc/1/ns/mnt")
    }

    /// Its root as it is now, which only a thread that has entered it can open.
    pub fn root(&self) -> Option<Root> {
        let visit = || {
            unshare(CloneFlags::CLONE_FS).ok()?;
            setns(self.file.as_fd(), CloneFlags::CLONE_NEWNS).ok()?;
            open("/", FOLDER, Mode::empty()).ok()
        };
        let folder = thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, visit).ok()?.join().ok()?
        })?;
        Some(Root::Inside(self.clone(), Arc::new(folder)))
    }
}

#[derive(Clone, Default)]
pub enum Root {
    /// The sandbox sees what the monitor does.
    Own,
    Inside(Namespace, Arc<OwnedFd>),
    /// No process has been caught in it, so nothing can be opened.
    #[default]
    Unknown,
}

impl Root {
    pub fn of(pid: u32) -> Option<Self> {
        let namespace = Namespace::of(pid)?;
        let folder = open(format!("/proc/{pid}/root"), FOLDER, Mode::empty()).ok()?;
        Some(Self::Inside(namespace, Arc::new(folder)))
    }

    pub fn namespace(&self) -> Option<&Namespace> {
        if let Self::Inside(namespace, _) = self { Some(namespace) } else { None }
    }

    /// Opens an absolute path, through no symlink.
    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        self.try_open(path, flags).map_err(|errno| match (errno, self) {
            (_, Self::Unknown) => {
                io::Error::other("the sandbox was gone before its root could be opened")
            }
            (Errno::LOOP, _) => io::Error::other("its path has a symlink"),
            _ => errno.into(),
        })
    }

    pub fn try_open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (folder, within) = match self {
            Self::Own => (CWD, ResolveFlags::empty()),
            Self::Inside(_, folder) => (folder.as_fd(), ResolveFlags::IN_ROOT),
            Self::Unknown => return Err(Errno::NOENT),
        };
        let resolve = within | ResolveFlags::NO_SYMLINKS;
        openat2(folder, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
    }
}

impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        let identity = |folder| fstat(folder).ok().map(|found| (found.st_dev, found.st_ino));
        match (self, other) {
            (Self::Own, Self::Own) | (Self::Unknown, Self::Unknown) => true,
            (Self::Inside(one, here), Self::Inside(other, there)) => {
                one.id == other.id && identity(here).is_some_and(|it| Some(it) == identity(there))
            }
            _ => false,
        }
    }
}
