//! `sandwatch policy init`: writes a starter policy.

use std::{
    env,
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use sandwatch_core::model::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Whom the policy is for [default: the one that is on PATH]
    harness: Option<Starter>,
    /// Where to write it; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "policy.toml")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Starter {
    /// Claude Code
    #[value(alias = "claude-code")]
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    #[value(alias = "gemini-cli")]
    Gemini,
    /// Any other harness
    Generic,
}

impl Starter {
    fn text(self) -> &'static str {
        match self {
            Self::Claude => include_str!("../../../crates/harness/starters/claude.toml"),
            Self::Codex => include_str!("../../../crates/harness/starters/codex.toml"),
            Self::Gemini => include_str!("../../../crates/harness/starters/gemini.toml"),
            Self::Generic => include_str!("../../../crates/harness/starters/generic.toml"),
        }
    }

    /// What to write after `run`'s options.
    fn command(self) -> &'static str {
        match self {
            Self::Claude => "-- claude",
            Self::Codex => "-- codex",
            Self::Gemini => "-- gemini",
            Self::Generic => "--tool-log LOG -- COMMAND",
        }
    }

    fn first_step(self) -> &'static str {
        match self {
            Self::Generic => "Put your model's host in [harness] egress",
            _ => "Log in outside sandwatch, if you have not yet",
        }
    }

    fn installed() -> Result<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let is_on_path =
            |name: &str| env::split_paths(&path).any(|folder| folder.join(name).is_file());
        let known = [("claude", Self::Claude), ("codex", Self::Codex), ("gemini", Self::Gemini)];
        let (names, found): (Vec<_>, Vec<_>) =
            known.into_iter().filter(|(name, _)| is_on_path(name)).unzip();
        let advice = "name one: sandwatch policy init claude|codex|gemini|generic";
        match found.as_slice() {
            [only] => Ok(*only),
            [] => bail!("no known harness is on PATH; {advice}"),
            _ => bail!("several harnesses are on PATH ({}); {advice}", names.join(", ")),
        }
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let starter = args.harness.map_or_else(Starter::installed, Ok)?;
    if args.output == Path::new("-") {
        return super::print(starter.text()).map(|()| ExitCode::SUCCESS);
    }
    let name = printable(&args.output.to_string_lossy(), 500);
    let opened =
        if args.force { File::create(&args.output) } else { File::create_new(&args.output) };
    if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
        bail!("{name} exists; choose another file with --output, or replace it with --force");
    }
    opened
        .and_then(|mut file| file.write_all(starter.text().as_bytes()))
        .with_context(|| format!("can't write {name}"))?;
    let (file, step, command) = (shlex::try_quote(&name)?, starter.first_step(), starter.command());
    super::print(&format!(
        "Wrote {name}. It jails the agent, and gives its tools no network.\n\
         {step}. Then, in your project's folder:\n\n    \
         sandwatch run --policy {file} {command}\n\n\
         The file's comments show how to allow more, and `sandwatch policy check {file}` says what it means.\n"
    ))
    .map(|()| ExitCode::SUCCESS)
}
