//! `sandwatch policy`: works on policy files, without root.

mod audit;
mod check;
mod check_tools;
mod files;
mod init;
mod learn;
mod past;

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use sandwatch_core::model::PolicySource;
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
