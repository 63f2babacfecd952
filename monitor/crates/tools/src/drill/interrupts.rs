//! Turns Ctrl-C and other terminating signals into an error, so that the drill cleans up on the way out.

use anyhow::Result;
use rustix::process::Signal;
use sandwatch_linux::{
    sandbox::{signals::News, sudo::Relay},
    sys::signal::{SigSet, SignalFd},
};

const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];

#[derive(Debug, thiserror::Error)]
#[error("interrupted by {0:?}")]
pub struct Interrupted(pub Signal);

pub struct Interrupts {
    own: SignalFd,
    /// The signals relayed by the unprivileged sandwatch that started this one through sudo.
    relay: Option<Relay>,
}

impl Interrupts {
    /// No other thread may be running.
    pub fn catch(relay: Option<Relay>) -> Result<Self> {
        let ending = SigSet::of(ENDING);
        ending.block()?;
        let own = SignalFd::new(&ending)?;
        Ok(Self { own, relay })
    }

    pub fn check(&self) -> Result<()> {
        if let Some(info) = self.own.read()? {
            return Err(Interrupted(info.signal).into());
        }
        let Some(relay) = &self.relay else { return Ok(()) };
        let ending = relay.read()?.map_or(Some(Signal::HUP), |news| {
            news.into_iter().find_map(|it| match it {
                News::Signal(signal) if ENDING.contains(&signal) => Some(signal),
                _ => None,
            })
        });
        ending.map_or(Ok(()), |signal| Err(Interrupted(signal).into()))
    }
}
