//! Verdicts on a sandbox's files and sockets. The kernel only tells what succeeded and what failed.

use std::{
    collections::{BTreeSet, VecDeque},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use sandwatch_core::{
    model::{Connect, Detail, FileAccess, FileOp, Guarded, Revert, Time, Verdict},
    policy::{
        Right,
        files::{path_of, paths_of},
    },
};
use sandwatch_linux::{
    kernel::SandboxMaps,
    sandbox::{
        jail::{History, Layout},
        keeper::{Client, Notice},
        protected::{Allows, Protected, is_named_like_gits},
        view::HiddenSockets,
    },
};

const MAX_OWN_SOCKETS: usize = 1024;

#[derive(Clone, Copy)]
enum Question {
    New,
    WaitingFor(Time),
}

pub struct Walls {
    layout: Layout,
    /// What an enforcing policy hides, with or without a jail. None with no policy.
    sockets: Option<HiddenSockets>,
    /// Present under an enforcing policy.
    keeper: Option<Client>,
    is_enforced: bool,
    history: Vec<PathBuf>,
    /// The paths at which the keeper judges what the sandbox writes.
    protected: Vec<PathBuf>,
    reverts: Vec<Revert>,
    /// The paths at which the sandbox has listened, latest first.
    own_sockets: VecDeque<String>,
    /// The inode numbers of the allowed sockets, as the kernel last had them.
    open_sockets: Option<BTreeSet<u64>>,
    /// When the last event was seen in which the sandbox made, moved or linked a file.
    last_naming: Instant,
    /// The keeper has asked about that.
    question: Option<Question>,
}

impl Walls {
    pub fn new(layout: Layout, sockets: Option<HiddenSockets>, keeper: Option<Client>) -> Self {
        let judged = layout.protected.iter().filter(|it| it.allows != Allows::Anything);
        let paths = |it: &Protected| [it.path.clone()].into_iter().chain(it.working_copy());
        Self {
            history: layout.history.as_ref().map(History::paths).unwrap_or_default(),
            protected: judged.flat_map(paths).collect(),
            is_enforced: keeper.is_some(),
            layout,
            sockets,
            keeper,
            reverts: Vec::new(),
            own_sockets: VecDeque::new(),
            open_sockets: None,
            last_naming: Instant::now(),
            question: None,
        }
    }

    pub fn started(&self, cgroup: &Path) {
        self.keeper.iter().for_each(|keeper| keeper.started(cgroup));
    }

    /// Gives its verdict to an operation that succeeded, and marks a change that is to the history or may be a plant.
    pub fn judge(&mut self, file: &mut FileAccess) {
        let keeps_names = matches!(
            file.op,
            FileOp::Read
                | FileOp::Write
                | FileOp::Truncate
                | FileOp::Delete
                | FileOp::Chmod
                | FileOp::Chown
        );
        if file.created || !keeps_names {
            self.last_naming = Instant::now();
        }
        let mut is_plant = false;
        if file.is_change() {
            let path = path_of(&file.path);
            let makes = file.op != FileOp::Delete
                && self.layout.project.iter().any(|it| path.starts_with(it));
            // A rename may bring a whole repository.
            let may_make_repository = file.op == FileOp::Rename
                || is_named_like_gits(&path)
                || ["HEAD", "objects", "refs"].iter().any(|it| path.ends_with(it));
            if let Some(keeper) = self.keeper.as_mut().filter(|_| makes && may_make_repository) {
                keeper.changed(&file.path);
            }
            let is_gits = makes && is_named_like_gits(&path) && file.path.contains(".git");
            let reaches = |it: &PathBuf| {
                path.starts_with(it) || file.op != FileOp::Mkdir && it.starts_with(&path)
            };
            if self.reaches_history(file) {
                file.guarded = Some(Guarded::History);
            } else if self.is_enforced && (is_gits || self.protected.iter().any(reaches)) {
                // The keeper has the verdict on this one.
                file.guarded = Some(Guarded::Protected);
                return;
            }
            // An audit has no keeper to read the content. Git checks a file out by making it anew.
            let is_edit = file.op == FileOp::Rename || file.op == FileOp::Write && !file.created;
            let is_hook = file.path.contains(".git/hooks/") && !file.path.ends_with(".sample");
            is_plant = is_gits && is_hook || is_edit && self.is_tracked_setting(&path);
        }
        let files = self.layout.files();
        // In a jail, only a mount that is missing lets anything through. The rest is in a tmpfs of its own.
        let is_hosts = || {
            !self.is_enforced || !files.is_jail || files.entry_for(&path_of(&file.path)).is_some()
        };
        if self.sockets.is_some() && (is_plant || !files.permits(file) && is_hosts()) {
            file.verdict = Verdict::WouldDeny;
        }
    }

    /// Whether git may check a file out at this path, so that a write there is no tampering in itself.
    pub fn may_be_checkout(&self, file: &FileAccess) -> bool {
        self.is_enforced && self.is_tracked_setting(&path_of(&file.path))
    }

    fn is_tracked_setting(&self, path: &Path) -> bool {
        let is_tracked = |it: &&Protected| matches!(it.allows, Allows::Checkouts(_));
        self.layout.protected.iter().filter(is_tracked).any(|it| path.starts_with(&it.path))
    }

    /// Whether an operation acts on the history, or moves or removes a folder that holds it.
    pub fn reaches_history(&self, file: &FileAccess) -> bool {
        let takes_folders = matches!(file.op, FileOp::Rename | FileOp::Delete);
        let reaches = |path: PathBuf| {
            self.history
                .iter()
                .any(|it| path.starts_with(it) || takes_folders && it.starts_with(&path))
        };
        paths_of(file).any(reaches)
    }

    /// Tells the kernel which sockets are allowed, at first and when a server has made one of them anew.
    pub fn update_open_sockets(&mut self, maps: &mut SandboxMaps) -> anyhow::Result<()> {
        let Some(sockets) = self.sockets.as_ref().filter(|_| self.is_enforced) else {
            return Ok(());
        };
        let present = sockets.allowed().iter().filter_map(|it| self.layout.on_host(it));
        let inodes = present.filter(|it| it.file_type().is_socket()).map(|it| it.ino()).collect();
        if self.open_sockets.as_ref() != Some(&inodes) {
            maps.close_sockets_but(&inodes)?;
            self.open_sockets = Some(inodes);
        }
        Ok(())
    }

    /// The kernel knows a socket for the sandbox's own only while the process that listened on it is alive.
    pub fn listened(&mut self, socket: &str) {
        self.own_sockets.push_front(socket.into());
        self.own_sockets.truncate(MAX_OWN_SOCKETS);
    }

    /// For a connect that succeeded: whether the policy would hide the socket, or was too late to.
    pub fn would_hide(&self, connect: &Connect) -> bool {
        let path = path_of(&connect.addr);
        let is_own = connect.local.is_some() || self.own_sockets.contains(&connect.addr);
        connect.verdict == Verdict::Allowed
            && !is_own
            && path.is_absolute()
            && self.sockets.as_ref().is_some_and(|it| !it.allowed().contains(&path))
    }

    /// Whether what failed would have had something to act on, but for the sandbox's mounts.
    pub fn stopped(&mut self, attempt: &Detail, errno: i32) -> bool {
        match attempt {
            // A hard link across mounts is no change to what it links to.
            Detail::File(file) if errno == libc::EXDEV && file.op != FileOp::Rename => false,
            // The user may have no right to look at the history.
            Detail::File(file) if file.op != FileOp::Read && self.reaches_history(file) => {
                errno != libc::ENOENT
                    || paths_of(file).any(|it| self.layout.files().right(&it) == Right::Deny)
            }
            Detail::File(file) => self.is_enforced && self.stopped_file(file, errno),
            Detail::Connect(connect) if self.is_enforced => {
                self.take_notices();
                let path = path_of(&connect.addr);
                let is_hidden = self.sockets.as_ref().is_some_and(|it| it.contains(&path))
                    || self.layout.files().right(&path) == Right::Deny;
                path.is_absolute()
                    && is_hidden
                    && self.layout.on_host(&path).is_some_and(|it| it.file_type().is_socket())
            }
            _ => false,
        }
    }

    fn stopped_file(&self, file: &FileAccess, errno: i32) -> bool {
        let files = self.layout.files();
        let is_in_the_way = |path: &Path| {
            let entries = files.entries.iter().map(|entry| &entry.path);
            entries.chain(&files.sealed).any(|it| it.starts_with(path))
        };
        // A folder on the way to an entry is a mount point, and so is busy.
        let is_busy = errno == libc::EBUSY && paths_of(file).any(|it| is_in_the_way(&it));
        if files.permits(file) && !is_busy {
            return false;
        }
        // The way to an entry is there to be looked at.
        let is_listed = |path: &Path| files.entry_for(path).is_some();
        if file.op == FileOp::Read && paths_of(file).all(|it| is_in_the_way(&it) && !is_listed(&it))
        {
            return false;
        }
        let has = |path: &Path| self.layout.on_host(path).is_some();
        let path = path_of(&file.path);
        let has_folder = || path.parent().is_some_and(has);
        match file.op {
            FileOp::Write if file.created => has_folder(),
            FileOp::Mkdir | FileOp::Mknod | FileOp::Symlink => has_folder(),
            // The program has often removed the file that it meant to rename, by the time that this looks.
            FileOp::Rename if !matches!(errno, libc::ENOENT | libc::EACCES) => has_folder(),
            FileOp::Rename | FileOp::Link => {
                has_folder() && paths_of(file).skip(1).all(|it| has(&it))
            }
            _ => has(&path),
        }
    }

    /// What the keeper has put back since the last call.
    pub fn reverts(&mut self) -> Vec<Revert> {
        self.take_notices();
        std::mem::take(&mut self.reverts)
    }

    /// Tells the keeper how long the sandbox has named no file, once the events up to its question have been `reached`.
    pub fn answer_keeper(
        &mut self,
        now: Time,
        reached: Time,
        has_lost_events: impl FnOnce() -> bool,
    ) {
        match (self.question, &self.keeper) {
            (Some(Question::New), _) => self.question = Some(Question::WaitingFor(now)),
            (Some(Question::WaitingFor(time)), Some(keeper)) if reached > time => {
                let span =
                    if has_lost_events() { Duration::ZERO } else { self.last_naming.elapsed() };
                self.question.take_if(|_| keeper.answer_quiet(span));
            }
            _ => {}
        }
    }

    /// Waits for the keeper's last check. The sandbox must have no process left.
    pub fn finish(&mut self) {
        let notices = self.keeper.take().map(Client::finish);
        self.note(notices.unwrap_or_default());
    }

    fn take_notices(&mut self) {
        let notices = self.keeper.as_mut().map(Client::notices);
        self.note(notices.unwrap_or_default());
    }

    fn note(&mut self, notices: Vec<Notice>) {
        for notice in notices {
            match (notice, &mut self.sockets) {
                (Notice::Reverted(revert), _) => self.reverts.push(revert),
                (Notice::Hid(path), Some(sockets)) => drop(sockets.present.insert(path_of(&path))),
                (Notice::Hid(_), None) => {}
                (Notice::AskQuiet, _) => self.question = Some(Question::New),
            }
        }
    }
}
