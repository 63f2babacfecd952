//! Who asked for a run, and what their command should inherit from them.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use rustix::process::{Gid, Uid, getuid, pidfd_send_signal};

use super::{
    account::Account,
    signals::SEAL,
    sudo::{Relay, Ticket},
};
use crate::kernel::fd_path;

pub struct Caller {
    pub account: Account,
    /// Data for the command. It is never this process's own environment.
    pub env: Vec<(OsString, OsString)>,
    /// The account that `env` was made for: root, after a plain `sudo sandwatch`.
    pub env_owner: Account,
    /// Present when the caller is a `sandwatch run` that waits on the other side of sudo.
    pub remote: Option<Remote>,
}

/// The caller's process state that sudo would have changed or dropped.
pub struct Remote {
    pub umask: libc::mode_t,
    /// In the order of the kernel's resource numbers.
    pub limits: Vec<libc::rlimit>,
    pub relay: Relay,
    /// The caller's folder in /proc. Held open, so that a reused pid can't be mistaken for the caller.
    process: File,
}

impl Remote {
    /// Has the waiting process make itself undumpable. It is outside the sandbox but has the command's
    /// uid, so the command could otherwise trace it, or ask for a reload through its pipe.
    pub fn seal(&self) -> anyhow::Result<()> {
        let environ = fd_path(&self.process).join("environ");
        let deadline = Instant::now() + Duration::from_secs(30);
        // The files of a process that is undumpable, or has ended, are root's or gone.
        while environ.metadata().is_ok_and(|file| file.uid() != 0) {
            ensure!(Instant::now() < deadline, "the sandwatch that called sudo does not answer");
            let _ = pidfd_send_signal(&self.process, SEAL);
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}

impl Caller {
    pub fn find(ticket: Option<Ticket>) -> anyhow::Result<Self> {
        let sudo_uid = env::var("SUDO_UID")
            .ok()
            .map(|uid| uid.parse().map(Uid::from_raw_unchecked))
            .transpose()
            .context("SUDO_UID is not a number")?;
        let account = Account::of(sudo_uid.unwrap_or_else(getuid))?;
        let Some(ticket) = ticket else {
            let env = env::vars_os().collect();
            return Ok(Self { account, env, env_owner: Account::of(getuid())?, remote: None });
        };
        ensure!(sudo_uid.is_some(), "--caller is only for sandwatch's own use through sudo");
        Self::across_sudo(account, ticket)
            .with_context(|| format!("can't read the calling process from /proc/{}", ticket.pid))
    }

    fn across_sudo(mut account: Account, ticket: Ticket) -> anyhow::Result<Self> {
        let process = File::open(format!("/proc/{}", ticket.pid))?;
        let folder = fd_path(&process);
        let status = String::from_utf8_lossy(&fs::read(folder.join("status"))?).into_owned();
        ensure!(
            numbers(&status, "Uid", 10)?.iter().all(|uid| *uid == account.uid.as_raw()),
            "it does not belong to {}, who ran sudo",
            account.name
        );
        // The caller's session may have other groups than the user database gives.
        account.gid = Gid::from_raw(*numbers(&status, "Gid", 10)?.first().context("no gid")?);
        account.groups = numbers(&status, "Groups", 10)?.into_iter().map(Gid::from_raw).collect();
        let umask = *numbers(&status, "Umask", 8)?.first().context("no umask")?;

        let (env, limits, relay) = account.on_files(|| {
            Ok((
                parse_environ(&fs::read(folder.join("environ"))?),
                parse_limits(&fs::read_to_string(folder.join("limits"))?)?,
                Relay::open(&folder.join(format!("fd/{}", ticket.fd)))?,
            ))
        })?;
        let remote = Some(Remote { umask, limits, relay, process });
        Ok(Self { env_owner: account.clone(), account, env, remote })
    }

    /// The text of the caller's /proc/PID/cgroup. sudo may have put this process in other cgroups.
    pub fn cgroups(&self) -> anyhow::Result<String> {
        let folder = self.remote.as_ref().map_or("/proc/self".into(), |it| fd_path(&it.process));
        let bytes = fs::read(folder.join("cgroup")).context("can't read the caller's cgroups")?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Where to open a path that the caller gave. sudo closes the descriptors behind `<(…)` and `>(…)`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match (&self.remote, descriptor(path)) {
            (Some(remote), Some(fd @ 3..)) => fd_path(&remote.process).join(format!("fd/{fd}")),
            _ => path.to_owned(),
        }
    }
}

/// The descriptor that a path such as /dev/stdout or /dev/fd/63 stands for.
pub fn descriptor(path: &Path) -> Option<u32> {
    match path.to_str()? {
        "/dev/stdin" => Some(0),
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        path => path.strip_prefix("/dev/fd/").or(path.strip_prefix("/proc/self/fd/"))?.parse().ok(),
    }
}

fn numbers(status: &str, field: &str, radix: u32) -> anyhow::Result<Vec<u32>> {
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.with_context(|| format!("its status has no {field}"))?
        .split_whitespace()
        .map(|word| Ok(u32::from_str_radix(word, radix)?))
        .collect()
}

fn parse_environ(bytes: &[u8]) -> Vec<(OsString, OsString)> {
    let pair = |entry: &[u8]| {
        let at = entry.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?;
        Some((OsStr::from_bytes(&entry[..at]).into(), OsStr::from_bytes(&entry[at + 1..]).into()))
    };
    bytes.split(|byte| *byte == 0).filter_map(pair).collect()
}

fn parse_limits(text: &str) -> anyhow::Result<Vec<libc::rlimit>> {
    let value = |word: &str| match word {
        "unlimited" => Some(libc::RLIM_INFINITY),
        word => word.parse().ok(),
    };
    let limit = |line: &str| {
        let mut values = line.split_whitespace().filter_map(value);
        Some(libc::rlimit { rlim_cur: values.next()?, rlim_max: values.next()? })
    };
    text.lines().skip(1).map(|line| limit(line).context("its limits are unreadable")).collect()
}

#[cfg(test)]
mod tests {
    use rustix::process::{Resource, getrlimit};

    use super::*;

    #[test]
    fn a_value_may_hold_any_byte_but_nul() {
        let env = parse_environ(b"A=x=\n\xff\0junk\0B=\0");
        let value = OsStr::from_bytes(b"x=\n\xff");
        assert_eq!(env, [("A".into(), value.into()), ("B".into(), OsString::new())]);
    }

    #[test]
    fn limits_are_listed_by_resource_number() {
        let limits = parse_limits(&fs::read_to_string("/proc/self/limits").unwrap()).unwrap();
        let files = limits[Resource::Nofile as usize];
        let own = getrlimit(Resource::Nofile);
        assert_eq!((Some(files.rlim_cur), Some(files.rlim_max)), (own.current, own.maximum));
    }
}
