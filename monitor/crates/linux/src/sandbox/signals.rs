//! A transparent parent between a shell and a child: it forwards signals, and mirrors the child's stops and exit.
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

use rustix::{
    fs::{Mode, OFlags, open},
    io::Errno,
    process::{
        DumpableBehavior, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process,
        set_dumpable_behavior, wait, waitid,
    },
};

use super::sender::Senders;
use crate::sys::{
    first_readable,
    signal::{Disposition, SigSet, SignalFd, SignalInfo, raise},
};

/// Asks the unprivileged sandwatch to become undumpable, so that its user's other processes can't trace it.
pub(super) const SEAL: Signal = Signal::URG;

const PASSED_ON: [Signal; 12] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::TSTP,
    Signal::TTIN,
    Signal::TTOU,
    Signal::CONT,
];

/// The signal state that this process was started with, for its child.
#[derive(Clone, Copy)]
pub struct Original {
    mask: SigSet,
    on_child: Disposition,
}

impl Original {
    pub fn restore(&self) -> rustix::io::Result<()> {
        self.on_child.set(libc::SIGCHLD);
        self.mask.set_mask()
    }
}

/// Keeps the signals that are meant for the command from acting on this thread and those it starts.
pub fn hold() -> rustix::io::Result<Original> {
    let mask = held().block()?;
    // Ignoring SIGCHLD would discard exit statuses.
    let on_child = Disposition::DEFAULT.set(libc::SIGCHLD);
    Ok(Original { mask, on_child })
}

fn held() -> SigSet {
    SigSet::of(PASSED_ON.into_iter().chain([Signal::CHILD, SEAL]))
}

pub enum News {
    /// A signal to forward, which the child has not received itself.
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
    pub fn of(child: Pid) -> rustix::io::Result<Self> {
        let signals = SignalFd::new(&held())?;
        Ok(Self { child, signals, senders: Senders::survey(), followed_stop: Cell::new(false) })
    }

    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let original = hold()?;
        // SAFETY: `restore` only makes system calls.
        unsafe { command.pre_exec(move || Ok(original.restore()?)) };
        Ok(Self::of(Pid::from_child(&command.spawn()?))?)
    }

    /// The pid is the child's own until [`Self::wait`] has reported its end.
    pub fn pass_on(&self, signal: Signal) {
        let _ = kill_process(self.child, signal);
    }

    /// Waits for a signal, the child's end or a readable descriptor. This process stops while the child is stopped.
    pub fn wait(&self, others: &[BorrowedFd]) -> io::Result<News> {
        let all = [others, &[self.signals.as_fd()]].concat();
        loop {
            while let Some(info) = self.signals.read()? {
                let signal = info.signal;
                match signal {
                    SEAL => return Ok(News::Seal),
                    Signal::CONT if self.followed_stop.take() && self.child_has_woken() => {}
                    _ if signal == Signal::CHILD || self.child_has_it(signal, &info) => {}
                    Signal::HUP if self.senders.is_root(&info) => return Ok(News::Reload),
                    _ => return Ok(News::Signal(signal)),
                }
            }
            if let Some(status) = self.reap()? {
                let Some(signal) = status.stopped_signal() else { return Ok(News::Ended(status)) };
                self.followed_stop.set(true);
                stop(Signal::from_named_raw(signal).ok_or(Errno::INVAL)?)?;
            } else if let Some(index) = first_readable(&all, None)?.filter(|it| *it < others.len())
            {
                return Ok(News::Readable(index));
            }
        }
    }

    fn child_has_it(&self, signal: Signal, info: &SignalInfo) -> bool {
        if info.code != libc::SI_KERNEL {
            // A program that signals its whole group must not get its own signal back.
            return info.pid.cast_signed() == self.child.as_raw_pid();
        }
        // SAFETY: they take numbers. rustix's wrappers can't give the 0 that stands for another pid namespace's id.
        let (session, group, childs_group) =
            unsafe { (libc::getsid(0), libc::getpgrp(), libc::getpgid(self.child.as_raw_pid())) };
        // A terminal signals a whole group, except that only the session's leader gets a hangup.
        let hangup =
            matches!(signal, Signal::HUP | Signal::CONT) && session == getpid().as_raw_pid();
        !hangup && signal != Signal::ALARM && childs_group == group
    }

    /// `fg` wakes the whole group. A second SIGCONT, passed on late, would undo the child's next stop.
    fn child_has_woken(&self) -> bool {
        let changes = WaitIdOptions::CONTINUED | WaitIdOptions::STOPPED;
        waitid(WaitId::Pid(self.child), changes | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)
            .is_ok_and(|status| status.is_some())
    }

    /// The child's next stop or its end. Collects other children too, which a container's first process must.
    fn reap(&self) -> rustix::io::Result<Option<ExitStatus>> {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            if pid == self.child {
                return Ok(Some(ExitStatus::from_raw(status.as_raw())));
            }
        }
        Ok(None)
    }
}

pub(super) fn has_terminal() -> bool {
    open("/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).is_ok()
}

/// Stops this process as the child was stopped, so that the shell takes the terminal back.
fn stop(signal: Signal) -> rustix::io::Result<()> {
    if signal == Signal::STOP {
        // With no terminal there is no shell to tell, and whoever stopped the child will wake only the child.
        return if has_terminal() { raise(signal.as_raw()) } else { Ok(()) };
    }
    let only = SigSet::of([signal]);
    raise(signal.as_raw())?;
    only.unblock()?;
    only.block().map(drop)
}

/// Ends as the child did. A shell ends a script on Ctrl-C only if its child died of the signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(number) = status.signal() {
        // A core file of this process would take the place of the child's.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let _ = SigSet::of([]).set_mask();
        Disposition::DEFAULT.set(number);
        let _ = raise(number);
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
            News::Reload => parent.pass_on(Signal::HUP),
            News::Seal | News::Readable(_) => {}
        }
    }
}
