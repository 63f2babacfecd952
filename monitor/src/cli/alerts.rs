//! `sandwatch alerts`: the alerts in the history, and those to come.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandwatch_core::model::Severity;
use sandwatch_history::{describe, store::StoredAlert};

use super::history::Options;

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

#[derive(clap::Args)]
pub struct Args {
    /// Keep running, and print each new alert, and each one again when its count grows
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    options: Options,
}

pub fn main(Args { follow, options }: &Args) -> Result<ExitCode> {
    options.read(|archive, filter, printer| {
        let (mut seen, mut successor, mut folded) = (0, None, 0);
        let is_asked_for = filter.severity.is_some() || filter.rule.is_some();
        let folds_info = io::stdout().is_terminal() && !is_asked_for;
        loop {
            let archive = successor.as_ref().unwrap_or(archive);
            let page = archive.alerts_after(seen)?;
            if page.is_empty() {
                if folded > 0 && !follow {
                    printer.line(&format!("and {folded} info; --severity info lists them"))?;
                }
                printer.flush()?;
                if !follow || reader_left_during_pause() {
                    return Ok(());
                }
                successor = archive.successor().or(successor);
            }
            for StoredAlert { revision, sandbox, alert } in page {
                seen = revision;
                if !options.admits(&sandbox) || !filter.admits_alert(&alert) {
                    continue;
                }
                if options.json {
                    printer.json(&alert)?;
                } else if folds_info && alert.severity == Severity::Info {
                    folded += 1;
                } else {
                    let (time, text) = (describe::moment(alert.time), describe::alert(&alert));
                    printer.line(&format!("{time} {} {text}", alert.sandbox))?;
                }
            }
        }
    })
}

/// Waits one interval, and gives whether stdout's reader has gone, so that `alerts --follow | head -1` ends.
fn reader_left_during_pause() -> bool {
    let stdout = io::stdout();
    poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&POLL_INTERVAL)) == Ok(1)
}
