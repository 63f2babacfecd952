//! Output for the tests of the sinks.

use sandwatch_core::model::Output;
use serde_json::{Value, json};

/// An event of the given call, or with an empty id, of the harness.
pub fn event(call: &str, fields: &Value) -> Output {
    let mut event = json!({"schema": 1, "id": "e", "time": "2026-01-05T10:00:00Z", "sandbox": "box",
        "session": "s", "origin": "harness", "verdict": "allowed", "cwd": "/app", "ppid": 1, "uid": 1});
    if !call.is_empty() {
        event["origin"] = "call".into();
        event["call"] = json!({"id": call, "tool": "Bash", "method": "command"});
    }
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Output::Event(serde_json::from_value(event).unwrap())
}

pub fn call(id: &str, command: &str) -> Output {
    event(id, &json!({"kind": "call", "input": {"command": command}}))
}

pub fn exec(call: &str, exe: &str) -> Output {
    event(call, &json!({"kind": "exec", "exe": exe, "argv": [exe]}))
}

pub fn connect(call: &str, addr: &str, verdict: &str) -> Output {
    event(
        call,
        &json!({"kind": "connect", "proto": "tcp", "addr": addr, "port": 443, "verdict": verdict}),
    )
}

pub fn lookup(call: &str, domain: &str, verdict: &str) -> Output {
    event(call, &json!({"kind": "dns", "domain": domain, "verdict": verdict}))
}

pub fn reload(error: Option<&str>) -> Output {
    let status = if error.is_some() { "error" } else { "ok" };
    event("", &json!({"kind": "policy", "origin": null, "status": status, "error": error}))
}

/// An `egress_denied` alert about the call `c1`.
pub fn alert(id: &str, severity: &str, count: u64) -> Output {
    let alert = json!({"schema": 1, "id": id, "time": "2026-01-05T10:00:00Z", "rule": "egress_denied",
        "severity": severity, "summary": format!("Alert {id}."), "node": "n", "sandbox": "box", "session": "s",
        "call": {"id": "c1", "tool": "Bash", "method": "command"}, "count": count, "evidence": []});
    Output::Alert(serde_json::from_value(alert).unwrap())
}
