//! The users besides root who may answer held calls.

use std::fs;

/// A user other than root, as the kernel identified them.
#[derive(Clone, Debug)]
pub struct Guest {
    pub uid: u32,
    pub name: Option<String>,
}

impl Guest {
    pub fn is_among<'a>(&self, users: impl IntoIterator<Item = &'a String>) -> bool {
        let is_it =
            |user: &String| self.name.as_ref() == Some(user) || user.parse() == Ok(self.uid);
        users.into_iter().any(is_it)
    }

    /// Whether any of a process's uids is this user's.
    pub fn runs(&self, pid: u32) -> bool {
        let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let uids = status.lines().find_map(|line| line.strip_prefix("Uid:")).unwrap_or_default();
        uids.split_whitespace().any(|uid| uid.parse() == Ok(self.uid))
    }
}
