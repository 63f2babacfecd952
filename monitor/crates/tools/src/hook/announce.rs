//! The hook itself: passes on what the harness says, and waits for the monitor's answer.

use std::{
    env,
    io::{self, ErrorKind, IsTerminal, Read, Write},
    path::Path,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use sandwatch_core::model::text::printable;
use sandwatch_harness::{HARNESSES, Harness, hook, json};
use sandwatch_runtime::control::ingest;

use super::{LocalFiles, install};
use crate::{console::complain, mcp::skim::Skimmer};

/// How long to wait for the monitor when the call can't be held for approval.
const TIMEOUT: Duration = Duration::from_secs(2);
/// With text on stderr, every harness takes this for an order to block the call, and tells the model that text.
const BLOCK: u8 = 2;

/// A failure exits with 1, which every harness takes for a warning, unless the sandbox's policy gates calls.
pub fn main(harness: Option<&'static Harness>) -> ExitCode {
    if io::stdin().is_terminal() {
        complain("a harness runs this command; set that up with `sandwatch hook install HARNESS`");
        return ExitCode::FAILURE;
    }
    let mut payload = Vec::new();
    let Err(error) = read(&mut payload).and_then(|()| announce(harness, &payload)) else {
        return ExitCode::SUCCESS;
    };
    if must_block(&payload) {
        complain(format_args!("this call is denied: {error:#}"));
        return BLOCK.into();
    }
    if error.downcast_ref().is_some_and(means_no_monitor) {
        return ExitCode::SUCCESS;
    }
    complain(format_args!("{error:#}"));
    ExitCode::FAILURE
}

/// Reads the harness's payload. If it is too large for the monitor, only its outline is kept, and a gated call fails.
fn read(payload: &mut Vec<u8>) -> Result<()> {
    const UNREADABLE: &str = "can't read standard input";
    let mut stdin = io::stdin().lock();
    stdin.by_ref().take(ingest::MAX_BODY as u64 + 1).read_to_end(payload).context(UNREADABLE)?;
    if payload.len() <= ingest::MAX_BODY && json::is_modest(payload) {
        return Ok(());
    }
    let mut skimmer = Skimmer::default();
    while !payload.is_empty() && !skimmer.is_hopeless() {
        skimmer.take(payload);
        payload.clear();
        stdin.by_ref().take(64 << 10).read_to_end(payload).context(UNREADABLE)?;
    }
    *payload = skimmer.finish().unwrap_or_default().to_string().into();
    if must_block(payload) {
        bail!("it is too large to judge: over 16 MiB, or a million JSON values");
    }
    Ok(())
}

/// Whether the call has yet to run, and needs the monitor's permission.
fn must_block(payload: &[u8]) -> bool {
    ingest::is_gated()
        && json::parse(payload).is_none_or(|payload| {
            !payload["hook_event_name"].is_string() || hook::before_call(None, &payload).is_some()
        })
}

/// A harness runs the call when its hook times out, so the hook must give up first.
fn timeout(harness: Option<&'static Harness>, payload: &[u8]) -> Duration {
    if !must_block(payload) {
        return TIMEOUT;
    }
    let payload = json::parse(payload).unwrap_or_default();
    let harness = harness.unwrap_or_else(|| hook::sender(&payload));
    let project = harness.hook.project_variable.and_then(|name| env::var(name).ok());
    let project = project.as_deref().or(payload["cwd"].as_str()).unwrap_or(".");
    let folder = install::folder(harness).ok();
    let timeout = harness.hook_timeout(folder.as_deref(), Path::new(project), &LocalFiles);
    timeout.saturating_sub((timeout / 3).min(Duration::from_secs(30)))
}

fn announce(harness: Option<&'static Harness>, payload: &[u8]) -> Result<()> {
    let route = format!("{}{}", hook::ROUTE, harness.map_or("", |it| it.spec.command));
    let mut signs = HARNESSES.iter().filter_map(|it| Some(it.hook.prompt.as_ref()?.variable));
    let has_user = signs.any(|(name, value)| env::var_os(name).is_some_and(|it| it == value));
    match ingest::post(&route, payload, has_user, || timeout(harness, payload)) {
        Ok((200..300, reply))
            if is_denial(&reply)
                || has_user && hook::says_only(&reply, "ask") && ingest::is_gated() =>
        {
            Ok(io::stdout().write_all(&reply).and_then(|()| io::stdout().flush())?)
        }
        Ok((200..300, reply)) if let Some(note) = hook::note_in(&reply) => {
            Ok(io::stdout().write_all(note.as_bytes()).and_then(|()| io::stdout().flush())?)
        }
        Ok((200..300, reply)) if reply.is_empty() || !ingest::is_gated() => Ok(()),
        Ok((status, reply)) => {
            let why = printable(String::from_utf8_lossy(&reply).trim(), 200);
            bail!("the monitor did not take the call ({status}): {why}")
        }
        Err(error) if error.kind() == ErrorKind::TimedOut => bail!(
            "no answer came within the hook's time-out, which `sandwatch hook install` makes long enough for an approval"
        ),
        Err(error) => Err(error).context("the monitor can't be reached"),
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

/// Outside a sandbox, whatever listens at the ingest endpoint's address answers. It must not be able to grant anything.
pub fn is_denial(reply: &[u8]) -> bool {
    hook::says_only(reply, "deny")
}
