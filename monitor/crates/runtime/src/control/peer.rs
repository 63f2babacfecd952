//! Identifies the process at the other end of a connection, from the kernel's credentials.

use std::{
    fs,
    iter::successors,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use anyhow::{Context, Result, bail};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::Uid,
};
use sandwatch_core::model::text::printable;
use sandwatch_linux::{files::Stat, sys::check};

use super::Guest;

const GONE: &str = "the process that asked has gone";

pub struct Peer {
    pub pid: u32,
    pub cgroup: Option<String>,
    pub by: String,
    /// None for root.
    pub guest: Option<Guest>,
}

/// Fails for a peer that may not ask.
pub fn admit(stream: &UnixStream, takes_guests: bool) -> Result<Peer> {
    let credentials = credentials(stream)?;
    let uid = credentials.uid;
    if uid != 0 && !takes_guests {
        bail!("only root may ask: use sudo");
    }
    let name = || sandwatch_nss::by_uid(Uid::from_raw_unchecked(uid)).map(|user| user.name);
    let guest = (uid != 0).then(|| Guest { uid, name: name() });
    let pid = credentials.pid.cast_unsigned();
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

/// rustix's wrapper can't give the pid 0 of a peer in another pid namespace.
fn credentials(stream: &UnixStream) -> Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (value, mut length) = ((&raw mut peer).cast(), size_of::<libc::ucred>().try_into()?);
    // SAFETY: `peer` has room for `length` bytes.
    check(unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            value,
            &raw mut length,
        )
    })?;
    Ok(peer)
}

/// `process` is a pid, or `self`.
pub fn cgroup_of(process: &str) -> Option<String> {
    let cgroups = fs::read(format!("/proc/{process}/cgroup")).ok()?;
    let cgroups = String::from_utf8_lossy(&cgroups);
    cgroups.lines().find_map(|line| line.strip_prefix("0::")).map(str::to_owned)
}

/// A monitor knows its own sandboxes. Those of any `run` can be told by their path.
fn run_sandbox(cgroup: &str) -> Option<&str> {
    cgroup.rsplit_once("/sandwatch/run-")?.1.split('/').next()
}

/// Whether the peer has exited, so that its pid may now be another process's. Before Linux 6.5 the kernel can't say.
fn has_exited(stream: &UnixStream) -> bool {
    const SO_PEERPIDFD: libc::c_int = 77;
    let (mut fd, mut length): (libc::c_int, libc::socklen_t) = (-1, 4);
    // SAFETY: `fd` has room for `length` bytes, and on success it is a new descriptor.
    let process = unsafe {
        let value = (&raw mut fd).cast();
        let socket = stream.as_raw_fd();
        if let Err(error) =
            check(libc::getsockopt(socket, libc::SOL_SOCKET, SO_PEERPIDFD, value, &raw mut length))
        {
            return error != Errno::NOPROTOOPT;
        }
        OwnedFd::from_raw_fd(fd)
    };
    poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Set at login, and kept through `sudo` and `su`.
fn login_uid(pid: u32) -> Option<u32> {
    let uid = fs::read_to_string(format!("/proc/{pid}/loginuid")).ok()?.trim().parse().ok()?;
    (uid != u32::MAX && uid != 0).then_some(uid)
}

/// Anyone can set the variable, so it counts only in the process that a setuid-root sudo started.
fn sudo_uid(pid: u32) -> Option<u32> {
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
        && Stat::behind(exe.as_ref())
            .is_ok_and(|file| file.owner == 0 && file.mode & libc::S_ISUID != 0)
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

fn user(uid: u32) -> String {
    match sandwatch_nss::by_uid(Uid::from_raw_unchecked(uid)) {
        Some(user) => format!("{} (uid {uid})", printable(&user.name, 64)),
        _ if uid == 0 => "root (uid 0)".into(),
        _ => format!("uid {uid}"),
    }
}
