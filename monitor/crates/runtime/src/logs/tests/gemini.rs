use serde_json::json;

use sandwatch_core::model::{Command, Intent};

use super::*;

const LOG: &str = ".gemini/tmp/p/chats/session-1.jsonl";

pub fn message(id: &str, tool: &str, args: &Value, status: &str) -> Value {
    json!({"id": "m1", "type": "gemini", "toolCalls": [{"id": id, "name": tool, "args": args, "status": status}]})
}

pub fn wrapped(command: &str) -> String {
    format!(
        "shopt -u extglob; _bgpids_file=/tmp/gemini-shell-a/bgpids.tmp\n(\n  \
         trap 'jobs -p > \"$_bgpids_file\"' EXIT\n{command}\n)\n__code=$?\nexit $__code"
    )
}

#[test]
fn a_message_that_is_written_again_gives_its_call_once() {
    let args = json!({"command": "make", "is_background": true});
    let mut records = vec![json!({"sessionId": "s1", "projectHash": "h"})];
    let states = ["scheduled", "executing", "success", "success"];
    records.extend(states.map(|status| message("c1", "run_shell_command", &args, status)));
    let read = Home::new().read(LOG, &records);
    assert_eq!(outline(&read), ["c1", "c1 Ok"]);
    assert_eq!(call(&read[0]).session.as_str(), "s1");
    assert!(call(&read[0]).background);
}

#[test]
fn a_call_asks_for_what_is_left_without_its_shell() {
    for (given, run) in [
        ("bash -c 'ls | wc'", "ls | wc"),
        (r#"/bin/sh -c "bash -c 'ls'""#, "ls"),
        ("sh -c ls && pwd", "ls && pwd"),
        ("sh -c 'ls' && sh -c 'pwd'", "sh -c 'ls' && sh -c 'pwd'"),
        ("bash -lc 'ls'", "bash -lc 'ls'"),
    ] {
        let asked = message("c1", "run_shell_command", &json!({"command": given}), "scheduled");
        let read = Home::new().read(LOG, &[asked]);
        assert_eq!(call(&read[0]).intent, Intent::Run(Command::Shell(run.into())));
    }
}

#[test]
fn a_command_passes_for_no_hook_or_server() {
    let home = Home::new();
    let mut calls = home.calls(&[], &[]);
    calls.opened(&home.open(LOG));
    let env = ["GEMINI_CLI=1", "GEMINI_PROJECT_DIR=/work"];
    let command = "(\nls\n)\n__code=$?\nexit $__code";
    let found = hints(&calls, &["bash", "-c", &wrapped(command)], &env);
    assert_eq!((found.command.as_deref(), found.housekeeping), (Some(command), None));
    assert_eq!(origin(&calls, &["bash", "-c", "shopt -u extglob; ls"], &env), None);
    assert_eq!(origin(&calls, &["bash", "-c", "ls"], &[env[0], "GEMINI_CLI_IN_SHELL=1"]), None);
    assert_eq!(origin(&calls, &["node", "server.js"], &env[..1]), Some(Origin::Server));
    let nested = home.calls(&[], &[("GEMINI_CLI", "1")]);
    assert_eq!(origin(&nested, &["node", "server.js"], &env[..1]), None);
}
