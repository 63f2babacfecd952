//! `sandwatch oci-hook`: holds a starting container until the daemon watches it.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use sandwatch_core::{
    config::{Config, select},
    model::{Identity, text::printable},
};
use sandwatch_linux::sandbox::identity::{self, State};
use sandwatch_runtime::{
    control::{
        self, Request,
        client::{self, Monitor},
        hook_log::HookLog,
    },
    pipeline::Stops,
};

use crate::cli::daemon::reader::{self, Reader};

const MAX_STATE_BYTES: u64 = 8 << 20;
const TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's config
    #[arg(long, value_name = "FILE", required_unless_present = "state_dir")]
    config: Option<PathBuf>,
    /// Go by the config that was last in force with this `state_dir`, as for a daemon in a container
    #[arg(long, value_name = "DIR", conflicts_with = "config")]
    state_dir: Option<PathBuf>,
    /// How long a selected container waits for a daemon that is down
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    wait: u16,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(MAX_STATE_BYTES)
        .read_to_end(&mut bytes)
        .context("can't read standard input")?;
    let state: State = serde_json::from_slice(&bytes).context(
        "standard input is not a container's state: a runtime calls this as a createRuntime hook",
    )?;
    hold(args, &state)
        .with_context(|| format!("the container {} may not start", printable(&state.id, 80)))?;
    Ok(ExitCode::SUCCESS)
}

enum Start {
    /// It is policed, or need not be.
    Judged,
    /// The daemon must report it, if it turns out to be selected.
    Unjudged,
}

fn hold(args: &Args, state: &State) -> Result<()> {
    let cgroup = control::cgroup_of(&state.pid.to_string()).with_context(|| {
        format!("pid {} is in no cgroup v2: use this as a createRuntime hook", state.pid)
    })?;
    let state_dir =
        args.state_dir.clone().or_else(|| reader::state_dir(args.config.as_ref()?).ok());
    let (cgroup, outcome) = match identity::identify_starting(state, &cgroup) {
        Some((cgroup, identity)) => {
            (cgroup, judge(args, state, state_dir.as_deref(), cgroup, identity))
        }
        None => (&*cgroup, Ok(Start::Judged)),
    };
    if let Some(state_dir) = state_dir.filter(|_| !matches!(outcome, Ok(Start::Unjudged))) {
        // Without this note, the daemon at worst raises an alert too many.
        let _ = HookLog::of(&control::daemon_name(&state_dir)).add(cgroup);
    }
    outcome.map(drop)
}

fn judge(
    args: &Args,
    state: &State,
    state_dir: Option<&Path>,
    cgroup: &str,
    mut identity: Identity,
) -> Result<Start> {
    // The daemon may have refused the present config, and have its last good one in force.
    let present = args.config.as_ref().map(|it| Reader::default().config(it)).transpose();
    let last_good = state_dir.and_then(Reader::last_good_config);
    let configs: Vec<_> = present.iter().flatten().chain(&last_good).collect();
    let Some(Config { state_dir, .. }) = configs.first() else {
        return if ask_any_daemon(cgroup, identity)? {
            Ok(Start::Judged)
        } else {
            present.map(|_| Start::Unjudged)
        };
    };
    // Such a container could rewrite the last good config anyway.
    let may_be_daemons = || state.mounts_writably(state_dir);
    let selectors = || configs.iter().flat_map(|it| &it.sandboxes);
    if let Some(record) = &identity.containerd
        && let Some((selector, _)) = select(selectors(), cgroup, &identity).doubt
    {
        identity.metadata = match identity::ask_containerd(record, TIMEOUT) {
            Err(_) if may_be_daemons() => return Ok(Start::Unjudged),
            answer => answer
                .with_context(|| format!("can't tell whether {} selects it", selector.place()))?,
        };
    }
    let reason = match select(selectors(), cgroup, &identity).chosen {
        Some((_, selector)) => format!("{} selects it", selector.place()),
        None if Stops::load(state_dir).of(cgroup).is_some() => "it is isolated or frozen".into(),
        None => return Ok(Start::Judged),
    };
    let daemon = Monitor::named(&control::daemon_name(state_dir));
    let request = Request::Container { cgroup: cgroup.to_owned(), identity: identity.into() };
    let deadline = Instant::now() + Duration::from_secs(args.wait.into());
    while !daemon.command(&request, TIMEOUT).with_context(|| reason.clone())? {
        if may_be_daemons() {
            return Ok(Start::Unjudged);
        }
        if Instant::now() >= deadline {
            bail!(
                "{reason}, and the daemon is not running with the state_dir {}: start or restart `sandwatch daemon`",
                state_dir.display()
            );
        }
        thread::sleep(RETRY_INTERVAL);
    }
    Ok(Start::Judged)
}

/// For a config that is too broken to name its daemon. False if none is running.
fn ask_any_daemon(cgroup: &str, identity: Identity) -> Result<bool> {
    let request = Request::Container { cgroup: cgroup.to_owned(), identity: identity.into() };
    let mut is_answered = false;
    for monitor in client::monitors().unwrap_or_default().iter().filter(|it| it.is_daemon()) {
        is_answered |= monitor.command(&request, TIMEOUT)?;
    }
    Ok(is_answered)
}
