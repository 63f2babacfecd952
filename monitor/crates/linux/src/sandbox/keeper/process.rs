//! The keeper's own process, and the monitor's link to it.

use std::{
    collections::{BTreeSet, VecDeque},
    fmt::Display,
    fs::{self, File},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, setsid, waitpid};
use sandwatch_core::model::{
    Revert,
    text::{
        path::{path_of, spell},
        printable,
    },
};
use sandwatch_core::policy::{FileEntry, Right};
use serde::{Deserialize, Serialize};

use super::{Host, Keeper, baseline::Baseline, is_populated};
use crate::{
    kernel::fd_path,
    sandbox::{
        cgroup::Cgroup,
        jail::{Layout, follow, record_owner},
        link::Link,
        nofollow,
        protected::{Allows, Protected},
        signals,
        view::{NewSockets, View},
    },
    sys::{first_readable, fork, raise_file_limit, signal::SigSet},
};

/// How often the kernel's list of sockets is read.
const SOCKET_INTERVAL: Duration = Duration::from_millis(200);
/// How often every path is checked, for changes that raise no notification, such as one through a hard link.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Lets notices gather, and paces the checks of a file that is being written.
const BATCH_DELAY: Duration = Duration::from_millis(5);
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// How many requests are read between two checks.
const MAX_REQUESTS: usize = 1024;
/// How many notices wait for a monitor that does not read them.
const MAX_NOTICES: usize = 4096;

#[derive(Serialize, Deserialize)]
enum Request {
    /// The sandbox is this cgroup.
    Started(PathBuf),
    /// The sandbox has changed this path, which may be in a new repository. `/` stands for any path.
    Changed(String),
    /// The answer to [`Notice::AskQuiet`]: the sandbox has named no file for this long.
    Quiet(Duration),
    /// Adds this path to the jail, and makes it if it is a folder to write in.
    Open { path: String, is_writable: bool, is_folder: bool },
    /// The sandbox has no process left.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Reverted(Revert),
    /// This socket is hidden from now on.
    Hid(String),
    /// When did the sandbox last name a file? To be answered once all its events so far have been seen.
    AskQuiet,
    /// The answer to a request to open a path.
    Opened(Result<(), String>),
}

pub enum Forked {
    Monitor(Client),
    Keeper(Box<Server>),
}

impl Keeper {
    /// No other thread may be running.
    pub fn fork(mut self, layout: &Layout, view: Arc<View>, sockets: NewSockets) -> Result<Forked> {
        let (near, far) = Link::pair()?;
        // SAFETY: no other thread is running, so the child is a whole copy of this process.
        if let Some(pid) = unsafe { fork() }.context("can't start the keeper")? {
            return Ok(Forked::Monitor(Client { link: near, pid, has_missed: false }));
        }
        self.host.view = Some(Arc::clone(&view));
        let (link, layout) = (Some(far), layout.clone());
        let (outbox, reverts) = (VecDeque::new(), Vec::new());
        let server = Server { keeper: self, link, layout, view, sockets, outbox, reverts };
        Ok(Forked::Keeper(Box::new(server)))
    }
}

pub struct Server {
    keeper: Keeper,
    /// None once the monitor has died.
    link: Option<Link<Notice, Request>>,
    layout: Layout,
    view: Arc<View>,
    sockets: NewSockets,
    outbox: VecDeque<Notice>,
    /// Every revert, to print if the monitor dies, since it may not have reported them.
    reverts: Vec<Revert>,
}

