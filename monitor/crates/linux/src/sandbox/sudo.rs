//! Becoming root through sudo, while the unprivileged process stays behind as its parent.
//!
//! The root side reads what sudo drops from that parent's folder in /proc, and opens a pipe of the
//! parent's there. The pipe carries signals, since not every sudo lets its caller signal it.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::{
            fs::{FileTypeExt, OpenOptionsExt},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    str::FromStr,
};

use anyhow::{Context, ensure};
use rustix::{
    pipe::{PipeFlags, pipe_with},
    process::{DumpableBehavior, Signal, set_dumpable_behavior},
};

use super::{
    privileges, program,
    signals::{News, Parent, end_like},
};

/// All of the caller's environment that sudo gets: what it may need in order to ask for a password.
const FOR_ASKING: [&str; 6] =
    ["TERM", "SUDO_ASKPASS", "SUDO_PROMPT", "DISPLAY", "XAUTHORITY", "SSH_AUTH_SOCK"];

/// In the pipe, in place of a signal's number: root sent a SIGHUP.
const RELOAD: u8 = u8::MAX;

/// Tells the root side where its parent is. Written `PID:FD`.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// As /proc numbers it, which is not `getpid` where /proc is another pid namespace's.
    pub pid: u32,
    pub fd: u32,
}

impl FromStr for Ticket {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (pid, fd) = text.split_once(':').context("expected PID:FD")?;
        Ok(Self { pid: pid.parse()?, fd: fd.parse()? })
    }
}

pub fn find() -> anyhow::Result<PathBuf> {
    let sudo = |search: Option<OsString>| program::find("sudo".as_ref(), search.as_deref()).ok();
    sudo(env::var_os("PATH"))
        .or_else(|| sudo(None))
        .context("watching a sandbox takes root, and there is no sudo here: install sudo, or start sandwatch as root")
}

/// Replaces this process with the same command under sudo. Gives the reason if that fails.
pub fn run_again() -> anyhow::Error {
    let command = || {
        privileges::check_attainable()?;
        let mut command = Command::new(find()?);
        command.args(["--user=root", "--"]).arg(env::current_exe()?).args(env::args_os().skip(1));
        anyhow::Ok(command)
    };
    let error = command().map_or_else(|error| error, |mut it| it.exec().into());
    error.context("this takes root, and can't be done from inside a sandbox")
}

/// Runs this `sandwatch VERB ARGS…` again as root, and ends as that does. `None` if sudo refused: the root side
/// never arrived, and the status is not `failed`, with which it exits when it has given a reason itself.
pub fn elevate(verb: &str, failed: u8) -> anyhow::Result<Option<ExitCode>> {
    privileges::check_attainable()?;
    let (unread, pipe) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let mut pipe = File::from(pipe);
    // The root side takes this byte, which is how its arrival shows.
    pipe.write_all(&[0])?;
    let mut arrived = false;
    let mut has_arrived = || {
        arrived |= rustix::io::ioctl_fionread(&unread) == Ok(0);
        arrived
    };

    let pid = fs::read_link("/proc/self").context("can't read /proc/self: mount /proc")?;
    let mut command = Command::new(find()?);
    command.env_clear().envs(FOR_ASKING.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    command.arg("--").arg(env::current_exe().context("can't find sandwatch's own program")?);
    command.arg(verb).arg(format!("--caller={}:{}", pid.display(), unread.as_raw_fd()));
    command.args(env::args_os().skip(2));

    let parent = Parent::spawn(&mut command).context("can't start sudo")?;
    loop {
        match parent.wait(&[])? {
            News::Ended(status) => {
                let refused =
                    !has_arrived() && status.code().is_some_and(|it| it != i32::from(failed));
                return Ok((!refused).then(|| end_like(status)));
            }
            // A stopped root side reads no pipe, and any process of the session may be sent SIGCONT.
            News::Signal(signal) if signal == Signal::CONT || !has_arrived() => {
                parent.pass_on(signal);
            }
            News::Signal(signal) => {
                let _ = pipe.write(&[u8::try_from(signal.as_raw())?]);
            }
            News::Reload if has_arrived() => {
                let _ = pipe.write(&[RELOAD]);
            }
            News::Seal if has_arrived() => set_dumpable_behavior(DumpableBehavior::NotDumpable)?,
            News::Reload | News::Seal | News::Readable(_) => {}
        }
    }
}

/// The root side's end of the pipe.
pub struct Relay(File);

impl Relay {
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let mut pipe = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)?;
        ensure!(pipe.metadata()?.file_type().is_fifo(), "it is not a waiting `sandwatch run`");
        pipe.read_exact(&mut [0])?;
        Ok(Self(pipe))
    }

    /// The signals that the parent got since the last call, or `None` once it is gone.
    pub fn read(&self) -> io::Result<Option<Vec<News>>> {
        let mut numbers = [0; 64];
        let length = match (&self.0).read(&mut numbers) {
            Ok(0) => return Ok(None),
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            read => read?,
        };
        let news = numbers[..length].iter().filter_map(|number| match *number {
            RELOAD => Some(News::Reload),
            number => Signal::from_named_raw(number.into()).map(News::Signal),
        });
        Ok(Some(news.collect()))
    }
}

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
