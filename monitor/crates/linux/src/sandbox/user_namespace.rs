//! A user namespace in which every id is itself.
//!
//! From inside, no outside process can be traced or looked into, even one of the same user. That closes
//! /proc/PID/root and /proc/PID/environ where Landlock can't.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
};

use anyhow::{Context, Result};

use crate::sys::{fork, unshare};
use rustix::{
    io::Errno,
    process::{Pid, WaitOptions, waitpid},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};

const EVERY_ID: &str = "0 0 4294967295";

pub struct UserNamespace(File);

impl UserNamespace {
    pub fn create() -> Result<Self> {
        let (ours, mut theirs) = UnixStream::pair()?;
        // SAFETY: the child only makes system calls.
        let Some(child) = unsafe { fork() }? else {
            drop(ours);
            let errno = unshare(UnshareFlags::NEWUSER).err().map_or(0, Errno::raw_os_error);
            // The child keeps the namespace alive until the parent hangs up.
            let _ = theirs.write_all(&errno.to_ne_bytes()).and_then(|()| theirs.read(&mut [0]));
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(0) }
        };
        drop(theirs);
        let namespace = Self::take(child, ours);
        let _ = waitpid(Some(child), WaitOptions::empty());
        namespace.context("can't make a user namespace")
    }

    fn take(child: Pid, mut link: UnixStream) -> io::Result<Self> {
        let mut errno = [0; 4];
        link.read_exact(&mut errno)?;
        if errno != [0; 4] {
            return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)));
        }
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{child}/{map}"), EVERY_ID)?;
        }
        File::open(format!("/proc/{child}/ns/user")).map(Self)
    }

    /// Only makes a system call. The process must have one thread, and is then root in there alone.
    pub fn enter(&self) -> rustix::io::Result<()> {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::User))
    }
}
