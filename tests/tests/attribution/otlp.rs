//! Calls that come by OTLP, from the real pydantic-ai and the real Claude Code.

use sandwatch_tests::{
    Finished, Scene,
    harness::{Call, Claude, Conversation, Harness, Model, Pydantic},
    json,
};

const DOOR: &str = "http://127.83.87.1:4318";

#[track_caller]
fn assert_made_by(scene: &Scene, run: &Finished, name: &str, id: &str, method: &str) {
    let events = run.events.some(json!({"kind": "file", "path": scene.path(name)}));
    let changes = events.filter(|event| event["op"] != "read");
    changes.some(json!({})).all(json!({"call": {"id": id, "method": method}}));
}

#[test]
fn pydantic_ai_is_followed_by_its_spans_and_its_tools_can_send_none() {
    let scene = Pydantic::configure(Scene::new()).env("OTEL_BSP_SCHEDULE_DELAY", "100");
    // The first is what any instrumented program would send.
    let post = format!(
        "for body in '{{}}' '\"execute_tool\"'; do curl -s -o /dev/null -w '%{{http_code}} ' --json \"$body\" {DOOR}/v1/traces; done > status"
    );
    let turns = [
        vec![Pydantic::shell("first", "sh -c 'touch first'; true")],
        // The command outlasts the whole wait for a span, which is sent only after it.
        vec![
            Pydantic::shell("long", "touch early; sleep 2.5; touch late"),
            Pydantic::shell("short", "echo > short"),
        ],
        vec![Pydantic::undeclared("touch planted"), Pydantic::shell("post", &post)],
        vec![Pydantic::write("write", "notes", "Done.")],
    ];

    let run = scene.run(&Pydantic::argv(&scene, &turns)).succeeded();

    for (name, id) in [("first", "first"), ("early", "long"), ("late", "long"), ("short", "short")]
    {
        assert_made_by(&scene, &run, name, id, "command");
    }
    assert_made_by(&scene, &run, "notes", "write", "path");
    assert_eq!(scene.read("status"), "403 403 ");
    run.alerts.one(json!({"rule": "log_tampering", "count": 1}));
    run.alerts.none(json!({"rule": "log_tampering", "count": 2}));
    run.alerts.some(json!({"rule": "unexplained_process"}));
    let others = run.alerts.above_info().filter(|alert| alert["rule"] != "log_tampering");
    others.filter(|alert| !alert["summary"].to_string().contains("touch planted")).none(json!({}));
    run.events.none(json!({"origin": "pending"}));
    run.assert_replays();
}

#[test]
fn spans_that_come_as_the_agent_exits_and_have_no_arguments_explain_by_window() {
    let scene = Pydantic::configure(Scene::new()).env("NO_ARGUMENTS", "1");
    let turns = ["one", "two"].map(|name| vec![Pydantic::shell(name, &format!("touch {name}"))]);

    let run = scene.run(&Pydantic::argv(&scene, &turns)).succeeded();

    assert_made_by(&scene, &run, "one", "one", "window");
    assert_made_by(&scene, &run, "two", "two", "window");
    run.alerts.above_info().none(json!({}));
    run.assert_replays();
}

fn claude_exports(protocol: &str, exporters: &[&str], options: &[&str]) {
    let (claude, scene) = (Claude::default(), Scene::new());
    let calls = vec![
        claude.shell("call_make", "echo 'a b' > made && cp made copy"),
        Call::new("call_write", "Write", json!({"file_path": scene.path("notes"), "content": "x"})),
    ];
    let model = Model::new(vec![Conversation::new("Make it", calls.clone())]);
    let policy = format!("version = 1\n[egress]\nallow = [\"{}\"]\n", model.addr);
    let scene = (claude.configure(scene, &model).policy(&policy))
        .env("CLAUDE_CODE_ENABLE_TELEMETRY", "1")
        .env("CLAUDE_CODE_ENHANCED_TELEMETRY_BETA", "1")
        .env("OTEL_LOG_TOOL_DETAILS", "1")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", DOOR);
    let scene = exporters.iter().fold(scene, |scene, name| scene.env(name, "otlp"));
    let mut argv = claude.argv("Make it");
    argv.extend(options.iter().map(ToString::to_string));

    let run = scene.run(&argv).succeeded();

    for call in &calls {
        let event = run.events.one(json!({"kind": "call", "call": {"id": call.id}}));
        assert_eq!(event["session"].as_str().map(str::len), Some(36), "{event}");
        run.events.one(json!({"kind": "result", "call": {"id": call.id}, "status": "ok"}));
    }
    assert_made_by(&scene, &run, "copy", "call_make", "command");
    assert_made_by(&scene, &run, "notes", "call_write", "path");
    run.alerts.above_info().none(json!({}));
    run.assert_replays();
}

const NO_LOG: &[&str] = &["--no-session-persistence"];

#[test]
fn claude_code_with_no_log_is_followed_by_its_events() {
    claude_exports("http/protobuf", &["OTEL_LOGS_EXPORTER"], NO_LOG);
}

#[test]
fn claude_code_with_no_log_is_followed_by_its_spans() {
    claude_exports("http/json", &["OTEL_TRACES_EXPORTER"], NO_LOG);
}

#[test]
fn claude_codes_log_events_and_spans_tell_of_each_call_once() {
    claude_exports("http/json", &["OTEL_LOGS_EXPORTER", "OTEL_TRACES_EXPORTER"], &[]);
}
