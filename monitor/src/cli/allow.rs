//! `sandwatch allow` and `sandwatch reload`: change the policy of a running sandbox.

use std::{
    path::{self, Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Error, Result, ensure};
use sandwatch_core::{
    model::{
        Allowance, List,
        text::{path::spell, printable},
    },
    policy::{Endpoint, files::collapse_parents},
};
use sandwatch_linux::sandbox::{privileges, sudo};
use sandwatch_runtime::control::{
    self, Changes, Request, Wanted,
    client::{self, Monitor},
};
use sandwatch_tools::policy_edit;

use super::{
    output::print,
    running::{LIST_TIMEOUT, label, survey, the_one},
};

const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub struct Target {
    /// The sandbox's name or id, where there are several
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    sandbox: Option<String>,
    /// Only the monitor that keeps its history here [default: every monitor on this node]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct What {
    /// A host to open, such as example.com:443; or an alert's id, to lift its block or to accept it
    #[arg(value_name = "HOST[:PORT]|ALERT")]
    subject: Option<String>,
    /// A file or folder to show, read-only
    #[arg(long, value_name = "PATH")]
    read: Option<PathBuf>,
    /// A file or folder to let it change; a missing folder is made if this ends in /
    #[arg(long, value_name = "PATH")]
    write: Option<PathBuf>,
    /// A host to open for the harness, and not for its tools
    #[arg(long, value_name = "HOST[:PORT]")]
    harness: Option<String>,
    /// An address that may connect in, to this port of the sandbox
    #[arg(long, value_name = "ADDR[:PORT]")]
    inbound: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    what: What,
    /// Also add it to the policy's file, for later runs
    #[arg(long)]
    save: bool,
    #[command(flatten)]
    target: Target,
}

/// The id of the sandbox, if this is the id of one of its alerts.
fn sandbox_of_alert(text: &str) -> Option<&str> {
    let (sandbox, number) = text.split_once("-a")?;
    let is_id = sandbox.len() == 16 && sandbox.bytes().all(|it| it.is_ascii_hexdigit());
    (is_id && number.parse::<u64>().is_ok()).then_some(sandbox)
}

fn host(list: List, text: &str) -> Result<Wanted> {
    ensure!(!text.starts_with(['.', '/', '~']), "for a path, use `--read PATH` or `--write PATH`");
    let is_socket = text.starts_with("unix:");
    ensure!(
        !is_socket,
        "a Unix socket can't be shown to a sandbox that runs: add it to [egress] allow, and start a new run"
    );
    let endpoint = text
        .parse::<Endpoint>()
        .map_err(Error::msg)
        .with_context(|| format!("{:?}", printable(text, 200)))?;
    Ok(Wanted::Entry(Allowance::new(list, endpoint.to_string())))
}

fn file(list: List, given: &Path) -> Result<Wanted> {
    // The monitor knows what `~` stands for in the sandbox.
    let path = if given.starts_with("~") {
        given.into()
    } else {
        collapse_parents(&path::absolute(given)?)
    };
    let mut entry = spell(&path);
    ensure!(
        !entry.contains(['*', '?']),
        "a path here has no wildcards; a folder covers all that is in it"
    );
    if given.as_os_str().as_encoded_bytes().ends_with(b"/") && !entry.ends_with('/') {
        entry.push('/');
    }
    Ok(Wanted::Entry(Allowance::new(list, entry)))
}

impl What {
    fn wanted(&self) -> Result<Wanted> {
        match self {
            Self { subject: Some(id), .. } if sandbox_of_alert(id).is_some() => {
                Ok(Wanted::Alert(id.clone()))
            }
            Self { read: Some(path), .. } => file(List::Read, path),
            Self { write: Some(path), .. } => file(List::Write, path),
            Self { harness: Some(text), .. } => host(List::Harness, text),
            Self { inbound: Some(text), .. } => host(List::Inbound, text),
            Self { subject, .. } => host(List::Egress, subject.as_deref().unwrap_or_default()),
        }
    }
}

fn monitors() -> Result<Vec<Monitor>> {
    if privileges::is_root() { client::monitors() } else { Err(sudo::run_again()) }
}

fn report(heading: &str, lines: &[String]) -> Result<()> {
    let lines = lines.iter().map(|it| format!("  {}\n", printable(it, 1000)));
    print(&format!("{heading}\n{}", lines.collect::<String>()))
}

pub fn allow(args: &Args) -> Result<ExitCode> {
    let (wanted, monitors) = (args.what.wanted()?, monitors()?);
    let (found, is_whole) = survey(&monitors, args.target.state_dir.as_deref());
    let (sandboxes, owners): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    let index = match &wanted {
        Wanted::Alert(alert) => {
            let index = sandboxes
                .iter()
                .position(|it| Some(it.sandbox.id.as_str()) == sandbox_of_alert(alert));
            index.context("the sandbox of that alert is not running")?
        }
        Wanted::Entry(_) => the_one(&sandboxes, args.target.sandbox.as_deref(), is_whole)?,
    };
    let (listed, name) = (&sandboxes[index], label(&sandboxes[index]));
    ensure!(!args.save || listed.status.policy.is_some(), "{name} has no policy to save to");
    let request = Request::Allow { id: listed.sandbox.id.clone(), wanted, saves: args.save };
    let changes = owners[index]
        .change(&request, TIMEOUT)
        .with_context(|| format!("nothing has changed in {name}"))?;
    report(&format!("In {name}:"), &changes.lines)?;
    let Changes { entry, exceptions, file, .. } = changes;
    match file.filter(|_| entry.is_some() || !exceptions.is_empty()) {
        Some(file) if args.save => {
            let shown = printable(&file.to_string_lossy(), 500);
            policy_edit::save(&file, entry.as_ref(), &exceptions).with_context(|| {
                format!("that holds until the sandbox ends, but can't be saved in {shown}")
            })?;
            print(&format!("Saved in {shown}.\n"))?;
        }
        Some(_) => print("That holds until the sandbox ends; --save keeps it.\n")?,
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}

pub fn reload(target: &Target) -> Result<ExitCode> {
    let monitors = monitors()?;
    let (found, is_whole) = survey(&monitors, target.state_dir.as_deref());
    let (sandboxes, owners): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    // A daemon reloads for all of its sandboxes, and may have none.
    let named = target.state_dir.as_deref().map(control::daemon_name);
    let is_meant =
        |it: &&Monitor| it.is_daemon() && named.as_ref().is_none_or(|name| *name == it.name);
    let daemons: Vec<_> =
        monitors.iter().filter(is_meant).filter(|it| it.is_running(LIST_TIMEOUT)).collect();
    let (monitor, name) = match (&target.sandbox, daemons.as_slice()) {
        (None, [daemon]) if owners.iter().all(|it| it.name == daemon.name) => (*daemon, None),
        (name, _) => {
            let index = the_one(&sandboxes, name.as_deref(), is_whole)?;
            (owners[index], Some(label(&sandboxes[index])).filter(|_| !owners[index].is_daemon()))
        }
    };
    let what = name
        .map_or("the daemon's config and its policies".into(), |it| format!("the policy of {it}"));
    let changes = monitor
        .change(&Request::Reload, TIMEOUT)
        .with_context(|| format!("can't reload {what}, so nothing has changed"))?;
    let ending = if changes.lines.is_empty() { "; no entry has changed." } else { ":" };
    report(&format!("Reloaded {what}{ending}"), &changes.lines).map(|()| ExitCode::SUCCESS)
}
