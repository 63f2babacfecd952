//! Each reader of calls, on inputs that are made from sound ones.

use sandwatch_harness::Posted;
use serde_json::json;

use super::*;

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| record.to_string() + "\n").collect()
}

fn logs() -> [(&'static str, String); 4] {
    let said = |kind: &str, block: Value| {
        json!({"type": kind, "sessionId": "s", "cwd": "/a", "timestamp": "2026-01-05T10:00:00Z",
            "message": {"role": kind, "content": [{"type": "text", "text": "a key?"}, block]}})
    };
    let used = |name: &str, input: Value| {
        said("assistant", json!({"type": "tool_use", "id": "t", "name": name, "input": input}))
    };
    let claude = [
        used("Bash", json!({"command": "make"})),
        used("Write", json!({"file_path": "../b", "content": "c"})),
        said("user", json!({"type": "tool_result", "tool_use_id": "t", "content": "done"})),
    ];
    let item = |payload: Value| json!({"type": "response_item", "payload": payload});
    let patch = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n*** End Patch";
    let arguments = json!({"cmd": format!("apply_patch <<'E'\n{patch}\nE")}).to_string();
    let codex = [
        json!({"type": "session_meta", "payload": {"id": "s", "cwd": "/a"}}),
        item(
            json!({"type": "function_call", "call_id": "c", "name": "exec_command", "arguments": arguments}),
        ),
        item(
            json!({"type": "custom_tool_call", "call_id": "p", "name": "apply_patch", "input": patch}),
        ),
        item(
            json!({"type": "function_call_output", "call_id": "c", "output": "Process exited with code 1\nOutput:\n"}),
        ),
    ];
    let command = json!({"command": "bash -c 'ls | wc'"});
    let gemini = [
        json!({"sessionId": "s", "projectHash": "h"}),
        gemini::message("c", "run_shell_command", &command, "success"),
    ];
    let native = [
        json!({"type": "call", "id": 1, "tool": "run", "time": 1e9, "input": {"command": ["ls", 1]}}),
        json!({"type": "call", "id": "r", "tool": "read_file", "input": {"path": "a/b"}}),
        json!({"type": "message", "role": "user", "text": "go on"}),
        json!({"type": "result", "id": 1, "status": "ok", "time": "2026-01-05T10:00:00Z"}),
    ];
    [
        (".claude/projects/p/s.jsonl", lines(&claude)),
        (".codex/sessions/2026/01/05/rollout-1.jsonl", lines(&codex)),
        (".gemini/tmp/p/chats/session-1.jsonl", lines(&gemini)),
        ("calls.jsonl", lines(&native)),
    ]
}

#[test]
fn logs_of_every_harness() {
    let (home, logs) = (Home::new(), logs());
    let read = |name: &str, bytes: &[u8]| {
        let mut calls = home.calls(&[], &[]);
        let _ = fs::remove_file(home.root.join(name));
        calls.opened(&home.open(name));
        home.append(name, bytes);
        finish(&mut calls)
    };
    for (name, sample) in &logs {
        assert!(matches!(read(name, sample.as_bytes())[0], Input::Call(_)), "{name}");
    }
    sandwatch_fuzz::run("logs", &logs.each_ref().map(|(_, sample)| sample), |bytes| {
        for (name, _) in &logs {
            read(name, bytes);
        }
    });
}

#[test]
fn posted_calls_and_hooks() {
    let hook = |event: &str| {
        json!({"hook_event_name": event, "session_id": "s", "cwd": "/a", "tool_use_id": "c",
            "tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_response": {"stdout": "a"}})
        .to_string()
    };
    let [.., (_, native)] = logs();
    let samples = [hook("PreToolUse"), hook("PostToolUse"), hook("BeforeTool"), native];
    let mut calls = Home::new().calls(&[], &[]);
    sandwatch_fuzz::run("posted", &samples, |body| {
        for route in ["/v1/calls", "/v1/hook/claude", "/v1/hook/codex", "/v1/hook/gemini"] {
            let answer = calls.receive(&Posted {
                route,
                content_type: "",
                body,
                now: now(),
                is_gated: false,
            });
            assert!(matches!(answer.map_err(|it| it.status), Ok(_) | Err(400 | 413)));
        }
    });
}

#[test]
fn the_wrappers_of_commands() {
    let claude = "source /s.sh && eval 'a '\"'\"'b' < /dev/null && pwd -P >| /none/claude-1-cwd";
    let calls = Home::new().calls(&[], &[]);
    sandwatch_fuzz::run("wrappers", &[claude.to_owned(), gemini::wrapped("ls")], |bytes| {
        hints(&calls, &["/bin/bash", "-c", &String::from_utf8_lossy(bytes)], &["CLAUDECODE=1"]);
    });
}
