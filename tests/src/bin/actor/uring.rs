//! Steps through `io_uring`.

use std::{io, os::fd::AsRawFd};

use io_uring::{IoUring, opcode, squeue::Entry, types::Fd};
use socket2::{SockAddr, Type};

use crate::{c_string, checked_raw, sockets, unknown};

const HERE: Fd = Fd(libc::AT_FDCWD);

/// What `entry` points to must outlive this call.
unsafe fn complete(entry: &Entry) -> io::Result<()> {
    let mut ring = IoUring::new(2)?;
    // SAFETY: the caller's promise; the operation is over when this function returns.
    unsafe { ring.submission().push(entry) }.map_err(io::Error::other)?;
    ring.submit_and_wait(1)?;
    let done = ring.completion().next().ok_or_else(|| io::Error::other("no completion"))?;
    checked_raw(done.result()).map(drop)
}

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        ["setup"] => IoUring::new(2).map(drop),
        ["open", path] => {
            let path = c_string(path);
            // SAFETY: `path` outlives the call.
            unsafe { complete(&opcode::OpenAt::new(HERE, path.as_ptr()).build()) }
        }
        [op @ ("mkdir" | "delete"), path] => {
            let path = c_string(path);
            let entry = match op {
                "mkdir" => opcode::MkDirAt::new(HERE, path.as_ptr()).mode(0o755).build(),
                _ => opcode::UnlinkAt::new(HERE, path.as_ptr()).build(),
            };
            // SAFETY: `path` outlives the call.
            unsafe { complete(&entry) }
        }
        [op @ ("rename" | "link" | "symlink"), from, to] => {
            let names = [from, to].map(c_string);
            let [from, to] = names.each_ref().map(|name| name.as_ptr());
            let entry = match op {
                "rename" => opcode::RenameAt::new(HERE, from, HERE, to).build(),
                "link" => opcode::LinkAt::new(HERE, from, HERE, to).build(),
                _ => opcode::SymlinkAt::new(HERE, from, to).build(),
            };
            // SAFETY: `names` outlives the call.
            unsafe { complete(&entry) }
        }
        ["connect", to] => {
            let to = sockets::address(to)?;
            let (socket, to) = (sockets::socket(to, Type::STREAM, None)?, SockAddr::from(to));
            // SAFETY: `socket` and `to` outlive the call.
            unsafe {
                complete(
                    &opcode::Connect::new(Fd(socket.as_raw_fd()), to.as_ptr().cast(), to.len())
                        .build(),
                )
            }?;
            sockets::converse(socket)
        }
        _ => Err(unknown(step)),
    }
}
