//! Starting a command so that it is inside the sandbox before its first instruction.

use std::{ffi::OsString, io, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, anyhow};
use rustix::{
    fs::Mode,
    io::{Errno, write},
    process::{Pid, umask},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use super::{
    account::Account, caller::Remote, cgroup::Cgroup, confinement::Confinement,
    program::Unrunnable, signals::Original,
};
use crate::sys::check;

/// A child that fails can report only an errno. This is added to it if the failure came before the exec.
const BEFORE_EXEC: i32 = 1 << 16;

pub struct Launch<'a> {
    pub program: &'a Path,
    pub argv: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
    pub user: &'a Account,
    pub remote: Option<&'a Remote>,
    pub confinement: Option<&'a Confinement>,
}

impl Launch<'_> {
    /// The error is an [`Unrunnable`] when the program itself is at fault.
    pub fn spawn(&self, cgroup: &Cgroup, signals: Original) -> anyhow::Result<Pid> {
        let failed = || {
            format!("can't start the command as {} in {}", self.user.name, cgroup.path().display())
        };
        let (procs_file, v1_procs_files) = cgroup.procs_files().with_context(failed)?;
        let inherited = self.remote.map(|remote| (remote.umask, remote.limits.clone()));
        let confinement = self.confinement.cloned();
        let Account { uid, gid, groups, .. } = self.user.clone();
        // What the child does between fork and exec.
        let enter = move || {
            if let Some((mask, limits)) = &inherited {
                umask(Mode::from_bits_truncate(*mask));
                set_limits(limits)?;
            }
            v1_procs_files.iter().try_for_each(|file| write(file, b"0").map(drop))?;
            confinement.iter().try_for_each(Confinement::enter)?;
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            // From here on the sensors see this process, so it opens nothing.
            write(&procs_file, b"0")?;
            set_thread_res_uid(uid, uid, uid)?;
            signals.restore()
        };
        let mark = |errno: Errno| io::Error::from_raw_os_error(BEFORE_EXEC + errno.raw_os_error());
        let (name, args) = self.argv.split_first().context("no command was given")?;
        let mut command = Command::new(self.program);
        command.arg0(name).args(args).env_clear().envs(self.env.iter().cloned());
        // SAFETY: `enter` only makes system calls, on data that was prepared before the fork.
        unsafe { command.pre_exec(move || enter().map_err(mark)) };
        let child = command.spawn().map_err(|error| match error.raw_os_error() {
            Some(code @ BEFORE_EXEC..) => {
                anyhow!(io::Error::from_raw_os_error(code - BEFORE_EXEC)).context(failed())
            }
            Some(libc::ENOENT) => Unrunnable::NoInterpreter(self.program.into()).into(),
            _ => Unrunnable::Refused(self.program.into(), error).into(),
        })?;
        Ok(Pid::from_child(&child))
    }
}

fn set_limits(limits: &[libc::rlimit]) -> rustix::io::Result<()> {
    for (resource, wanted) in (0..).zip(limits) {
        let mut present = *wanted;
        // SAFETY: each pointer is to a live `rlimit`.
        unsafe {
            // sudo may have lowered a hard limit that a container's root can't raise again.
            if libc::setrlimit(resource, wanted) != 0
                && libc::getrlimit(resource, &raw mut present) == 0
            {
                present.rlim_cur = wanted.rlim_cur.min(present.rlim_max);
                check(libc::setrlimit(resource, &raw const present))?;
            }
        }
    }
    Ok(())
}
