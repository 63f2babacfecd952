//! `sandwatch sandbox`: sees and stops the sandboxes of every monitor on this node.

use std::{fmt::Write as _, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use sandwatch_core::model::{Action, SCHEMA, Workload, text::printable};
use sandwatch_runtime::control::{
    Listed, Request, Status,
    client::{self, Monitor},
};
use serde::Serialize;

use super::{
    complain,
    output::{self, print},
    running::{choose, label, survey},
};

const ACT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// Only the monitor that keeps its history here [default: every monitor on this node]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the running sandboxes
    List {
        /// Write JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Cut a sandbox off from the network, live connections included
    Isolate(Target),
    /// Pause every process in a sandbox
    Freeze(Target),
    /// Undo `freeze` and `isolate`
    Resume(Target),
    /// Kill every process in a sandbox
    Kill(Target),
}

#[derive(clap::Args)]
struct Target {
    /// A sandbox's name or id, its container's name or id, or the start of just one of those
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let monitors = client::monitors()?;
    let (found, is_whole) = survey(&monitors, args.state_dir.as_deref());
    let (sandboxes, owners): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    let (action, target) = match &args.verb {
        Verb::List { json } => return list(&sandboxes, is_whole, *json),
        Verb::Isolate(target) => (Action::Isolate, target),
        Verb::Freeze(target) => (Action::Freeze, target),
        Verb::Resume(target) => (Action::Resume, target),
        Verb::Kill(target) => (Action::Kill, target),
    };
    let index = choose(&sandboxes, &target.name, is_whole)?;
    act(owners[index], &sandboxes[index], action)?;
    Ok(ExitCode::SUCCESS)
}

fn act(monitor: &Monitor, listed: &Listed, action: Action) -> Result<()> {
    let request = Request::Act { id: listed.sandbox.id.clone(), action };
    let label = label(listed);
    let failed = || format!("can't {action} {label}");
    if !monitor.command(&request, ACT_TIMEOUT).with_context(failed)? {
        bail!("{}: its monitor has ended", failed());
    }
    let done = match action {
        Action::Isolate => "isolated",
        Action::Freeze => "froze",
        Action::Resume => "resumed",
        Action::Kill => "killed",
    };
    print(&format!("{done} {label}\n"))
}

fn list(sandboxes: &[Listed], is_whole: bool, json: bool) -> Result<ExitCode> {
    if json {
        print(&sandboxes.iter().map(json_line).collect::<Result<String>>()?)?;
    } else if !sandboxes.is_empty() {
        print(&table(sandboxes))?;
    } else if is_whole {
        complain(
            "no sandbox is being watched; if a daemon is down, its policies hold all the same",
        );
    }
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Serialize)]
struct Line<'a> {
    schema: u32,
    id: &'a str,
    name: &'a str,
    node: &'a str,
    cgroup: &'a str,
    #[serde(flatten)]
    workload: &'a Workload,
    #[serde(flatten)]
    status: &'a Status,
}

fn json_line(listed: &Listed) -> Result<String> {
    let sandbox = &listed.sandbox;
    ascii_json(&Line {
        schema: SCHEMA,
        id: &sandbox.id,
        name: &sandbox.name,
        node: &sandbox.node,
        cgroup: &sandbox.cgroup,
        workload: &sandbox.workload,
        status: &listed.status,
    })
}

/// A line of JSON in ASCII, since JSON lets through some characters that a terminal obeys.
pub(super) fn ascii_json(value: &impl Serialize) -> Result<String> {
    let mut ascii = String::new();
    for unit in serde_json::to_string(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte < 0x7f => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}")?,
        }
    }
    Ok(ascii + "\n")
}

fn table(sandboxes: &[Listed]) -> String {
    let row = |Listed { sandbox, status }: &Listed| {
        let states = [
            (status.frozen, "frozen"),
            (status.isolated, "isolated"),
            (status.unprotected.is_some(), "unprotected"),
        ];
        let states: Vec<_> = states.iter().filter(|(is, _)| *is).map(|(_, name)| *name).collect();
        [
            &*sandbox.name,
            &sandbox.id,
            &if states.is_empty() { "running".into() } else { states.join(",") },
            &status.mode,
            &status.processes.to_string(),
            status.policy.as_deref().unwrap_or("-"),
        ]
        .map(|cell| printable(cell, 200))
    };
    let head = ["NAME", "ID", "STATE", "MODE", "PROCESSES", "POLICY"];
    let lines = output::table(head, sandboxes.iter().map(row));
    lines.iter().map(|line| line.trim_end().to_owned() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::cli::running::tests::listed;

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        let name = "x\x1b[2J\u{9b}\u{202e}\n😀";
        let all = [listed("a1", name, None)];
        let json = json_line(&all[0]).unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["name"], name);
        assert!(json.trim_end().bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(table(&all).contains(r"x\u{1b}[2J\u{9b}\u{202e}\n😀  a1  running  watch"));
    }
}
