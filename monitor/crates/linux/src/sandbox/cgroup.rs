//! The cgroup that is one run's sandbox.
//!
//! On a host that has the pids or memory controller in version 1, it has a cgroup there too, below the caller's. That
//! path is kept in an extended attribute of the v2 cgroup, so that whoever removes it finds both, even after a kill.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, PermissionsExt},
        },
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::{
    event::epoll,
    fs::{XattrFlags, getxattr, setxattr},
    process::{Pid, Signal, kill_process},
};
use sandwatch_core::model::Resource;

use super::{ignoring, limits::controller, random_hex};
use crate::{
    kernel::{cgroups, pins},
    sys::first_readable,
};

const PARENT: &str = "sandwatch";
const PREFIX: &str = "run-";

/// A killed process lingers only while it is stuck in the kernel, as on a dead network mount.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Cgroup {
    path: PathBuf,
    /// The run that made the cgroup locks this folder, so that a sweep skips the cgroup even while it is empty.
    folder: File,
    events: File,
    /// `events` always polls as readable. This is readable only once it has changed.
    changes: OwnedFd,
}

impl Cgroup {
    /// Makes a new cgroup under `hierarchy`, and removes those that dead runs left empty.
    pub fn create(hierarchy: &Path) -> anyhow::Result<Self> {
        let parent = hierarchy.join(PARENT);
        let failed = || format!("can't make a cgroup in {}", parent.display());
        ignoring(ErrorKind::AlreadyExists, make_folder(&parent)).with_context(failed)?;
        sweep(&parent);
        // Another run's sweep may take a new cgroup in the moment before it is locked.
        for _ in 0..16 {
            let path = parent.join(format!("{PREFIX}{}", random_hex()?));
            match make_folder(&path).and_then(|()| Self::open(&path)) {
                Ok(cgroup) if cgroup.folder.try_lock().is_ok() && path.exists() => {
                    return Ok(cgroup);
                }
                Err(error) if path.exists() || !was_removed(&error) => {
                    return Err(error).with_context(failed);
                }
                _ => {}
            }
        }
        bail!("{}: something keeps removing them", failed())
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let events = File::open(path.join("cgroup.events"))?;
        let changes = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&changes, &events, epoll::EventData::new_u64(0), epoll::EventFlags::PRI)?;
        Ok(Self { path: path.to_owned(), folder: File::open(path)?, events, changes })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Opens `cgroup.procs` here, and in each v1 cgroup that holds the sandbox's limits. A process that writes `0`
    /// to one joins that cgroup.
    pub(super) fn procs_files(&self) -> io::Result<(File, Vec<File>)> {
        let open = |cgroup: &PathBuf| File::options().write(true).open(cgroup.join("cgroup.procs"));
        Ok((open(&self.path)?, self.v1_folders().iter().map(open).collect::<io::Result<_>>()?))
    }

    /// Makes the sandbox's v1 cgroup for a controller, below `parent`.
    pub(super) fn create_v1(&self, controller: &str, parent: &Path) -> io::Result<PathBuf> {
        let folder = parent.join(self.v1_name());
        // Two controllers may share one hierarchy.
        if !self.v1_folders().contains(&folder) {
            let path = folder.as_os_str().as_bytes();
            setxattr(&self.path, attribute(controller), path, XattrFlags::empty())?;
            make_folder(&folder)?;
        }
        Ok(folder)
    }

    /// The v1 cgroups that [`Self::create_v1`] has made, and that still exist.
    fn v1_folders(&self) -> Vec<PathBuf> {
        let recorded = Resource::ALL.iter().map(|it| controller(*it)).filter_map(|controller| {
            let mut path = [0; libc::PATH_MAX as usize];
            let length = getxattr(&self.path, attribute(controller), &mut path[..]).ok()?;
            Some(PathBuf::from(OsStr::from_bytes(&path[..length])))
        });
        recorded.filter(|folder| folder.ends_with(self.v1_name()) && folder.exists()).collect()
    }

    fn v1_name(&self) -> String {
        format!("sandwatch-{}", self.name())
    }

    /// Whether this cgroup or any below it holds a live process.
    pub fn is_populated(&self) -> io::Result<bool> {
        let mut text = [0; 256];
        match self.events.read_at(&mut text, 0) {
            Ok(length) => {
                Ok(text[..length].split(|byte| *byte == b'\n').any(|line| line == b"populated 1"))
            }
            Err(error) if was_removed(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Readable when [`Self::is_populated`] may have a new answer.
    pub fn changes(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }

    /// Sends `signal` to each process that is in the cgroup now.
    pub fn signal(&self, signal: Signal) {
        // A process of another pid namespace is listed as 0.
        let pids = cgroups::processes(&self.path).into_iter();
        for pid in pids.filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process(pid, signal);
        }
    }

    /// Kills every process in the cgroup, and waits until they are gone.
    pub fn kill(&self) -> anyhow::Result<()> {
        let failed = || format!("can't kill what is left in {}", self.path.display());
        if self.is_populated().with_context(failed)? {
            fs::write(self.path.join("cgroup.kill"), "1").with_context(failed)?;
        }
        let deadline = Instant::now() + KILL_TIMEOUT;
        while self.is_populated().with_context(failed)? {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                bail!("{}: a process is stuck in the kernel", failed());
            };
            first_readable(&[self.changes()], Some(left)).with_context(failed)?;
        }
        Ok(())
    }

    /// Removes the cgroup, which must be empty, with its descendants and v1 cgroups, and then its policy's pins.
    pub fn remove(&self) -> anyhow::Result<()> {
        let id = self.folder.metadata()?.ino();
        // This cgroup goes last, since it records where the others are.
        let tops = [self.path.clone()].into_iter().chain(self.v1_folders());
        let all: Vec<_> = tops.flat_map(|top| cgroups::tree(&top)).collect();
        all.iter().rev().try_for_each(|cgroup| match fs::remove_dir(cgroup) {
            Err(error) if !was_removed(&error) => {
                Err(error).with_context(|| format!("can't remove the cgroup {}", cgroup.display()))
            }
            _ => Ok(()),
        })?;
        pins::remove(id)
    }
}

fn attribute(controller: &str) -> String {
    format!("user.sandwatch.{controller}")
}

fn was_removed(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV))
}

/// Makes a cgroup world-readable whatever the umask: runtimes read theirs to size thread pools and heaps.
fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn sweep(parent: &Path) {
    for cgroup in cgroups::children(parent).filter_map(|path| Cgroup::open(&path).ok()) {
        if cgroup.name().starts_with(PREFIX)
            && cgroup.folder.try_lock().is_ok()
            && cgroup.is_populated().is_ok_and(|populated| !populated)
            && let Err(error) = cgroup.remove()
        {
            tracing::debug!("{error:#}");
        }
    }
    pins::sweep();
}
