//! The hidden command of the chart's uninstall hooks, whose image has no other program.

use std::{os::fd::AsFd, process::ExitCode};

use anyhow::Result;
use rustix::process::Signal;
use sandwatch_linux::sys::{
    first_readable,
    signal::{SigSet, SignalFd},
};

#[derive(clap::Args)]
pub struct Args {
    /// Wait until each of its pods is ready. With none, wait to be stopped
    daemon_set: Option<String>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if let Some(name) = &args.daemon_set {
        sandwatch_runtime::kubernetes::await_rollout(name)?;
    } else {
        let signals = SigSet::of([Signal::TERM]);
        signals.block()?;
        first_readable(&[SignalFd::new(&signals)?.as_fd()], None)?;
    }
    Ok(ExitCode::SUCCESS)
}
