//! A user namespace in which every id is itself.
//!
//! From inside, no outside process can be traced or looked into, even one of the same user. That closes
//! /proc/PID/root and /proc/PID/environ where Landlock can't.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::fd::AsFd,
};

use anyhow::{Context, Result};

use crate::sys::check;
use rustix::{
    process::{Pid, WaitOptions, waitpid},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

const EVERY_ID: &str = "0 0 4294967295";
const FORK_INTO_NAMESPACE: libc::c_long = (libc::CLONE_NEWUSER | libc::SIGCHLD) as _;

pub struct UserNamespace(File);

impl UserNamespace {
    pub fn create() -> Result<Self> {
        let (mut waiting, alive) = io::pipe()?;
        // SAFETY: with no stack given, this is a fork. The child only makes system calls.
        let cloned =
            unsafe { libc::syscall(libc::SYS_clone, FORK_INTO_NAMESPACE, 0_usize, 0, 0, 0) };
        let failed = "can't make a user namespace";
        let Some(child) = Pid::from_raw(check(cloned).context(failed)?.try_into()?) else {
            drop(alive);
            // The child keeps the namespace alive until the parent hangs up.
            let _ = waiting.read(&mut [0]);
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(0) }
        };
        let map = |file| fs::write(format!("/proc/{child}/{file}"), EVERY_ID);
        let mapped = ["uid_map", "gid_map"].into_iter().try_for_each(map);
        let namespace = mapped.and_then(|()| File::open(format!("/proc/{child}/ns/user")));
        drop(alive);
        let _ = waitpid(Some(child), WaitOptions::empty());
        namespace.map(Self).context(failed)
    }

    /// Only makes a system call. The process must have one thread, and is then root in there alone.
    pub fn enter(&self) -> rustix::io::Result<()> {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::User))
    }
}
