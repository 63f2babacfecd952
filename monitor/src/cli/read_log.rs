//! `sandwatch read-log`, which the monitor runs to follow a harness's database.

use std::{path::PathBuf, process::ExitCode};

use sandwatch_runtime::logs::database::reader;

#[derive(clap::Args)]
pub struct Args {
    harness: String,
    pid: u32,
    /// In Unix milliseconds
    since: i64,
    database: PathBuf,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    reader::main(&args.harness, args.pid, args.since, &args.database).map(|()| ExitCode::SUCCESS)
}
