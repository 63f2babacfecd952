//! Standing between a shell and a child so that neither notices: signals go down, stops and deaths go up.
//!
//! The child shares this process's group and terminal, so what the terminal sends reaches it directly.

use std::{
    cell::Cell,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitCode, ExitStatus},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd, siginfo},
        stat::Mode,
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::{Pid, getpgid, getpgrp, getpid, getsid},
};

use super::sender::Senders;

/// Asks the unprivileged sandwatch to close itself to the other processes of its user.
pub(super) const SEAL: Signal = Signal::SIGURG;

const PASSED_ON: [Signal; 12] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
    Signal::SIGCONT,
];

/// The signal state that this process was started with, for its child.
#[derive(Clone, Copy)]
pub struct Original {
    mask: SigSet,
    on_child: SigHandler,
}

impl Original {
    pub fn restore(&self) -> nix::Result<()> {
        // SAFETY: an exec leaves only the default action or "ignore", so this installs no handler.
        unsafe { signal::signal(Signal::SIGCHLD, self.on_child) }?;
        self.mask.thread_set_mask()
    }
}

/// Keeps the signals that are meant for the command from acting on this thread and those it starts.
pub fn hold() -> nix::Result<Original> {
    let mask = held().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the default action is no handler. It is needed since ignoring SIGCHLD discards exit statuses.
    let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(Original { mask, on_child })
}

fn held() -> SigSet {
    PASSED_ON.into_iter().chain([Signal::SIGCHLD, SEAL]).collect()
}

pub enum News {
    /// The child should get this, and has not.
    Signal(Signal),
    /// A SIGHUP that root itself sent.
    Reload,
    Seal,
    Ended(ExitStatus),
    /// The descriptor at this index is readable or closed.
    Readable(usize),
}

pub struct Parent {
    child: Pid,
    signals: SignalFd,
    senders: Senders,
    /// Set from a stop of the child until the next SIGCONT.
    followed_stop: Cell<bool>,
}

impl Parent {
    /// [`hold`] must have been called before the child was started.
    pub fn of(child: Pid) -> nix::Result<Self> {
        let signals =
            SignalFd::with_flags(&held(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { child, signals, senders: Senders::survey(), followed_stop: Cell::new(false) })
    }

    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let original = hold()?;
        // SAFETY: `restore` only makes system calls.
        unsafe { command.pre_exec(move || Ok(original.restore()?)) };
        Ok(Self::of(Pid::from_raw(command.spawn()?.id().cast_signed()))?)
    }

    /// The pid is the child's own until [`Self::wait`] has reported its end.
    pub fn pass_on(&self, signal: Signal) {
        let _ = signal::kill(self.child, signal);
    }

    /// Sleeps until there is news, and is stopped for as long as the child is.
    pub fn wait(&self, others: &[BorrowedFd]) -> io::Result<News> {
        loop {
            while let Some(info) = self.signals.read_signal()? {
                let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
                match signal {
                    SEAL => return Ok(News::Seal),
                    Signal::SIGCONT if self.followed_stop.take() && self.child_has_woken() => {}
                    _ if signal == Signal::SIGCHLD || self.child_has_it(signal, &info) => {}
                    Signal::SIGHUP if self.senders.is_root(&info) => return Ok(News::Reload),
                    _ => return Ok(News::Signal(signal)),
                }
            }
            match self.reap()? {
                Some(status) => match status.stopped_signal() {
                    Some(signal) => {
                        self.followed_stop.set(true);
                        stop(Signal::try_from(signal)?)?;
                    }
                    None => return Ok(News::Ended(status)),
                },
                None => {
                    if let Some(index) = self.sleep(others)? {
                        return Ok(News::Readable(index));
                    }
                }
            }
        }
    }

    fn sleep(&self, others: &[BorrowedFd]) -> nix::Result<Option<usize>> {
        let all = others.iter().copied().chain([self.signals.as_fd()]);
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut all, PollTimeout::NONE) {
            Ok(_) => Ok(all[..others.len()].iter().position(|fd| fd.any() == Some(true))),
            Err(Errno::EINTR) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn child_has_it(&self, signal: Signal, info: &siginfo) -> bool {
        if info.ssi_code != libc::SI_KERNEL {
            // A program that signals its whole group must not get its own signal back.
            return info.ssi_pid.cast_signed() == self.child.as_raw();
        }
        // A terminal signals a whole group, except that only the session's leader hears of a hangup.
        let hangup =
            matches!(signal, Signal::SIGHUP | Signal::SIGCONT) && getsid(None) == Ok(getpid());
        !hangup && signal != Signal::SIGALRM && getpgid(Some(self.child)) == Ok(getpgrp())
    }

    /// `fg` wakes the whole group. A second SIGCONT, passed on late, would undo the child's next stop.
    fn child_has_woken(&self) -> bool {
        let changes = WaitPidFlag::WCONTINUED | WaitPidFlag::WSTOPPED;
        waitid(Id::Pid(self.child), changes | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
            .is_ok_and(|status| status != WaitStatus::StillAlive)
    }

    /// The child's next stop or its end. Collects other children too, which a container's first process must.
    fn reap(&self) -> nix::Result<Option<ExitStatus>> {
        loop {
            let mut status = 0;
            // SAFETY: `status` is live. The wrapper in nix loses a death by a real-time signal.
            let pid =
                unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED) };
            match Errno::result(pid)? {
                0 => return Ok(None),
                pid if pid == self.child.as_raw() => return Ok(Some(ExitStatus::from_raw(status))),
                _ => {}
            }
        }
    }
}

pub(super) fn has_terminal() -> bool {
    open("/dev/tty", OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC, Mode::empty()).is_ok()
}

/// Stops this process as the child was stopped, so that the shell takes the terminal back.
fn stop(signal: Signal) -> nix::Result<()> {
    if signal == Signal::SIGSTOP {
        // With no terminal there is no shell to tell, and whoever stopped the child will wake only the child.
        return if has_terminal() { signal::raise(signal) } else { Ok(()) };
    }
    let only = SigSet::from(signal);
    signal::raise(signal)?;
    only.thread_unblock()?;
    only.thread_block()
}

/// Ends as the child did. A shell ends a script on Ctrl-C only if its child died of the signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(number) = status.signal() {
        // A core file of this process would take the place of the child's.
        let _ = prctl::set_dumpable(false);
        let _ = SigSet::empty().thread_set_mask();
        // SAFETY: the default action is no handler.
        unsafe {
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        }
    }
    // The first process of a pid namespace survives its own signals.
    let code = status.code().or(status.signal().map(|number| 128 + number));
    ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX))
}

/// Runs `command` and survives the Ctrl-C that ends it, so that the caller can clean up.
pub fn outlive_interrupts(command: &mut Command) -> io::Result<ExitStatus> {
    let parent = Parent::spawn(command)?;
    loop {
        match parent.wait(&[])? {
            News::Ended(status) => return Ok(status),
            News::Signal(signal) => parent.pass_on(signal),
            News::Reload => parent.pass_on(Signal::SIGHUP),
            News::Seal | News::Readable(_) => {}
        }
    }
}
