//! What of the host's files a run has, and what it must leave alone.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{Args, history::Place};
use crate::{
    policy::Policy,
    sandbox::{
        account::Account,
        caller::{Caller, descriptor},
        jail::{Layout, Site},
    },
};

/// What the sandbox must not change: its policy and its history.
pub fn sealed(args: &Args, caller: &Caller) -> Result<Vec<PathBuf>> {
    let history = Place::new(args.state_dir.as_deref(), caller);
    caller.account.on_files(|| {
        let policy = args.policy.clone().filter(|it| descriptor(it).is_none() && it.is_file());
        Ok(policy.into_iter().chain(history.make()).collect())
    })
}

pub fn layout(
    policy: &Policy,
    user: &Account,
    env: &[(OsString, OsString)],
    cwd: &Path,
    program: &Path,
    sealed: Vec<PathBuf>,
) -> Result<Layout> {
    let home = env.iter().find(|(name, _)| name == "HOME").map(|(_, home)| Path::new(home));
    let home = home.filter(|home| home.is_absolute());
    Layout::survey(policy, &Site { user, cwd, home, program, sealed })
}
