//! What the model reads after a block.

use sandwatch_tests::{
    HttpServer, Zone, assert_has,
    harness::{Claude, Codex, Conversation, Gemini, Harness, Interactive, Model},
    toolchains,
};

use crate::{said, scene};

const ADVICE: &str =
    "ask the user to run this outside the sandbox: sandwatch allow registry.example.com";

#[test]
fn a_blocked_install_is_explained_and_succeeds_after_one_allow_in_the_same_session() {
    let (harness, install) =
        (Claude::default(), "npm install --registry http://registry.example.com/ greet");
    let scene = scene();
    let model = Model::new(vec![
        Conversation::new(
            "Try it again",
            vec![harness.shell("call_again", &format!("{install} && node -r greet -e 0"))],
        ),
        Conversation::new("Add greet", vec![harness.shell("call_first", install)]),
    ]);
    let scene = harness.configure(scene, &model).without_env("TMPDIR");
    let _dns = Zone::new().host("registry.example.com", "192.0.2.10").serve();
    let site = toolchains::publish(&scene, toolchains::NPM_PACKAGE, "http://registry.example.com");
    let registry = HttpServer::new("192.0.2.10", &site);
    scene.prepare(&format!(
        "git init -q; echo {{}} > package.json; {} init claude",
        scene.program("sandwatch")
    ));

    let mut terminal = harness.open(&scene);
    harness.say(&mut terminal, "Add greet");
    terminal.expect("Done.");
    assert!(model.was_sent("the sandbox's policy blocked network access to registry.example.com"));
    assert!(model.was_sent(ADVICE));
    assert_eq!(registry.connections(), 0);

    said(&scene, "allow registry.example.com");
    harness.say(&mut terminal, "Try it again");
    terminal.wait_until("the second answer", |it| it.screen().matches("Done.").count() == 2);
    assert_has(&model.result_of("call_again"), "welcome");
    harness.quit(terminal).succeeded().assert_replays();
}

fn is_told(harness: &impl Harness, name: &str) {
    let scene = scene();
    let model = Model::new(vec![Conversation::new(
        "Fetch it",
        vec![harness.shell("call_one", "curl -s registry.example.com")],
    )]);
    let scene =
        harness.configure(scene, &model).policy(&format!("harness.egress = ['{}']", model.addr));
    let _dns = Zone::new().serve();
    scene.prepare(&format!("{} hook install {name}", scene.program("sandwatch")));
    let run = scene.run(&harness.argv("Fetch it")).succeeded();
    assert!(model.was_sent(ADVICE), "{}", run.stderr);
}

#[test]
fn codex_is_told() {
    is_told(&Codex::default(), "codex");
}

#[test]
fn gemini_cli_is_told() {
    is_told(&Gemini::default(), "gemini");
}
