//! Who can have the policy read again, and what becomes of any other SIGHUP.

use std::{fs, process::Stdio};

use sandwatch_tests::{Records, Scene, assert_has, json, wait_until};

use crate::{
    exits,
    host::{self, NO_PASSWORD},
};

/// Adds a line to `hangups` for each SIGHUP, and ends once there is a file `go`.
const COUNTS: &str = "trap 'echo >> hangups' HUP; : > hangups; echo $PPID > front; until [ -e go ]; do sleep 0.05; done";

fn front(scene: &Scene) -> u32 {
    let read = || fs::read_to_string(scene.path("front")).ok()?.trim().parse().ok();
    wait_until("the command", || read().is_some());
    read().unwrap()
}

#[test]
fn a_hangup_from_root_reloads_and_a_refusal_is_told() {
    let scene = Scene::new().policy("version = 1");
    let policy = scene.root().join("policy.toml");
    let mut run = scene.spawn(&["sh", "-c", COUNTS]);
    host::signal(front(&scene), libc::SIGHUP);
    run.wait_for_event(json!({"kind": "policy", "status": "ok"}));

    fs::write(&policy, "version = 1\ncolour = 2").unwrap();
    host::signal(host::monitor_of(run.pid()), libc::SIGHUP);
    run.wait_until("the refusal", |run| run.stderr().contains("policy.toml:2: "));

    fs::remove_file(&policy).unwrap();
    exits(scene.command("mkfifo").arg(&policy), 0);
    run.signal(libc::SIGHUP);
    run.wait_until("the refusal", |run| run.stderr().contains("only a regular file"));

    scene.write("go", "");
    assert_has(&run.wait().succeeded().stderr, "the policy was not reloaded");
    assert_eq!(scene.read("hangups"), "");
}

#[test]
fn with_no_policy_a_hangup_is_passed_on() {
    let scene = Scene::new();
    let mut run = scene.spawn(&["sh", "-c", COUNTS]);
    host::signal(front(&scene), libc::SIGHUP);
    run.wait_until("the trap", |_| scene.read("hangups") == "\n");
}

#[test]
fn through_sudo_only_root_itself_can_reload() {
    let scene = Scene::new().policy("version = 1");
    host::with_sudo(&scene, NO_PASSWORD);
    let mut outer = host::unprivileged(&scene, &scene.program("sandwatch"));
    outer.args(["run", "--policy", "../policy.toml", "--events", "events", "sh", "-c", COUNTS]);
    let mut outer = outer.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (front, sudo) = (front(&scene), host::children(outer.id())[0]);
    let reloads = || scene.read("events").matches(r#""kind":"policy""#).count();
    let as_root = |pid| exits(scene.command("sh").args(["-c", &format!("kill -HUP {pid}")]), 0);

    scene.prepare(&format!("kill -HUP {}", outer.id()));
    wait_until("the user's hangup", || scene.read("hangups").len() == 1);
    as_root(sudo);
    wait_until("the hangup that sudo relays", || scene.read("hangups").len() == 2);
    let mut list = host::unprivileged(&scene, "ls");
    assert_has(&exits(list.arg(format!("/proc/{}/fd", outer.id())), 2).1, "Permission denied");

    for (before, pid) in [outer.id(), front, host::monitor_of(front)].into_iter().enumerate() {
        as_root(pid);
        wait_until("the reload", || reloads() > before);
    }
    // Root could read this, but the caller can't.
    exits(scene.command("chmod").args(["600", "../policy.toml"]), 0);
    as_root(front);
    wait_until("the refusal", || reloads() > 3);

    scene.write("go", "");
    assert!(outer.wait().unwrap().success());
    assert_eq!((reloads(), scene.read("hangups").len()), (4, 2));
    Records::read(&scene.work().join("events")).one(json!({"kind": "policy", "status": "error"}));
}
