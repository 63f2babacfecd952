//! The keeper puts back what a sandbox plants at protected paths, renews the mounts that block the rest, and hides
//! new sockets.
//!
//! It is a process of its own. So it outlives a killed monitor, and no file of the sandbox's can stall the watch.

mod baseline;
mod git_config;
mod journal;
mod judge;
mod last_naming;
mod merges;
mod notify;
mod process;
mod quarantine;
mod recovery;
mod snapshot;

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::Result;
use sandwatch_core::{
    harness::Specs,
    model::{
        Revert,
        text::path::{path_of, spell},
    },
};

use self::{
    baseline::Baseline,
    journal::{Journal, Slot, Slots},
    last_naming::Quiet,
    notify::Notifier,
    quarantine::Quarantine,
    snapshot::Content,
};
pub use self::{
    process::{Client, Forked, Notice, Server},
    recovery::{recover, recover_all},
};
use super::{
    account::Account,
    cgroup::Cgroup,
    git::{self, Git},
    jail::{Layout, Site},
    nofollow,
    protected::{Allows, Mount, Protected, private_name},
    scan,
    view::View,
};

/// The state that all baselines' checks share, and their access to the host's files.
struct Host {
    harnesses: Specs,
    user: Account,
    git: Option<Git>,
    view: Option<Arc<View>>,
    notifier: Notifier,
    quiet: Quiet,
    /// Known-good hooks and configs, by device and inode, so that they stay trusted when their repository moves.
    git_files: HashMap<(u64, u64), (OsString, Content)>,
    /// The name of this run's private folders.
    private: PathBuf,
    quarantine: Quarantine,
    project: Vec<PathBuf>,
    /// The paths that have baselines from the start.
    protected: BTreeSet<PathBuf>,
    /// The sandbox has no process left.
    is_over: bool,
    /// The sandbox was gone by this time, so later changes are the user's.
    users_since: Option<SystemTime>,
    /// Folders that a `.git` or `commondir` file of the sandbox's leads to.
    pointed_to: Vec<PathBuf>,
    reverts: Vec<Revert>,
}

impl Host {
    fn new(site: &Site, history: &Path, run: &str, journal: &Journal, notifier: Notifier) -> Self {
        Self {
            harnesses: site.harnesses,
            user: site.user.clone(),
            git: Git::find(site.user, site.env),
            view: None,
            notifier,
            quiet: Quiet::default(),
            git_files: HashMap::new(),
            private: private_name(run),
            quarantine: Quarantine::new(history, run, site.caller),
            project: journal.project.iter().map(|it| path_of(it)).collect(),
            protected: journal.baselines.iter().map(|it| it.protected.path.clone()).collect(),
            is_over: false,
            users_since: None,
            pointed_to: Vec::new(),
            reverts: Vec::new(),
        }
    }

    fn is_in_project(&self, path: &Path) -> bool {
        self.project.iter().any(|top| path.starts_with(top))
    }

    /// Protected paths are only ever touched with the rights of the sandbox's own user.
    fn as_user<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        self.user.on_files(|| Ok(work()?))
    }

    fn watch(&mut self, folder: &Path) {
        let _ = self.user.on_files(|| {
            self.notifier.watch(folder);
            Ok(())
        });
    }

    fn mount(&self, path: &Path, mount: &Mount) -> bool {
        let Some(view) = self.view.as_ref().filter(|_| !self.is_over) else { return false };
        let mounted = view.mount_over(path, mount, &self.user);
        mounted.inspect_err(|error| tracing::debug!("{error:#}")).is_ok()
    }

    /// `kept` is where the sandbox's version is now, or why it could not be put back.
    fn report(&mut self, revert: Revert, kept: Result<PathBuf>) {
        self.reverts.push(match kept {
            Ok(kept) => Revert { kept: Some(spell(&kept)), ..revert },
            Err(error) => Revert { error: Some(format!("{error:#}")), ..revert },
        });
    }
}

pub struct Keeper {
    run: String,
    slots: Slots,
    slot: Slot,
    journal: Journal,
    host: Host,
}

