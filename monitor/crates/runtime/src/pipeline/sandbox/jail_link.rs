//! The monitor's side of the jail that `run` has built: its keeper, and the facts that its verdicts need.

use std::{
    collections::BTreeSet,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
    time::{Duration, Instant},
};

use sandwatch_core::{
    jail::{Jail, names_a_file},
    model::{Detail, FileAccess, Revert, Time, text::path::path_of},
    policy::{FileEntry, Right},
};
use sandwatch_linux::{
    kernel::SandboxMaps,
    sandbox::{
        jail::{History, Layout},
        keeper::{Client, Notice},
        protected::{Allows, Protected},
        view::Sockets,
    },
};

/// The state of the keeper's query: how long is it since the sandbox last made, moved or linked a file?
#[derive(Clone, Copy)]
enum Question {
    New,
    /// It can be answered once the ring has been read up to this time.
    WaitingFor(Time),
}

pub struct JailLink {
    pub(super) jail: Jail,
    layout: Layout,
    /// What an enforcing policy hides, with or without a jail. None with no policy.
    sockets: Option<Sockets>,
    /// Present under an enforcing policy.
    keeper: Option<Client>,
    reverts: Vec<Revert>,
    /// The inode numbers of the allowed sockets, as the kernel last had them.
    open_sockets: Option<BTreeSet<u64>>,
    /// When the last event was seen in which the sandbox made, moved or linked a file.
    last_naming: Instant,
    question: Option<Question>,
}

impl JailLink {
    pub fn new(layout: Layout, sockets: Option<Sockets>, keeper: Option<Client>) -> Self {
        let judged = layout.protected.iter().filter(|it| it.allows != Allows::Anything);
        let tracked = judged.clone().filter(|it| matches!(it.allows, Allows::Checkouts(_)));
        let paths = |it: &Protected| [it.path.clone()].into_iter().chain(it.working_copy());
        let jail = Jail {
            files: layout.files.clone(),
            is_enforced: keeper.is_some(),
            allowed_sockets: sockets.as_ref().map(|it| it.allowed.clone()),
            project: layout.project.clone(),
            history: layout.history.as_ref().map(History::paths).unwrap_or_default(),
            tracked_settings: tracked.map(|it| it.path.clone()).collect(),
            protected: judged.flat_map(paths).collect(),
            ..Jail::default()
        };
        let (reverts, last_naming) = (Vec::new(), Instant::now());
        Self {
            jail,
            layout,
            sockets,
            keeper,
            reverts,
            open_sockets: None,
            last_naming,
            question: None,
        }
    }

    pub(in crate::pipeline) fn started(&self, cgroup: &Path) {
        self.keeper.iter().for_each(|keeper| keeper.started(cgroup));
    }

    /// Whether the sandbox is kept from changing a path, whatever its policy's lists say.
    pub(in crate::pipeline) fn protects(&self, path: &Path) -> bool {
        self.jail.files.right(path) == Right::Read
            || self.jail.protected.iter().any(|it| path.starts_with(it))
    }

    /// Adds an entry to the jail. An audit has no mounts, so only its verdicts change.
    pub(super) fn open(&mut self, entry: &FileEntry) -> anyhow::Result<()> {
        // As at the start, an entry of the policy's file may name what is missing.
        if entry.line != 0 && !entry.is_folder && self.layout.on_host(&entry.path).is_none() {
            return Ok(());
        }
        let mut notices = Vec::new();
        let opened = self.keeper.as_ref().map_or(Ok(()), |it| it.open(entry, &mut notices));
        self.note(notices);
        opened.and_then(|()| self.layout.add_entry(entry))?;
        self.jail.files = self.layout.files.clone();
        Ok(())
    }

    /// Judges a file operation that succeeded, and tells the keeper if it may have made a repository.
    pub(super) fn judge(&mut self, file: &mut FileAccess) {
        if names_a_file(file) {
            self.last_naming = Instant::now();
        }
        if let Some(keeper) = self.keeper.as_mut().filter(|_| self.jail.may_make_repository(file)) {
            keeper.changed(&file.path);
        }
        self.jail.judge(file);
    }

    /// Whether it was the sandbox's mounts that made an attempt fail.
    pub(super) fn has_refused(&mut self, attempt: &Detail, errno: i32) -> bool {
        match attempt {
            Detail::File(file) => self.jail.has_refused(file, errno, &self.layout),
            Detail::Connect(connect) if self.jail.is_enforced => {
                self.take_notices();
                let path = path_of(&connect.addr);
                let is_hidden = self.sockets.as_ref().is_some_and(|it| it.contains(&path))
                    || self.jail.files.right(&path) == Right::Deny;
                path.is_absolute()
                    && is_hidden
                    && self.layout.on_host(&path).is_some_and(|it| it.file_type().is_socket())
            }
            _ => false,
        }
    }

    /// Tells the kernel which sockets are allowed, at first and when a server has made one of them anew.
    pub(in crate::pipeline) fn update_open_sockets(
        &mut self,
        maps: &mut SandboxMaps,
    ) -> anyhow::Result<()> {
        let Some(allowed) = self.jail.allowed_sockets.as_ref().filter(|_| self.jail.is_enforced)
        else {
            return Ok(());
        };
        let present = allowed.iter().filter_map(|it| self.layout.on_host(it));
        let inodes = present.filter(|it| it.file_type().is_socket()).map(|it| it.ino()).collect();
        if self.open_sockets.as_ref() != Some(&inodes) {
            maps.close_sockets_but(&inodes)?;
            self.open_sockets = Some(inodes);
        }
        Ok(())
    }

    /// What the keeper has put back since the last call.
    pub(super) fn reverts(&mut self) -> Vec<Revert> {
        self.take_notices();
        std::mem::take(&mut self.reverts)
    }

    /// Answers the keeper's [`Question`], once the ring has been read past the time at which it was asked.
    pub(super) fn answer_keeper(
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
    pub(in crate::pipeline) fn finish(&mut self) {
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
                (Notice::Hid(_), None) | (Notice::Opened(_), _) => {}
                (Notice::AskQuiet, _) => self.question = Some(Question::New),
            }
        }
    }
}
