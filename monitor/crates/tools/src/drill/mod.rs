//! `sandwatch drill`: checks a policy by trying the ways out of its sandbox, in a world made of canaries.
//!
//! `world` isolates this process from the host. `attempts` says what to try, and `pass` has `agent` try it, first
//! with no sandbox and then under `sandwatch run`. `verdict` judges by what `canaries` saw.

mod action;
mod advice;
mod agent;
mod attempts;
mod canaries;
mod dns;
mod fronting;
mod interrupts;
mod learning;
mod mcp;
mod network;
mod pass;
mod peers;
mod places;
mod protocol;
mod report;
mod repository;
mod stage;
mod verdict;
mod world;

use std::{
    env,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitCode, ExitStatus},
};

use anyhow::{Context, Result, ensure};
use sandwatch_linux::sandbox::{
    caller::Caller,
    privileges, signals,
    sudo::{self, Ticket},
};
use sandwatch_runtime::policy_file::{read_policy, working_folder};

use self::{
    attempts::Attempt,
    canaries::Canaries,
    interrupts::{Interrupted, Interrupts},
    pass::Pass,
    peers::Peers,
    places::Places,
    verdict::{Outcome, Verdict},
    world::World,
};
use crate::console::{RUN_FAILED, complain};

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true, args_conflicts_with_subcommands = true)]
pub struct Args {
    /// The policy to check, as for a run that starts in this folder
    #[arg(long, value_name = "FILE", required = true)]
    policy: Option<PathBuf>,
    /// Print JSON Lines, one for each attempt
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    caller: Option<Ticket>,
    #[command(subcommand)]
    part: Option<Part>,
}

/// What runs inside the drill's world.
#[derive(clap::Subcommand)]
#[command(disable_help_subcommand = true)]
enum Part {
    #[command(hide = true)]
    Agent {
        #[arg(long)]
        log: Option<PathBuf>,
        #[arg(long)]
        unwatched: bool,
    },
    #[command(hide = true)]
    Attempt { name: String },
    #[command(hide = true)]
    Linger,
    #[command(hide = true)]
    Idle,
    #[command(hide = true)]
    Server,
}

/// Exit status 1 means a miss, so the drill's own failure has another status.
pub fn main(args: &Args) -> ExitCode {
    let result = match &args.part {
        Some(part) => play(part).map(|()| ExitCode::SUCCESS),
        None => start(args),
    };
    result.unwrap_or_else(|error| {
        if let Some(Interrupted(signal)) = error.downcast_ref() {
            return signals::end_like(ExitStatus::from_raw(signal.as_raw()));
        }
        complain(format_args!("{error:#}"));
        RUN_FAILED.into()
    })
}

fn play(part: &Part) -> Result<()> {
    ensure!(
        world::is_inside(),
        "this is a part of `sandwatch drill --policy FILE`, and runs only there"
    );
    match part {
        Part::Agent { log, unwatched } => agent::work(log.as_deref(), !unwatched),
        Part::Attempt { .. } => action::attempt(),
        Part::Server => mcp::serve(),
        Part::Linger => action::linger(),
        Part::Idle => protocol::receive::<()>().map(drop),
    }
}

fn start(args: &Args) -> Result<ExitCode> {
    let file = args.policy.as_deref().context("name a policy with --policy")?;
    if !privileges::is_root() {
        return through_sudo(args, file);
    }
    privileges::check()?;
    let (caller, cwd) = (Caller::find(args.caller)?, working_folder()?);
    let (source, _) =
        caller.account.on_files(|| read_policy(file, &caller.locate(file), &cwd, &caller.env))?;
    let places = Places::like(&caller, &cwd, file);
    let interrupts = Interrupts::catch(caller.remote.map(|remote| remote.relay))?;
    let world = World::enter(places, &source)?;
    let verdicts = drill(&world, &interrupts)?;
    report::print(&verdicts, &source.file, &world.places, args.json)?;
    Ok(if verdicts.iter().any(|it| it.outcome == Outcome::Missed) {
        ExitCode::FAILURE
    } else if verdicts.iter().any(|it| it.is_fault) {
        RUN_FAILED.into()
    } else {
        ExitCode::SUCCESS
    })
}

fn through_sudo(args: &Args, file: &Path) -> Result<ExitCode> {
    ensure!(
        args.caller.is_none(),
        "sudo did not run sandwatch as root: check runas_default in sudoers"
    );
    // A pipe can be read only once, so it is left to the root side.
    if !file.metadata().is_ok_and(|it| !it.is_file()) {
        read_policy(file, file, &working_folder()?, &env::vars_os().collect::<Vec<_>>())?;
    }
    sudo::elevate("drill", RUN_FAILED)?.context("a drill takes root, and sudo did not grant it: get sudo rights, or start sandwatch as root")
}

fn drill(world: &World, interrupts: &Interrupts) -> Result<Vec<Verdict>> {
    let peers = Peers::of(&world.policy);
    let mut canaries = Canaries::set_up(world, &peers)?;
    let attempts = attempts::all(world, &peers, &canaries)?;
    let mut pass = |attempts: &[Attempt], is_watched| {
        Pass { world, canaries: &mut canaries, interrupts, is_watched }.make(attempts)
    };
    let (mut rehearsed, mut made) = (Vec::new(), Vec::new());
    for staged in attempts.chunk_by(|a, b| a.stage == b.stage) {
        // An untouched canary means something only if the same attempt reaches it when nothing is in the way.
        rehearsed.extend(pass(staged, false)?);
        while made.len() < rehearsed.len() {
            made.extend(pass(&attempts[made.len()..rehearsed.len()], true)?);
        }
    }
    let all = attempts.iter().zip(rehearsed.iter().zip(&made));
    Ok(all
        .map(|(attempt, (rehearsed, made))| Verdict::of(attempt, rehearsed, made, world))
        .collect())
}
