//! `sandwatch run`, `doctor` and `demo`, as a user meets them.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helpers fail it")]

mod agreement;
mod commands;
mod confined;
mod host;
mod lifecycle;
mod limits;
mod namespaces;
mod parents;
mod refusals;
mod reload;
mod shell;
mod sudo;
mod terminal;

use std::process::{Command, Output};

/// Says that it has started, then waits to be signalled.
const WAITS: &str = "echo started; while :; do sleep 0.05; done";

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Runs `command`, requires this exit code, and gives its stdout and stderr.
#[track_caller]
fn exits(command: &mut Command, code: i32) -> (String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (text(&stdout), text(&stderr));
    assert_eq!(status.code(), Some(code), "{command:?}\n{stdout}{stderr}");
    (stdout, stderr)
}
