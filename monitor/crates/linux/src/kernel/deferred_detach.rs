//! Detaches the sensors that are attached to functions, without making anyone wait.
//!
//! The last program to leave a function waits for a grace period of the kernel's, over 0.1 s, and holds a lock that
//! every attach needs meanwhile. For all the sensors that is some seconds, which would delay this exit or the next
//! start.

use std::{
    fs,
    os::fd::RawFd,
    thread,
    time::{Duration, Instant},
};

use super::fd_info;
use crate::sys::{close_all_but, fork};

/// Time for pins to be removed, and for a run that follows to attach beside these, which then detach at no cost.
const GRACE: Duration = Duration::from_secs(1);

/// Forks a process that holds this one's tracing links, and closes them one at a time.
pub(super) fn hand_over() {
    let is_link = |fd: &RawFd| fd_info(*fd, "link_type").is_some_and(|kind| kind == "tracing");
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    let mut links: Vec<_> = open.into_iter().filter(is_link).collect();
    links.sort_unstable();
    // SAFETY: the child makes only syscalls, and never returns.
    if !links.is_empty() && matches!(unsafe { fork() }, Ok(None)) {
        close_slowly(&links);
    }
}

fn close_slowly(links: &[RawFd]) -> ! {
    // This process must not keep anyone's pipe, lock, folder or terminal open.
    // SAFETY: nothing in this process uses the other descriptors again.
    unsafe { close_all_but(links) };
    let _ = (rustix::process::setsid(), rustix::process::chdir(c"/"));
    let _ = rustix::thread::set_name(c"sandwatch-part");
    thread::sleep(GRACE);
    for link in links {
        let started = Instant::now();
        // SAFETY: each link is closed once, and this process drops nothing that owns it.
        unsafe { libc::close(*link) };
        // Leaves the lock free for half of the time.
        thread::sleep(started.elapsed());
    }
    // SAFETY: takes a number.
    unsafe { libc::_exit(0) }
}