impl Server {
    /// Works until the run is over. `warn` is for what no alert can say, as when the monitor has died.
    pub fn serve(mut self, warn: fn(&dyn Display)) -> Result<()> {
        signals::hold()?;
        // The kernel sends this to the holder of a lease.
        SigSet::of([Signal::IO]).block()?;
        setsid()?;
        raise_file_limit()?;
        let Host { project, .. } = &self.keeper.host;
        let tops: Vec<_> =
            project.iter().map(|it| self.keeper.host.as_user(|| nofollow::hold(it)).ok()).collect();
        let (mut next_sockets, mut next_check) = (Instant::now(), Instant::now());
        while let Some(mut changed) = self.take_requests() {
            self.follow_moves(&tops, warn)?;
            let now = Instant::now();
            self.keeper.host.notifier.note_writes();
            changed.extend(self.keeper.host.notifier.changed());
            let is_all_due = now >= next_check || changed.contains(Path::new("/"));
            if is_all_due {
                next_check = now + CHECK_INTERVAL;
                self.keeper.forget_removed();
            }
            if is_all_due || changed.iter().any(|it| it.iter().any(|it| it == "worktrees")) {
                self.protect_new_worktrees();
            }
            self.keeper.check(|it| {
                is_all_due || it.unsettled_since.is_some() || it.is_touched_by(&changed)
            });
            if let Some(cgroup) = self.keeper.journal.cgroup.clone().filter(|_| now >= next_sockets)
            {
                next_sockets = now + SOCKET_INTERVAL;
                if self.link.is_none() && !is_populated(&cgroup) {
                    break;
                }
                self.hide_sockets(&cgroup);
            }
            self.outbox.extend(self.keeper.host.quiet.ask().then_some(Notice::AskQuiet));
            self.send_notices();
            self.wait()?;
        }
        self.follow_moves(&tops, warn)?;
        self.keeper.check_last();
        self.send_notices();
        let is_reported =
            self.link.as_ref().is_some_and(|link| self.outbox.iter().all(|it| link.send(it)));
        if !is_reported {
            self.reverts.iter().for_each(|it| warn(it));
        }
        self.keeper.clean_up()
    }

    /// Gives the paths that the sandbox has changed, or None if it is time to finish.
    fn take_requests(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut changed = BTreeSet::new();
        for _ in 0..MAX_REQUESTS {
            let Some(link) = self.link.as_ref().filter(|it| it.is_readable()) else { break };
            match link.receive() {
                Some(Request::Started(cgroup)) => {
                    self.keeper.journal.cgroup = Some(cgroup);
                    self.keeper.save();
                }
                Some(Request::Changed(path)) => drop(changed.insert(path_of(&path))),
                Some(Request::Quiet(span)) => self.keeper.host.quiet.answered(span),
                Some(Request::Open { path, is_writable, is_folder }) => {
                    let right = if is_writable { Right::Write } else { Right::Read };
                    let entry =
                        FileEntry { is_folder, ..FileEntry::unwritten(path_of(&path), right) };
                    let opened = self.view.open(&entry, &mut self.layout, &self.sockets);
                    self.outbox.push_front(Notice::Opened(opened.map_err(|it| format!("{it:#}"))));
                }
                Some(Request::Finish) => return None,
                None => self.link = self.keeper.journal.cgroup.as_ref().map(|_| None)?,
            }
        }
        let everywhere = changed.contains(Path::new("/")).then(|| self.keeper.host.project.clone());
        changed.iter().chain(everywhere.iter().flatten()).for_each(|it| self.keeper.discover(it));
        Some(changed)
    }

    /// Ends the sandbox if a folder of its project has been moved, since its paths then no longer match the host's.
    fn follow_moves(&mut self, tops: &[Option<File>], warn: fn(&dyn Display)) -> Result<()> {
        for (old, held) in self.keeper.host.project.clone().iter().zip(tops) {
            let Some(new) = held.as_ref().and_then(|it| fs::read_link(fd_path(it)).ok()) else {
                continue;
            };
            if new != *old && self.layout.on_host(&new).is_some() {
                self.keeper.relocate(old, &new);
                let old = printable(&spell(old), 500);
                warn(&format_args!(
                    "{old} was moved, so the sandbox was ended: start it again in the new place"
                ));
                let mut cgroup = self.keeper.journal.cgroup.iter().flat_map(|it| Cgroup::open(it));
                cgroup.try_for_each(|it| it.kill())?;
            }
        }
        Ok(())
    }

