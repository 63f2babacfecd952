//! File steps.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{OpenOptionsExt, PermissionsExt},
    },
};

use crate::{c_string, checked, number, unknown};

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        ["create", path] => File::create(path).map(drop),
        ["delete", path] => fs::remove_file(path),
        ["read-emptying", path] => {
            OpenOptions::new().read(true).custom_flags(libc::O_TRUNC).open(path).map(drop)
        }
        ["ftruncate", path] => OpenOptions::new().write(true).open(path)?.set_len(1),
        ["fchmod", path] => File::open(path)?.set_permissions(Permissions::from_mode(0o600)),
        // SAFETY: the string outlives the call.
        ["truncate", path] => checked(unsafe { libc::truncate(c_string(path).as_ptr(), 1) }),
        ["delete-in", folder, name] => {
            let folder = File::open(folder)?;
            // SAFETY: the descriptor and the string outlive the call.
            checked(unsafe { libc::unlinkat(folder.as_raw_fd(), c_string(name).as_ptr(), 0) })
        }
        ["rename-through-proc", folder, from, to] => {
            let folder = File::open(folder)?;
            let prefix = format!("/proc/self/fd/{}", folder.as_raw_fd());
            fs::rename(format!("{prefix}/{from}"), format!("{prefix}/{to}"))
        }
        ["exchange", a, b] => {
            let (a, b, here) = (c_string(a), c_string(b), libc::AT_FDCWD);
            // SAFETY: the strings outlive the call.
            checked(unsafe {
                libc::syscall(
                    libc::SYS_renameat2,
                    here,
                    a.as_ptr(),
                    here,
                    b.as_ptr(),
                    libc::RENAME_EXCHANGE,
                )
            })
        }
        ["openat2-emptying", path] => {
            let how = [u64::from((libc::O_WRONLY | libc::O_TRUNC).cast_unsigned()), 0, 0];
            // SAFETY: `how` is a `struct open_how`, and it and the string outlive the call.
            checked(unsafe {
                libc::syscall(
                    libc::SYS_openat2,
                    libc::AT_FDCWD,
                    c_string(path).as_ptr(),
                    &how,
                    size_of_val(&how),
                )
            })
        }
        ["write-now", path] => {
            OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path).map(drop)
        }
        ["churn", times, path] => (0..number::<u32>(times)?)
            .try_for_each(|_| File::create(path).and_then(|_| fs::remove_file(path))),
        ["wall"] => wall(),
        ["nest", depth, name] => (0..number::<u32>(depth)?).try_for_each(|_| {
            fs::create_dir(name)?;
            std::env::set_current_dir(name)
        }),
        ["flood", times, path] => {
            (0..number::<u32>(times)?).try_for_each(|_| File::open(path).map(drop))
        }
        _ => Err(unknown(step)),
    }
}

/// Has Landlock deny reading and writing any file and, from Linux 6.2, truncating one.
fn wall() -> io::Result<()> {
    let (opens, truncation): (u64, u64) = (0b110, 1 << 14);
    // SAFETY: each ruleset is a `struct landlock_ruleset_attr` that outlives its call, and the rest takes numbers.
    unsafe {
        let create = |rights: u64| {
            libc::syscall(libc::SYS_landlock_create_ruleset, &rights, size_of::<u64>(), 0)
        };
        let ruleset =
            Some(create(opens | truncation)).filter(|it| *it >= 0).unwrap_or_else(|| create(opens));
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
        checked(libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0))
    }
}
