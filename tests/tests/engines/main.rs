//! `sandwatch daemon` with real Docker, Compose and containerd.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod claude;
mod failing_closed;
mod privileges;
mod selection;
mod stops;

use sandwatch_tests::{Daemon, Engine, Records, Scene, TcpServer, json, resolv_conf};

/// Every daemon sees every container, so each table is held to this test's own.
fn selecting(keys: &str) -> String {
    format!("[[sandboxes]]\ncgroup = '{{parent}}/*'\n{keys}\npolicy = 'policy.toml'\n")
}

/// The policy allows only the first server.
fn scene() -> (Scene, [TcpServer; 2]) {
    resolv_conf("nameserver 192.0.2.99");
    let scene = Scene::new();
    let servers = ["192.0.2.1", "192.0.2.2"].map(TcpServer::new);
    (scene.policy(&format!("[egress]\nallow = ['{}']", servers[0].addr)), servers)
}

fn launch<'a>(scene: &'a Scene, daemon: &'a Daemon<'a>) -> Engine<'a> {
    let engine = Engine::start(scene, daemon);
    daemon.launch();
    engine
}

fn unprotected(daemon: &Daemon) -> Records {
    daemon.alerts().latest().matching(json!({"rule": "unprotected_sandbox"}))
}

/// What `sandbox list` says of one sandbox.
#[track_caller]
fn listed(daemon: &Daemon, name: &str) -> sandwatch_tests::Value {
    Records::parse(&daemon.cli(&["sandbox", "list", "--json"]).stdout).one(json!({"name": name}))
}
