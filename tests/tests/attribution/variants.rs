//! The ways in which people run Codex and Claude Code, beyond one plain session.

use sandwatch_tests::{
    Finished, Records, Scene,
    harness::{Call, Claude, Codex, Conversation, Harness, Model},
    json,
};
use serde_json::Value;

const PROMPT: &str = "Tidy the project";

fn connect(scene: Scene, harnesses: &[&dyn Harness], model: &Model) -> Scene {
    let policy = format!("version = 1\n[egress]\nallow = [\"{}\"]\n", model.addr);
    harnesses.iter().fold(scene, |scene, harness| harness.configure(scene, model)).policy(&policy)
}

fn changes_of(scene: &Scene, run: &Finished, name: &str) -> Records {
    run.events.some(json!({"kind": "file", "path": scene.path(name)})).filter(|e| e["op"] != "read")
}

/// The record of the one call that all these events carry.
#[track_caller]
fn call_of(run: &Finished, events: &Records) -> Value {
    let (id, session) = (&events[0]["call"]["id"], &events[0]["session"]);
    assert!(id.is_string(), "no call on {}", events[0]);
    events.all(json!({"origin": "call", "call": {"id": id}, "session": session}));
    run.events.one(json!({"kind": "call", "call": {"id": id}, "session": session}))
}

#[track_caller]
fn assert_quiet(run: &Finished) {
    run.alerts.above_info().none(json!({}));
    run.events.none(json!({"origin": "unexplained"}));
    run.events.none(json!({"origin": "pending"}));
    run.assert_replays();
}

#[test]
fn each_command_and_patch_of_a_codex_script_is_a_call() {
    let codex = Codex { code_mode: true, sandboxed: true, ..Codex::default() };
    let direct = Codex::default();
    // It runs until the test has seen its event, so its call can't have come from the log.
    let long = "touch begun; until [ -e seen ]; do sleep 0.1; done; touch done";
    let twin = "mktemp twin.XXXXXX";
    let terminal = r#"store("shell", (await tools.exec_command(
        {cmd: "bash --norc", tty: true, yield_time_ms: 250})).session_id);"#;
    let yielding = format!(
        "// @exec: {{\"yield_time_ms\": 1}}\nawait tools.exec_command({});\n\
         await tools.exec_command({{cmd: 'touch resumed'}});",
        direct.shell("", long).input
    );
    let typing = r#"await tools.write_stdin(
        {session_id: load("shell"), chars: "until [ -e resumed ]; do sleep 0.1; done; touch typed; exit\n",
         yield_time_ms: 30000});"#;
    let moving = "*** Update File: old.txt\n*** Move to: sub/new.txt\n@@\n-a\n+b";
    let model = Model::new(vec![Conversation::new(
        PROMPT,
        vec![
            Call::new("call_terminal", "exec", json!(terminal)),
            Call::new("call_long", "exec", json!(yielding)),
            Call::new("call_wait", "wait", json!({"cell_id": "2", "yield_time_ms": 60_000})),
            Codex::script("call_twins", &[direct.shell("", twin), direct.shell("", twin)]),
            codex.asked(Codex::patch("call_patch", moving)),
            Call::new("call_type", "exec", json!(typing)),
        ],
    )]);
    let scene = connect(Scene::new(), &[&codex], &model);
    scene.prepare("git init -q; echo a > old.txt; git add old.txt");

    let mut running = scene.spawn(&codex.argv(PROMPT));
    running.wait_for_event(json!({"kind": "file", "path": scene.path("begun")}));
    scene.write("seen", "");
    let run = running.wait().succeeded();

    assert_quiet(&run);
    for (name, command) in
        [("begun", long), ("done", long), ("resumed", "touch resumed"), ("typed", "bash --norc")]
    {
        let call = call_of(&run, &changes_of(&scene, &run, name));
        assert_eq!(call["input"], json!({"cmd": command}), "{name}");
        assert_eq!(call_of(&run, &run.events.execs_with(name)), call);
        run.events.one(json!({"kind": "result", "call": {"id": call["call"]["id"]}}));
    }
    run.events.one(json!({"kind": "result", "call": {"id": "call_long"}, "status": "ok"}));
    let twins = run.events.some(json!({"argv": ["mktemp", "twin.XXXXXX"]}));
    twins.all(json!({"call": {"tool": "exec_command", "method": "id"}}));
    assert!(twins.len() == 2 && twins[0]["call"] != twins[1]["call"], "{twins:?}");
    for name in ["old.txt", "sub/new.txt"] {
        let call = call_of(&run, &changes_of(&scene, &run, name));
        assert_eq!(call["call"]["tool"], "apply_patch");
    }
    run.events.execs_with("grpc+stdio://").all(json!({"origin": "harness"}));
}

