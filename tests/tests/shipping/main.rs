//! The static binary, the .deb and the chart. `cargo xtask test shipping` builds what these need.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

mod chart;
mod helm;
mod host;
mod package;
mod pod;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use sandwatch_tests::{Container, Daemon, Scene, TcpServer, Value, built, json, wait_until};

const SELECTOR: &str = "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'\ntool_logs = ['/home/agent/calls']";

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn static_binary() -> PathBuf {
    built("package/sandwatch")
}

/// Runs it, requires success, and gives both of its outputs.
#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{text}", output.status);
    text
}

/// Whether a process in the cgroup `parent/probe` can connect to the server.
fn reaches(daemon: &Daemon, server: &TcpServer) -> bool {
    let script = format!("exec 3<>/dev/tcp/{}/{}", server.addr.ip(), server.port());
    daemon.spawn("probe", &["bash", "-c", &script]).wait().success()
}

/// Has a daemon that denies all egress in `parent/*` do each thing that takes a privilege.
fn uses_every_privilege(scene: &Scene, daemon: &Daemon) {
    let container = Container::new(scene, daemon, "agent").resolver("127.0.0.1");
    let script = r#"
        umask 077; mkdir ~/calls
        echo '{"type":"call","id":"c1","time":'$(date +%s)',"session":"s1","tool":"shell","input":{"command":"true"}}' > ~/calls/log.jsonl
        while :; do nslookup denied.example.com; sleep 1; done"#;
    let mut agent = container.sh(script);
    let saw = |it: Value| wait_until(&it.to_string(), || daemon.events().has(it.clone()));
    // From another user's private file in another root.
    saw(json!({"kind": "call", "sandbox": "agent"}));
    // From the proxy, in the container's network namespace.
    saw(json!({"kind": "dns", "domain": "denied.example.com", "verdict": "denied"}));
    output(scene.command(static_binary()).args(["sandbox", "kill", "agent"]));
    assert!(!agent.wait().success());
}
