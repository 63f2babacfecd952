//! `sandwatch init`: writes the project's policy outside the project, and installs the hook.

use std::{env, fmt::Write as _, process::ExitCode};

use anyhow::{Context, Result};
use sandwatch_core::model::text::printable;
use sandwatch_harness::by_command;
use sandwatch_runtime::policy_file::working_folder;
use sandwatch_tools::{hook, init::Setup};

use super::{output::print, policy};

#[derive(clap::Args)]
pub struct Args {
    /// The harness that will run here [default: the one that is on PATH]
    #[arg(value_parser = policy::init::starters())]
    harness: Option<String>,
    /// Replace the project's policy if it has one
    #[arg(long)]
    force: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let harness = policy::init::harness(args.harness.as_deref(), "init")?
        .and_then(|it| by_command(it.command));
    let setup = Setup::survey(&working_folder()?, harness, env::vars_os().collect())?;
    setup.write(args.force)?;
    let mut rows = setup.rows();
    if let Some(harness) = harness {
        let (folder, _) = hook::set_installed(harness, true)
            .context("the policy is written, but the hook can't be installed; then run `sandwatch hook install`")?;
        rows.push(("hook", format!("installed in {}", setup.shown(&folder))));
    }
    let mut text = String::new();
    for (label, fact) in rows {
        writeln!(text, "{label:11}{}", printable(&fact, 2000))?;
    }
    let command =
        harness.map_or("--tool-log LOG -- COMMAND".into(), |it| format!("-- {}", it.spec.command));
    write!(
        text,
        "\nTools can reach those hosts and nothing else. Now run:\n\n    sandwatch run {command}\n"
    )?;
    print(&text).map(|()| ExitCode::SUCCESS)
}