impl Keeper {
    /// Makes the placeholders and private files that the jail's mounts need, and takes the baselines.
    pub fn prepare(layout: &Layout, site: &Site, history: &Path) -> Result<Self> {
        let slots = Slots::open()?;
        let lock = slots.lock()?;
        let mut journal = Journal::new(site.user.uid.as_raw());
        journal.project = layout.project.iter().map(|it| spell(it)).collect();
        journal.known = layout.found.git_folders.iter().map(|it| spell(it)).collect();
        journal.known.extend(layout.found.git_pointers.iter().map(|it| spell(&pointer_name(it))));
        let copies = layout.protected.iter().filter_map(Protected::working_copy);
        let private: Vec<_> =
            copies.chain(layout.private_files.iter().map(|it| it.path.clone())).collect();
        let name = private_name(&layout.id);
        let folders = private.iter().filter_map(|it| it.ancestors().find(|it| it.ends_with(&name)));
        journal.private_folders = folders.map(spell).collect();
        let shared = slots.placeholders_of_others(&layout.id);
        journal.baselines = site.user.on_files(|| {
            let baseline = |protected: &Protected| {
                let mut baseline = Baseline::empty(protected.clone());
                baseline.is_placeholder = protected.placeholder.is_some()
                    && (shared.contains(&protected.path)
                        || nofollow::hold(&protected.path).is_err());
                baseline
            };
            Ok(layout.protected.iter().map(baseline).collect())
        })?;
        let is_idle = journal.baselines.is_empty() && journal.project.is_empty();
        let notifier = if is_idle { Notifier::default() } else { Notifier::start() };
        let host = Host::new(site, history, &layout.id, &journal, notifier);
        let slot = slots.create(&layout.id)?;
        let mut keeper = Self { run: layout.id.clone(), slots, slot, journal, host };
        let result = keeper.set_up(layout);
        drop(lock);
        match result {
            Ok(()) => Ok(keeper),
            Err(error) => keeper.clean_up().and(Err(error)),
        }
    }

    /// Makes the private files and placeholders. Failures are ignored: what the user can't make, nor can the sandbox.
    fn set_up(&mut self, layout: &Layout) -> Result<()> {
        let Self { journal, host, slot, .. } = self;
        host.notifier.trees = host.protected.iter().cloned().collect();
        slot.write(&journal.for_cleanup())?;
        for folder in &journal.private_folders {
            let _ = host.as_user(|| nofollow::make_folder(&path_of(folder), 0o700));
        }
        for file in &layout.private_files {
            let _ = host.as_user(|| {
                file.path.parent().map_or(Ok(()), |it| nofollow::make_folder(it, 0o700))
            });
            let _ = host.as_user(|| nofollow::create(&file.path, &file.content, file.mode));
        }
        for baseline in &mut journal.baselines {
            if baseline.is_placeholder {
                let _ = host.as_user(|| baseline.protected.make_placeholder());
            }
            baseline.begin(host);
        }
        host.project.clone().iter().for_each(|it| host.watch(it));
        slot.write(journal)
    }

    /// Whether the user's own edits of protected files can be told from the sandbox's.
    pub fn knows_writers(&self) -> bool {
        self.journal.baselines.is_empty() || self.host.notifier.knows_writers()
    }

    /// Checks the baselines that `is_due` picks.
    fn check(&mut self, is_due: impl Fn(&Baseline) -> bool) {
        let (mut has_changed, mut checked) = (false, 0);
        let old = self.journal.baselines.len();
        // A check may find a pointer to a folder that needs baselines too.
        while let Some(baseline) = self.journal.baselines.get_mut(checked) {
            has_changed |= (checked >= old || is_due(baseline)) && baseline.check(&mut self.host);
            checked += 1;
            for folder in std::mem::take(&mut self.host.pointed_to) {
                self.adopt(&folder, Protected::in_git_folder(&folder));
            }
        }
        if has_changed {
            self.save();
        }
    }

    fn save(&self) {
        if let Err(error) = self.slot.write(&self.journal) {
            tracing::warn!("{error:#}");
        }
    }

