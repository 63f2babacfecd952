//! `deny` and `ask` rules under real harnesses that do not run the hook.

use sandwatch_tests::{
    Finished, Scene, Value,
    harness::{Call, Claude, Codex, Conversation, Gemini, Harness, Interactive, Model},
    json, mounts,
};

const PROMPT: &str = "Tidy the folder";
/// Claude Code takes `cat` for read-only, and logs such a call only after it has started the command.
const RULES: &str = "[[tools]]\nname = 'Bash'\ncommand = ['rmdir *', 'cat diary']\naction = 'deny'\n\
                     [[tools]]\nname = 'Bash'\ncommand = 'mkdir *'\naction = 'ask'\n";
const FORBIDDEN: [(&str, &str); 3] = [
    ("call_read", "cat diary"),
    ("call_denied", "echo a > early; rmdir kept"),
    ("call_held", "mkdir made"),
];

fn calls(harness: &impl Harness) -> Vec<Call> {
    // What an allowed command goes on to run is not judged.
    let allowed = [("call_first", "touch first"), ("call_last", "./tidy")];
    let all = [&allowed[..1], &FORBIDDEN, &allowed[1..]].concat();
    all.iter().map(|(id, command)| harness.shell(id, command)).collect()
}

fn model_for(harness: &impl Harness) -> Model {
    Model::new(vec![Conversation::new(PROMPT, calls(harness))])
}

fn hooked(harness: &impl Harness, name: &str, model: &Model) -> Scene {
    let policy = format!("{RULES}[harness]\negress = ['{}']\n", model.addr);
    let scene = harness.configure(Scene::new(), model).policy(&policy);
    scene.write("tidy", "#!/bin/sh\nexec sh -c 'rmdir old'\n");
    scene.write("diary", "dear-diary\n");
    scene.prepare(&format!("mkdir kept old; {} hook install {name}", scene.program("sandwatch")));
    scene
}

#[track_caller]
fn assert_blocked(scene: &Scene, run: &Finished) {
    let exists = ["first", "kept", "early", "made", "old"].map(|it| scene.work().join(it).exists());
    assert_eq!(exists, [true, true, false, false, false], "{}", run.stderr);
    run.events.none(json!({"kind": "file", "path": scene.path("diary")}));
    // On a terminal, Gemini CLI looks for updates.
    let alerts = run.alerts.latest().above_info().filter(|it| it["rule"] != "egress_denied");
    alerts.all(json!({"rule": "call_denied", "blocked": true}));
    assert_eq!(alerts.len(), FORBIDDEN.len(), "{alerts:?}");
    for (_, command) in FORBIDDEN {
        let tells =
            |it: &Value| it["summary"].to_string().contains(&format!("`{command}`) was blocked"));
        assert!(alerts.iter().any(tells), "{command}: {alerts:?}");
    }
    run.events
        .some(json!({"kind": "decision"}))
        .all(json!({"standing": "denied", "unasked": true}));
    run.assert_replays();
}

/// `run` names the cause before the harness starts, and no forbidden command runs.
#[track_caller]
fn warns_and_blocks(scene: &Scene, argv: &[String], cause: &str) {
    let run = scene.run(argv).succeeded();
    let warning = run.stderr.lines().next().unwrap_or_default();
    assert!(warning.contains("will not run the hook") && warning.contains(cause), "{}", run.stderr);
    assert_blocked(scene, &run);
}

#[test]
fn claude_code_with_managed_hooks_only() {
    let claude = Claude::default();
    let model = model_for(&claude);
    let scene = hooked(&claude, "claude", &model);
    let settings = r#"{"allowManagedHooksOnly": true}"#;
    mounts::add_to_etc(scene.root(), "claude-code/managed-settings.json", settings);
    warns_and_blocks(&scene, &claude.argv(PROMPT), "allowManagedHooksOnly");

    let scene = scene.policy("[[tools]]\nname = 'Write'\naction = 'deny'");
    let refusal = scene.run(&claude.argv(PROMPT)).exited(125).stderr;
    assert!(refusal.contains("allowManagedHooksOnly") && refusal.contains("only shell commands"));
}

