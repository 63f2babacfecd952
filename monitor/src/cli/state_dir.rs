//! Where history is kept when no `--state-dir` is given.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result};
use sandwatch_linux::sandbox::account::Account;

pub const SYSTEM: &str = "/var/lib/sandwatch";

/// The folder of `account`. `env` was made for `env_owner`, who is root after a plain `sudo`.
pub fn default(
    account: &Account,
    env: &[(OsString, OsString)],
    env_owner: &Account,
) -> Result<PathBuf> {
    let folder = |wanted: &str| {
        let (_, value) = env.iter().find(|(name, _)| name == wanted)?;
        Some(PathBuf::from(value)).filter(|path| path.is_absolute())
    };
    if let Some(state) = folder("XDG_STATE_HOME") {
        return Ok(state.join("sandwatch"));
    }
    if account.uid.is_root() {
        return Ok(SYSTEM.into());
    }
    let home = folder("HOME").filter(|_| env_owner.uid == account.uid);
    let home = home.or_else(|| account.home.clone());
    let home = home.with_context(|| format!("{} has no home folder for history", account.name))?;
    Ok(home.join(".local/state/sandwatch"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_the_callers_own() {
        let account = |uid: u32, home: &str| Account {
            uid: rustix::process::Uid::from_raw(uid),
            gid: rustix::process::Gid::from_raw(uid),
            groups: Vec::new(),
            name: "name".into(),
            home: Some(home.into()),
        };
        let (root, ann) = (account(0, "/root"), account(1000, "/home/ann"));
        for (who, name, value, env_owner, expected) in [
            (&root, "HOME", "/root", &root, "/var/lib/sandwatch"),
            (&ann, "HOME", "/root", &root, "/home/ann/.local/state/sandwatch"),
            (&ann, "HOME", "/fresh", &ann, "/fresh/.local/state/sandwatch"),
            (&ann, "XDG_STATE_HOME", "/state", &ann, "/state/sandwatch"),
            (&ann, "XDG_STATE_HOME", "relative", &ann, "/home/ann/.local/state/sandwatch"),
        ] {
            let found = default(who, &[(name.into(), value.into())], env_owner).unwrap();
            assert_eq!(found, PathBuf::from(expected));
        }
    }
}
