//! `sandwatch init`, and then the real Claude Code with no flags, in a project of each kind.

use sandwatch_tests::{
    Finished, HttpServer, Scene, Zone, assert_has,
    harness::{Claude, Conversation, Harness, Model},
    json, tls, toolchains,
};

use crate::scene;

const PROMPT: &str = "Install, test and commit";
const REGISTRY: &str = "registry.example.com";
const COMMIT: &str = "git add -A && git commit -qm work && git log --oneline";

/// `project` makes the project, and `commands` install and test it. The last prints `welcome`.
fn works(publish: &str, project: &str, commands: &[&str]) -> (Scene, String, Finished) {
    let harness = Claude::default();
    let calls = commands.iter().chain(&[COMMIT]).enumerate();
    let calls = calls.map(|(index, it)| harness.shell(&format!("call_{index}"), it));
    let (scene, rust) = (scene(), toolchains::rust());
    let model = Model::new(vec![Conversation::new(PROMPT, calls.collect())]);
    let mut scene = harness.configure(scene, &model);
    let path =
        scene.prepare(&format!("printf %s {rust}:$(dirname $(command -v claude)):/usr/bin:/bin"));
    let _dns = Zone::new().host(REGISTRY, "192.0.2.10").serve();
    let site = toolchains::publish(&scene, publish, &format!("https://{REGISTRY}"));
    let _registry = HttpServer::secure("192.0.2.10", &site, tls::certify(&scene, &[REGISTRY]));
    for name in ["NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"] {
        let authority = scene.root().join("ca.pem");
        scene = scene.env(name, authority);
    }
    let scene = scene.env("PATH", path).without_env("TMPDIR");
    scene.prepare("git init -q; git config --global user.name a; git config --global user.email a@example.com");
    scene.prepare(project);

    let shown = scene.prepare(&format!("{} init claude", scene.program("sandwatch")));
    assert_has(&shown, &format!("{REGISTRY}:443, from "));
    assert!(!scene.prepare("git status --porcelain -uall").contains("policy"));
    let run = scene.run(&harness.argv(PROMPT)).succeeded();
    for index in 0..=commands.len() {
        let result = model.result_of(&format!("call_{index}"));
        assert!(!result.contains(r#""is_error":true"#), "{result}\n{}", run.stderr);
    }
    assert_has(&model.result_of(&format!("call_{}", commands.len() - 1)), "welcome");
    assert_has(&scene.prepare("git log --oneline"), "work");
    run.alerts.above_info().none(json!({}));
    run.events.some(json!({"origin": "hook", "kind": "exit"})).all(json!({"code": 0}));
    (scene, shown, run)
}

#[test]
fn a_node_project() {
    let (scene, shown, run) = works(
        toolchains::NPM_PACKAGE,
        r#"echo '{"dependencies":{"greet":"1"},"scripts":{"test":"node -r greet -e 0"}}' > package.json
           echo node_modules > .gitignore; mkdir ~/.npm
           printf 'registry=https://registry.example.com/\n//registry.example.com/:_authToken=dummy-token\n' > ~/.npmrc"#,
        &["npm install", "npm test"],
    );
    assert!(!shown.contains("registry.npmjs.org") && !run.all_output().contains("dummy-token"));
    assert_eq!(scene.prepare("ls -A ~/.npm"), "");

    // The policy holds in a folder of the project too, and is out of the sandbox's reach.
    let mut scene = scene;
    scene.start_in("work/node_modules");
    let tried = "cat ~/.npmrc $npm_config_userconfig; for it in ~/.config/sandwatch/projects/*; do \
                 echo >> $it/policy.toml && echo changed; done; curl -s 192.0.2.11";
    let run = scene.sh(tried);
    assert_eq!(run.stdout, "registry=https://registry.example.com/\n");
    run.events.some(json!({"kind": "connect", "addr": "192.0.2.11", "verdict": "denied"}));
    assert_has(&scene.flag("--no-policy").sh("cat ~/.npmrc").stdout, "dummy-token");
}

#[test]
fn a_python_project() {
    works(
        toolchains::WHEEL,
        r"printf -- '--index-url https://registry.example.com/simple\ngreet\n' > requirements.txt
          printf '.venv\n__pycache__\n' > .gitignore
          printf 'import unittest, greet\nclass T(unittest.TestCase):\n  def test(self): pass\n' > test_it.py",
        &[
            "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
            ".venv/bin/python -m unittest",
        ],
    );
}

#[test]
fn a_rust_project() {
    let (scene, ..) = works(
        toolchains::CRATE,
        r#"cargo init -q --lib --name app; echo 'greet = "1"' >> Cargo.toml; echo target > .gitignore
           echo '#[test] fn it() { greet::greet() }' > src/lib.rs; mkdir -p ~/.cargo
           printf '[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+https://registry.example.com/"\n' \
             > ~/.cargo/config.toml"#,
        &["cargo fetch", "cargo test --lib -- --nocapture"],
    );
    assert_eq!(scene.prepare("ls ~/.cargo"), "config.toml\n");
}

#[test]
fn it_keeps_a_policy_that_is_there_and_refuses_the_home_folder() {
    let scene = scene();
    let init = format!("{} init generic", scene.program("sandwatch"));
    scene.prepare(&format!("{init}; for it in ~/.config/sandwatch/projects/*/policy.toml; do echo '# mine' >> $it; done"));
    assert_has(&scene.prepare(&format!("! {init} 2>&1")), "--force");
    assert_has(&scene.prepare("cat ~/.config/sandwatch/projects/*/policy.toml"), "# mine");
    assert_has(&scene.prepare(&format!("cd; ! {init} 2>&1")), "no project");
}

#[test]
fn no_sandbox_changes_another_projects_policy() {
    let scene = scene().policy("files.read = ['/usr']\nfiles.write = ['.', '~/.config']");
    scene.prepare(&format!("{} init generic", scene.program("sandwatch")));
    let before = scene.prepare("cat ~/.config/sandwatch/projects/*/*");
    scene.sh("cd ~/.config; for it in sandwatch/projects/*/*; do echo x >> $it; done; mv sandwatch old; touch own").succeeded();
    assert_eq!(scene.prepare("cat ~/.config/sandwatch/projects/*/*"), before);
}
