//! Steps for what `run` closes by other means than cgroup hooks.

use std::io;

use socket2::Socket;

use crate::{checked, number, unknown};

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        ["pair", domain] => {
            Socket::pair(number::<i32>(domain)?.into(), libc::SOCK_STREAM.into(), None).map(drop)
        }
        // SAFETY: this request takes no pointer.
        ["is-open", fd] => checked(unsafe { libc::fcntl(number(fd)?, libc::F_GETFD) }),
        // A call on numbers alone, which are 64 bits wide.
        ["syscall", call, first, second, third] => {
            let [first, second, third] = [first, second, third].map(number::<i64>);
            // SAFETY: the tests give no pointer but null.
            checked(unsafe { libc::syscall(number(call)?, first?, second?, third?) })
        }
        _ => Err(unknown(step)),
    }
}
