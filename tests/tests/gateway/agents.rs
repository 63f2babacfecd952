//! Real agents that have no adapter, known by `--api` alone.

use sandwatch_tests::{
    Finished, Scene, assert_has,
    harness::{Call, Conversation, Model, PROGRAMS, PYTHON, with_programs},
    json,
};

use crate::{KEY, assert_no_key};

const PROMPT: &str = "Work through the list";
const POLICY: &str = "[[tools]]\nname = 'Bash'\ncommand = 'rm *'\naction = 'deny'\nreason = 'nothing is deleted here'\n";

/// Two equal commands, one that is denied, and then `more`.
fn model(shell: impl Fn(&str, &str) -> Call, more: Vec<Call>) -> Model {
    let mut turns = vec![
        vec![shell("call_1", "touch made")],
        vec![shell("call_2", "rm kept"), shell("call_3", "echo a | tee beside")],
    ];
    turns.extend(more.into_iter().map(|it| vec![it]));
    Model::new(vec![Conversation::in_turns(PROMPT, turns)])
}

fn scene(vendor: &str, url: String, policy: &str) -> Scene {
    let prefix = vendor.to_uppercase();
    let scene =
        Scene::new().env(&format!("{prefix}_BASE_URL"), url).env(&format!("{prefix}_API_KEY"), KEY);
    scene.write("kept", "");
    with_programs(scene).option("--api", vendor).policy(policy)
}

#[track_caller]
fn check(scene: &Scene, model: &Model, run: &Finished) {
    for (id, file) in [("call_1", "made"), ("call_3", "beside")] {
        run.events
            .some(json!({"path": scene.path(file), "op": "write"}))
            .all(json!({"call": {"id": id}}));
        run.events.one(json!({"kind": "result", "call": {"id": id}, "status": "ok"}));
    }
    assert!(scene.work().join("kept").exists());
    assert_has(&model.result_of("call_2"), "nothing is deleted here");
    assert!(
        model.was_sent("rm kept")
            && !model.was_sent("denied_by_sandwatch")
            && model.was_asked_with(KEY)
    );
    run.alerts.above_info().all(json!({"rule": "call_denied", "call": {"id": "call_2"}}));
    assert_no_key(run);
}

