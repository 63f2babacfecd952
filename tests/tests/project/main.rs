//! A starter policy on real projects: git, installed programs, plants, sockets and the history.
#![cfg(test)]

mod git;
mod git_sequences;
mod harnesses;
mod history;
mod plants;
mod private_tmp;
mod programs;
mod sockets;

use sandwatch_tests::{Finished, Running, Scene, json, sandwatch, wait_until};

const OLD_STARTER: &str = include_str!("old-starter.toml");
/// For a script that waits until the test has done something outside.
const WAIT: &str = "touch ready; until [ -e go ]; do sleep 0.05; done; rm ready go";

/// `not COMMAND` ends a script if the command succeeds. `sh -e` goes on after a `!` that fails.
const NOT: &str = "not() { if \"$@\"; then echo \"it succeeded: $*\" >&2; exit 9; fi; }\n";

fn starter(name: &str) -> String {
    let mut init = std::process::Command::new(sandwatch());
    String::from_utf8(init.args(["policy", "init", name, "-o", "-"]).output().unwrap().stdout)
        .unwrap()
}

/// A repository with one commit, outside the /tmp that a jail replaces.
fn project(policy: &str) -> Scene {
    let scene = Scene::under("/var/tmp").policy(policy);
    scene.prepare(
        "git config --global user.name Ann; git config --global user.email ann@example.com
         git config --global init.defaultBranch main; git config --global protocol.file.allow always
         git init -q; mkdir app; echo 1 > notes; echo 1 > app/main; git add -A; git commit -qm first",
    );
    scene
}

/// Runs a script of the sandbox, which stops at its first failure.
#[track_caller]
fn inside(scene: &Scene, script: &str) -> Finished {
    scene.run(&["sh", "-ec", &[NOT, script].concat()]).succeeded()
}

/// Starts a script, and returns when it has reached [`WAIT`].
fn paused(scene: &Scene, script: &str) -> Running {
    let mut run = scene.spawn(&["sh", "-c", &[NOT, script].concat()]);
    run.wait_until("the script's wait", |_| scene.work().join("ready").exists());
    run.wait_for_event(json!({"kind": "exec"}));
    run
}

/// The process of the script itself, as /proc names it.
fn shell(run: &Running) -> String {
    format!("/proc/{}", run.events().some(json!({"kind": "exec"}))[0]["pid"])
}

/// Waits until the sandbox's table of mounts holds each of these texts.
fn wait_for_mounts(run: &Running, wanted: &[&str]) {
    let table = format!("{}/mountinfo", shell(run));
    wait_until("the new mounts", || {
        let mounts = std::fs::read_to_string(&table).unwrap();
        wanted.iter().all(|it| mounts.contains(it))
    });
}

#[track_caller]
fn resumed(scene: &Scene, run: Running) -> Finished {
    scene.write("go", "");
    run.wait().succeeded()
}

#[track_caller]
fn assert_quiet(run: &Finished) {
    run.alerts.latest().above_info().matching(json!({"rule": "file_denied"})).none(json!({}));
    run.alerts.none(json!({"rule": "log_tampering"}));
    run.events.none(json!({"kind": "revert"}));
}
