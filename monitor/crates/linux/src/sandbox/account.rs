//! User accounts, and acting on files as one.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, bail};
use rustix::{
    process::{Gid, Uid, getgroups},
    thread::set_thread_groups,
};
use sandwatch_nss::set_file_ids;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub name: String,
    /// Absent for a uid that the user database does not list.
    pub home: Option<PathBuf>,
}

impl Account {
    /// Looks up a name, or else a numeric uid.
    pub fn find(name: &str) -> anyhow::Result<Self> {
        if let Some(user) = sandwatch_nss::by_name(name) {
            return Self::listed(user);
        }
        match name.parse::<u32>() {
            // To the system calls that set ids, -1 means "leave it as it is", which here is root.
            Ok(uid) if uid != u32::MAX => Self::of(Uid::from_raw(uid)),
            _ => bail!("there is no user {name:?}: give an existing name or a numeric uid"),
        }
    }

    /// Containers often use uids that have no entry. Such a user gets the group of the same number.
    pub fn of(uid: Uid) -> anyhow::Result<Self> {
        if let Some(user) = sandwatch_nss::by_uid(uid) {
            return Self::listed(user);
        }
        let gid = Gid::from_raw_unchecked(uid.as_raw());
        Ok(Self { uid, gid, groups: vec![gid], name: uid.to_string(), home: None })
    }

    fn listed(user: sandwatch_nss::Entry) -> anyhow::Result<Self> {
        let groups = sandwatch_nss::groups(&user)
            .with_context(|| format!("can't list the groups of {}", user.name))?;
        Ok(Self { uid: user.uid, gid: user.gid, groups, name: user.name, home: Some(user.home) })
    }

    /// Runs `work` with this account's rights over files. Needs root. Other threads are not affected.
    pub fn on_files<T>(&self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        if self.uid.is_root() {
            return work();
        }
        let groups = getgroups()?;
        set_thread_groups(&self.groups).with_context(|| format!("can't act as {}", self.name))?;
        let own = (self.uid, self.gid);
        let before = set_file_ids(own);
        let result = (set_file_ids(own) == own).then(work);
        set_file_ids(before);
        set_thread_groups(&groups)?;
        result.with_context(|| format!("can't act as {}", self.name))?
    }

    /// Rewrites USER, LOGNAME and HOME in `owner`'s environment for this account. A custom HOME stays.
    pub fn adopt(&self, env: &mut Vec<(OsString, OsString)>, owner: &Self) {
        if self.uid == owner.uid {
            return;
        }
        let home = env.iter().find(|(name, _)| name == "HOME").map(|(_, home)| PathBuf::from(home));
        let mut set = |name: &str, value: OsString| {
            env.retain(|(other, _)| other != name);
            env.push((name.into(), value));
        };
        set("USER", self.name.as_str().into());
        set("LOGNAME", self.name.as_str().into());
        if home.is_some() && home == owner.home {
            set("HOME", self.home.clone().unwrap_or_else(|| "/".into()).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(uid: u32, name: &str) -> Account {
        Account {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(uid),
            groups: Vec::new(),
            name: name.into(),
            home: Some(format!("/home/{name}").into()),
        }
    }

    fn adopted(home: &str) -> Vec<String> {
        let mut env = vec![("HOME".into(), home.into()), ("USER".into(), "ann".into())];
        account(2, "bo").adopt(&mut env, &account(1, "ann"));
        let mut pairs: Vec<_> = env
            .iter()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()))
            .collect();
        pairs.sort();
        pairs
    }

    #[test]
    fn another_user_gets_their_own_name_and_home() {
        assert_eq!(adopted("/home/ann/"), ["HOME=/home/bo", "LOGNAME=bo", "USER=bo"]);
    }

    #[test]
    fn a_chosen_home_is_kept() {
        assert_eq!(adopted("/tmp/fresh"), ["HOME=/tmp/fresh", "LOGNAME=bo", "USER=bo"]);
    }

    #[test]
    fn the_uid_that_means_no_change_is_refused() {
        assert!(Account::find("4294967295").is_err());
    }
}
