//! Gemini CLI: under the daemon with what its settings start, and with a log that has changed.

use sandwatch_tests::{
    Daemon, Scene,
    harness::{Call, Conversation, Gemini, Harness, Model},
    json,
};

const PROMPT: &str = "Take a note";
/// An MCP server with one tool.
const SERVER: &str = r"
const fs = require('fs');
fs.writeFileSync('server-started', '');
require('readline').createInterface({input: process.stdin}).on('line', (line) => {
    const {id, method, params} = JSON.parse(line);
    if (id === undefined) return;
    const result = {
        'initialize': {protocolVersion: params?.protocolVersion, capabilities: {tools: {}},
                       serverInfo: {name: 'desk', version: '1'}},
        'tools/list': {tools: [{name: 'stamp', inputSchema: {type: 'object'}}]},
        'tools/call': {content: [{type: 'text', text: 'stamped'}]},
    }[method] ?? {};
    console.log(JSON.stringify({jsonrpc: '2.0', id, result}));
});
";
const HOOK: &str =
    r#"/bin/touch hooked; if grep -q forbidden; then echo '{"decision":"deny","reason":"no"}'; fi"#;

#[test]
fn the_daemon_finds_it_with_its_hooks_and_servers() {
    let settings = json!({
        "hooks": {"BeforeTool": [{"matcher": ".*", "hooks": [{"type": "command", "command": HOOK}]}]},
        "mcpServers": {"desk": {"command": "node", "args": ["server.js"]}},
    });
    let gemini = Gemini { config_dir: Some("moved"), settings };
    let calls = vec![
        gemini.shell("c_note", "echo hi > note"),
        gemini.shell("c_quoted", r#"bash -c "echo \"it's\" > quoted""#),
        gemini.shell("c_denied", "touch forbidden"),
        Call::new("c_stamp", "mcp_desk_stamp", json!({})),
    ];
    let model = Model::new(vec![Conversation::new(PROMPT, calls.clone())]);
    let scene = gemini.configure(Scene::new(), &model);
    scene.write("server.js", SERVER);
    let daemon = Daemon::start(&scene, "[[sandboxes]]\ncgroup = '{parent}/*'\n");

    let mut agent = daemon.spawn("agent", &gemini.argv(PROMPT));
    agent.succeeded();
    daemon.wait_for_exit(&agent);

    let written = |name| daemon.wait_for_event(json!({"op": "write", "path": scene.path(name)}));
    assert_eq!(written("note")["call"]["id"], gemini.logged_id(&calls[0]));
    assert_eq!(written("quoted")["call"]["id"], gemini.logged_id(&calls[1]));
    assert_eq!(written("hooked")["origin"], "hook");
    assert_eq!(written("server-started")["origin"], "server");
    assert!(model.result_of("c_stamp").contains("stamped"));
    for (call, status) in calls.iter().zip(["ok", "ok", "denied", "ok"]) {
        let call = json!({"id": gemini.logged_id(call), "tool": call.tool});
        daemon.wait_for_event(json!({"kind": "result", "call": call, "status": status}));
        daemon.events().one(json!({"kind": "call", "call": call}));
    }
    daemon.events().none(json!({"origin": "unexplained"}));
    daemon.alerts().above_info().none(json!({}));
}

/// Stands in for a later version: the real one, with one field of its log renamed from the second call on.
const RENAME: &str = r#"
const fs = require('fs'), append = fs.appendFileSync;
fs.appendFileSync = (path, line, ...rest) =>
    append(path, /c_new/.test(line) ? line.replace('"toolCalls"', '"invocations"') : line, ...rest);
require('module').syncBuiltinESMExports();
"#;

#[test]
fn a_log_that_drifts_after_a_call_raises_one_alert_with_the_version() {
    let gemini = Gemini::default();
    let calls = vec![
        gemini.shell("c_old", "touch one"),
        gemini.shell("c_new1", "touch two"),
        gemini.shell("c_new2", "touch three"),
    ];
    let model = Model::new(vec![Conversation::new(PROMPT, calls.clone())]);
    let scene = gemini.configure(Scene::new(), &model);
    let preload = format!("--require {}", scene.write("rename.js", RENAME).display());
    let scene = scene.env("NODE_OPTIONS", preload).env("GEMINI_CLI_NO_RELAUNCH", "true");

    let run = scene.run(&gemini.argv(PROMPT)).succeeded();

    run.events.execs_with("one").all(json!({"call": {"id": gemini.logged_id(&calls[0])}}));
    run.events.execs_with("three").all(json!({"origin": "unexplained"}));
    let alert = run.alerts.latest().above_info().one(json!({}));
    assert_eq!((&alert["rule"], &alert["count"]), (&json!("no_call_source"), &json!(4)), "{alert}");
    assert!(alert["summary"].to_string().contains("gemini-cli 0.72.0"), "{alert}");
    run.assert_replays();
}
