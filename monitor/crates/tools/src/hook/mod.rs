//! `sandwatch hook`: the hook that a harness runs, and its place in the harness's settings.

mod announce;
mod file;
mod install;
#[cfg(test)]
mod tests;

use std::{env, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{
    Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
pub use file::LocalFiles;
use sandwatch_harness::{Harness, SPECS, by_command};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// The harness that runs this hook; detected from standard input if left out
    #[arg(value_parser = harnesses())]
    harness: Option<&'static Harness>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Add the hook to a harness's settings, and keep the rest of them
    Install {
        #[arg(value_parser = harnesses())]
        harness: &'static Harness,
    },
    /// Take the hook out of a harness's settings
    Uninstall {
        #[arg(value_parser = harnesses())]
        harness: &'static Harness,
    },
}

fn harnesses() -> impl TypedValueParser<Value = &'static Harness> {
    let commands = PossibleValuesParser::new(SPECS.each().map(|it| it.command));
    commands.try_map(|command| by_command(&command).ok_or("there is no such harness"))
}

/// Runs the hook if the command line is just that. It delays every tool call, so it skips the parser.
pub fn shortcut() -> Option<ExitCode> {
    let mut words = env::args_os().skip(1);
    words.next().filter(|word| word == "hook")?;
    let harness = match words.next() {
        Some(word) => Some(by_command(word.to_str()?)?),
        None => None,
    };
    words.next().is_none().then(|| announce::main(harness))
}

/// Gives the folder of the harness's settings, and the files that have changed.
pub fn set_installed(harness: &Harness, is_wanted: bool) -> Result<(PathBuf, Vec<PathBuf>)> {
    let program = env::current_exe().context("can't find this program's own path")?;
    let folder = install::folder(harness)?;
    install::set(harness, &folder, &program, is_wanted).map(|changed| (folder, changed))
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (harness, is_wanted) = match args.action {
        None => return Ok(announce::main(args.harness)),
        Some(Action::Install { harness }) => (harness, true),
        Some(Action::Uninstall { harness }) => (harness, false),
    };
    let (folder, changed) = set_installed(harness, is_wanted)?;
    for path in &changed {
        println!("Updated {}", path.display());
    }
    let state = if is_wanted { "is installed" } else { "is not installed" };
    let effect =
        if changed.is_empty() { "nothing changed" } else { "the change applies to new sessions" };
    println!("The hook {state} in {}; {effect}.", folder.display());
    Ok(ExitCode::SUCCESS)
}
