//! Sets up a run's jail and keeper, and divides them among the run's processes.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use sandwatch_core::model::history_files::SNAPSHOTS;
use sandwatch_core::{
    model::PolicySource,
    policy::{Mode, Policy},
};
use sandwatch_linux::sandbox::{
    account::Account,
    caller::{Caller, descriptor},
    confinement::{Confinement, Restrictions},
    jail::{History, Layout, Site},
    keeper::{self, Client, Forked, Keeper},
    protected::Mount,
    view::{NewSockets, Sockets, View},
};
use sandwatch_runtime::{pipeline::JailLink, policy_file::projects_folder};
use scopeguard::{ScopeGuard, guard};

use super::{Args, warn};
use crate::cli::state_dir;

/// The mounts of one run. They are made before the monitor is forked, so it and the supervisor each have a copy.
pub struct Jail {
    layout: Layout,
    sockets: Option<Sockets>,
    /// None where no mount namespace can be had, and no policy is enforced.
    pub confinement: Option<Confinement>,
    keeper: Option<ScopeGuard<Unforked, fn(Unforked)>>,
}

/// A keeper that has no process yet.
type Unforked = (Keeper, NewSockets);

/// Removes what was made for a keeper, when the run fails before it is forked.
fn abandon((keeper, _): Unforked) {
    if let Err(error) = keeper.clean_up() {
        warn(&error);
    }
}

/// What the sandbox must not change under a policy: the policy's files, those of all projects, and the shared state
/// that it names.
pub fn sealed(
    args: &Args,
    caller: &Caller,
    (source, policy): (&PolicySource, &Policy),
    user: &Account,
    env: &[(OsString, OsString)],
) -> Result<Vec<PathBuf>> {
    // A mount needs something to be put on, and what the policy names itself must not be left open.
    let is_enforced = policy.shared().is_read_only && policy.mode() == Mode::Enforce;
    for entry in policy.shared().entries.iter().filter(|_| is_enforced) {
        let exists = user.on_files(|| Ok(entry.whole.as_deref().is_some_and(Path::exists)))?;
        ensure!(
            exists,
            "{}: {:?} is missing, so it can't be made read-only: make it, or take it out of [files] shared",
            policy.lines.in_policy(entry.line),
            entry.written
        );
    }
    let is_file = |it: &PathBuf| descriptor(it).is_none() && it.is_file();
    let files = source.included.iter().map(|it| PathBuf::from(&it.file)).chain(args.policy.clone());
    let files: Vec<_> = caller.account.on_files(|| Ok(files.filter(is_file).collect()))?;
    let projects = user.on_files(|| Ok(projects_folder(env).filter(|it| it.is_dir())))?;
    Ok(files.into_iter().chain(projects).chain(policy.files().sealed.clone()).collect())
}

impl Jail {
    /// No other thread may be running, and none is left.
    pub fn prepare(policy: Option<&Policy>, site: &Site) -> Result<Self> {
        let Some(policy) = policy else { return Self::unenforced(Layout::open(site)?, None, site) };
        let mut sockets = Sockets::survey(&policy.unix_sockets(), site.user, site.env)?;
        if policy.mode() != Mode::Enforce {
            return Self::unenforced(Layout::survey(policy, site)?, Some(sockets.forecast()), site);
        }
        let restrictions = Some(Arc::new(Restrictions::prepare(policy)?));
        // First, so that what a killed run has left is not taken for the user's own.
        for revert in keeper::recover_all(site, history_folder(&Layout::open(site)?))? {
            warn(&format_args!("in a run that was killed, {revert}"));
        }
        let layout = Layout::survey(policy, site)?;
        for note in &layout.notes {
            warn(note);
        }
        let keeper = Keeper::prepare(&layout, site, history_folder(&layout))?;
        if !keeper.knows_writers() {
            warn(
                &"fanotify can't be used here, so your own edits of protected files during this run may be put back too",
            );
        }
        let keeper = Some(guard((keeper, sockets.add_bound(&layout)), abandon as _));
        let view = Arc::new(View::build(Some(&sockets), &layout)?);
        let confinement = Some(Confinement { view, restrictions });
        Ok(Self { layout, sockets: Some(sockets.forecast()), confinement, keeper })
    }

    /// Only the history is read-only. `layout` and `sockets` are for the verdicts of an audit.
    fn unenforced(layout: Layout, sockets: Option<Sockets>, site: &Site) -> Result<Self> {
        let open = Layout::open(site)?;
        let view = open.history.as_ref().map(|_| View::build(None, &open)).transpose();
        let view = view.unwrap_or_else(|error| {
            warn(&format_args!("the command can change the history: {error:#}"));
            None
        });
        let confinement = view.map(|view| Confinement { view: Arc::new(view), restrictions: None });
        Ok(Self { layout, sockets, confinement, keeper: None })
    }

    /// Forks the keeper, if the run has one. No other thread may be running.
    pub fn fork_keeper(&mut self) -> Result<Option<Forked>> {
        let parts = self.keeper.take().map(ScopeGuard::into_inner).zip(self.confinement.take());
        parts.map(|((keeper, sockets), it)| keeper.fork(&self.layout, it.view, sockets)).transpose()
    }

    pub fn into_link(self, keeper: Option<Client>) -> JailLink {
        JailLink::new(self.layout, self.sockets, keeper)
    }

    /// For the supervisor, whose copy of the keeper must remove nothing.
    pub fn leave_keeper_to_monitor(&mut self) {
        drop(self.keeper.take().map(ScopeGuard::into_inner));
    }

    pub fn is_enforced(&self) -> bool {
        self.confinement.as_ref().is_some_and(|it| it.restrictions.is_some())
    }

    /// For when the monitor has opened the history. In a folder that serves others too, only its files are read-only.
    pub fn seal_history(&self) {
        let shared = self.layout.history.iter().filter(|it| it.is_shared).flat_map(History::paths);
        for (path, confinement) in shared.zip(self.confinement.iter().cycle()) {
            // It fails for a file that the sandbox can't see.
            let _ = confinement.view.mount_over(&path, &Mount::ReadOnly, &self.layout.user);
        }
        // They hold other projects' files, and those that a policy hides.
        for (history, confinement) in self.layout.history.iter().zip(&self.confinement) {
            let _ = confinement.view.mount_over(
                &history.folder.join(SNAPSHOTS),
                &Mount::Hidden,
                &self.layout.user,
            );
        }
    }

    /// For when the sandbox has no process left. Waits for the keeper, and does its work if it was killed.
    pub fn close(&self, site: &Site) -> Result<()> {
        if self.is_enforced() {
            for revert in keeper::recover(&self.layout.id, site, history_folder(&self.layout))? {
                warn(&revert);
            }
        }
        Ok(())
    }
}

/// The folder that holds the keeper's quarantine.
fn history_folder(layout: &Layout) -> &Path {
    layout.history.as_ref().map_or(state_dir::SYSTEM.as_ref(), |it| &it.folder)
}