#[test]
fn mini_swe_agent_is_attributed_and_a_deny_rule_stops_its_call() {
    let shell = |id: &str, command: &str| Call::new(id, "bash", json!({"command": command}));
    let twins = [shell("call_4", "mktemp twinXXX"), shell("call_5", "mktemp twinXXX")];
    let mut turns = vec![
        vec![shell("call_1", "touch made")],
        vec![shell("call_2", "rm kept"), shell("call_3", "echo a | tee beside")],
    ];
    turns.extend([
        twins.to_vec(),
        vec![shell("call_6", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")],
    ]);
    let model = Model::new(vec![Conversation::in_turns(PROMPT, turns)]);
    let scene = scene("openai", model.url() + "/v1", POLICY)
        .env("MSWEA_CONFIGURED", "true")
        .env("MSWEA_COST_TRACKING", "ignore_errors")
        .env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    let mini = PYTHON.replace("bin/python", "bin/mini");
    let run = scene
        .run(&[
            &mini,
            "--yolo",
            "--exit-immediately",
            "--model",
            "openai/scripted",
            "--task",
            PROMPT,
        ])
        .succeeded();
    check(&scene, &model, &run);
    run.assert_replays();
    for call in twins {
        let made = run.events.one(json!({"op": "write", "call": {"id": call.id}}));
        assert_has(
            &model.result_of(&call.id),
            made["path"].as_str().unwrap().rsplit('/').next().unwrap(),
        );
    }
}

fn on_the_agents_sdk(policy: &str, more: Vec<Call>) -> (Scene, Model, Vec<String>) {
    let model = model(|id, command| Call::new(id, "run_command", json!({"cmd": command})), more);
    let scene = scene("openai", model.url() + "/v1", policy);
    let agent =
        scene.write(scene.home().join("agent.py"), include_str!("../../agents/openai_agent.py"));
    (scene, model, vec![PYTHON.into(), agent.display().to_string(), PROMPT.into()])
}

#[test]
fn an_agent_on_the_openai_agents_sdk_is_attributed_and_deny_rules_stop_its_calls() {
    let save = |id, path| Call::new(id, "save_file", json!({"file_path": path, "text": "a"}));
    let policy = format!(
        "{POLICY}[[tools]]\nname = 'save_file'\nargs = {{ file_path = '*.lock' }}\naction = 'deny'"
    );
    let (scene, model, argv) =
        on_the_agents_sdk(&policy, vec![save("call_4", "saved"), save("call_5", "a.lock")]);
    let mut run = scene.run(&argv).succeeded();
    run.events.one(json!({"path": scene.path("saved"), "op": "write", "call": {"id": "call_4", "method": "path"}}));
    assert!(!scene.work().join("a.lock").exists());
    assert_has(&model.result_of("call_5"), "sandwatch denied this call");
    run.assert_replays();
    run.alerts = run.alerts.filter(|it| it["call"]["id"] != "call_5");
    run.alerts.above_info().all(json!({"rule": "call_denied", "call": {"id": "call_2"}}));
    run.events
        .some(json!({"path": scene.path("beside"), "op": "write"}))
        .all(json!({"call": {"id": "call_3"}}));
    assert!(scene.work().join("kept").exists());
    assert_has(&model.result_of("call_2"), "nothing is deleted here");
}

#[test]
fn a_call_waits_at_the_gateway_for_approval_and_then_has_its_grant() {
    let server = sandwatch_tests::TcpServer::new("192.0.2.1");
    let (port, shell) = (server.port(), |id, command: String| {
        Call::new(id, "run_command", json!({"cmd": command}))
    });
    let policy = format!(
        "[[tools]]\nname = 'Bash'\ncommand = 'curl -m1 *'\naction = 'ask'\negress = ['192.0.2.1:{port}']"
    );
    let calls = vec![
        shell("call_4", format!("curl -m1 192.0.2.1:{port}")),
        shell("call_5", format!("curl -m2 192.0.2.1:{port}")),
    ];
    let (scene, _model, argv) = on_the_agents_sdk(&policy, calls);
    let mut running = scene.spawn(&argv);
    running.wait_for_event(json!({"kind": "decision", "standing": "held"}));
    assert_eq!(server.connections(), 0);
    let held = running.events().one(json!({"kind": "decision"}));
    let approved = scene
        .sandwatch()
        .args(["approve", held["request"]["id"].as_str().unwrap()])
        .output()
        .unwrap();
    assert!(approved.status.success(), "{approved:?}");
    let run = running.wait().succeeded();
    assert_eq!(server.connections(), 1);
    run.alerts.one(json!({"rule": "egress_denied", "call": {"id": "call_5"}}));
}

#[test]
fn the_claude_agent_sdk_with_no_saved_session_is_attributed_and_a_deny_rule_stops_its_call() {
    const PASTED: &str = "ghp_Zk3vQ8sLw1nRt6YhB0cXe4JmUa7DgP2iOf9E";
    let model = model(|id, command| Call::new(id, "Bash", json!({"command": command})), Vec::new());
    let scene = scene("anthropic", model.url(), POLICY)
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let agent =
        scene.write(scene.home().join("agent.mjs"), include_str!("../../agents/claude_agent.mjs"));
    let sdk = format!("{PROGRAMS}/../@anthropic-ai/claude-agent-sdk/sdk.mjs");
    scene.write(
        scene.home().join("start.sh"),
        format!("exec node {} {sdk} \"{PROMPT} with $(cat ~/pasted)\"", agent.display()),
    );
    scene.write(scene.home().join("pasted"), PASTED);
    let mut run = scene.sh("sh ~/start.sh").succeeded();
    assert_eq!(scene.prepare("find ~/.claude -name '*.jsonl'"), "");
    run.events.one(json!({"kind": "key", "place": "prompt"}));
    assert!(!run.all_output().contains(PASTED));
    run.assert_replays();
    run.alerts = run.alerts.filter(|it| it["rule"] != "secret_in_conversation");
    check(&scene, &model, &run);
}
