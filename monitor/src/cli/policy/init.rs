//! `sandwatch policy init`: writes a starter policy.

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, bail};
use clap::builder::{PossibleValue, PossibleValuesParser};
use itertools::Itertools;
use sandwatch_core::{harness::Spec, model::text::printable};
use sandwatch_harness::SPECS;

/// The name of the starter for a harness that sandwatch does not know.
const GENERIC: &str = "generic";

#[derive(clap::Args)]
pub struct Args {
    /// Whom the policy is for [default: the one that is on PATH]
    #[arg(value_parser = starters())]
    harness: Option<String>,
    /// Where to write it; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "policy.toml")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn starters() -> PossibleValuesParser {
    let known = SPECS.each().map(|it| PossibleValue::new(it.command).alias(it.name).help(it.title));
    PossibleValuesParser::new(known.chain([PossibleValue::new(GENERIC).help("Any other harness")]))
}

/// The harness of that name, or else the one that is on PATH. None for the generic starter.
pub fn harness(name: Option<&str>, command: &str) -> Result<Option<&'static Spec>> {
    match name {
        Some(name) => Ok(SPECS.each().find(|it| it.command == name || it.name == name)),
        None => installed(command).map(Some),
    }
}

/// Of several on PATH, it is the only one that has a folder in the project.
fn installed(command: &str) -> Result<&'static Spec> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_on_path =
        |it: &&Spec| env::split_paths(&path).any(|folder| folder.join(it.command).is_file());
    let found: Vec<_> = SPECS.each().filter(is_on_path).collect();
    let names = |list: &[&Spec]| list.iter().map(|it| it.command).collect::<Vec<_>>();
    let advice =
        format!("name one: sandwatch {command} {}|{GENERIC}", names(SPECS.known).join("|"));
    match found.as_slice() {
        [only] => Ok(only),
        all if let Ok(used) =
            all.iter().filter(|it| Path::new(it.in_project[0]).is_dir()).exactly_one() =>
        {
            Ok(used)
        }
        [] => bail!("no known harness is on PATH; {advice}"),
        _ => bail!("several harnesses are on PATH ({}); {advice}", names(&found).join(", ")),
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let harness = harness(args.harness.as_deref(), "policy init")?;
    let starter = harness.map_or(SPECS.generic_starter, |it| it.starter);
    if args.output == Path::new("-") {
        return super::print(starter).map(|()| ExitCode::SUCCESS);
    }
    let name = printable(&args.output.to_string_lossy(), 500);
    super::write(&args.output, starter, args.force)?;
    let file = shlex::try_quote(&name)?;
    let (step, command) = match harness {
        Some(it) => ("Log in outside sandwatch, if you have not yet", format!("-- {}", it.command)),
        None => ("Put your model's host in [harness] egress", "--tool-log LOG -- COMMAND".into()),
    };
    super::print(&format!(
        "Wrote {name}. It jails the agent, and gives its tools no network.\n\
         {step}. Then, in your project's folder:\n\n    \
         sandwatch run --policy {file} {command}\n\n\
         The file's comments show how to allow more, and `sandwatch policy check {file}` says what it means.\n"
    ))
    .map(|()| ExitCode::SUCCESS)
}
