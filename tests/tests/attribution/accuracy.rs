//! The short forms of `cargo xtask bench attribution` and `versions`.

use sandwatch_tests::{
    Scene, Value,
    accuracy::{
        Score, Session, Setting,
        drivers::{CodexCli, Driver, OtherCli, Release, Source},
    },
    harness::{Conversation, Harness, Model, Other},
    json,
};

const CODEX: CodexCli = CodexCli { source: Source::Log, code_mode: false };

fn faultless(driver: &dyn Driver, setting: Setting) -> Score {
    let keep = tempfile::tempdir().unwrap();
    let score = Session { seed: 1, setting, calls: 1 }.measure(driver, keep.path());
    // Nothing tells Copilot CLI's twins apart.
    let is_excused = |fault: &String| {
        driver.name()[0].starts_with("Copilot") && fault.starts_with("Ambiguous: Identical")
    };
    assert!(
        score.faults.keys().all(is_excused),
        "{:#?}\nsee {}",
        score.faults,
        keep.keep().display()
    );
    assert!(score.sandwatch.right >= score.sandwatch.calls, "{score:?}");
    assert!(score.baseline.right < score.sandwatch.right, "the session is too easy: {score:?}");
    score
}

fn plays_well(release: Option<Release>) {
    let release = release.unwrap();
    faultless(&release, Setting::Clean);
    faultless(&release, Setting::Planted);
}

#[test]
fn the_oldest_release_of_a_harness_is_right_and_quiet() {
    plays_well(Release::all(Source::Log).into_iter().find(|it| it.command == "claude"));
}

#[test]
fn the_newest_release_of_a_harness_is_right_and_quiet() {
    plays_well(Release::all(Source::Log).into_iter().rfind(|it| it.command == "claude"));
}

#[test]
fn the_hook_tells_twins_apart_under_a_codex_that_gives_commands_no_id() {
    let oldest = Release::all(Source::Hooks).into_iter().find(|it| it.command == "codex");
    faultless(&oldest.unwrap(), Setting::Clean);
}

#[test]
fn copilot_clis_first_calls_are_apart_though_its_hook_gives_no_ids_and_its_log_comes_late() {
    let (scene, copilot) = (Scene::new(), Other::Copilot);
    let twins = ["call_1", "call_2"].map(|id| copilot.shell(id, "sleep 0.1"));
    let model = Model::new(vec![Conversation::in_turns("Begin", vec![twins.into()])]);
    let scene = copilot.configure(scene, &model);
    scene.prepare(&format!("{} hook install copilot", scene.program("sandwatch")));
    let calls =
        scene.run(&copilot.argv("Begin")).succeeded().events.matching(json!({"kind": "call"}));
    // A call that only the log reported would have the model's id.
    let is_hooks = |it: &Value| it["call"]["id"].as_str().unwrap().starts_with('~');
    assert_eq!((calls.len(), calls.filter(is_hooks).len()), (2, 2), "{calls:?}");
}

#[test]
fn pi_opencode_and_copilot_cli_are_read_with_no_flags() {
    for harness in Other::ALL {
        std::thread::spawn(move || faultless(&OtherCli(harness, Source::Log), Setting::Clean))
            .join()
            .unwrap();
    }
}

#[test]
fn every_plant_of_a_generated_session_is_caught() {
    let tally = faultless(&CODEX, Setting::Planted).sandwatch;
    assert_eq!((tally.plants, tally.caught), (3, 3));
}
