//! Descriptors that would lead out of the sandbox.
//!
//! A socket that was made outside belongs to another cgroup, so no hook sees it. A folder that was opened
//! outside leads to the mounts there, where nothing is hidden.

use std::{
    fs,
    io::IsTerminal,
    os::fd::{BorrowedFd, RawFd},
};

use anyhow::{Context, bail};
use rustix::{
    fs::{FileType, fstat, major},
    io::{FdFlags, fcntl_setfd},
    net::{AddressFamily, sockopt::socket_domain},
    stdio::{stderr, stdin, stdout},
};

/// The major number of /dev/null, /dev/zero and /dev/urandom.
const MEMORY_DEVICES: u32 = 1;

/// The standard streams can't be closed, so one that leads out is an error.
pub fn check_streams() -> anyhow::Result<()> {
    for (name, fd) in [("input", stdin()), ("output", stdout()), ("error", stderr())] {
        let what = match fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Ok(FileType::Socket) if socket_domain(fd) != Ok(AddressFamily::UNIX) => {
                "a network socket"
            }
            Ok(FileType::Directory) => "a folder",
            _ => continue,
        };
        bail!(
            "standard {name} is {what}, through which the command could get round the policy: put a pipe in between, as in `cat | sandwatch run … 2>&1 | cat`"
        );
    }
    Ok(())
}

/// Keeps all other descriptors but files, pipes and terminals from the programs that this process starts.
/// No other thread may be running.
pub fn withhold() -> anyhow::Result<()> {
    const LIST: &str = "/proc/self/fd";
    for entry in fs::read_dir(LIST).with_context(|| format!("can't list {LIST}"))? {
        let number: RawFd = entry?.file_name().to_string_lossy().parse()?;
        // SAFETY: it is listed as open, and there is no thread to close it.
        let fd = unsafe { BorrowedFd::borrow_raw(number) };
        if number > 2 && !is_harmless(fd) {
            fcntl_setfd(fd, FdFlags::CLOEXEC)
                .with_context(|| format!("can't keep descriptor {number} from the command"))?;
        }
    }
    Ok(())
}

fn is_harmless(fd: BorrowedFd) -> bool {
    fstat(fd).is_ok_and(|stat| match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile | FileType::Fifo => true,
        FileType::CharacterDevice => fd.is_terminal() || major(stat.st_rdev) == MEMORY_DEVICES,
        _ => false,
    })
}
