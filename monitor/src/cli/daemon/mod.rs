//! `sandwatch daemon`: the host agent.

mod files;
mod host;
mod nri;
mod outputs;
pub(super) mod reader;
mod upgrade;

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
use nri::Nri;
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
    control::{self, Request, hook_log::HookLog, remote},
    pipeline::{Daemon, Host, Outputs, OwnRequest, Plan, Succession, Wake},
    state_file::StateFile,
};

use upgrade::Upgrade;

use super::timer::Timer;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a daemon that is told to stop may take.
const STOP_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// The config: which sandboxes to watch, their policies, and where alerts go
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Only check the config and the files that it names
    #[arg(long, group = "task")]
    check: bool,
    /// Stop policing the sandboxes of a daemon that has been stopped, and exit
    #[arg(long, group = "task")]
    release: bool,
    /// Have the running daemon replace itself with the program that is now installed, with no outage
    #[arg(long, group = "task")]
    upgrade: bool,
    /// If a daemon is running with this `state_dir`, take its place with no outage
    #[arg(long, group = "task")]
    take_over: bool,
    /// Have a Kubernetes node's runtime call the OCI hook, through a plugin in this folder of the node
    #[arg(long, value_name = "DIR", value_parser = nri::folder)]
    nri_plugins: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if args.release {
        let state_dir = reader::state_dir(&args.config)?;
        ensure!(privileges::is_root(), "releasing takes root: use sudo");
        let name = control::daemon_name(&state_dir);
        let lock = Lock::take(&state_dir, Duration::ZERO)?;
        let outcome =
            if pins::release(&name)? { "released the sandboxes of" } else { "nothing is held for" };
        StateFile::stops(&state_dir).remove()?;
        StateFile::last_good_config(&state_dir).remove()?;
        Nri::remove(&state_dir)?;
        HookLog::of(&name).age();
        lock.remove();
        let _ = writeln!(io::stdout(), "{outcome} the state_dir {}", state_dir.display());
        return Ok(ExitCode::SUCCESS);
    }
    if args.upgrade {
        upgrade::ask(&reader::state_dir(&args.config)?)?;
        let _ = writeln!(io::stdout(), "the new daemon is ready");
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
        None => serve(args, files, &present?, None)?,
        Some(last_good) => {
            match present.and_then(|it| with_usable_outputs(it, &last_good.config)) {
                Ok(plan) => serve(args, files, &plan, None)?,
                Err(refusal) => {
                    tracing::error!(
                        "the config is refused, so the last good one is used: {refusal:#}"
                    );
                    serve(args, files, &last_good, Some(&refusal))?;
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
    let calls = |config: &Config| config.calls.as_ref().map(|it| it.listen);
    if let Some(address) = calls(&plan.config).filter(|it| Some(*it) != calls(last_good)) {
        bind(&address.to_string()).context("[calls]")?;
    }
    Ok(plan)
}

fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .with_context(|| format!("listen = \"{address}\": can't listen there"))
}

/// `refusal` says why the plan is the last good one, and not that of the present files.
fn serve(args: &Args, files: Files, plan: &Plan, refusal: Option<&anyhow::Error>) -> Result<()> {
    let config = &plan.config;
    ensure!(privileges::is_root(), "the daemon needs root: use sudo, or its systemd unit");
    let (hierarchy, own) = host::cgroups()?;
    // Each container takes a few descriptors.
    let _ = raise_file_limit();
    // Before any thread starts.
    let signals = SigSet::of([Signal::HUP, Signal::INT, Signal::TERM]);
    signals.block()?;
    let signals = SignalFd::new(&signals)?;

    let lock = if args.take_over {
        Lock::take_if_free(&config.state_dir)?
    } else {
        Some(Lock::take(&config.state_dir, Duration::ZERO)?)
    };
    let (mut output_files, mut upgrade) = (OutputFiles::of(config), Upgrade::new()?);
    let [events, alerts] = output_files.open()?;
    let succession = lock.is_none().then(|| Succession::begin(config)).transpose()?;
    let lock = lock.map_or_else(|| Lock::take(&config.state_dir, STOP_TIMEOUT), Ok)?;
    let listen = config.listen.as_deref().map(bind).transpose()?;
    let store = Store::open(&config.state_dir, None, config.retention)?;
    let nri = Nri::start(args.nri_plugins.as_deref(), &config.state_dir)?;
    let named =
        config.node.clone().or_else(|| env::var("NODE_NAME").ok().filter(|it| !it.is_empty()));
    let node = named.unwrap_or_else(host_name);
    let outputs =
        Outputs { events, alerts, listen, store: Some(store.clone()), ..Outputs::default() };
    let earlier = Reader::last_good_config(&config.state_dir);
    let (host, earlier) = (Host { hierarchy, own, node: node.into() }, earlier.unwrap_or_default());
    let mut daemon = Daemon::start(plan, host, outputs, earlier.sandboxes, refusal, succession)?;
    if refusal.is_none() {
        files.reader.save(&config.state_dir);
    }
    tracing::info!(
        "ready, with {} sandboxes and the {} sensor",
        daemon.sandbox_count(),
        daemon.file_sensor()
    );
    host::notify("READY=1");

    let finish = move || {
        store.finish().unwrap_or_else(|error| tracing::warn!("{error:#}"));
        drop((store, lock));
    };
    let successor = match run_until_stopped(
        &mut daemon,
        files,
        output_files,
        nri,
        config,
        &signals,
        &mut upgrade,
    ) {
        Ok(Some(successor)) => successor,
        ended => {
            host::notify("STOPPING=1");
            daemon.finish();
            finish();
            tracing::info!("stopped; the policies stay in force");
            return ended.map(drop);
        }
    };
    let pid = successor.pid();
    let (mut leaver, request) = (daemon.hand_over(successor), upgrade.of(pid));
    finish();
    // A container that ended by itself would be restarted, and take over again.
    let stop = request.is_none().then(|| signals.as_fd());
    if let Some(request) = request {
        host::notify(&format!("MAINPID={pid}"));
        request.answer(Ok(Vec::new()));
    }
    leaver.send_sockets()?;
    tracing::info!("handed over to process {pid}; only the open connections are still served here");
    leaver.drain(stop)
}

/// Gives the request of the daemon that is to take over, if that is why.
fn run_until_stopped(
    daemon: &mut Daemon,
    mut files: Files,
    mut output_files: OutputFiles,
    mut nri: Nri,
    first: &Config,
    signals: &SignalFd,
    upgrade: &mut Upgrade,
) -> Result<Option<OwnRequest>> {
    let timer = Timer::new()?;
    timer.start(Duration::from_millis(1), POLL_INTERVAL)?;
    loop {
        let request = match daemon.until(&[signals.as_fd(), timer.as_fd()])? {
            Wake::Asked(request) => match request.request() {
                Request::HandOver => return Ok(Some(*request)),
                Request::Upgrade => {
                    upgrade.begin(*request);
                    continue;
                }
                _ => Some(*request),
            },
            Wake::Ready(0) => match signals.read()? {
                Some(info) if info.signal != Signal::HUP => return Ok(None),
                Some(_) => None,
                None => continue,
            },
            Wake::Ready(_) => {
                timer.clear();
                upgrade.tend();
                if let Some(problem) = nri.tend() {
                    daemon.report_unheld(problem);
                }
                if let Some(reopened) = output_files.reopen_if_moved() {
                    daemon.set_files(reopened);
                }
                if !files.have_changed() {
                    continue;
                }
                None
            }
        };
        let by = request.as_ref().map(OwnRequest::by);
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
