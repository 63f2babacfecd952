//! `sandwatch approve` and `sandwatch deny`: answer the calls that wait for a person.

use std::{fmt::Write as _, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{
    approvals::{Answer, PendingCall},
    model::{SCHEMA, Scope, text::printable},
};
use sandwatch_history::describe::moment;
use sandwatch_linux::sandbox::{privileges, sudo};
use sandwatch_runtime::control::{Request, Response, client};
use serde::Serialize;

use super::{output::print, running::complain_of, sandbox::ascii_json};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REASON: usize = 1000;

#[derive(clap::Args)]
pub struct Approve {
    /// The request to approve [default: list those that wait]
    id: Option<String>,
    /// Also approve the same call whenever its session makes it again
    #[arg(long, requires = "id")]
    session: bool,
    /// List as JSON Lines
    #[arg(long, conflicts_with = "id")]
    json: bool,
}

#[derive(clap::Args)]
pub struct Deny {
    /// The request to deny [default: list those that wait]
    id: Option<String>,
    /// What to tell the model
    #[arg(long, requires = "id", value_name = "TEXT")]
    reason: Option<String>,
    /// List as JSON Lines
    #[arg(long, conflicts_with = "id")]
    json: bool,
}

pub fn approve(args: &Approve) -> Result<ExitCode> {
    let scope = if args.session { Scope::Session } else { Scope::Once };
    main(args.id.as_deref(), Answer::Approve(scope), args.json)
}

pub fn deny(args: Deny) -> Result<ExitCode> {
    let length = args.reason.as_ref().map_or(0, |it| it.chars().count());
    ensure!(length <= MAX_REASON, "--reason is at most {MAX_REASON} characters");
    main(args.id.as_deref(), Answer::Deny(args.reason), args.json)
}

fn main(id: Option<&str>, reply: Answer, json: bool) -> Result<ExitCode> {
    let is_root = privileges::is_root();
    let monitors = if is_root { client::monitors()? } else { client::approving(TIMEOUT)? };
    let calls = |answer| if let Response::Waiting(calls) = answer { Some(calls) } else { None };
    let (mut waiting, failures) = client::survey(&monitors, &Request::Waiting, TIMEOUT, calls);
    // An approver needs no sudo for the calls that the policy lets them answer.
    if !is_root
        && (monitors.is_empty() || id.is_some_and(|id| waiting.iter().all(|(it, _)| it.id != id)))
    {
        return Err(sudo::run_again());
    }
    let is_whole = complain_of(&failures);
    waiting.sort_by_key(|(call, _)| call.expires);
    let hint = if is_root { "" } else { " that you may answer" };
    let Some(id) = id else {
        if waiting.is_empty() && is_whole && !json {
            print(&format!("No call waits{hint}.\n"))?;
        }
        print(&list(waiting.iter().map(|(it, _)| it), json)?)?;
        return Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    let found = waiting.iter().find(|(it, _)| it.id == id);
    let (call, monitor) =
        found.with_context(|| format!("no call waits as `{}`", printable(id, 80)))?;
    let done = match reply {
        Answer::Approve(Scope::Once) => "Approved once",
        Answer::Approve(Scope::Session) => "Approved for the session",
        Answer::Deny(_) => "Denied",
    };
    let is_running = monitor.command(&Request::Answer { id: id.into(), reply }, TIMEOUT)?;
    ensure!(is_running, "the monitor has gone, so the call is denied");
    print(&format!("{done}: {id}\n{}", call.facts()))?;
    Ok(ExitCode::SUCCESS)
}

fn list<'a>(calls: impl Iterator<Item = &'a PendingCall>, json: bool) -> Result<String> {
    #[derive(Serialize)]
    struct Line<'a> {
        schema: u32,
        #[serde(flatten)]
        call: &'a PendingCall,
    }
    let mut text = String::new();
    for call in calls {
        if json {
            text += &ascii_json(&Line { schema: SCHEMA, call })?;
            continue;
        }
        let (id, until, facts) = (&call.id, moment(call.expires), call.facts());
        let (sandbox, session) =
            (printable(&call.sandbox, 200), printable(call.session.as_str(), 200));
        writeln!(text, "{id} waits until {until} in {sandbox}, session {session}\n{facts}")?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_held_call_cannot_steer_the_terminal_through_its_json() {
        let input = json!({"command": "ls\u{9b}2J\u{202e}"});
        let call = json!({
            "id": "r1", "sandbox": "s", "session": "s1", "expires": sandwatch_core::model::Time(0), "tool": "Bash",
            "input": input, "cwd": null, "reason": "", "egress": [], "so_far": "", "earlier": "",
        });
        let line = list([serde_json::from_value(call).unwrap()].iter(), true).unwrap();
        assert!(line.is_ascii(), "{line:?}");
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["input"], input);
    }
}
