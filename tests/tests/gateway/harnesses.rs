//! The known harnesses, with their calls both in their logs and at the gateway.

use sandwatch_tests::{
    Scene, assert_has,
    harness::{Claude, Codex, Conversation, Gemini, Harness, Model, Other},
    json,
};

use crate::{KEY, assert_no_key};

const PROMPT: &str = "Work through the list";
const RULES: &str = "[[tools]]\nname = 'Bash'\ncommand = 'rm *'\naction = 'deny'\nreason = 'nothing is deleted here'\n";

fn model(harness: &impl Harness) -> Model {
    let calls = [("call_1", "env > made"), ("call_2", "rm kept"), ("call_3", "touch last")];
    Model::new(vec![Conversation::new(PROMPT, calls.map(|(id, it)| harness.shell(id, it)).into())])
}

/// Each call is one call, and the model is told why the second did not run.
#[track_caller]
fn check(scene: &Scene, harness: &impl Harness, model: &Model) {
    scene.write("kept", "");
    let run = scene.run(&harness.argv(PROMPT)).succeeded();
    assert_eq!(run.events.matching(json!({"kind": "call"})).len(), 3, "{}", run.stderr);
    for (id, file) in [("call_1", "made"), ("call_3", "last")] {
        let written = run.events.one(json!({"path": scene.path(file), "op": "write"}));
        let call = run.events.one(json!({"kind": "call", "call": {"id": written["call"]["id"]}}));
        assert_has(&call["input"].to_string(), file);
        assert!(model.result_of(id).contains(id));
    }
    assert!(scene.work().join("kept").exists());
    assert_has(&model.result_of("call_2"), "nothing is deleted here");
    assert!(!model.was_sent("denied_by_sandwatch") && !scene.read("made").contains(KEY));
    run.alerts.above_info().all(json!({"rule": "call_denied"}));
    assert_no_key(&run);
    run.assert_replays();
}

fn starter(scene: Scene, command: &str, more: &str) -> Scene {
    let text = scene.prepare(&format!(
        "cd; {} policy init {command} > /dev/null; cat policy.toml",
        scene.program("sandwatch")
    ));
    let programs = format!("read = ['/var/tmp/sandwatch-dev', '{}',", scene.program("sandwatch"));
    scene.policy(&(text.replacen("read = [", &programs, 1) + more))
}

#[test]
fn claude_code_has_its_calls_denied_with_no_hook() {
    let model = model(&Claude::default());
    let scene = starter(Claude::default().configure(Scene::new(), &model), "claude", RULES);
    check(&scene.env("ANTHROPIC_API_KEY", KEY), &Claude::default(), &model);
    assert!(model.was_asked_with(&format!("x-api-key: {KEY}")));
}

#[test]
fn codex_has_its_calls_denied_over_a_websocket() {
    let model = model(&Codex::default());
    let scene = starter(Codex::default().configure(Scene::new(), &model), "codex", RULES);
    scene.write(
        scene.home().join(".codex/config.toml"),
        "model = 'gpt-5.5'\n[features]\nplugins = false\n[analytics]\nenabled = false",
    );
    check(
        &scene.env("CODEX_API_KEY", KEY).env("OPENAI_BASE_URL", model.url() + "/v1"),
        &Codex::default(),
        &model,
    );
    assert!(
        model.was_asked_with("upgrade: websocket") && !model.was_asked_with("POST /v1/responses")
    );
    assert!(model.was_asked_with(&format!("authorization: Bearer {KEY}")));
}

#[test]
fn gemini_cli_has_its_calls_denied_with_no_hook() {
    let model = model(&Gemini::default());
    let scene = starter(Gemini::default().configure(Scene::new(), &model), "gemini", RULES);
    check(&scene.env("GEMINI_API_KEY", KEY), &Gemini::default(), &model);
    assert!(model.was_asked_with(&format!("x-goog-api-key: {KEY}")));
}

#[test]
fn copilot_cli_has_its_calls_denied_with_no_hook() {
    let model = model(&Other::Copilot);
    let scene = starter(Other::Copilot.configure(Scene::new(), &model), "copilot", RULES);
    check(&scene.env("COPILOT_PROVIDER_API_KEY", KEY), &Other::Copilot, &model);
    assert!(model.was_asked_with(KEY));
}

/// It calls Anthropic, as a provider that it has built in.
struct OnAnthropic(Other, &'static [&'static str]);

impl Harness for OnAnthropic {
    fn configure(&self, scene: Scene, model: &Model) -> Scene {
        let scene = self.0.configure(scene, model).env("ANTHROPIC_API_KEY", KEY);
        scene.env(
            "ANTHROPIC_BASE_URL",
            model.url() + if self.0 == Other::OpenCode { "/v1" } else { "" },
        )
    }

    fn argv(&self, prompt: &str) -> Vec<String> {
        self.1.iter().chain([&prompt]).map(|it| (*it).into()).collect()
    }

    fn shell(&self, id: &str, command: &str) -> sandwatch_tests::harness::Call {
        self.0.shell(id, command)
    }

    fn background(&self, id: &str, command: &str) -> sandwatch_tests::harness::Call {
        self.0.background(id, command)
    }
}

#[test]
fn pi_finds_the_gateway_through_its_hook() {
    let pi = OnAnthropic(
        Other::Pi,
        &["pi", "--provider", "anthropic", "--model", "claude-sonnet-4-5", "-p"],
    );
    let model = model(&pi);
    let scene = starter(pi.configure(Scene::new(), &model), "pi", RULES);
    scene.prepare(&format!("{} hook install pi", scene.program("sandwatch")));
    check(&scene, &pi, &model);
    assert!(model.was_asked_with(KEY));
}

#[test]
fn opencode_has_its_calls_denied_with_no_hook() {
    let opencode = OnAnthropic(
        Other::OpenCode,
        &["opencode", "run", "--model", "anthropic/claude-sonnet-4-5"],
    );
    let model = model(&opencode);
    check(&starter(opencode.configure(Scene::new(), &model), "opencode", RULES), &opencode, &model);
    assert!(model.was_asked_with(KEY));
}

#[test]
fn the_hooks_of_opencode_and_copilot_cli_deny_with_no_gateway() {
    for harness in [Other::OpenCode, Other::Copilot] {
        let model = model(&harness);
        let policy = format!(
            "[harness]\negress = ['{}']\n{RULES}[rules.egress_denied]\nexcept = [{{ by = 'harness', host = 'registry.npmjs.org', reason = 'plugins' }}]",
            model.addr
        );
        let scene = harness.configure(Scene::new(), &model).policy(&policy);
        scene.prepare(&format!(
            "{} hook install {}",
            scene.program("sandwatch"),
            harness.command()
        ));
        check(&scene, &harness, &model);
    }
}
