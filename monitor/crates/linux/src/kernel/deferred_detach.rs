//! Lets go of the sensors that are attached to functions, without making anyone wait.
//!
//! The last program to leave a function waits for a grace period of the kernel's, over 0.1 s, and holds a lock that every
//! attach needs meanwhile. For all the sensors that is some seconds, which would delay this exit or the next start.

use std::{
    fs,
    os::fd::RawFd,
    thread,
    time::{Duration, Instant},
};

use crate::sys::fork;

/// Time for pins to be removed, and for a run that follows to attach beside these, which then leave at no cost.
const GRACE: Duration = Duration::from_secs(1);

/// Leaves a process behind that holds all such links of this one, and closes them at its leisure.
pub(super) fn hand_over() {
    let is_link = |fd: &RawFd| {
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{fd}"));
        about.is_ok_and(|about| about.lines().any(|line| line == "link_type:\ttracing"))
    };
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
    let close = |first: RawFd, last: RawFd| {
        // SAFETY: nothing in this process uses a descriptor again.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    };
    // It must keep no pipe, lock, folder or terminal from anyone.
    let mut first = 0;
    for link in links {
        if first < *link {
            close(first, link - 1);
        }
        first = link + 1;
    }
    close(first, RawFd::MAX);
    let _ = (rustix::process::setsid(), rustix::process::chdir(c"/"));
    let _ = rustix::thread::set_name(c"sandwatch-part");
    thread::sleep(GRACE);
    for link in links {
        let started = Instant::now();
        close(*link, *link);
        // Leaves the lock free for half of the time.
        thread::sleep(started.elapsed());
    }
    // SAFETY: takes a number.
    unsafe { libc::_exit(0) }
}
