//! What of the host's files a run has, and what it must leave alone.

use std::{
    ffi::OsString,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{Args, complain, history::Place};
use crate::{
    pipeline::Walls,
    policy::{Mode, Policy},
    sandbox::{
        account::Account,
        caller::{Caller, descriptor},
        jail::{Layout, Site},
        view::Sockets,
    },
};

/// What the sandbox must not change: its policy and its history.
pub fn sealed(args: &Args, caller: &Caller, cwd: &Path) -> Result<Vec<PathBuf>> {
    let history = Place::new(args.state_dir.as_deref(), caller);
    caller.account.on_files(|| {
        let policy = args.policy.clone().filter(|it| descriptor(it).is_none() && it.is_file());
        let mut history = history.make();
        if let Some(folder) = history.take_if(|folder| serves_others(folder, cwd)) {
            complain(format_args!(
                "warning: {} holds more than history, so it is not made read-only to the command: give --state-dir a folder of its own",
                folder.display()
            ));
        }
        Ok(policy.into_iter().chain(history).collect())
    })
}

fn serves_others(folder: &Path, cwd: &Path) -> bool {
    folder.canonicalize().is_ok_and(|it| cwd.starts_with(it))
        || folder.metadata().is_ok_and(|it| it.mode() & libc::S_ISVTX != 0)
}

/// A mount needs something to be put on, and what the policy names itself must not be left open.
fn read_only_state(policy: &Policy, user: &Account) -> Result<Vec<PathBuf>> {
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
    Ok(policy.files().sealed.clone())
}

pub fn walls(
    policy: &Policy,
    user: &Account,
    env: &[(OsString, OsString)],
    cwd: &Path,
    program: &Path,
    mut sealed: Vec<PathBuf>,
) -> Result<Walls> {
    sealed.extend(read_only_state(policy, user)?);
    let home = env.iter().find(|(name, _)| name == "HOME").map(|(_, home)| Path::new(home));
    let home = home.filter(|home| home.is_absolute());
    Ok(Walls {
        sockets: Box::new(Sockets::survey(&policy.unix_sockets(), user, env)?.forecast()),
        layout: Layout::survey(policy, &Site { user, cwd, home, program, sealed })?,
        is_enforced: policy.mode() == Mode::Enforce,
    })
}
