//! Blocking signals, and reading them from a descriptor. No handler is ever installed.

use std::{
    mem,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
};

use rustix::{
    io::{Errno, Result, read},
    process::Signal,
};

use super::check;

#[derive(Clone, Copy)]
pub struct SigSet(libc::sigset_t);

impl SigSet {
    pub fn of(signals: impl IntoIterator<Item = Signal>) -> Self {
        // SAFETY: a set is all integers, and is empty when they are zero.
        unsafe {
            let mut set = mem::zeroed();
            for signal in signals {
                libc::sigaddset(&raw mut set, signal.as_raw());
            }
            Self(set)
        }
    }

    /// All but the real-time signals.
    pub fn all() -> Self {
        Self::of((1..32).filter_map(Signal::from_named_raw))
    }

    /// Blocks these in this thread, and in those that it starts. Gives what was blocked before.
    pub fn block(&self) -> Result<Self> {
        self.change_mask(libc::SIG_BLOCK)
    }

    /// Blocks these in this thread, and no others.
    pub fn set_mask(&self) -> Result<()> {
        self.change_mask(libc::SIG_SETMASK).map(drop)
    }

    pub(crate) fn unblock(&self) -> Result<()> {
        self.change_mask(libc::SIG_UNBLOCK).map(drop)
    }

    fn change_mask(&self, how: libc::c_int) -> Result<Self> {
        let mut old = Self::of([]);
        // SAFETY: both sets are live.
        match unsafe { libc::pthread_sigmask(how, &raw const self.0, &raw mut old.0) } {
            0 => Ok(old),
            error => Err(Errno::from_raw_os_error(error)),
        }
    }
}

/// What a signal does to the process: its default, or nothing.
#[derive(Clone, Copy)]
pub struct Disposition(libc::sighandler_t);

impl Disposition {
    pub const DEFAULT: Self = Self(libc::SIG_DFL);

    /// Sets the signal's disposition, and returns the previous one.
    #[expect(clippy::return_self_not_must_use, reason = "few callers put the old one back")]
    pub fn set(self, signal: libc::c_int) -> Self {
        // SAFETY: this is the default, or what an earlier call found.
        Self(unsafe { libc::signal(signal, self.0) })
    }
}

/// Sends a signal to this thread.
pub fn raise(signal: libc::c_int) -> Result<()> {
    // SAFETY: it takes a number.
    check(unsafe { libc::raise(signal) }).map(drop)
}

pub struct SignalInfo {
    pub signal: Signal,
    /// How it was sent, such as `SI_USER`.
    pub code: i32,
    pub pid: u32,
    pub uid: u32,
}

/// Readable while one of its signals waits, for which they must be blocked.
pub struct SignalFd(OwnedFd);

impl SignalFd {
    pub fn new(signals: &SigSet) -> Result<Self> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is live, and the result is a new descriptor.
        unsafe {
            Ok(Self(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &raw const signals.0, flags))?)))
        }
    }

    /// Takes the next signal that waits.
    pub fn read(&self) -> Result<Option<SignalInfo>> {
        // A `struct signalfd_siginfo`.
        let mut words = [0_u32; 32];
        match read(&self.0, bytemuck::bytes_of_mut(&mut words)) {
            Err(Errno::AGAIN) => return Ok(None),
            result => result?,
        };
        let [number, _, code, pid, uid, ..] = words;
        let signal = Signal::from_named_raw(number.cast_signed()).ok_or(Errno::INVAL)?;
        Ok(Some(SignalInfo { signal, code: code.cast_signed(), pid, uid }))
    }
}

impl AsFd for SignalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_signal_is_read_once_with_its_sender() {
        let only = SigSet::of([Signal::USR2]);
        let (mask, signals) = (only.block().unwrap(), SignalFd::new(&only).unwrap());
        raise(libc::SIGUSR2).unwrap();
        let SignalInfo { signal, code, pid, uid } = signals.read().unwrap().unwrap();
        let own = (std::process::id(), rustix::process::getuid().as_raw());
        assert_eq!((signal, code, (pid, uid)), (Signal::USR2, libc::SI_TKILL, own));
        assert!(signals.read().unwrap().is_none());
        mask.set_mask().unwrap();
    }
}
