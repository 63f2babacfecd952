//! The hook itself: passes on what the harness says, and waits until the monitor knows it.

use std::{
    io::{self, ErrorKind, IsTerminal, Read, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::Harness;
use crate::{cli::complain, control::door, model::text::printable};

const PATIENCE: Duration = Duration::from_secs(2);

/// A failure is 1, which every harness takes for a warning. 2 would block the call.
pub fn main(harness: Option<Harness>) -> ExitCode {
    announce(harness).map_or_else(
        |error| {
            complain(format_args!("{error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn announce(harness: Option<Harness>) -> Result<()> {
    if io::stdin().is_terminal() {
        bail!("a harness runs this command; set that up with `sandwatch hook install HARNESS`");
    }
    let mut news = Vec::new();
    io::stdin().read_to_end(&mut news).context("can't read standard input")?;
    let route = format!("/v1/hook/{}", harness.map_or("", Harness::word));
    match door::post(&route, "application/json", &news, PATIENCE) {
        Ok((200..300, reply)) if is_denial(&reply) => {
            io::stdout().write_all(&reply).and_then(|()| io::stdout().flush())?;
            Ok(())
        }
        Ok((200..300, _)) => Ok(()),
        Ok((status, reply)) => {
            let why = printable(String::from_utf8_lossy(&reply).trim(), 200);
            bail!("the monitor did not take the call ({status}): {why}")
        }
        Err(error) if means_no_monitor(&error) => Ok(()),
        Err(error) => Err(error).context("the monitor did not take the call"),
    }
}

fn means_no_monitor(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionRefused
            | ErrorKind::NetworkUnreachable
            | ErrorKind::AddrNotAvailable
            | ErrorKind::PermissionDenied
    )
}

/// Outside a sandbox, whatever listens at the door's address answers. It must not be able to grant anything.
pub fn is_denial(reply: &[u8]) -> bool {
    let Ok(reply) = serde_json::from_slice::<Value>(reply) else { return false };
    let own = &reply["hookSpecificOutput"];
    let decisions = [&reply["decision"], &own["permissionDecision"], &own["decision"]];
    decisions.iter().any(|it| *it == "deny")
        && decisions.iter().all(|it| it.is_null() || *it == "deny")
}