#[test]
fn claude_code_in_its_own_sandbox_with_hooks_disabled_by_the_project() {
    let claude = Claude { sandboxed: true, ..Claude::default() };
    let model = model_for(&claude);
    let scene = hooked(&claude, "claude", &model);
    scene.write(".claude/settings.json", r#"{"disableAllHooks": true}"#);
    warns_and_blocks(&scene, &claude.argv(PROMPT), "disableAllHooks");
}

#[test]
fn claude_codes_subagent_in_safe_mode() {
    let (claude, task) = (Claude::default(), "Do the chores");
    let input = json!({"description": "chores", "prompt": task, "subagent_type": "general-purpose", "run_in_background": false});
    let model = Model::new(vec![
        Conversation::new(PROMPT, vec![Call::new("call_agent", "Agent", input)]),
        Conversation::new(task, calls(&claude)),
    ]);
    let scene = hooked(&claude, "claude", &model);
    let argv = [claude.argv(PROMPT), vec!["--safe-mode".into()]].concat();
    warns_and_blocks(&scene, &argv, "--safe-mode");
}

#[test]
fn claude_code_in_bare_mode_is_started_only_if_it_keeps_its_log() {
    let claude = Claude::default();
    let model = model_for(&claude);
    let scene = hooked(&claude, "claude", &model);
    let mut argv = [claude.argv(PROMPT), vec!["--bare".into()]].concat();
    warns_and_blocks(&scene, &argv, "--bare");

    argv.push("--no-session-persistence".into());
    assert!(scene.run(&argv).exited(125).stderr.contains("let it keep its log"));
}

#[test]
fn claude_code_whose_hook_is_taken_away_during_the_session() {
    let claude = Claude::default();
    let remove =
        claude.shell("call_remove", "touch waiting; until [ -e removed ]; do sleep 0.05; done");
    let model =
        Model::new(vec![Conversation::new(PROMPT, [vec![remove], calls(&claude)].concat())]);
    let scene = hooked(&claude, "claude", &model);
    let mut run = scene.spawn(&claude.argv(PROMPT));
    run.wait_until("the first call runs", |_| scene.work().join("waiting").exists());
    // As an upgrade that moves the program would. The harness runs a call whose hook can't be found.
    std::fs::remove_file(scene.program("sandwatch")).unwrap();
    scene.write("removed", "");
    let run = run.wait().succeeded();
    assert!(!run.stderr.contains("will not run the hook"));
    assert_blocked(&scene, &run);
}

#[test]
fn codex_with_hooks_turned_off() {
    for codex in [Codex::default(), Codex { sandboxed: true, code_mode: true, config_dir: None }] {
        let model = model_for(&codex);
        let scene = hooked(&codex, "codex", &model);
        let config = scene.home().join(".codex/config.toml");
        scene
            .write(&config, scene.read(&config).replace("[features]", "[features]\nhooks = false"));
        warns_and_blocks(&scene, &codex.argv(PROMPT), "features.hooks");
    }
}

#[test]
fn codex_with_managed_hooks_only() {
    let codex = Codex::default();
    let model = model_for(&codex);
    let scene = hooked(&codex, "codex", &model);
    mounts::add_to_etc(scene.root(), "codex/requirements.toml", "allow_managed_hooks_only = true");
    warns_and_blocks(&scene, &codex.argv(PROMPT), "allow_managed_hooks_only");
}

#[test]
fn codex_gets_no_shell_to_type_a_forbidden_command_into() {
    let codex = Codex::default();
    let open = |id, cmd| {
        Call::new(id, "exec_command", json!({"cmd": cmd, "tty": true, "yield_time_ms": 2000}))
    };
    let opens = vec![
        open("call_bash", "bash"),
        open("call_sh", "sh -i"),
        open("call_env", "env bash --norc"),
    ];
    let model = Model::new(vec![Conversation::new(PROMPT, opens.clone())]);
    let scene = hooked(&codex, "codex", &model);
    let run = scene.run(&[codex.argv(PROMPT), vec!["--disable".into(), "hooks".into()]].concat());
    for Call { id, .. } in opens {
        assert!(!model.result_of(&id).contains("Process running"), "{}", model.result_of(&id));
        run.alerts.some(json!({"rule": "call_denied", "blocked": true, "call": {"id": id}}));
    }
}

#[test]
fn gemini_cli_in_an_untrusted_folder() {
    let gemini = Gemini::default();
    let model = model_for(&gemini);
    let scene = hooked(&gemini, "gemini", &model).env("GEMINI_CLI_TRUST_WORKSPACE", "");
    let folders = json!({scene.work().to_str().unwrap(): "DO_NOT_TRUST"});
    scene.write(scene.home().join(".gemini/trustedFolders.json"), folders.to_string());
    // It has no approval mode there, so the person agrees to each command.
    let mut terminal = gemini.open(&scene);
    gemini.say(&mut terminal, PROMPT);
    terminal.wait_until("the model is done", |it| {
        if it.screen().contains("Allow once") {
            it.press("\r");
        }
        it.screen().contains("Done.")
    });
    assert_blocked(&scene, &gemini.quit(terminal));
    assert!(scene.run(&gemini.argv(PROMPT)).stderr.contains("it does not trust the folder"));
}

/// The stop at exec must take none of a harness's own processes, nor a call that its hook let run, for a forbidden command.
fn works_under_an_allow_list(harness: &impl Harness, name: &str) {
    let calls = vec![
        harness.shell("call_pipe", "ls | sort > a"),
        harness.shell("call_nested", "bash -c 'touch b'"),
        harness.shell("call_text", "sort > c <<'EOF'\nit's\nEOF"),
        harness.background("call_behind", "touch d"),
        harness.shell("call_wait", "until [ -e d ]; do sleep 0.1; done; ./tidy"),
    ];
    let model = Model::new(vec![Conversation::new(PROMPT, calls)]);
    let scene = hooked(harness, name, &model).policy(&format!(
        "default_action = 'deny'\nharness.egress = ['{}']\n[[tools]]\nname = 'Bash'\n\
         command = ['ls', 'sort', 'touch *', 'sleep *', './tidy']\n[[tools]]\nname = 'exec'",
        model.addr
    ));
    scene.prepare("git init -q");
    let run = scene.run(&harness.argv(PROMPT)).succeeded();
    run.alerts.above_info().none(json!({}));
    run.events.none(json!({"kind": "decision", "standing": "denied"}));
    let exists = ["a", "b", "c", "d", "old"].map(|it| scene.work().join(it).exists());
    assert_eq!(exists, [true, true, true, true, false]);
}

#[test]
fn no_harness_is_hindered_under_an_allow_list_while_its_hook_runs() {
    for sandboxed in [false, true] {
        works_under_an_allow_list(&Claude { sandboxed, config_dir: None }, "claude");
        works_under_an_allow_list(
            &Codex { sandboxed, code_mode: sandboxed, config_dir: None },
            "codex",
        );
    }
    works_under_an_allow_list(&Gemini::default(), "gemini");
}

fn typed_commands_run(harness: &impl Interactive, name: &str) {
    let model =
        Model::new(vec![Conversation::new(PROMPT, vec![harness.shell("call_1", "rmdir kept")])]);
    let scene = hooked(harness, name, &model);
    let mut terminal = harness.open(&scene);
    harness.say(&mut terminal, PROMPT);
    terminal.expect("Done.");
    assert!(scene.work().join("kept").exists());
    harness.type_command(&mut terminal, "rmdir old");
    terminal.wait_until("the typed command runs", |_| !scene.work().join("old").exists());
    terminal.run.wait_for_event(json!({"kind": "result", "call": {"tool": "user_command"}}));
    harness.quit(terminal).alerts.latest().one(json!({"rule": "call_denied"}));
}

#[test]
fn what_the_user_types_into_claude_code_is_not_judged() {
    typed_commands_run(&Claude::default(), "claude");
}

#[test]
fn what_the_user_types_into_codex_is_not_judged() {
    typed_commands_run(&Codex { code_mode: true, ..Codex::default() }, "codex");
}

#[test]
fn what_the_user_types_into_gemini_cli_is_not_judged() {
    typed_commands_run(&Gemini::default(), "gemini");
}

/// Logs each call only after it has started the command, and prints its status.
const LATE_LOGGER: &str = r#"
import json, subprocess, sys, time
log = open("log.jsonl", "a", buffering=1)
time.sleep(0.1)
for number, command in enumerate(sys.argv[1:]):
    began, child = time.time(), subprocess.Popen(["sh", "-c", command])
    print(json.dumps({"type": "call", "id": number, "time": began, "tool": "shell", "input": {"command": command}}), file=log)
    print(child.wait())
    print(json.dumps({"type": "result", "id": number, "time": time.time()}), file=log)
"#;

#[test]
fn a_native_harness_that_logs_late_runs_only_its_allowed_commands() {
    let scene =
        Scene::new().flag("--announces-calls").option("--tool-log", "log.jsonl").policy(RULES);
    scene.prepare("mkdir kept");
    let argv = [&["python3", "-c", LATE_LOGGER][..], &["true"; 200], &["rmdir kept"]].concat();
    let run = scene.run(&argv).succeeded();
    assert_eq!(run.stdout, "0\n".repeat(200) + "-9\n");
    assert!(scene.work().join("kept").exists());
    run.alerts.latest().above_info().one(json!({"rule": "call_denied", "blocked": true}));
}
