//! Keeps the harnesses' login files from the tools of `run`'s sandbox, which share their user and their mounts.
//!
//! The kernel holds each open of such a file until it is answered. A thread lets those of other processes through at
//! once, and hands the sandbox's to the loop, which knows who the harness is.

use std::{
    fs::{self, File},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use sandwatch_linux::sys::fanotify::Fanotify;

use crate::control::{Inbox, Outbox};

/// An open of a login by a process of the sandbox. It is refused unless [`Self::is_allowed`] is set before it is dropped.
pub struct Open {
    pub pid: u32,
    pub path: PathBuf,
    pub is_allowed: bool,
    file: File,
    group: Arc<Fanotify>,
}

impl Drop for Open {
    fn drop(&mut self) {
        // This fails only if the process no longer waits.
        let _ = self.group.answer(&self.file, self.is_allowed);
    }
}

struct Guard {
    group: Arc<Fanotify>,
    logins: Vec<PathBuf>,
    /// The sandbox's cgroup, as `/proc/PID/cgroup` names it.
    cgroup: String,
}

fn open_path(path: &Path) -> Option<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()
}

/// None if no login's folder exists. The guard lasts as long as this process.
pub fn guard(logins: &[PathBuf], cgroup: &str) -> Result<Option<Inbox<Open>>> {
    let resolved = |it: &PathBuf| {
        it.canonicalize()
            .ok()
            .or_else(|| Some(it.parent()?.canonicalize().ok()?.join(it.file_name()?)))
    };
    let logins: Vec<_> = logins.iter().filter_map(resolved).collect();
    if logins.is_empty() {
        return Ok(None);
    }
    let group = Arc::new(
        Fanotify::for_permissions().context("this kernel lacks fanotify's permission events")?,
    );
    let guard = Guard { group, logins: logins.clone(), cgroup: cgroup.into() };
    for login in &logins {
        open_path(login).inspect(|it| guard.learn(it.as_fd()));
        // A harness saves a new token in a new file, and renames that.
        if let Some(folder) = login.parent().and_then(open_path) {
            let marked = guard
                .group
                .mark_file(folder.as_fd(), libc::FAN_OPEN_PERM | libc::FAN_EVENT_ON_CHILD);
            marked.with_context(|| format!("can't watch the folder of {}", login.display()))?;
        }
    }
    let inbox = Inbox::new()?;
    let outbox = inbox.outbox.clone();
    thread::Builder::new().name("logins".into()).spawn(move || guard.serve(&outbox))?;
    Ok(Some(inbox))
}

impl Guard {
    /// A mark on the file itself follows it to any other name, and goes when the file does.
    fn learn(&self, file: BorrowedFd) {
        if let Err(error) = self.group.mark_file(file, libc::FAN_OPEN_PERM) {
            tracing::debug!("can't follow a login to other names: {error}");
        }
    }

    /// Whether this is a login, under any name, or the new file that is to take one's place.
    fn is_login(&self, file: &File, path: &Path) -> bool {
        let name = |it: &Path| it.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_it = |it: &PathBuf| it.parent() == path.parent() && name(path).contains(&name(it));
        let is_login = self.logins.iter().any(is_it) || self.group.has_mark(file.as_fd());
        if is_login {
            self.learn(file.as_fd());
        }
        is_login
    }

    fn is_inside(&self, pid: u32) -> bool {
        let listed = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let mut cgroups = listed.lines().filter_map(|it| it.strip_prefix("0::"));
        cgroups.any(|it| Path::new(it).starts_with(&self.cgroup))
    }

    fn serve(&self, outbox: &Outbox<Open>) {
        loop {
            let _ = poll(&mut [PollFd::new(&self.group, PollFlags::IN)], None);
            for (file, pid) in self.group.read().unwrap_or_default() {
                let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
                    .unwrap_or_default();
                let pid = pid.cast_unsigned();
                let is_allowed = !(self.is_login(&file, &path) && self.is_inside(pid));
                let open = Open { pid, path, is_allowed, file, group: self.group.clone() };
                if !is_allowed {
                    outbox.send(open);
                }
            }
        }
    }
}
