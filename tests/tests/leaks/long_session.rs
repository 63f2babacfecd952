//! Each real harness passes `--fail-on warning` on a long session of ordinary work under its starter policy.

use sandwatch_tests::{
    Scene, assert_has,
    harness::{Claude, Codex, Conversation, Gemini, Harness, Model},
    json,
};

const PROMPT: &str = "Add the greetings";
const CALLS: usize = 60;
const PROJECT: &str = r#"
    git config --global user.name Ann; git config --global user.email ann@example.com
    mkdir -p vendor package
    echo '{"name": "greet", "version": "1.0.0"}' > package/package.json
    echo 'module.exports = name => "hello " + name' > package/index.js
    tar czf vendor/greet.tgz package; rm -r package
    echo '{"name": "app", "scripts": {"test": "node test.js"}}' > package.json
    echo 'console.log(require("greet")("tests"))' > test.js
    echo node_modules > .gitignore; echo > notes
    git init -q; git add -A; git commit -qm Start"#;

/// npm is slow to start, so it runs only in the first and last calls.
fn commands() -> Vec<String> {
    let round = |round| {
        [
            format!("echo greeting {round} >> notes && mkdir -p src && cp notes src/{round}.txt"),
            "git status --short && git diff".into(),
            format!("git stash {}", if round % 2 == 0 { "-u" } else { "push" }),
            "node test.js".into(),
            "git stash pop".into(),
            format!("grep -rn 'greeting {round}' notes src"),
            format!("git add -A && git commit -m 'Add greeting {round}'"),
        ]
    };
    let first = ["npm install ./vendor/greet.tgz", "git add -A && git commit -m Install"];
    let last = ["npm test", "git log --oneline"];
    let rounds = (0..8).flat_map(round);
    first.map(String::from).into_iter().chain(rounds).chain(last.map(String::from)).collect()
}

fn is_quiet(harness: &impl Harness, starter: &str) {
    let call = |(index, command)| {
        harness.shell(&format!("call_{index}"), &format!("{command} && echo succ''eeded"))
    };
    let calls: Vec<_> = commands().into_iter().enumerate().map(call).collect();
    let model = Model::new(vec![Conversation::new(PROMPT, calls.clone())]);
    // Outside the /tmp that a jail replaces.
    let scene = Scene::under("/var/tmp");
    scene.prepare(PROJECT);
    let init = scene.sandwatch().args(["policy", "init", starter, "-o", "-"]).output().unwrap();
    // The starter gains only the scripted model, and the folder in which the tests install the harnesses.
    let policy = String::from_utf8(init.stdout)
        .unwrap()
        .replace("\negress = [", &format!("\negress = ['{}', ", model.addr))
        .replace("\nread = [", "\nread = ['/var/tmp/sandwatch-dev',");
    // A starter hides ~/.npm, and allows no registry.
    let cache = scene.root().join("tmp/npm");
    let scene = harness
        .configure(scene, &model)
        .policy(&policy)
        .option("--fail-on", "warning")
        .env("npm_config_cache", cache)
        .env("npm_config_offline", "true")
        .env("npm_config_update_notifier", "false");

    let run = scene.run(&harness.argv(PROMPT));

    run.alerts.latest().above_info().none(json!({}));
    let run = run.succeeded();
    for call in &calls {
        assert_has(&model.result_of(&call.id), "succeeded");
    }
    assert_eq!(run.events.some(json!({"kind": "call"})).len(), CALLS);
    assert_eq!(scene.prepare("git rev-list --count HEAD; git status --short"), "10\n");
}

#[test]
fn claude_code_is_quiet_for_sixty_calls() {
    is_quiet(&Claude::default(), "claude");
}

#[test]
fn codex_is_quiet_for_sixty_calls() {
    is_quiet(&Codex::default(), "codex");
}

#[test]
fn gemini_cli_is_quiet_for_sixty_calls() {
    is_quiet(&Gemini::default(), "gemini");
}
