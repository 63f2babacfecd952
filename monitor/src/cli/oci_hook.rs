//! `sandwatch oci-hook`: holds a starting container until the daemon watches it.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use sandwatch_core::model::text::printable;
use sandwatch_linux::sandbox::identity::{self, State};
use sandwatch_runtime::control::{
    self, Request,
    client::{self, Monitor},
};

use crate::cli::daemon::read_config;

const MAX_STATE_BYTES: u64 = 8 << 20;
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's config
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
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
    hold(&args.config, &state)
        .with_context(|| format!("the container {} may not start", printable(&state.id, 80)))?;
    Ok(ExitCode::SUCCESS)
}

fn hold(file: &Path, state: &State) -> Result<()> {
    let cgroup = control::cgroup_of(&state.pid.to_string()).with_context(|| {
        format!("pid {} is in no cgroup v2: use this as a createRuntime hook", state.pid)
    })?;
    let Some((cgroup, identity)) = identity::identify_starting(state, &cgroup) else {
        return Ok(());
    };
    let request = Request::Container { cgroup: cgroup.to_owned(), identity: identity.clone() };
    let config = match read_config(file) {
        Ok(config) => config,
        // A daemon keeps its last good config, so a mistake in the file need not stop every container.
        Err(error) => {
            let mut is_answered = false;
            for monitor in client::monitors().unwrap_or_default().iter().filter(|it| it.is_daemon())
            {
                is_answered |= monitor.command(&request, TIMEOUT)?;
            }
            return if is_answered { Ok(()) } else { Err(error) };
        }
    };
    let Some(selector) = config.sandboxes.iter().find(|it| it.matches(cgroup, &identity.workload))
    else {
        return Ok(());
    };
    let selects = || format!("{}:{} selects it", file.display(), selector.line);
    let daemon = Monitor::named(&control::daemon_name(&config.state_dir));
    if !daemon.command(&request, TIMEOUT).with_context(selects)? {
        bail!("{}, and the daemon is not running: start `sandwatch daemon`", selects());
    }
    Ok(())
}
