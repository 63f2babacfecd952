//! `sandwatch diff`: what a session or a call changed in the project.

use std::{
    env,
    io::{self, BufWriter, IsTerminal, Write},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use itertools::Itertools;
use sandwatch_core::{
    model::{CallId, SCHEMA, text::printable},
    redact::Redactor,
    snapshot::{Change, git},
};
use sandwatch_history::{
    describe::{counted, some_of},
    snapshots::{Changes, patch},
};
use sandwatch_linux::sandbox::random_hex;
use sandwatch_tools::console::{Printer, complain};
use serde::Serialize;

use super::history::changes::Choice;

#[derive(clap::Args)]
pub struct Args {
    /// A session, call, alert, sandbox or undo, or the start of its id [default: the latest session]
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// List the files, and how many lines each gained and lost
    #[arg(long)]
    stat: bool,
    /// The same as JSON Lines
    #[arg(long, conflicts_with = "stat")]
    json: bool,
    #[command(flatten)]
    choice: Choice,
}

#[derive(Serialize)]
struct Line<'a> {
    schema: u32,
    path: &'a str,
    change: &'static str,
    /// None for what is no text, or was not saved.
    added: Option<usize>,
    removed: Option<usize>,
    saved: bool,
    calls: Vec<&'a CallId>,
    shared: bool,
}

impl<'a> Line<'a> {
    fn of(changes: &Changes, change: &'a Change) -> Result<Self> {
        let ([old, new], saved) = (changes.contents(change)?, change.omission().is_none());
        let (added, removed) =
            patch::count_lines([&old, &new]).filter(|_| saved).map(<(_, _)>::from).unzip();
        Ok(Self {
            schema: SCHEMA,
            path: &change.path,
            change: change.kind(),
            added,
            removed,
            saved,
            calls: change.calls.iter().collect(),
            shared: !change.others.is_empty(),
        })
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    args.choice.with(args.id.as_deref(), |changes, printer| {
        let files = changes.all.iter().filter(|it| it.is_of_file()).collect_vec();
        if args.json {
            return files.iter().try_for_each(|it| Ok(printer.json(&Line::of(&changes, it)?)?));
        }
        let saved = files.iter().copied().filter(|it| it.omission().is_none()).collect_vec();
        if args.stat {
            stat(&changes, &files, printer)?;
            printer.flush()?;
        } else if io::stdout().is_terminal() && !saved.is_empty() {
            page(&changes, &saved)?;
        } else {
            let mut out = BufWriter::new(io::stdout());
            for change in saved {
                let [old, new] = changes.contents(change)?;
                patch::write(&mut out, change, [&old, &new], true)?;
            }
            out.flush()?;
        }
        remarks(&changes, &files).iter().map(|it| printable(it, 1000)).for_each(complain);
        Ok(())
    })
}

/// What the patch itself can't say.
fn remarks(changes: &Changes, files: &[&Change]) -> Vec<String> {
    let unsaved = changes
        .all
        .iter()
        .filter_map(|it| Some(format!("{} ({})", it.path, it.omission()?)))
        .collect_vec();
    let shared = files
        .iter()
        .filter_map(|it| Some(format!("{} ({})", it.path, it.others.first()?)))
        .collect_vec();
    let remarks = [
        files.is_empty().then(|| {
            "no file of the project was changed, leaving aside dependencies and build output".into()
        }),
        (!unsaved.is_empty()).then(|| format!("changed, but not saved: {}", some_of(unsaved, 5))),
        (!shared.is_empty()).then(|| {
            format!(
                "these also hold changes of others, which can't be told apart: {}",
                some_of(shared, 5)
            )
        }),
        changes
            .all
            .iter()
            .any(|it| git::folder_of(&it.path).is_some())
            .then(|| "git's own files were changed too, which `undo` covers".into()),
    ];
    remarks.into_iter().flatten().collect()
}

fn stat(changes: &Changes, files: &[&Change], printer: &mut Printer) -> Result<()> {
    let shown = |change: &Change| printable(&change.path, usize::MAX);
    let width = files.iter().map(|it| shown(it).chars().count()).max().unwrap_or(0).min(60);
    let (mut added, mut removed) = (0, 0);
    for change in files {
        let line = Line::of(changes, change)?;
        let counts = match line.added.zip(line.removed) {
            Some((more, fewer)) => {
                (added, removed) = (added + more, removed + fewer);
                format!("+{more} -{fewer}")
            }
            None => if line.saved { "binary" } else { "not saved" }.into(),
        };
        printer.line(&format!(
            "{:8}  {:width$}  {counts:11}  {}",
            line.change,
            shown(change),
            some_of(line.calls, 3)
        ))?;
    }
    Ok(printer
        .line(&format!("{} changed, +{added} -{removed}", counted(files.len() as u64, "file")))?)
}

/// Shows the patch to a person: with no keys, in colour, and through the pager.
fn page(changes: &Changes, files: &[&Change]) -> Result<()> {
    let redactor = Redactor::with_password(&random_hex()?);
    let has_colour = env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let chosen = env::var("PAGER").ok().filter(|it| !it.is_empty());
    let command =
        chosen.as_deref().unwrap_or("command -v less > /dev/null && exec less || exec cat");
    let options = env::var_os("LESS").unwrap_or("FRX".into());
    let mut pager = Command::new("/bin/sh")
        .args(["-c", command])
        .env("LESS", options)
        .stdin(Stdio::piped())
        .spawn()
        .context("can't start the pager")?;
    let show = |mut out: BufWriter<_>| {
        for change in files {
            let mut is_in_hunk = false;
            for line in changes.redacted_patch(change, &redactor)?.split_terminator('\n') {
                is_in_hunk = line.starts_with('@') || is_in_hunk && !line.starts_with('d');
                let style = match line.bytes().next() {
                    _ if !is_in_hunk => "1",
                    Some(b'@') => "36",
                    Some(b'+') => "32",
                    Some(b'-') => "31",
                    _ => "0",
                };
                let text = line.split('\t').map(|it| printable(it, usize::MAX)).join("\t");
                if has_colour {
                    writeln!(out, "\x1b[{style}m{text}\x1b[m")
                } else {
                    writeln!(out, "{text}")
                }?;
            }
        }
        anyhow::Ok(out.flush()?)
    };
    let shown = pager.stdin.take().map(BufWriter::new).map_or(Ok(()), show);
    pager.wait()?;
    shown
}
