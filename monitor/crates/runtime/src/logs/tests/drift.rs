use serde_json::json;

use sandwatch_core::model::format::{FormatNews, Found};
use sandwatch_linux::files::{Budget, Root};

use super::*;
use crate::logs::harness_version;

const CLAUDE: &str = ".claude/projects/p/s.jsonl";
const CODEX: &str = ".codex/sessions/rollout-1.jsonl";
const GEMINI: &str = ".gemini/tmp/p/chats/session-1.jsonl";

/// The news of these records, when `make` is run in the wrapper of the log's harness.
fn news(log: &str, records: &[Value]) -> Vec<FormatNews> {
    let home = Home::new();
    let mut calls = home.calls(&[], &[]);
    calls.opened(&home.open(log));
    let script = match log {
        CLAUDE => "true && eval 'make' < /dev/null && pwd -P >| /tmp/claude-1-cwd".into(),
        CODEX => "make".into(),
        _ => gemini::wrapped("make"),
    };
    hints(&calls, &["/bin/bash", "-c", &script], &["CODEX_TOOL_CALL_ID=c1"]);
    home.log(log, records);
    let mut out = Vec::new();
    calls.poll(now(), &mut out);
    let news = |input| if let Input::Format(news) = input { Some(news) } else { None };
    out.into_iter().filter_map(news).collect()
}

fn unread(found: Found) -> FormatNews {
    FormatNews::Unread { command: "make".into(), found }
}

fn version(harness: &str) -> FormatNews {
    FormatNews::Version { harness: harness.into(), version: "9.1.0".into() }
}

#[test]
fn a_command_in_a_record_of_a_new_shape_is_news() {
    let input = json!({"command": "make"});
    let claude = json!({"type": "invoked", "sessionId": "s", "version": "9.1.0", "input": input});
    assert_eq!(news(CLAUDE, &[claude]), [version("claude-code"), unread(Found::Record)]);

    let meta = json!({"type": "session_meta", "payload": {"id": "s", "cli_version": "9.1.0"}});
    let codex = json!({"kind": "tool", "arguments": r#"{"cmd":"make"}"#});
    assert_eq!(news(CODEX, &[meta, codex]), [version("codex"), unread(Found::Record)]);

    let no_id =
        json!({"type": "gemini", "toolCalls": [{"name": "run_shell_command", "args": input}]});
    assert_eq!(news(GEMINI, &[no_id]), [unread(Found::Record)]);
    for (name, args) in [("shell", input), ("run_shell_command", json!({"commandLine": "make"}))] {
        let renamed =
            json!({"type": "gemini", "toolCalls": [{"id": "c1", "name": name, "args": args}]});
        assert_eq!(news(GEMINI, &[renamed]), [unread(Found::Call)]);
    }
}

#[test]
fn prose_output_and_repeats_are_no_news() {
    let said = json!({"type": "gemini", "content": "make", "description": "make"});
    let mut echoed = gemini::message("c1", "read_file", &json!({}), "success");
    echoed["toolCalls"][0]["result"] = json!({"command": "make"});
    assert_eq!(news(GEMINI, &[said, echoed]), []);

    let asked =
        gemini::message("c1", "run_shell_command", &json!({"command": "make"}), "scheduled");
    assert_eq!(news(GEMINI, &[asked.clone(), asked]), []);
    assert_eq!(news(CLAUDE, &[json!({"type": "x", "sessionId": "s", "version": "1.0 <b>"})]), []);
}

#[test]
fn a_version_is_found_from_the_install() {
    let home = Home::new();
    let found = |program| {
        harness_version::of_program(
            &home.root.join(program),
            &Root::own(&Budget::default()),
            "@openai/codex",
        )
    };
    home.log("a/package.json", &[json!({"name": "@openai/codex", "version": "9.1.0-linux-x64"})]);
    home.log("b/package.json", &[json!({"name": "other", "version": "1.0.0"})]);
    assert_eq!(found("a/vendor/x86_64/bin/codex").as_deref(), Some("9.1.0"));
    assert_eq!(found("b/bin/codex"), None);
    assert_eq!(found("share/versions/2.1.0").as_deref(), Some("2.1.0"));
}
