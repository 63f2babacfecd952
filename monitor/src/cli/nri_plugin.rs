//! The hidden command that the NRI plugin's launcher runs.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    launcher: PathBuf,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    sandwatch_linux::nri::run(&args.launcher).map(|()| ExitCode::SUCCESS)
}
