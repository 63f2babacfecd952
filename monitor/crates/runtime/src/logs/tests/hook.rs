use serde_json::{Value, json};

use sandwatch_core::model::{Command, Intent, Via};
use sandwatch_harness::Posted;

use super::{Calls, Home, Input, call, now, outline, result};

fn post(calls: &mut Calls, harness: &str, news: &Value) -> Result<Vec<Input>, u16> {
    let (route, body) = (format!("/v1/hook/{harness}"), news.to_string());
    let posted = Posted {
        route: &route,
        content_type: "",
        body: body.as_bytes(),
        now: now(),
        is_gated: false,
    };
    let received = calls.receive(&posted).map_err(|refusal| refusal.status)?;
    assert!(received.form.answer(&[], None).is_empty());
    Ok(received.inputs.into_iter().filter(|it| !matches!(it, Input::Conversation(_))).collect())
}

fn news(event: &str, tool: &str, input: &Value) -> Value {
    json!({
        "hook_event_name": event, "session_id": "s1", "cwd": "/project", "tool_use_id": "c1",
        "tool_name": tool, "tool_input": input,
    })
}

#[test]
fn claude_codes_hooks_give_a_call_and_how_it_ended() {
    let mut calls = Home::new().calls(&[], &[]);
    let input = json!({"file_path": "notes.md"});
    let asked = post(&mut calls, "", &news("PreToolUse", "Write", &input)).unwrap();
    let asked = call(&asked[0]);
    assert_eq!((asked.id.as_str(), asked.session.as_str(), asked.via), ("c1", "s1", Via::Hook));
    assert_eq!(
        asked.intent,
        Intent::Write { paths: vec!["/project/notes.md".into()], spawns: false }
    );

    let mut moved = news("PostToolUse", "Bash", &input);
    moved["tool_response"] = json!({"backgroundTaskId": "b1"});
    assert!(result(&post(&mut calls, "claude", &moved).unwrap()[0]).background);
    let failed = post(&mut calls, "claude", &news("PostToolUseFailure", "Bash", &input));
    assert_eq!(outline(&failed.unwrap()), ["c1 Error"]);
}

#[test]
fn codexs_tools_get_their_logged_names_and_its_log_ends_them_if_there_is_one() {
    let home = Home::new();
    let mut calls = home.calls(&[], &[]);
    let mut shell = news("PreToolUse", "Bash", &json!({"command": "make"}));
    shell["turn_id"] = "t1".into();
    let asked = post(&mut calls, "", &shell).unwrap();
    assert_eq!(call(&asked[0]).tool, "exec_command");
    assert_eq!(call(&asked[0]).intent, Intent::Run(Command::Shell("make".into())));

    let patch = json!({"command": "*** Begin Patch\n*** Add File: a\n+x\n*** End Patch\n"});
    let asked = post(&mut calls, "codex", &news("PreToolUse", "apply_patch", &patch)).unwrap();
    assert_eq!(
        call(&asked[0]).intent,
        Intent::Write { paths: vec!["/project/a".into()], spawns: true }
    );

    let ended = news("PostToolUse", "apply_patch", &patch);
    assert_eq!(outline(&post(&mut calls, "codex", &ended).unwrap()), ["c1 Ok"]);
    let log = ".codex/sessions/rollout-1.jsonl";
    home.log(log, &[json!({"type": "session_meta", "payload": {"id": "s1"}})]);
    calls.opened(&home.open(log));
    assert!(post(&mut calls, "codex", &ended).unwrap().is_empty());
}

#[test]
fn gemini_clis_made_up_id_finds_the_call_again_only_where_no_log_will_end_it() {
    let home = Home::new();
    let mut calls = home.calls(&[], &[]);
    let tell = |calls: &mut Calls, event| {
        post(calls, "", &news(event, "run_shell_command", &json!({"command": "make"}))).unwrap()
    };
    let id = call(&tell(&mut calls, "BeforeTool")[0]).id.clone();
    assert!(id.as_str().starts_with('~'));
    assert_eq!(result(&tell(&mut calls, "AfterTool")[0]).id, id);

    let log = ".gemini/tmp/project/chats/session-1.jsonl";
    home.log(log, &[json!({"sessionId": "s1", "projectHash": "h"})]);
    calls.opened(&home.open(log));
    let [first, second] = [(); 2].map(|()| outline(&tell(&mut calls, "BeforeTool")));
    assert_ne!(first, second);
    assert!(tell(&mut calls, "AfterTool").is_empty());
}

#[test]
fn bad_news_is_refused_and_other_events_are_ignored() {
    let mut calls = Home::new().calls(&[], &[]);
    let good = news("PreToolUse", "Bash", &json!({}));
    assert_eq!(post(&mut calls, "other", &good).unwrap_err(), 404);
    assert_eq!(post(&mut calls, "claude", &json!([])).unwrap_err(), 400);
    for field in ["hook_event_name", "session_id", "tool_use_id", "tool_name"] {
        let mut bad = good.clone();
        bad[field] = Value::Null;
        assert_eq!(post(&mut calls, "claude", &bad).unwrap_err(), 400, "{field}");
    }
    assert!(post(&mut calls, "claude", &news("Stop", "", &json!({}))).unwrap().is_empty());
}
