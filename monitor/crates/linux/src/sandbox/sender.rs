//! Distinguishes a signal that root sent on purpose from one that the sandbox could have caused.

use std::{env, fs, iter::successors, os::unix::fs::MetadataExt};

use rustix::process::{getppid, getuid};

use super::signals::has_terminal;
use crate::sys::signal::SignalInfo;

pub struct Senders {
    /// Each ancestor's pid, and whether it may be relaying the signal of a user who is not root.
    ancestors: Vec<(u32, bool)>,
    had_terminal: bool,
}

impl Senders {
    pub fn survey() -> Self {
        let serves_user = !getuid().is_root() || env::var_os("SUDO_UID").is_some();
        let ancestors = successors(getppid().map(|pid| pid.as_raw_pid().cast_unsigned()), |pid| {
            parent_of(*pid)
        })
        .take_while(|pid| *pid != 0)
        .take(256)
        .map(|pid| (pid, serves_user || is_setuid(pid)));
        Self { ancestors: ancestors.collect(), had_terminal: has_terminal() }
    }

    /// Whether root sent this of its own accord.
    pub fn is_root(&self, info: &SignalInfo) -> bool {
        // With any other code, the sender or the kernel chose what the uid says.
        if info.code != libc::SI_USER || info.uid != 0 {
            return false;
        }
        // A signal whose details found no room in the queue has zeros for them, as has one from
        // root outside this pid namespace. Only a process of root's can rule out the first.
        if info.pid == 0 {
            return getuid().is_root();
        }
        match self.ancestors.iter().find(|(pid, _)| *pid == info.pid) {
            // A shell passes its terminal's hangup on to its jobs.
            Some((_, relays)) => !relays && self.had_terminal == has_terminal(),
            None => true,
        }
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

fn is_setuid(pid: u32) -> bool {
    fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|file| file.mode() & libc::S_ISUID != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_root(code: i32, uid: u32, pid: u32) -> bool {
        let info = SignalInfo { signal: rustix::process::Signal::HUP, code, pid, uid };
        Senders { ancestors: vec![(7, true), (8, false)], had_terminal: has_terminal() }
            .is_root(&info)
    }

    #[test]
    fn only_a_plain_kill_by_root_that_is_not_relayed_counts() {
        assert!(is_root(libc::SI_USER, 0, 8) && is_root(libc::SI_USER, 0, 9));
        assert!(!is_root(libc::SI_USER, 0, 7));
        assert!(!is_root(libc::SI_USER, 1000, 9));
        assert!(!is_root(libc::SI_QUEUE, 0, 9));
        assert!(!is_root(libc::SI_KERNEL, 0, 0));
    }
}
