//! Runs from inside what a dev container or WSL2 sets up.

use std::{fs, path::PathBuf};

use sandwatch_tests::{Daemon, Records, Scene, TcpServer, UID, USER, assert_has, json};

use crate::{
    exits,
    host::{self, NO_PASSWORD},
};

/// Runs `launcher`, which is followed by a policy and a command, and checks the watch from end to end.
fn watches_under(scene: Scene, launcher: &str) -> Scene {
    let server = TcpServer::new("127.0.0.1");
    let scene = scene.policy("version = 1");
    let script = format!(
        "#!/bin/bash\necho $$; cat /proc/self/cgroup > cgroup\necho > /dev/tcp/127.0.0.1/{}\nexit 5\n",
        server.port()
    );
    scene.write("script", script);
    let line = format!("{launcher} --policy ../policy.toml --events events -- ./script");
    let mut command = scene.command("sh");
    command.args(["-c", &line]).env("SW", scene.program("sandwatch"));
    let pid: u32 = exits(&mut command, 5).0.trim().parse().unwrap();

    let events = Records::read(&scene.work().join("events"));
    events.execs_with("./script").all(json!({"pid": pid}));
    events.execs_with("cat").all(json!({"ppid": pid}));
    events.some(json!({"kind": "connect", "verdict": "denied", "pid": pid}));
    assert_eq!(server.connections(), 0);
    scene
}

#[test]
fn pids_are_those_of_a_nested_namespace() {
    watches_under(
        Scene::new(),
        &format!("unshare --pid --fork --mount-proc $SW run --user {USER}"),
    );
}

#[test]
fn a_nested_namespace_needs_no_proc_of_its_own() {
    watches_under(Scene::new(), &format!("unshare --pid --fork $SW run --user {USER}"));
}

fn watches_through_sudo(unshare: &str) {
    let scene = Scene::new();
    host::with_sudo(&scene, NO_PASSWORD);
    let drop = format!("setpriv --reuid {UID} --regid {UID} --clear-groups");
    watches_under(scene, &format!("{unshare} {drop} $SW run"));
}

#[test]
fn sudo_works_in_a_nested_namespace() {
    watches_through_sudo("unshare --pid --fork --mount-proc");
}

#[test]
fn sudo_works_where_proc_has_other_pids() {
    watches_through_sudo("unshare --pid --fork");
}

#[test]
fn the_sandbox_stays_inside_a_cgroup_namespace() {
    struct Container(PathBuf);
    impl Drop for Container {
        fn drop(&mut self) {
            let _ = fs::remove_dir(self.0.join("sandwatch"));
            let _ = fs::remove_dir(&self.0);
        }
    }
    let Container(container) =
        &Container(host::hierarchy().join(format!("sandwatch-test-{}", std::process::id())));
    fs::create_dir(container).unwrap();
    let enter = format!("echo 0 > {}/cgroup.procs; exec unshare --cgroup", container.display());
    let scene = watches_under(Scene::new(), &format!("{enter} $SW run --user {USER}"));
    assert_has(&scene.read("cgroup"), "0::/sandwatch/run-");
    assert!(container.join("sandwatch").exists());
}

#[test]
fn the_daemon_refuses_a_namespace_of_its_own_whichever_proc_it_has() {
    let scene = Scene::new();
    let daemon = Daemon::stopped(&scene, "[[sandboxes]]\ncgroup = '{parent}/*'");
    for proc in [&["--mount-proc"][..], &[]] {
        let mut command = scene.command("timeout");
        command.args(["60", "unshare", "--pid", "--kill-child"]).args(proc);
        command.args([&scene.program("sandwatch"), "daemon", "--config"]).arg(daemon.config());
        assert_has(&exits(&mut command, 1).1, "the daemon needs the node's pid namespace");
    }
}
