//! `sandwatch report`: a session as one HTML file.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use sandwatch_core::redact::Redactor;
use sandwatch_history::{
    describe::counted,
    report::{data::Report, page},
    store::Archive,
    target,
};
use sandwatch_linux::sandbox::{caller::Caller, random_hex};

use super::{complain, history::Options};

#[derive(clap::Args)]
pub struct Args {
    /// A session or a sandbox, or a call or an alert of the session; or the start of its id [default: the latest session]
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Write the page to this file, which only you can read; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Include the diff of each changed file, with keys redacted
    #[arg(long)]
    diffs: bool,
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
        let report = Report::of(
            archive,
            &sessions,
            args.diffs.then_some(&Redactor::with_password(&random_hex()?)),
        )?;
        let left_out = write(&args.output, report)?;
        if left_out > 0 {
            let records = counted(left_out, "record");
            complain(format_args!(
                "the report leaves out {records}; `sandwatch show --json` has all"
            ));
        }
        Ok(())
    })
}

/// Writes the page atomically, readable only by its owner. Gives how many records it leaves out.
fn write(path: &Path, report: Report) -> Result<u64> {
    if path == Path::new("-") {
        return page::write(report, io::stdout().lock());
    }
    let Caller { account, env_owner, .. } = Caller::find(None)?;
    // Under sudo the file is the caller's, whose browser has to open it.
    let written = if env_owner.uid.is_root() && !account.uid.is_root() {
        account.on_files(|| replace(path, report))
    } else {
        replace(path, report)
    };
    written.with_context(|| format!("can't write the report to {}", path.display()))
}

/// A new file takes the name, so an older one's mode, links and readers don't carry over.
fn replace(path: &Path, report: Report) -> Result<u64> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it is a folder")?;
    if let Ok(old) = fs::symlink_metadata(&path) {
        ensure!(old.is_file(), "it is not a regular file: name one, or - for standard output");
        ensure!(!Archive::is_part(&path), "it is part of a history");
    }
    // The error would name the temporary file.
    let made = tempfile::Builder::new().prefix(".report-").tempfile_in(folder);
    let mut file = made.map_err(|error| io::Error::from(error.kind()))?;
    let left_out = page::write(report, file.as_file_mut())?;
    file.persist(&path).map_err(|failure| failure.error)?;
    Ok(left_out)
}
