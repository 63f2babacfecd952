//! The gateway: keys that stay outside, tools' APIs, and calls from the model's answers.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

mod agents;
mod api;
mod daemon;
mod harnesses;
mod keys;
mod rights;
mod streams;
mod tools;

use sandwatch_tests::{Finished, Scene};

/// What no sandbox may see.
const KEY: &str = "real-key-7Hq2mZx94LpT0vRb";

/// Runs a Python program as the harness. It has `ask(method, url, …)`, which gives a status and a body, and `sh(command)`.
fn agent(scene: &Scene, program: &str) -> Vec<String> {
    let script = scene.write(scene.home().join("agent.py"), format!("{PRELUDE}{program}"));
    vec!["/usr/bin/python3".into(), script.display().to_string()]
}

const PRELUDE: &str = r#"
import http.client, json, os, subprocess, time
def start(method, url, body=None, **headers):
    _, _, host, path = url.split("/", 3)
    connection = http.client.HTTPConnection(host)
    connection.request(method, "/" + path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    return connection.getresponse()
def ask(*args, **headers):
    response = start(*args, **headers)
    return response.status, response.read().decode()
def sh(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr
"#;

#[track_caller]
fn assert_no_key(run: &Finished) {
    assert!(!run.all_output().contains(KEY), "the key got out:\n{}", run.stdout);
}
