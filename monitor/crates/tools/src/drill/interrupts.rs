//! Ctrl-C and its like become an error, so that all is cleaned up on the way out.

use anyhow::Result;
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use sandwatch_linux::sandbox::{signals::News, sudo::Relay};

const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

#[derive(Debug, thiserror::Error)]
#[error("interrupted by {0}")]
pub struct Interrupted(pub Signal);

pub struct Interrupts {
    own: SignalFd,
    /// Those of the sandwatch that waits on the other side of sudo.
    relay: Option<Relay>,
}

impl Interrupts {
    /// No other thread may be running.
    pub fn catch(relay: Option<Relay>) -> Result<Self> {
        let ending: SigSet = ENDING.into_iter().collect();
        ending.thread_block()?;
        let own = SignalFd::with_flags(&ending, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { own, relay })
    }

    pub fn check(&self) -> Result<()> {
        if let Some(info) = self.own.read_signal()? {
            return Err(Interrupted(Signal::try_from(info.ssi_signo.cast_signed())?).into());
        }
        let Some(relay) = &self.relay else { return Ok(()) };
        let ending = relay.read()?.map_or(Some(Signal::SIGHUP), |news| {
            news.into_iter().find_map(|it| match it {
                News::Signal(signal) if ENDING.contains(&signal) => Some(signal),
                _ => None,
            })
        });
        ending.map_or(Ok(()), |signal| Err(Interrupted(signal).into()))
    }
}
