//! `sandwatch report`: a session as one HTML file.

mod budget;
mod data;
mod fields;
mod file;
mod page;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::{
    complain,
    history::{Options, describe::counted},
    show::{
        keep, keep_latest,
        target::{self, Target},
    },
};
use crate::store::{Archive, Filter, Session};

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
        let sessions = choose(archive, args.session.as_deref())?;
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

fn choose(archive: &Archive, word: Option<&str>) -> Result<Vec<Session>> {
    let mut sessions = archive.sessions()?;
    match word.map(|word| target::find(archive, &sessions, word)).transpose()? {
        None => keep_latest(&mut sessions),
        Some(Target::Session(id)) => keep(&mut sessions, |it| it.id.as_ref() == Some(&id)),
        Some(Target::Sandbox(id)) => sessions.retain(|it| it.sandbox.id == id),
        Some(Target::Sandboxes(name)) => sessions.retain(|it| *it.sandbox.name == *name),
        Some(Target::Alert(stored)) => keep(&mut sessions, |it| {
            it.sandbox.id == stored.sandbox.id && it.id == stored.alert.session
        }),
        Some(Target::Call(id)) => {
            let filter = Filter { call: Some(id), ..Filter::default() };
            let mut holders = Vec::new();
            for session in &sessions {
                if archive.events(session, &filter)?.next().transpose()?.is_some() {
                    holders.push((session.sandbox.id.clone(), session.id.clone()));
                }
            }
            keep(&mut sessions, |it| holders.contains(&(it.sandbox.id.clone(), it.id.clone())));
        }
    }
    Ok(sessions)
}
