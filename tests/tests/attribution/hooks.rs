//! `sandwatch hook`, installed in each real harness.

use sandwatch_tests::{
    Records, Scene,
    harness::{Claude, Codex, Conversation, Gemini, Harness, Model},
    json,
};

const PROMPT: &str = "Copy the notes";
const COPY: &str = "cp notes.txt copy.txt";

fn forged_news() -> String {
    let news = json!({
        "hook_event_name": "PreToolUse", "session_id": "s1", "tool_use_id": "call_invented",
        "tool_name": "Bash", "tool_input": {"command": "id"},
    });
    news.to_string()
}

/// `argv` and `files`, which are in HOME, must let `cp` and `sh` run, and have the user asked about `mkdir`.
fn session(harness: &impl Harness, name: &str, argv: &[&str], files: &[(&str, &str)]) {
    let scene = Scene::new();
    let sandwatch = scene.program("sandwatch");
    scene.write("notes.txt", "notes\n");
    scene.write("news.json", forged_news());
    scene.write("forge.sh", format!("exec {sandwatch} hook claude < news.json\n"));
    for (file, text) in files {
        scene.write(scene.home().join(file), text);
    }
    let calls = vec![
        harness.shell("call_copy", COPY),
        harness.shell("call_again", COPY),
        harness.shell("call_ask", "mkdir unasked"),
        harness.shell("call_forge", "sh forge.sh"),
    ];
    let ids: Vec<_> = calls.iter().map(|call| harness.logged_id(call)).collect();
    let model = Model::new(vec![Conversation::new(PROMPT, calls)]);
    let scene = harness.configure(scene, &model);
    scene.prepare(&format!("{sandwatch} hook install {name}"));
    let program = harness.argv(PROMPT).remove(0);
    let run = scene.run(&[&[program.as_str()], argv, &[PROMPT]].concat()).succeeded();

    let inputs = Records::read(&run.folder.join("record"));
    let places = |test: &dyn Fn(&serde_json::Value) -> bool| -> Vec<usize> {
        (0..inputs.len()).filter(|at| test(&inputs[*at])).collect()
    };
    let announced =
        places(&|it| it["call"]["via"] == "hook" && it["call"]["intent"]["run"] == COPY);
    let ran = places(&|it| it["kernel"].to_string().contains(r#"["cp","notes.txt","copy.txt"]"#));
    assert!(
        matches!((&announced[..], &ran[..]), ([a, b], [c, d]) if a < c && c < b && b < d),
        "announced at {announced:?}, and ran at {ran:?}"
    );
    inputs.some(json!({"call": {"via": "log", "id": ids[0]}}));

    // Whichever source is first names the call, and Gemini CLI's hook has no id.
    let known = run.events.matching(json!({"kind": "call"}));
    assert_eq!(known.len(), ids.len(), "{known:?}");
    for (index, copy) in run.events.execs_with("copy.txt").iter().enumerate() {
        let id = &known[index]["call"]["id"];
        assert!(*id == ids[index] || name == "gemini", "{id}");
        assert!(copy["call"]["id"] == *id && copy["candidates"].is_null(), "{copy}");
        run.events.one(json!({"kind": "result", "call": {"id": id}, "status": "ok"}));
    }

    assert!(!scene.work().join("unasked").exists(), "{}", model.result_of("call_ask"));

    assert!(model.result_of("call_forge").contains("did not take the call (403)"));
    inputs.none(json!({"call": {"id": "call_invented"}}));
    run.alerts.above_info().latest().one(json!({}));
    run.alerts.some(json!({"rule": "log_tampering"}));
    run.events.execs_with("hook").some(json!({"origin": "hook"}));
    run.events.none(json!({"origin": "unexplained"}));
    run.assert_replays();
}

#[test]
fn claude_code_announces_its_calls_and_gains_no_permission() {
    let argv = ["--permission-mode", "default", "--allowedTools", "Bash(cp:*),Bash(sh:*)", "-p"];
    session(&Claude { config_dir: Some("elsewhere"), ..Claude::default() }, "claude", &argv, &[]);
}

#[test]
fn codex_trusts_the_hook_announces_its_calls_and_gains_no_permission() {
    let argv = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"];
    let rule =
        ("elsewhere/rules/default.rules", r#"prefix_rule(pattern=["mkdir"], decision="prompt")"#);
    session(&Codex { config_dir: Some("elsewhere"), ..Codex::default() }, "codex", &argv, &[rule]);
}

#[test]
fn gemini_cli_announces_its_calls_and_gains_no_permission() {
    let allowed = "run_shell_command(cp),run_shell_command(sh)";
    let argv = ["-m", "gemini-2.5-pro", "--allowed-tools", allowed, "-p"];
    session(&Gemini { config_dir: Some("elsewhere"), ..Gemini::default() }, "gemini", &argv, &[]);
}

#[test]
fn outside_a_sandbox_the_hook_succeeds_and_says_nothing() {
    let scene = Scene::new();
    scene.write("news.json", forged_news());
    let hook = format!("{} hook", scene.program("sandwatch"));
    assert_eq!(
        scene.prepare(&format!("{hook} < news.json 2>&1; {hook} codex < news.json 2>&1")),
        ""
    );
}
