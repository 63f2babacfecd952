//! A Landlock domain with no file rules, under which bubblewrap still works.
//!
//! It keeps the sandbox from the abstract sockets of outside processes. Like any domain, it also keeps it
//! from tracing those processes, and from their view of the files at /proc/PID/root.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::sys::check;
use rustix::io::Errno;

const SCOPE_ABSTRACT_UNIX_SOCKET: u64 = 1;

pub struct Scope(OwnedFd);

impl Scope {
    /// `None` where Landlock is off, is older than Linux 6.12's, or is barred by a container's filter.
    pub fn create() -> rustix::io::Result<Option<Self>> {
        // `struct landlock_ruleset_attr`: file rights, network rights, scopes.
        let ruleset = [0, 0, SCOPE_ABSTRACT_UNIX_SOCKET];
        // SAFETY: the size is that of `ruleset`, which the kernel only reads.
        let result = unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, &ruleset, size_of_val(&ruleset), 0)
        };
        match check(result) {
            Ok(fd) => {
                let fd = RawFd::try_from(fd).map_err(|_| Errno::BADF)?;
                // SAFETY: the descriptor is new.
                Ok(Some(Self(unsafe { OwnedFd::from_raw_fd(fd) })))
            }
            Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::TOOBIG | Errno::PERM) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Binds this thread and all that it starts. Only makes a system call, and needs `no_new_privs`.
    pub fn enter(&self) -> rustix::io::Result<()> {
        // SAFETY: it takes no pointer.
        let result =
            unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) };
        check(result).map(drop)
    }
}
