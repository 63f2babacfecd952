//! The command line: one file per command, each with its `Args` and its `main`.

mod alerts;
mod allow;
mod approve;
mod await_rollout;
mod daemon;
mod diff;
mod doctor;
mod history;
mod init;
mod manual;
mod nri_plugin;
mod oci_hook;
mod oci_runtime;
mod output;
mod policy;
mod read_log;
mod replay;
mod report;
mod run;
mod running;
mod sandbox;
mod sessions;
mod show;
mod state_dir;
mod timer;
mod undo;

use std::{env, io, process::ExitCode};

use clap::{Parser, Subcommand};
use sandwatch_tools::{
    console::{RUN_FAILED, complain},
    demo, drill, hook, mcp, top,
};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::filter_fn, prelude::*};

#[derive(Parser)]
#[command(name = "sandwatch", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a policy for this project, which `run` then uses, and install the hook
    Init(init::Args),
    /// Run a command in a new sandbox, and tie what it does to its tool calls
    Run(run::Args),
    /// Watch every sandbox on this host that a config selects
    Daemon(daemon::Args),
    /// Watch a scripted agent do real work and one bad thing; needs no key and no network
    Demo(demo::Args),
    /// Check what this host supports, and say how to fix what is missing
    Doctor,
    /// Check a policy: try the ways out of its sandbox, against canaries only
    Drill(drill::Args),
    /// Run a recording through the engine again; needs no root
    Replay(replay::Args),
    /// List the sessions in the history
    Sessions(history::Options),
    /// Show what a session, a call or an alert did, or who touched a file or a host
    Show(show::Args),
    /// List the alerts in the history, or follow them
    Alerts(alerts::Args),
    /// Write a session as one HTML page: its alerts, and what each call did
    Report(report::Args),
    /// Show what a session or a call changed in the project, as a patch
    Diff(diff::Args),
    /// Put back what a session or a call changed in the project
    Undo(undo::Args),
    /// Work with policy files
    Policy(policy::Args),
    /// Watch the running sandboxes live, and answer what waits for you
    Top(top::Args),
    /// See and stop running sandboxes
    Sandbox(sandbox::Args),
    /// Open a host or a folder in a running sandbox, or accept one of its alerts
    Allow(allow::Args),
    /// Have a running sandbox read its policy again
    Reload(allow::Target),
    /// List the tool calls that wait for a person, or let one run
    Approve(approve::Approve),
    /// Refuse a tool call that waits for a person
    Deny(approve::Deny),
    /// Announce a harness's tool calls before they run, or set that up
    Hook(hook::Args),
    /// Run a stdio MCP server, and tell the monitor which tool call it is working on
    Mcp(mcp::Args),
    /// Hold a starting container until the daemon watches it; for a container runtime to call
    OciHook(oci_hook::Args),
    /// Run runc with that hook added; for Docker or containerd to call as their runtime
    OciRuntime(oci_runtime::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
    /// Give the monitor the rows of a harness's database
    #[command(hide = true, name = sandwatch_runtime::logs::database::COMMAND)]
    ReadLog(read_log::Args),
    /// Have a Kubernetes node's runtime give each container the OCI hook
    #[command(hide = true, name = sandwatch_linux::nri::COMMAND)]
    NriPlugin(nri_plugin::Args),
    /// Wait for the pods of a Kubernetes daemon set
    #[command(hide = true)]
    AwaitRollout(await_rollout::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Init(args) => init::main(&args),
            Self::Allow(args) => allow::allow(&args),
            Self::Reload(target) => allow::reload(&target),
            Self::Run(args) => run::main(args),
            Self::Daemon(args) => daemon::main(&args),
            Self::Demo(args) => demo::main(args),
            Self::Doctor => doctor::main(),
            Self::Drill(args) => Ok(drill::main(&args)),
            Self::Replay(args) => replay::main(args),
            Self::Sessions(args) => sessions::main(&args),
            Self::Show(args) => show::main(&args),
            Self::Alerts(args) => alerts::main(&args),
            Self::Report(args) => report::main(&args),
            Self::Diff(args) => diff::main(&args),
            Self::Undo(args) => undo::main(&args),
            Self::Policy(args) => policy::main(args),
            Self::Top(args) => top::main(&args),
            Self::Sandbox(args) => sandbox::main(&args),
            Self::Approve(args) => approve::approve(&args),
            Self::Deny(args) => approve::deny(args),
            Self::Hook(args) => hook::main(&args),
            Self::Mcp(args) => mcp::main(args),
            Self::OciHook(args) => oci_hook::main(&args),
            Self::OciRuntime(args) => oci_runtime::main(&args),
            Self::Manual(args) => manual::main(&args),
            Self::ReadLog(args) => read_log::main(&args),
            Self::NriPlugin(args) => nri_plugin::main(&args),
            Self::AwaitRollout(args) => await_rollout::main(&args),
        }
    }
}

pub fn main() -> ExitCode {
    if let Some(status) = hook::shortcut() {
        return status;
    }
    sandwatch_nss::load_no_modules_if_static();
    // `run` passes on its command's exit status, so its own failures must not look like one.
    let is_run = env::args_os().nth(1).is_some_and(|word| word == "run");
    let failure = |usual| ExitCode::from(if is_run { RUN_FAILED } else { usual });
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // A harness takes 2 from a hook for an order to block the call.
            let is_hook = env::args_os().nth(1).is_some_and(|word| word == "hook");
            return if error.use_stderr() {
                failure(if is_hook { 1 } else { 2 })
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    start_logging(matches!(cli.command, Command::Daemon(_)));
    cli.command.run().unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        failure(1)
    })
}

/// Only the daemon logs by default: otherwise stderr is usually the terminal of the command being watched.
fn start_logging(is_daemon: bool) {
    let asked = env::var("SANDWATCH_LOG").ok().filter(|level| !level.is_empty());
    let Some(level) = asked.or_else(|| is_daemon.then(|| "info".into())) else {
        return;
    };
    match level.parse::<LevelFilter>() {
        // This also takes over the `log` crate, through which the kernel programs' messages arrive.
        Ok(level) => tracing_subscriber::fmt()
            .with_max_level(level)
            .with_target(!is_daemon)
            .with_writer(io::stderr)
            .log_internal_errors(false)
            .finish()
            // The HTTP clients would log URLs, tokens and what a model is sent.
            .with(filter_fn(|it| {
                ["h2", "hyper", "reqwest", "rustls", "tokio_tungstenite", "tungstenite", "ureq"]
                    .iter()
                    .all(|name| !it.target().starts_with(name))
            }))
            .init(),
        Err(_) => complain(format_args!(
            "SANDWATCH_LOG={level:?} is ignored: use error, warn, info, debug or trace"
        )),
    }
}
