//! Identifies the process at the other end of a connection, from the kernel's credentials.

use std::{
    fs,
    iter::successors,
    os::{
        fd::{AsFd, FromRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::{io::Errno, process::Uid};
use sandwatch_core::model::text::printable;
use sandwatch_linux::{
    files::status_behind,
    sys::{first_readable, socket_option},
};

const GONE: &str = "the process that asked has gone";

pub struct Peer {
    /// 0 for a process outside this pid namespace.
    pub pid: u32,
    /// Its cgroup when it asked, as in `/proc/PID/cgroup`. Unlike `pid`, this stays valid once it has exited.
    pub cgroup: Option<String>,
    /// Such as `alice (uid 1000)`.
    pub by: String,
    /// None for root. A guest asks only about held calls.
    pub guest: Option<Guest>,
}

/// A user other than root, as the kernel identified them.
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
        let uids = status_field(pid, "Uid:").unwrap_or_default();
        uids.split_whitespace().any(|uid| uid.parse() == Ok(self.uid))
    }
}

/// Fails for a peer that may not ask.
pub fn admit(stream: &UnixStream, takes_guests: bool) -> Result<Peer> {
    // A `struct ucred`. rustix's wrapper can't give the pid 0 of a peer in another pid namespace.
    let [pid, uid, _] = socket_option(stream, libc::SO_PEERCRED, [0, u32::MAX, u32::MAX])?;
    if uid != 0 && !takes_guests {
        bail!("only root may ask: use sudo");
    }
    let name = || sandwatch_nss::by_uid(Uid::from_raw_unchecked(uid)).map(|user| user.name);
    let guest = (uid != 0).then(|| Guest { uid, name: name() });
    if pid == 0 {
        // It is outside our pid namespace, and so outside our sandboxes.
        return Ok(Peer { pid, cgroup: None, by: user(uid), guest });
    }
    // A process could connect, leave the socket to its child and exit, so as to be in no sandbox.
    let cgroup = cgroup_of(&pid.to_string()).context(GONE)?;
    let behind_root = || login_uid(pid).or_else(|| sudo_uid(pid)).unwrap_or(0);
    let by = user(if uid == 0 { behind_root() } else { uid });
    if has_exited(stream) {
        bail!(GONE);
    }
    if run_sandbox(&cgroup)
        .is_some_and(|run| cgroup_of("self").is_none_or(|own| run_sandbox(&own) != Some(run)))
    {
        bail!("a process inside a sandbox may not ask");
    }
    Ok(Peer { pid, cgroup: Some(cgroup), by, guest })
}

/// The rest of the line of `/proc/PID/status` that starts with `label`.
pub fn status_field(pid: u32, label: &str) -> Option<String> {
    proc_line(&format!("/proc/{pid}/status"), label)
}

/// `process` is a pid, or `self`.
pub fn cgroup_of(process: &str) -> Option<String> {
    proc_line(&format!("/proc/{process}/cgroup"), "0::")
}

fn proc_line(file: &str, label: &str) -> Option<String> {
    let bytes = fs::read(file).ok()?;
    String::from_utf8_lossy(&bytes).lines().find_map(|it| it.strip_prefix(label)).map(str::to_owned)
}

/// A monitor knows its own sandboxes. Those of any `run` can be told by their path.
fn run_sandbox(cgroup: &str) -> Option<&str> {
    cgroup.rsplit_once("/sandwatch/run-")?.1.split('/').next()
}

/// Whether the peer has exited, so that its pid may now be another process's. Before Linux 6.5 the kernel can't say.
fn has_exited(stream: &UnixStream) -> bool {
    const SO_PEERPIDFD: libc::c_int = 77;
    let process = match socket_option(stream, SO_PEERPIDFD, -1) {
        // SAFETY: the descriptor is new.
        Ok(fd) => unsafe { OwnedFd::from_raw_fd(fd) },
        Err(error) => return error != Errno::NOPROTOOPT,
    };
    first_readable(&[process.as_fd()], Some(Duration::ZERO)) == Ok(Some(0))
}

/// Set at login, and kept through `sudo` and `su`.
fn login_uid(pid: u32) -> Option<u32> {
    let uid = fs::read_to_string(format!("/proc/{pid}/loginuid")).ok()?.trim().parse().ok()?;
    (uid != u32::MAX && uid != 0).then_some(uid)
}

/// Anyone can set the variable, so it counts only in the process that a setuid-root sudo started.
fn sudo_uid(pid: u32) -> Option<u32> {
    let parent_of = |pid| status_field(pid, "PPid:")?.trim().parse().ok();
    let mut line = successors(Some(pid), |pid| parent_of(*pid)).take(64);
    let started = line.find(|pid| parent_of(*pid).is_some_and(is_sudo))?;
    let environment = fs::read(format!("/proc/{started}/environ")).ok()?;
    let value =
        environment.split(|byte| *byte == 0).find_map(|it| it.strip_prefix(b"SUDO_UID="))?;
    str::from_utf8(value).ok()?.parse().ok()
}

fn is_sudo(pid: u32) -> bool {
    let exe = format!("/proc/{pid}/exe");
    let name = fs::read_link(&exe).ok().and_then(|path| Some(path.file_name()?.to_owned()));
    name.is_some_and(|name| name.as_encoded_bytes().starts_with(b"sudo"))
        && status_behind(exe.as_ref())
            .is_ok_and(|file| file.owner == 0 && file.mode & libc::S_ISUID != 0)
}

fn user(uid: u32) -> String {
    match sandwatch_nss::by_uid(Uid::from_raw_unchecked(uid)) {
        Some(user) => format!("{} (uid {uid})", printable(&user.name, 64)),
        _ if uid == 0 => "root (uid 0)".into(),
        _ => format!("uid {uid}"),
    }
}
