//! `sandwatch daemon`, on cgroups and containers that it did not start.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
mod bounds;
mod config_files;
mod containers;
mod fairness;
mod fuse;
mod handover;
mod lifecycle;
mod nodes;
mod podman;
mod pods;
mod reload;
mod restart;
mod selection;
mod stalls;
mod upgrade;

use std::fs;

use sandwatch_tests::{Container, Daemon, Scene, TcpServer, json, mounts, resolv_conf};

/// Every child of the daemon's parent cgroup is a sandbox, under `policy.toml`.
const CHILDREN: &str = "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'\n";

/// With a `/run/sandwatch` of its own, so that hooks and commands meet only this test's
/// monitors, and with a resolver that does not answer.
fn scene() -> Scene {
    fs::create_dir_all("/run/sandwatch").unwrap();
    mounts::empty("/run/sandwatch");
    resolv_conf("nameserver 192.0.2.99");
    Scene::new()
}

fn allowing(entries: &[&dyn ToString]) -> String {
    let entries: Vec<_> = entries.iter().map(|entry| entry.to_string()).collect();
    format!("version = 1\n[egress]\nallow = {entries:?}\n")
}

fn write_policy(scene: &Scene, name: &str, entries: &[&dyn ToString]) {
    let next = scene.root().join("next-policy");
    fs::write(&next, allowing(entries)).unwrap();
    fs::rename(next, scene.root().join(name)).unwrap();
}

fn servers() -> [TcpServer; 2] {
    ["192.0.2.1", "192.0.2.2"].map(TcpServer::new)
}

/// Every daemon sees every container, so a name that selects one must be this test's alone.
fn unique(daemon: &Daemon, name: &str) -> String {
    format!("{name}-{}", daemon.parent().rsplit('-').next().unwrap().to_lowercase())
}

/// Labels a container as containerd does for Kubernetes.
fn in_pod<'a>(container: Container<'a>, [namespace, pod, name]: [&str; 3]) -> Container<'a> {
    container
        .annotation("io.kubernetes.cri.container-type", "container")
        .annotation("io.kubernetes.cri.sandbox-namespace", namespace)
        .annotation("io.kubernetes.cri.sandbox-name", pod)
        .annotation("io.kubernetes.cri.container-name", name)
}

/// Returns once the daemon has dealt with all that happened before. `name` is a sandbox of its.
#[track_caller]
fn catch_up(daemon: &Daemon, name: &str) {
    let mut last = daemon.spawn(name, &["true"]);
    last.succeeded();
    daemon.wait_for_event(json!({"kind": "exit", "pid": last.pid()}));
}
