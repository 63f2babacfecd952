//! The reader of recordings, on inputs that are made from a sound one.

use std::time::Duration;

use sandwatch_core::engine::Engine;
use sandwatch_harness::SPECS;
use serde_json::{Value, json};

use crate::recording;

#[test]
fn recordings_and_the_engine_behind_them() {
    let time = |second| sandwatch_core::model::Time(1 << 50) + Duration::from_secs(second);
    let seen = |second, process: &str, parent: Option<&str>, seen: Value| {
        json!({"kernel":
            {"time": time(second), "process": process, "pid": 9, "parent": parent, "seen": seen}})
    };
    let exec = json!({"exec": {"exe": "/app/fetch", "hints": {},
        "detail": {"kind": "exec", "argv": ["./fetch"], "cwd": "/app", "ppid": 1, "uid": 1000}}});
    let act = |detail: Value| seen(4, "b", Some("a"), json!({"act": {"detail": detail}}));
    let lines = [
        json!({"sandwatch_recording": 1, "sandbox": {"id": "ab", "name": "box", "node": "node"}}),
        seen(0, "a", None, exec.clone()),
        seen(1, "a", None, json!({"harness": {"name": "native", "log": "/app/calls.jsonl"}})),
        json!({"call": {"id": "c1", "session": "s", "time": time(2), "started": true, "tool": "shell",
            "input": {}, "intent": {"run": ["./fetch"]}, "background": false, "harness": "a"}}),
        seen(3, "b", Some("a"), exec),
        act(json!({"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "verdict": "denied"})),
        act(json!({"kind": "exit", "code": 0})),
        json!({"result": {"id": "c1", "time": time(6), "status": "ok", "background": false}}),
        json!({"tick": time(20)}),
        json!({"end": time(21)}),
    ];
    let sample = lines.map(|line| line.to_string() + "\n").concat();
    assert!(recording::read(sample.as_bytes()).unwrap().1.all(|input| input.is_ok()));
    sandwatch_fuzz::run("recording", &[sample], |bytes| {
        let Ok((sandbox, inputs)) = recording::read(bytes) else { return };
        let (mut engine, mut out) = (Engine::new(sandbox, SPECS), Vec::new());
        for input in inputs.flatten() {
            engine.feed(input, &mut out);
        }
    });
}
