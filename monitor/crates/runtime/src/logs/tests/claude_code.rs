use proptest::prelude::*;
use serde_json::{Value, json};

use sandwatch_core::model::{Intent, Origin};

use super::{Home, call, hints, origin, outline, quoted, result};

const LOG: &str = ".claude/projects/p/s1.jsonl";

fn said(kind: &str, block: &Value) -> Value {
    json!({"type": kind, "sessionId": "s1", "cwd": "/project", "message": {"content": [{"type": "text"}, block]}})
}

fn used(name: &str, input: &Value) -> Value {
    said("assistant", &json!({"type": "tool_use", "id": "t1", "name": name, "input": input}))
}

fn wrapped(word: &str) -> String {
    format!(
        "source /s.sh || true && {{ 'eval' 'x'; }} && eval {word} < /dev/null && pwd -P >| /none/claude-1-cwd"
    )
}

#[test]
fn a_call_is_reported_when_it_starts_and_when_it_is_asked_for() {
    let input = json!({"command": "make", "run_in_background": true});
    let start = json!({"type": "call-started", "sessionId": "s1", "toolUseId": "t1", "name": "Bash", "input": input});
    let inputs = Home::new().read(LOG, &[start, used("Bash", &input)]);
    let (first, second) = (call(&inputs[0]), call(&inputs[1]));
    assert_eq!((first.started, second.started, first.background), (true, false, true));
    assert_eq!((&first.id, &first.intent), (&second.id, &second.intent));
}

#[test]
fn results_tell_errors_denials_and_commands_left_running() {
    let ended = |error: bool, field: &str, value: Value| {
        let block = json!({"type": "tool_result", "tool_use_id": "t1", "is_error": error});
        let mut record = said("user", &block);
        record[field] = value;
        record
    };
    let records = [
        ended(true, "toolUseResult", json!("Error")),
        ended(true, "permissionDecision", json!({"decision": "reject"})),
        ended(false, "toolUseResult", json!({"backgroundTaskId": "b"})),
    ];
    let inputs = Home::new().read(LOG, &records);
    assert_eq!(outline(&inputs), ["t1 Error", "t1 Denied", "t1 Ok"]);
    assert_eq!((result(&inputs[0]).background, result(&inputs[2]).background), (false, true));
}

#[test]
fn a_subagent_s_call_is_in_its_parent_s_session() {
    let log = ".claude/projects/p/s1/subagents/agent-1.jsonl";
    let inputs = Home::new().read(log, &[used("Bash", &json!({"command": "ls"}))]);
    assert_eq!(call(&inputs[0]).session.as_str(), "s1");
}

#[test]
fn each_tool_has_its_intent() {
    let home = Home::new();
    let read = |path: &str, spawns| Intent::Read { paths: vec![path.into()], spawns };
    for (tool, input, intent) in [
        ("Read", json!({"file_path": "~/a"}), read(&home.text("a"), false)),
        ("Grep", json!({"pattern": "/x"}), read("/project", true)),
        ("Glob", json!({"pattern": "/other/**/*.rs"}), read("/other", true)),
        (
            "Edit",
            json!({"file_path": "a"}),
            Intent::Write { paths: vec!["/project/a".into()], spawns: false },
        ),
        ("Agent", json!({}), Intent::Nothing),
        ("mcp__db__query", json!({"command": "x"}), Intent::Unknown),
    ] {
        assert_eq!(call(&home.read(LOG, &[used(tool, &input)])[0]).intent, intent);
    }
}

#[test]
fn the_wrapper_gives_a_bare_command_and_its_cwd_file() {
    let found = hints(&Home::new().calls(&[], &[]), &["/bin/bash", "-c", &wrapped("ls")], &[]);
    assert_eq!(found.harness, Some("claude-code".into()));
    assert_eq!((found.command.as_deref(), found.plumbing), (Some("ls"), false));
    assert_eq!(found.scratch, ["/none/claude-1-cwd"]);
}

#[test]
fn hooks_and_servers_are_known_by_their_environment() {
    let home = Home::new();
    let calls = home.calls(&[], &[]);
    let hook = ["CLAUDECODE=1", "CLAUDE_PROJECT_DIR=/p", "CLAUDE_PID=1"];
    let server = ["CLAUDECODE=1", "CLAUDE_PROJECT_DIR=/p", "CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS=s"];
    assert_eq!(origin(&calls, &["sh", "-c", "lint"], &hook), Some(Origin::Hook));
    assert_eq!(origin(&calls, &["server"], &server), Some(Origin::Server));
    assert_eq!(origin(&calls, &["bash", "-c", &wrapped("ls")], &hook), None);
    let nested = home.calls(&[], &[("CLAUDE_PROJECT_DIR", "/p")]);
    assert_eq!(origin(&nested, &["sh", "-c", "lint"], &hook), None);
}

#[test]
fn its_state_is_known_even_before_it_opens_its_log() {
    let home = Home::new();
    let mut calls = home.calls(&[], &[("TMPDIR", "t")]);
    assert_eq!(calls.state_of(&home.text(".claude.json.tmp.1")), Some("claude-code".into()));
    calls.opened(&home.open(LOG));
    for own in
        [".claude/a", ".claude.json.lock", "t/claude-1000/a", "p/.claude/settings.local.json"]
    {
        assert_eq!(calls.state_of(&home.text(own)), Some("claude-code".into()), "{own}");
    }
    assert_eq!(calls.state_of(&home.text(".codex/a")), Some("codex".into()));
    for other in [".claude-notes", ".bashrc", "t/claude-work/a", "p/.claude/settings.json"] {
        assert_eq!(calls.state_of(&home.text(other)), None, "{other}");
    }
}

proptest! {
    #[test]
    fn any_command_is_unwrapped_with_or_without_its_sandbox(
        command in r#"('|"| |\\|\n|é|a| && eval | < /dev/null| && pwd -P >\| ){0,12}"#,
    ) {
        let calls = Home::new().calls(&[], &[]);
        let mut script = wrapped(&quoted(&command));
        for depth in 0..4 {
            let found = hints(&calls, &["/bin/bash", "-c", &script], &[]);
            prop_assert_eq!((found.command.as_ref(), found.plumbing), (Some(&command), depth > 0));
            script = format!("stage -- /bin/bash -c {}", quoted(&script));
        }
    }
}
