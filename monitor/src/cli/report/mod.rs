//! `sandwatch report`: a session as one HTML file.

mod file;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use sandwatch_history::{
    describe::counted,
    report::{data, page},
    target,
};

use super::{complain, history::Options};

#[derive(clap::Args)]
pub struct Args {
    /// A session or a sandbox, or a call or an alert of the session; or the start of its id [default: the latest session]
    #[arg(value_name = "SESSION", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Write the page to this file, which only you can read; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Read the history in this folder [default: ~/.local/state/sandwatch; for root, /var/lib/sandwatch]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    Options::of(args.state_dir.clone(), None).read(|archive, _, _| {
        let sessions = target::choose(archive, args.session.as_deref())?;
        ensure!(
            !sessions.is_empty(),
            "the history holds no such session: see `sandwatch sessions`"
        );
        let report = data::gather(archive, &sessions)?;
        file::write(&args.output, &page::render(&report)?)?;
        let left_out = report.left_out();
        if left_out > 0 {
            let records = counted(left_out, "record");
            complain(format_args!(
                "the report leaves out {records}; `sandwatch show --json` has all"
            ));
        }
        Ok(())
    })
}