    /// Looks for repositories that the sandbox has made at a path, around it or below it.
    fn discover(&mut self, path: &Path) {
        let user = &self.host.user;
        let is_inside = |path: &&Path| self.host.is_in_project(path);
        let Some(path) = Some(path).filter(is_inside) else { return };
        let kind = self.host.as_user(|| nofollow::metadata(path));
        let mut found = scan::Found::default();
        match kind.map(|it| it.is_dir()) {
            Ok(true) => found = scan::below(&[path.to_owned()], user).unwrap_or_default(),
            Ok(false) if path.ends_with(".git") => drop(found.git_pointers.insert(path.into())),
            _ => {}
        }
        let has = |path: PathBuf| self.host.as_user(|| nofollow::hold(&path)).is_ok();
        let around = path.ancestors().skip(1).take(2).filter(is_inside);
        found.git_folders.extend(
            around.filter(|it| git::is_git_folder(it, |name| has(it.join(name)))).map(Into::into),
        );
        for folder in found.git_folders {
            self.adopt(&folder, Protected::in_git_folder(&folder));
        }
        for pointer in found.git_pointers {
            let pointer = Protected::new(pointer, None, Allows::PointerIntoProject);
            self.adopt(&pointer_name(&pointer.path), vec![pointer]);
        }
    }

    /// Gives baselines to those of these paths that have none, unless `name` was dealt with at the start.
    fn adopt(&mut self, name: &Path, all: Vec<Protected>) {
        if !self.journal.known.insert(spell(name)) {
            return;
        }
        for protected in all.into_iter().filter(|it| !self.host.protected.contains(&it.path)) {
            let mut baseline = Baseline::empty(protected);
            baseline.is_found_later = true;
            baseline.unsettled_since = Some(std::time::Instant::now());
            self.journal.baselines.push(baseline);
        }
    }

    /// Drops the baselines of the sandbox's own repositories that are gone, as a test suite's soon are.
    fn forget_removed(&mut self) {
        let Self { journal: Journal { baselines, known, .. }, host, .. } = self;
        baselines.retain(|baseline| {
            let path = &baseline.protected.path;
            let folder = path.parent().unwrap_or(path);
            let is_gone =
                baseline.is_found_later && host.as_user(|| folder.try_exists()).is_ok_and(|it| !it);
            if is_gone {
                known.remove(&spell(&pointer_name(path)));
                known.remove(&spell(folder));
            }
            !is_gone
        });
    }

    /// Updates every path after a project folder was moved from outside.
    fn relocate(&mut self, from: &Path, to: &Path) {
        let moved = |path: &Path| {
            path.strip_prefix(from)
                .map_or_else(|_| path.into(), |it| to.iter().chain(it).collect::<PathBuf>())
        };
        let respelled = |path: &String| spell(&moved(&path_of(path)));
        let Self { journal, host, .. } = self;
        journal.project = journal.project.iter().map(respelled).collect();
        journal.known = journal.known.iter().map(respelled).collect();
        journal.private_folders = journal.private_folders.iter().map(respelled).collect();
        journal.baselines.iter_mut().for_each(|it| it.relocate(&moved));
        host.project = host.project.iter().map(|it| moved(it)).collect();
        host.protected = host.protected.iter().map(|it| moved(it)).collect();
        self.save();
    }

    /// For when the sandbox has no process left: checks everything once more.
    fn check_last(&mut self) {
        self.host.is_over = true;
        for top in self.host.project.clone() {
            self.discover(&top);
        }
        self.check(|_| true);
        self.journal.baselines.iter().for_each(|it| it.sweep(&mut self.host));
    }

    /// Removes what was made for the run.
    pub fn clean_up(&self) -> Result<()> {
        let _lock = self.slots.lock()?;
        let shared = self.slots.placeholders_of_others(&self.run);
        let made = self.journal.baselines.iter().rev().filter(|it| it.is_placeholder);
        // What can't be removed is gone already, or is the user's now.
        for baseline in made.filter(|it| !shared.contains(&it.protected.path)) {
            let _ = self.host.as_user(|| baseline.protected.remove_placeholder());
        }
        for folder in &self.journal.private_folders {
            let _ =
                self.host.as_user(|| nofollow::with_access(&path_of(folder), nofollow::remove_all));
        }
        self.slot.remove()
    }
}

/// How a `.git` file is listed among the known paths, since a git folder may later have its path.
fn pointer_name(pointer: &Path) -> PathBuf {
    pointer.join("file")
}

fn is_populated(cgroup: &Path) -> bool {
    Cgroup::open(cgroup).and_then(|it| it.is_populated()).unwrap_or(false)
}
