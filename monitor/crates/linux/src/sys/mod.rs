//! The system calls that rustix does not wrap, and small helpers round those that it does.

pub mod fanotify;
pub mod signal;

use std::{
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    thread,
    time::Duration,
};

use bytemuck::Pod;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, Result, retry_on_intr},
    net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with},
    process::{Pid, Resource, Rlimit, getrlimit, setrlimit},
    system::uname,
    thread::{UnshareFlags, unshare_unsafe},
};

/// Takes the result of a call to libc, which is -1 for a failure.
pub fn check<T: PartialEq + From<i8>>(result: T) -> Result<T> {
    if result != T::from(-1) {
        return Ok(result);
    }
    Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL))
}

/// Gives the parent its child's pid, and the child `None`.
///
/// # Safety
///
/// If any other thread is running, the child may only make system calls.
pub unsafe fn fork() -> Result<Option<Pid>> {
    // SAFETY: the caller answers for what the child does.
    check(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Closes every descriptor but those in `kept`, which is sorted. It only makes system calls.
///
/// # Safety
///
/// Nothing may use or drop a closed descriptor afterwards.
pub(crate) unsafe fn close_all_but(kept: &[RawFd]) {
    let mut first = 0;
    for &next in kept.iter().chain(&[RawFd::MAX]) {
        if first < next {
            // SAFETY: the caller answers for these descriptors.
            unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        }
        first = next.saturating_add(1);
    }
}

/// A copy of a descriptor that this process was started with.
pub(crate) fn inherited(fd: RawFd) -> Result<OwnedFd> {
    // SAFETY: it takes numbers, and gives a new descriptor that nothing else owns.
    check(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) })
        .map(|it| unsafe { OwnedFd::from_raw_fd(it) })
}

/// Gives this thread namespaces, or a root and working folder, of its own.
pub fn unshare(flags: UnshareFlags) -> Result<()> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(flags - UnshareFlags::FILES) }
}

/// For work that changes its thread for good, as by entering a namespace or installing a filter.
pub(crate) fn on_temporary_thread<T: Send>(
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    thread::scope(|scope| {
        let working = thread::Builder::new().spawn_scoped(scope, work)?;
        working.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Waits until one of these is readable or closed, and gives its index. None if the time runs out first.
pub fn first_readable(fds: &[BorrowedFd], timeout: Option<Duration>) -> Result<Option<usize>> {
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|it| Timespec::try_from(it).ok());
    retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
    Ok(fds.iter().position(|fd| !fd.revents().is_empty()))
}

/// Reads an option of a socket over `value`.
pub fn socket_option<T: Pod>(socket: &impl AsRawFd, name: i32, mut value: T) -> Result<T> {
    let (socket, place) = (socket.as_raw_fd(), (&raw mut value).cast());
    let mut length = size_of::<T>().try_into().unwrap_or(0);
    // SAFETY: `value` has room for `length` bytes, and any bytes are valid for it.
    check(unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, name, place, &raw mut length) })?;
    Ok(value)
}

/// How often this process has given up the processor to wait for something.
pub(crate) fn sleep_count() -> libc::c_long {
    // SAFETY: the struct is all integers, and is live.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage.ru_nvcsw
    }
}

pub fn host_name() -> String {
    uname().nodename().to_string_lossy().into_owned()
}

pub fn interface_index(name: &str) -> Result<u32> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    netdevice::name_to_index(socket, name)
}

/// Lets this process open as many files as its hard limit allows. Gives the limits that it had.
pub fn raise_file_limit() -> Result<Rlimit> {
    let usual = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: usual.maximum, ..usual }).map(|()| usual)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_gives_the_descriptor_that_is_ready() {
        use std::os::fd::AsFd;
        let [(idle, _open), (ended, closed)] = [(); 2].map(|()| std::io::pipe().unwrap());
        drop(closed);
        assert_eq!(first_readable(&[idle.as_fd()], Some(Duration::ZERO)), Ok(None));
        assert_eq!(first_readable(&[idle.as_fd(), ended.as_fd()], None), Ok(Some(1)));
    }

    #[test]
    fn loopback_is_the_first_interface() {
        assert_eq!(interface_index("lo"), Ok(1));
        assert_eq!(interface_index("no-such-link"), Err(Errno::NODEV));
    }
}
