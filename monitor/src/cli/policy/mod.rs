//! `sandwatch policy`: works on policy files, without root.

mod audit;
mod check;
mod check_tools;
mod files;
mod init;
mod learn;
mod past;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use sandwatch_core::{model::PolicySource, policy};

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

pub(super) fn read(path: &Path, cwd: &Path, env: &[(OsString, OsString)]) -> Result<PolicySource> {
    let name = path.to_string_lossy();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(policy::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("can't read the policy {name}"))?;
    Ok(policy::source(&name, &bytes, cwd, env)?)
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("can't write to standard output")
        }
        _ => Ok(()),
    }
}
