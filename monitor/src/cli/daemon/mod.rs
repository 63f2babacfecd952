//! `sandwatch daemon`: the host agent.

mod files;
mod host;
mod outputs;
pub(super) mod reader;

use std::{
    env,
    io::{self, Write},
    net::TcpListener,
    os::fd::AsFd,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use files::Files;
use host::Lock;
use outputs::OutputFiles;
use reader::Reader;
use rustix::process::Signal;
use sandwatch_core::config::Config;
use sandwatch_history::store::Store;
use sandwatch_linux::{
    kernel::pins,
    sandbox::privileges,
    sys::{
        host_name, raise_file_limit,
        signal::{SigSet, SignalFd},
    },
};
use sandwatch_runtime::{
    control::{self, hook_log::HookLog, remote},
    pipeline::{Daemon, Host, Outputs, Plan, ReloadRequest, Wake},
    state_file::StateFile,
};

use super::timer::Timer;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The config: which sandboxes to watch, their policies, and where alerts go
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Only check the config and the files that it names
    #[arg(long)]
    check: bool,
    /// Stop policing the sandboxes of a daemon that has been stopped, and exit
    #[arg(long, conflicts_with = "check")]
    release: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if args.release {
        let state_dir = reader::state_dir(&args.config)?;
        ensure!(privileges::is_root(), "releasing takes root: use sudo");
        let name = control::daemon_name(&state_dir);
        let lock = Lock::take(&name, &state_dir)?;
        let outcome =
            if pins::release(&name)? { "released the sandboxes of" } else { "nothing is held for" };
        StateFile::stops(&state_dir).remove()?;
        StateFile::last_good_config(&state_dir).remove()?;
        HookLog::of(&name).age();
        lock.remove();
        let _ = writeln!(io::stdout(), "{outcome} the state_dir {}", state_dir.display());
        return Ok(ExitCode::SUCCESS);
    }
    let mut files = Files::new(args.config.clone());
    let present = files.read().and_then(|plan| {
        plan.config.calls.as_ref().map(remote::check).transpose()?;
        Ok(plan)
    });
    if args.check {
        present?;
        let _ = writeln!(io::stdout(), "{} is valid", args.config.display());
        return Ok(ExitCode::SUCCESS);
    }
    let state_dir = reader::state_dir(&args.config).ok().filter(|_| privileges::is_root());
    match state_dir.and_then(|it| files.last_good(&it)?.ok()) {
        None => serve(files, &present?, None)?,
        Some(last_good) => {
            match present.and_then(|it| with_usable_outputs(it, &last_good.config)) {
                Ok(plan) => serve(files, &plan, None)?,
                Err(refusal) => {
                    tracing::error!(
                        "the config is refused, so the last good one is used: {refusal:#}"
                    );
                    serve(files, &last_good, Some(&refusal))?;
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Tries only what has changed, since opening a pipe and closing it again would end its reader.
fn with_usable_outputs(plan: Plan, last_good: &Config) -> Result<Plan> {
    let Config { events, alerts, listen, .. } = &plan.config;
    if (events, alerts) != (&last_good.events, &last_good.alerts) {
        OutputFiles::of(&plan.config).open()?;
    }
    listen.as_deref().filter(|_| *listen != last_good.listen).map(bind).transpose()?;
    Ok(plan)
}

fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .with_context(|| format!("listen = \"{address}\": can't listen there"))
}

/// `refusal` says why the plan is the last good one, and not that of the present files.
fn serve(files: Files, plan: &Plan, refusal: Option<&anyhow::Error>) -> Result<()> {
    let config = &plan.config;
    ensure!(privileges::is_root(), "the daemon needs root: use sudo, or its systemd unit");
    let (hierarchy, own) = host::cgroups()?;
    let _lock = Lock::take(&control::daemon_name(&config.state_dir), &config.state_dir)?;
    // Each container takes a few descriptors.
    let _ = raise_file_limit();
    // Before any thread starts.
    let signals = SigSet::of([Signal::HUP, Signal::INT, Signal::TERM]);
    signals.block()?;
    let signals = SignalFd::new(&signals)?;

    let listen = config.listen.as_deref().map(bind).transpose()?;
    let mut output_files = OutputFiles::of(config);
    let [events, alerts] = output_files.open()?;
    let store = Store::open(&config.state_dir, None, config.retention)?;
    let named =
        config.node.clone().or_else(|| env::var("NODE_NAME").ok().filter(|it| !it.is_empty()));
    let node = named.unwrap_or_else(host_name);
    let outputs =
        Outputs { events, alerts, listen, store: Some(store.clone()), ..Outputs::default() };
    let earlier =
        Reader::last_good(&config.state_dir).and_then(|mut it| it.config(&files.config).ok());
    let (host, earlier) = (Host { hierarchy, own, node: node.into() }, earlier.unwrap_or_default());
    let mut daemon = Daemon::start(plan, host, outputs, earlier.sandboxes, refusal)?;
    if refusal.is_none() {
        files.reader.save(&config.state_dir);
    }
    tracing::info!("ready, with {} sandboxes", daemon.sandbox_count());
    host::notify("READY=1");

    let ended = run_until_stopped(&mut daemon, files, output_files, config, &signals);
    host::notify("STOPPING=1");
    daemon.finish();
    store.finish().unwrap_or_else(|error| tracing::warn!("{error:#}"));
    tracing::info!("stopped; the policies stay in force");
    ended
}

fn run_until_stopped(
    daemon: &mut Daemon,
    mut files: Files,
    mut output_files: OutputFiles,
    first: &Config,
    signals: &SignalFd,
) -> Result<()> {
    let timer = Timer::new()?;
    timer.start(POLL_INTERVAL, POLL_INTERVAL)?;
    loop {
        let request = match daemon.until(&[signals.as_fd(), timer.as_fd()])? {
            Wake::Reload(request) => Some(*request),
            Wake::Ready(0) => match signals.read()? {
                Some(info) if info.signal != Signal::HUP => return Ok(()),
                Some(_) => None,
                None => continue,
            },
            Wake::Ready(_) => {
                timer.clear();
                if let Some(reopened) = output_files.reopen_if_moved() {
                    daemon.set_files(reopened);
                }
                if !files.have_changed() {
                    continue;
                }
                None
            }
        };
        let by = request.as_ref().map(ReloadRequest::by);
        let outcome = reload(daemon, &mut files, &mut output_files, first, by);
        match &outcome {
            Ok(_) => tracing::info!("reloaded the config and its policies"),
            Err(error) => {
                tracing::error!("the config was not reloaded, and the old one stays: {error:#}");
            }
        }
        if let Some(request) = request {
            request.answer(outcome);
        }
    }
}

fn reload(
    daemon: &mut Daemon,
    files: &mut Files,
    output_files: &mut OutputFiles,
    first: &Config,
    by: Option<String>,
) -> Result<Vec<String>> {
    let fixed = |it: &Config| (it.state_dir.clone(), it.listen.clone(), it.node.clone());
    let mut next_files = OutputFiles::of(first);
    let next = files.read().and_then(|plan| {
        ensure!(
            fixed(&plan.config) == fixed(first),
            "a change of `state_dir`, `listen` or `node` takes a restart"
        );
        ensure!(
            plan.config.file_sensor == first.file_sensor,
            "a change of `file_sensor` takes a restart"
        );
        ensure!(plan.config.calls == first.calls, "a change of [calls] takes a restart");
        next_files = OutputFiles::of(&plan.config);
        next_files.open().map(|outputs| (plan, outputs))
    });
    let changes = daemon.reload(next, by)?;
    *output_files = next_files;
    files.reader.save(&first.state_dir);
    Ok(changes)
}
