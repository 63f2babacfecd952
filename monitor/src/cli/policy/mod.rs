//! `sandwatch policy`: works on policy files, without root.

mod audit;
mod check;
pub(super) mod init;
mod learn;
mod past;

use std::{
    env,
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use sandwatch_core::model::{PolicySource, text::printable};
use sandwatch_runtime::policy_file::{read_source, working_folder};

use super::output::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a starter policy for a harness
    Init(init::Args),
    /// Validate a policy and say what it means
    Check { file: PathBuf },
    /// Draft the smallest policy that allows what past sessions did
    Learn(learn::Args),
    /// List what each tool may do against what it did; exits 1 on unused or risky grants, and 2 on an error
    Audit(audit::Args),
}

pub fn main(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Init(args) => init::main(&args),
        Action::Check { file } => check::main(&file),
        Action::Learn(args) => learn::main(&args),
        Action::Audit(args) => Ok(audit::main(&args)),
    }
}

/// Reads a policy in which `.`, `~` and variables mean what they do for this process.
pub(super) fn read(path: &Path) -> Result<PolicySource> {
    read_source(path, File::open(path), &working_folder()?, &env::vars_os().collect::<Vec<_>>())
}

/// Writes a policy to a new file, or with `force` to any.
fn write(path: &Path, text: &str, force: bool) -> Result<()> {
    let name = printable(&path.to_string_lossy(), 500);
    let opened = if force { File::create(path) } else { File::create_new(path) };
    if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
        bail!("{name} exists: choose another file with --output, or replace it with --force");
    }
    let written = opened.and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("can't write {name}"))
}
