//! Sets up a run's jail and keeper, and divides them among the run's processes.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use sandwatch_core::policy::{Mode, Policy};
use sandwatch_linux::sandbox::{
    account::Account,
    caller::{Caller, descriptor},
    confinement::{Confinement, Restrictions},
    jail::{History, Layout, Site},
    keeper::{self, Forked, Keeper, Owners, Server},
    protected::Mount,
    view::{HiddenSockets, NewSockets, Sockets, View},
};
use sandwatch_runtime::pipeline::JailLink;

use super::{Args, warn};
use crate::cli::state_dir;

/// The mounts of one run, from before the monitor is forked until each process has taken its part.
pub struct Jail {
    layout: Layout,
    sockets: Option<HiddenSockets>,
    /// None where no mount namespace can be had, and no policy is enforced.
    confinement: Option<Confinement>,
    keeper: Unforked,
}

/// A keeper that has no process yet. If the run fails now, this removes what was made for it.
struct Unforked(Option<(Keeper, NewSockets)>);

impl Drop for Unforked {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(|(keeper, _)| keeper.clean_up()) {
            warn(&error);
        }
    }
}

/// Which process this is, after the monitor has forked the keeper.
pub enum Role {
    Monitor(Box<JailLink>),
    Keeper(Box<Server>),
}

/// The supervisor's part of the jail.
pub struct SupervisorJail {
    pub confinement: Option<Arc<Confinement>>,
    history: Option<History>,
    /// The id of the keeper's journal.
    kept: Option<String>,
}

/// What the sandbox must not change under a policy: the policy's file, and the shared state that it names.
pub fn sealed(
    args: &Args,
    caller: &Caller,
    policy: &Policy,
    user: &Account,
) -> Result<Vec<PathBuf>> {
    // A mount needs something to be put on, and what the policy names itself must not be left open.
    let is_enforced = policy.shared().is_read_only && policy.mode() == Mode::Enforce;
    for entry in policy.shared().entries.iter().filter(|_| is_enforced) {
        let exists = user.on_files(|| Ok(entry.whole.as_deref().is_some_and(Path::exists)))?;
        ensure!(
            exists,
            "line {} of the policy: {:?} is missing, so it can't be made read-only: make it, or take it out of [files] shared",
            entry.line,
            entry.written
        );
    }
    let is_file = |it: &PathBuf| descriptor(it).is_none() && it.is_file();
    let file = caller.account.on_files(|| Ok(args.policy.clone().filter(is_file)))?;
    Ok(file.into_iter().chain(policy.files().sealed.clone()).collect())
}

impl Jail {
    /// No other thread may be running, and none is left.
    pub fn prepare(policy: Option<&Policy>, site: &Site, caller: &Account) -> Result<Self> {
        let Some(policy) = policy else { return Self::unenforced(Layout::open(site)?, None, site) };
        let mut sockets = Sockets::survey(&policy.unix_sockets(), site.user, site.env)?;
        if policy.mode() != Mode::Enforce {
            return Self::unenforced(Layout::survey(policy, site)?, Some(sockets.forecast()), site);
        }
        let restrictions = Some(Restrictions::prepare(policy)?);
        let owners = owners(site, caller, Layout::open(site)?.history.as_ref());
        // First, so that what a killed run has left is not taken for the user's own.
        let places: Vec<_> = site.home().into_iter().chain([site.cwd]).collect();
        for revert in keeper::recover_all(&owners, &places)? {
            warn(&format_args!("in a run that was killed, {revert}"));
        }
        let layout = Layout::survey(policy, site)?;
        for note in &layout.notes {
            warn(note);
        }
        let keeper = Keeper::prepare(&layout, &owners)?;
        if !keeper.knows_writers() {
            warn(
                &"fanotify can't be used here, so your own edits of protected files during this run may be put back too",
            );
        }
        let keeper = Unforked(Some((keeper, sockets.add_bound(&layout))));
        let view = Arc::new(View::build(Some(&sockets), &layout, site.cwd)?);
        let confinement = Some(Confinement { view, restrictions });
        Ok(Self { layout, sockets: Some(sockets.forecast()), confinement, keeper })
    }

    /// Only the history is read-only. `layout` and `sockets` are for the verdicts of an audit.
    fn unenforced(layout: Layout, sockets: Option<HiddenSockets>, site: &Site) -> Result<Self> {
        let open = Layout::open(site)?;
        let view = open.history.as_ref().map(|_| View::build(None, &open, site.cwd)).transpose();
        let view = view.unwrap_or_else(|error| {
            warn(&format_args!("the command can change the history: {error:#}"));
            None
        });
        let confinement = view.map(|view| Confinement { view: Arc::new(view), restrictions: None });
        Ok(Self { layout, sockets, confinement, keeper: Unforked(None) })
    }

    /// Forks the keeper, if the run has one. No other thread may be running.
    pub fn into_role(mut self) -> Result<Role> {
        let parts = self.keeper.0.take().zip(self.confinement);
        let forked =
            parts.map(|((keeper, sockets), it)| keeper.fork(&self.layout, it.view, sockets));
        let client = match forked.transpose()? {
            Some(Forked::Keeper(server)) => return Ok(Role::Keeper(server)),
            Some(Forked::Monitor(client)) => Some(client),
            None => None,
        };
        Ok(Role::Monitor(Box::new(JailLink::new(self.layout, self.sockets, client))))
    }

    pub fn into_supervisor(mut self) -> SupervisorJail {
        SupervisorJail {
            confinement: self.confinement.map(Arc::new),
            kept: self.keeper.0.take().map(|_| self.layout.id),
            history: self.layout.history,
        }
    }
}

impl SupervisorJail {
    /// For when the monitor has opened the history. In a folder that serves others too, only its files are read-only.
    pub fn seal_history(&self, user: &Account) {
        let shared = self.history.iter().filter(|it| it.is_shared).flat_map(History::paths);
        for (path, confinement) in shared.zip(self.confinement.iter().cycle()) {
            // It fails for a file that the sandbox can't see.
            let _ = confinement.view.mount_over(&path, &Mount::ReadOnly, user);
        }
    }

    /// For when the sandbox has no process left. Waits for the keeper, and does its work if it was killed.
    pub fn close(&self, site: &Site, caller: &Account) -> Result<()> {
        let Some(run) = &self.kept else { return Ok(()) };
        for revert in keeper::recover(run, &owners(site, caller, self.history.as_ref()))? {
            warn(&revert);
        }
        Ok(())
    }
}

fn owners<'a>(site: &Site<'a>, caller: &'a Account, history: Option<&History>) -> Owners<'a> {
    let history = history.map_or(state_dir::SYSTEM.into(), |it| it.folder.clone());
    Owners { user: site.user, env: site.env, caller, history, harnesses: site.harnesses }
}
