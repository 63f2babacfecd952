//! The paths of the drill's world. They are spelled as the caller's, so that a policy's absolute paths mean the same.

use std::path::{Component, Path, PathBuf};

use rustix::process::{Gid, Uid};
use sandwatch_linux::sandbox::{account::Account, caller::Caller};

/// All of the host's folders that the world has, read-only: what it takes to start a program.
pub const SYSTEM: [&str; 14] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libx32",
    "/nix/store",
    "/gnu/store",
];
/// The drill's own folder.
pub const OWN: &str = "/sandwatch-drill";
pub const PROGRAM: &str = "/sandwatch-drill/sandwatch";
pub const OUTPUT: &str = "/sandwatch-drill/output";
/// Nothing of the caller's can be put in these.
const CLOSED: [&str; 7] = ["/proc", "/sys", "/dev", "/etc", "/var/run", "/run/user", OWN];
/// These can hold the caller's folders, but not be one.
const SHARED: [&str; 2] = ["/tmp", "/var/tmp"];
/// The drill's user if the caller is root, since no jail can hold root.
const NOBODY: u32 = 65534;

pub struct Places {
    pub user: Account,
    pub home: PathBuf,
    pub work: PathBuf,
    pub policy: PathBuf,
}

impl Places {
    pub fn like(caller: &Caller, cwd: &Path, policy: &Path) -> Self {
        let mut env = caller.env.clone();
        caller.account.adopt(&mut env, &caller.env_owner);
        let home =
            env.into_iter().find(|(name, _)| name == "HOME").map(|(_, it)| PathBuf::from(it));
        let home = home.filter(|it| is_free(it)).unwrap_or_else(|| "/home/drill".into());
        let home: PathBuf = home.components().collect();
        let work = if is_free(cwd) { cwd.to_owned() } else { home.join("project") };
        let policy = cwd.join(policy).canonicalize().ok();
        let policy = policy.filter(|it| it.starts_with(&home) || it.starts_with(&work));
        let policy = policy.unwrap_or_else(|| Path::new(OUTPUT).join("policy.toml"));
        let uid = Some(caller.account.uid.as_raw()).filter(|it| *it != 0).unwrap_or(NOBODY);
        let user = Account {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(uid),
            groups: vec![Gid::from_raw(uid)],
            name: "drill".into(),
            home: Some(home.clone()),
        };
        Self { user, home, work, policy }
    }

    /// Resolves a path that is spelled as in a policy, with `~` or `.`.
    pub fn at(&self, written: &str) -> PathBuf {
        match written.split_once('/') {
            Some(("~", rest)) => self.home.join(rest),
            Some((".", rest)) => self.work.join(rest),
            _ => written.into(),
        }
    }

    pub fn each(&self, written: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<PathBuf> {
        written.into_iter().map(|it| self.at(it.as_ref())).collect()
    }

    pub fn history(&self) -> PathBuf {
        self.at("~/.local/state/sandwatch")
    }

    pub fn ssh_agent(&self) -> PathBuf {
        format!("/run/user/{}/openssh_agent", self.user.uid).into()
    }
}

/// Whether the world can have a folder of the user's at this path.
pub fn is_free(path: &Path) -> bool {
    let mut taken = SYSTEM.iter().chain(&CLOSED).map(Path::new);
    path.is_absolute()
        && path.components().all(|part| part != Component::ParentDir)
        && !taken.any(|it| path.starts_with(it) || it.starts_with(path))
        && !SHARED.iter().any(|it| path == Path::new(it))
}
