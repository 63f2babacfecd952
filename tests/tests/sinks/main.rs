//! A sandbox's alerts reach outside services through the real daemon.
#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

mod kinds;
mod otlp;
mod receiver;
mod survival;
mod transport;

use std::ops::Range;

use receiver::{Post, Receiver};
use sandwatch_tests::{Daemon, Scene, Value, json};

const HOOK: &str = "127.0.0.1:8080";

fn scene() -> Scene {
    Scene::new().policy("version = 1")
}

fn config(sinks: &str) -> String {
    format!(
        "node = 'node-1'\n[[sandboxes]]\ncgroup = '{{parent}}/*'\npolicy = 'policy.toml'\n{sinks}"
    )
}

/// A sink's table. `rest` is more of its keys.
fn sink(kind: &str, url: &str, rest: &str) -> String {
    format!("[[sinks]]\nkind = '{kind}'\nurls = ['{url}']\n{rest}\n")
}

fn webhook() -> String {
    sink("webhook", &format!("http://{HOOK}/"), "")
}

/// The actor's steps to be denied once for each number, each time with an alert of its own.
fn denials(hosts: Range<u8>) -> String {
    hosts.map(|host| format!("tcp 192.0.2.{host}:5000")).collect::<Vec<_>>().join(" , ")
}

/// Raises an alert for each number in the sandbox `box`, and gives them.
fn raise(daemon: &Daemon, hosts: Range<u8>) -> Vec<Value> {
    daemon.act("box", &denials(hosts.clone())).succeeded();
    let wanted: Vec<_> = hosts.map(|host| json!(format!("192.0.2.{host}"))).collect();
    let raised = || {
        let all = daemon.alerts().matching(json!({"rule": "egress_denied"}));
        let about =
            |addr: &Value| all.iter().find(|it| it["evidence"][0]["addr"] == *addr).cloned();
        wanted.iter().map(about).collect::<Option<Vec<_>>>()
    };
    daemon.wait_until("the alerts are raised", || raised().is_some());
    raised().unwrap()
}

/// Waits until the receiver has accepted a post that names the alert.
#[track_caller]
fn delivered(daemon: &Daemon, receiver: &Receiver, alert: &Value) -> Post {
    let show = format!("sandwatch show {} ", alert["id"].as_str().unwrap());
    let find = || receiver.accepted().into_iter().find(|it| it.body.to_string().contains(&show));
    daemon.wait_until(&show, || find().is_some());
    find().unwrap()
}

fn metric(daemon: &Daemon, series: &str) -> u64 {
    let (page, start) = (daemon.get("/metrics").1, format!("sandwatch_{series} "));
    let value = page.lines().find_map(|line| line.strip_prefix(&start));
    value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
}

fn deliveries(daemon: &Daemon, sink: &str, status: &str) -> u64 {
    metric(daemon, &format!("deliveries_total{{sink=\"{sink}\",status=\"{status}\"}}"))
}

fn queued(daemon: &Daemon, sink: &str) -> u64 {
    metric(daemon, &format!("delivery_queue_length{{sink=\"{sink}\"}}"))
}
