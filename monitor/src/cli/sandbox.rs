//! `sandwatch sandbox`: sees and stops the sandboxes of every monitor on this node.

use std::{
    fmt::Write as _,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use sandwatch_core::model::{Action, SCHEMA, Workload, text::printable};
use sandwatch_runtime::control::{
    self, Listed, Request, Response, Status,
    client::{self, Monitor},
};
use serde::Serialize;

use super::{
    complain,
    output::{self, print},
};

const LIST_TIMEOUT: Duration = Duration::from_secs(3);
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

/// Gives each sandbox with its monitor, and whether every monitor that matters has answered.
fn survey<'a>(
    monitors: &'a [Monitor],
    state_dir: Option<&Path>,
) -> (Vec<(Listed, &'a Monitor)>, bool) {
    let listed = |answer| if let Response::Sandboxes(all) = answer { Some(all) } else { None };
    let daemon = state_dir.map(control::daemon_name);
    let is_named = |monitor: &Monitor| daemon.as_ref() == Some(&monitor.name);
    let is_wanted = |Listed { status, .. }: &Listed| {
        state_dir.is_none_or(|dir| status.state_dir.as_ref().is_some_and(|it| is_same(it, dir)))
    };
    let (mut found, mut failures) = client::survey(monitors, &Request::List, LIST_TIMEOUT, listed);
    found.retain(|(listed, monitor)| is_named(monitor) || is_wanted(listed));
    // A `run` that is silent can't say where its history is.
    failures.retain(|(_, monitor)| {
        daemon.is_none() || is_named(monitor) || (found.is_empty() && !monitor.is_daemon())
    });
    found.sort_by_key(|(listed, _)| (listed.sandbox.name.clone(), listed.sandbox.id.clone()));
    (found, complain_of(&failures))
}

/// Tells of each monitor that has not answered, and gives whether there is none.
pub(super) fn complain_of(failures: &[(anyhow::Error, &Monitor)]) -> bool {
    for (error, _) in failures {
        complain(printable(&format!("{error:#}"), 1000));
    }
    failures.is_empty()
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other
        || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|it| it == one))
}

fn names(listed: &Listed) -> impl Iterator<Item = &str> {
    let Workload { container_id, container, .. } = &*listed.sandbox.workload;
    let own = [listed.sandbox.id.as_str(), &listed.sandbox.name];
    own.into_iter().chain(container_id.as_deref()).chain(container.as_deref())
}

/// An id comes first, so that no sandbox can be named to hide another.
fn choose(sandboxes: &[Listed], name: &str, is_whole: bool) -> Result<usize> {
    let tests: [&dyn Fn(&Listed) -> bool; 3] =
        [&|it| it.sandbox.id == name, &|it| names(it).any(|it| it == name), &|it| {
            is_whole && names(it).any(|it| it.starts_with(name))
        }];
    let shown = printable(name, 200);
    for test in tests {
        let matching: Vec<_> = sandboxes.iter().enumerate().filter(|(_, it)| test(it)).collect();
        match matching[..] {
            [] => {}
            [(index, _)] => return Ok(index),
            _ => {
                let some: Vec<_> = matching.iter().take(10).map(|(_, it)| label(it)).collect();
                let count = matching.len();
                bail!("`{shown}` fits {count} sandboxes; give the id of one: {}", some.join(", "));
            }
        }
    }
    if !is_whole {
        bail!("no monitor that answered has a sandbox whose whole name or id is `{shown}`");
    }
    bail!("no running sandbox is called `{shown}`; see `sandwatch sandbox list`")
}

fn label(listed: &Listed) -> String {
    format!("{} ({})", printable(&listed.sandbox.name, 200), printable(&listed.sandbox.id, 64))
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
        complain("no sandbox is being watched");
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

    fn listed(id: &str, name: &str, container: Option<&str>) -> Listed {
        let mut listed = Listed::default();
        listed.status.mode = "watch".into();
        (listed.sandbox.id, listed.sandbox.name) = (id.into(), name.into());
        let container = container.map(str::to_owned);
        listed.sandbox.workload = Workload { container, ..Workload::default() }.into();
        listed
    }

    #[test]
    fn an_id_beats_a_name_which_beats_a_prefix() {
        let all = [
            listed("a1", "build", None),
            listed("b2", "build-2", Some("coder")),
            listed("c3", "a1", None),
        ];
        for (name, index) in [("a1", 0), ("build", 0), ("build-", 1), ("cod", 1), ("c3", 2)] {
            assert_eq!(choose(&all, name, true).unwrap(), index, "{name}");
        }
        assert_eq!(
            choose(&all, "bui", true).unwrap_err().to_string(),
            "`bui` fits 2 sandboxes; give the id of one: build (a1), build-2 (b2)"
        );
    }

    #[test]
    fn a_prefix_is_not_trusted_while_a_monitor_is_silent() {
        let all = [listed("a1", "build-2", None)];
        assert!(choose(&all, "build", false).is_err());
        assert!(choose(&all, "build-2", false).is_ok());
    }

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