#[test]
fn claude_code_is_followed_in_its_own_sandbox_and_when_resumed() {
    const DELEGATED: &str = "Count the notes";
    const AGAIN: &str = "Now go on";
    let claude = Claude { sandboxed: true, ..Claude::default() };
    let scene = Scene::new();
    let notes = json!({"file_path": scene.path("docs/notes"), "content": "a\n"});
    let edit = json!({"file_path": scene.path("docs/notes"), "old_string": "a", "new_string": "b"});
    let delegate = json!({"description": "Count", "prompt": DELEGATED, "run_in_background": true});
    let first = vec![
        Call::new("call_write", "Write", notes),
        claude.background("call_watch", "until [ -e counted ]; do sleep 0.1; done; touch late"),
        Call::new("call_agent", "Agent", delegate),
        claude
            .shell("call_wait", "until [ -e late ]; do sleep 0.1; done; echo 'it'\\''s' > quoted"),
    ];
    let resumed = vec![
        Call::new("call_read", "Read", json!({"file_path": scene.path("docs/notes")})),
        Call::new("call_edit", "Edit", edit),
        claude.shell("call_again", "touch again"),
    ];
    let model = Model::new(vec![
        Conversation::new(AGAIN, resumed),
        Conversation::new(PROMPT, first),
        Conversation::new(DELEGATED, vec![claude.shell("call_count", "touch counted")]),
    ]);
    let scene = connect(scene, &[&claude], &model);
    scene.prepare("git init -q");

    let run = scene.run(&claude.argv(PROMPT)).succeeded();
    let later = scene.run(&[claude.argv(AGAIN), vec!["--continue".into()]].concat()).succeeded();

    let session = &run.events.one(json!({"kind": "call", "call": {"id": "call_write"}}))["session"];
    for (run, name, id) in [
        (&run, "docs/notes", "call_write"),
        (&run, "late", "call_watch"),
        (&run, "counted", "call_count"),
        (&run, "quoted", "call_wait"),
        (&later, "docs/notes", "call_edit"),
        (&later, "again", "call_again"),
    ] {
        changes_of(&scene, run, name).all(json!({"call": {"id": id}, "session": session}));
    }
    run.events.some(json!({"exe": "/usr/bin/bwrap", "call": {"id": "call_wait"}}));
    run.events.execs_with("counted").all(json!({"call": {"id": "call_count"}}));
    assert_eq!(later.events.some(json!({"kind": "call"})).len(), 3, "old calls were read again");
    assert_quiet(&run);
    assert_quiet(&later);
}

/// Two of each share a HOME, a folder, their calls' ids and the command, which waits for all four.
#[test]
fn sessions_that_run_the_same_command_at_once_stay_apart() {
    const CODEX_PROMPT: &str = "Meet the others";
    let (claude, codex) = (Claude::default(), Codex { code_mode: true, ..Codex::default() });
    let model = Model::new(vec![
        Conversation::new(PROMPT, vec![claude.shell("call_meet", "sh meet.sh")]),
        Conversation::new(
            CODEX_PROMPT,
            vec![
                codex.shell("call_meet", "sh meet.sh"),
                codex.asked(Codex::patch("call_patch", "*** Add File: patched\n+a")),
            ],
        ),
    ]);
    let scene = connect(Scene::new(), &[&claude, &codex], &model);
    scene.write(
        "meet.sh",
        "mkdir -p met; touch met/$CLAUDE_CODE_SESSION_ID$CODEX_SESSION_ID
         until [ $(ls met | wc -l) = 4 ]; do sleep 0.2; done",
    );
    let [claude, codex] =
        [claude.argv(PROMPT), codex.argv(CODEX_PROMPT)].map(|argv| argv.join("' '"));
    let run =
        scene.sh(&format!("'{claude}' & '{claude}' & '{codex}' & '{codex}'; wait")).succeeded();

    let sessions = scene.prepare("ls met");
    assert_eq!(sessions.lines().count(), 4);
    for session in sessions.lines() {
        let name = format!("met/{session}");
        for events in [changes_of(&scene, &run, &name), run.events.execs_with(&name)] {
            let call = call_of(&run, &events);
            assert_eq!(call["session"], session);
            assert!(call["input"].to_string().contains("sh meet.sh"), "{call}");
        }
    }
    for change in changes_of(&scene, &run, "patched").iter() {
        assert_eq!(change["call"]["tool"], "apply_patch", "{change}");
        let by = run.events.some(json!({"kind": "call", "call": {"id": change["call"]["id"]}}));
        let own = json!({"kind": "exec", "ppid": change["pid"], "call": {"tool": "exec_command"}});
        run.events.some(own).all(json!({"session": by[0]["session"]}));
    }
    assert_quiet(&run);
}