    /// A worktree that is added from outside during the run is hidden too, and its record must not be pruned.
    fn protect_new_worktrees(&mut self) {
        let Keeper { host, journal, .. } = &mut self.keeper;
        for folder in self.layout.found.git_folders.iter().map(|it| it.join("worktrees")) {
            let Ok(records) = host.as_user(|| nofollow::list(&folder)) else { continue };
            host.watch(&folder);
            for record in records.into_iter().filter(|it| record_owner(it).is_some()) {
                if host.protected.contains(&record)
                    || self.layout.found.git_folders.contains(&record)
                {
                    continue;
                }
                host.watch(&record);
                let dot_git = follow(&record.join("gitdir"), &host.user).unwrap_or_default();
                if dot_git.is_some_and(|it| self.layout.is_beyond_reach(&it)) {
                    host.protected.insert(record.clone());
                    let mut baseline =
                        Baseline::empty(Protected::read_only(record, Allows::Anything));
                    baseline.check(host);
                    journal.baselines.push(baseline);
                }
            }
        }
    }

    fn hide_sockets(&mut self, cgroup: &Path) {
        for socket in self.sockets.of_others(cgroup, &self.layout) {
            // Ahead of the mount, so that the monitor knows why a connect fails.
            self.outbox.push_back(Notice::Hid(spell(&socket)));
            self.send_notices();
            if let Err(error) = self.view.hide_socket(&socket, &self.layout) {
                tracing::debug!("{error:#}");
            }
        }
    }

    fn send_notices(&mut self) {
        let new = &mut self.keeper.host.reverts;
        self.reverts.extend(new.iter().cloned());
        self.reverts.truncate(MAX_NOTICES);
        self.outbox.extend(new.drain(..).map(Notice::Reverted));
        self.outbox.truncate(MAX_NOTICES);
        let Some(link) = &self.link else { return };
        while self.outbox.pop_front_if(|it| link.try_send(it)).is_some() {}
    }

    fn wait(&self) -> Result<()> {
        std::thread::sleep(BATCH_DELAY);
        let Keeper { host, journal, .. } = &self.keeper;
        let fds = host.notifier.fds().chain(self.link.as_ref().map(AsFd::as_fd));
        let is_unsettled = journal.baselines.iter().any(|it| it.unsettled_since.is_some());
        let timeout = if is_unsettled { BATCH_DELAY } else { SOCKET_INTERVAL };
        first_readable(&fds.collect::<Vec<_>>(), Some(timeout))?;
        Ok(())
    }
}

/// The monitor's end. Only [`Self::open`] and [`Self::finish`] wait for the keeper.
pub struct Client {
    link: Link<Request, Notice>,
    pid: Pid,
    /// A request was dropped, since the keeper was behind.
    has_missed: bool,
}

impl Client {
    pub fn started(&self, cgroup: &Path) {
        self.link.send(&Request::Started(cgroup.into()));
    }

    /// `path` is as events spell it.
    pub fn changed(&mut self, path: &str) {
        self.has_missed |= !self.link.try_send(&Request::Changed(path.into()));
    }

    /// Has the keeper add an entry to the jail, and waits for that. Other notices are added to `others`.
    pub fn open(&self, entry: &FileEntry, others: &mut Vec<Notice>) -> Result<()> {
        let (path, is_writable) = (spell(&entry.path), entry.right == Right::Write);
        self.link.send(&Request::Open { path, is_writable, is_folder: entry.is_folder });
        while first_readable(&[self.link.as_fd()], Some(OPEN_TIMEOUT))?.is_some() {
            match self.link.receive().context("the jail's keeper has died")? {
                Notice::Opened(outcome) => return outcome.map_err(anyhow::Error::msg),
                other => others.push(other),
            }
        }
        anyhow::bail!("the jail's keeper does not answer")
    }

    pub fn answer_quiet(&self, span: Duration) -> bool {
        self.link.try_send(&Request::Quiet(span))
    }

    pub fn notices(&mut self) -> Vec<Notice> {
        self.has_missed = self.has_missed && !self.link.try_send(&Request::Changed("/".into()));
        std::iter::from_fn(|| self.link.is_readable().then(|| self.link.receive())?).collect()
    }

    /// For when the sandbox has no process left.
    pub fn finish(self) -> Vec<Notice> {
        self.link.send(&Request::Finish);
        let notices = std::iter::from_fn(|| self.link.receive()).collect();
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
        notices
    }
}
