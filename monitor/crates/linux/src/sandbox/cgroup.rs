//! The cgroup that is one run's sandbox.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::{
    event::{PollFd, PollFlags, Timespec, epoll, poll},
    process::{Pid, Signal, kill_process},
};

use super::{limits::v1, random_hex};
use crate::kernel::{cgroups, pins};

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
        match make_folder(&parent) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(error).with_context(failed);
            }
            _ => sweep(&parent),
        }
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

    /// Opens `cgroup.procs`. A process that writes `0` there joins the cgroup.
    pub fn procs_file(&self) -> io::Result<File> {
        procs_file(&self.path)
    }

    /// Opens `cgroup.procs` in each v1 cgroup that holds the sandbox's limits.
    pub(crate) fn v1_procs_files(&self) -> io::Result<Vec<File>> {
        v1::folders(self).iter().map(|folder| procs_file(folder)).collect()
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
        for pid in cgroups::processes(&self.path)
            .into_iter()
            .filter_map(|pid| Pid::from_raw(pid.cast_signed()))
        {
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
            let mut waiting = [PollFd::new(&self.changes, PollFlags::IN)];
            match poll(&mut waiting, Some(&Timespec::try_from(left)?)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error).with_context(failed),
            }
        }
        Ok(())
    }

    /// Removes the cgroup, which must be empty, with its descendants and v1 cgroups, and then its policy's pins.
    pub fn remove(&self) -> anyhow::Result<()> {
        let id = self.folder.metadata()?.ino();
        // This cgroup goes last, since it records where the others are.
        let tops = [self.path.clone()].into_iter().chain(v1::folders(self));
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

fn procs_file(cgroup: &Path) -> io::Result<File> {
    File::options().write(true).open(cgroup.join("cgroup.procs"))
}

fn was_removed(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV))
}

/// Makes a cgroup world-readable whatever the umask: runtimes read theirs to size thread pools and heaps.
pub(super) fn make_folder(path: &Path) -> io::Result<()> {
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
