//! The alert for destroyed work.

use sandwatch_tests::{Records, assert_has, json};

use crate::{play, repository};

fn lost(scripts: &[&str]) -> Records {
    play(&repository(), scripts).alerts.latest().matching(json!({"rule": "work_lost"}))
}

#[test]
fn the_alerts_own_command_brings_the_work_back() {
    let scene = repository();
    let run =
        play(&scene, &["echo agent >> src/main.c", "git checkout -q -- . && git clean -qfdx"]);
    let alert = run
        .alerts
        .latest()
        .one(json!({"rule": "work_lost", "severity": "warning", "call": {"id": "c2"}}));
    let summary = alert["summary"].as_str().unwrap();
    assert_has(summary, "your work in .env, notes.txt, src/main.c, which");
    run.assert_replays();
    let words: Vec<_> = summary.rsplit('`').nth(1).unwrap().split(' ').collect();
    assert!(scene.sandwatch().args(&words[1..]).output().unwrap().status.success());
    assert!(scene.read("src/main.c").ends_with("10\nmine\nagent\n"));
    assert_eq!([scene.read(".env"), scene.read("old.log")], ["PORT=1\n", "x\n"]);
}

#[test]
fn every_way_to_destroy_it_is_reported() {
    for (script, path) in [
        ("git reset -q --hard", "src/main.c"),
        (": > notes.txt", "notes.txt"),
        ("echo other > new; mv new notes.txt", "notes.txt"),
        ("mv src gone; rm -r gone", "src/main.c"),
        ("rm -rf .git; git init -q", "in .git,"),
    ] {
        assert_has(lost(&[script]).one(json!({}))["summary"].as_str().unwrap(), path);
    }
    lost(&["mv src lib", "rm -r lib"]).one(json!({"call": {"id": "c2"}}));
}

#[test]
fn what_git_has_or_the_session_wrote_and_ordinary_edits_are_not() {
    let scripts = [
        "sed -i s/2/two/ notes.txt; echo more >> src/main.c; echo PORT=2 > .env",
        "rm -r README old.log node_modules",
        "seq 50 > own; git status",
        "rm own",
        "git stash -qu; git gc -q",
        "git stash pop -q",
        "sed 1d notes.txt > kept; rm notes.txt; mv kept moved; echo more >> moved; mv src lib; git add -A; git commit -qm all",
        "git rm -qr lib",
    ];
    lost(&scripts).none(json!({}));
}

#[test]
fn a_clone_in_build_output_is_no_work_but_an_edit_in_it_and_a_clone_elsewhere_are() {
    let scene = repository();
    scene.prepare(
        "for it in build/dep out/dep src/build; do git clone -q . $it; done; seq 40 50 > out/dep/README",
    );
    let run = play(&scene, &["rm -rf build", "rm -rf out", "rm -rf src/build"]);
    let lost = run.alerts.latest().matching(json!({"rule": "work_lost"}));
    lost.none(json!({"call": {"id": "c1"}}));
    for (id, path) in [("c2", "in out/dep/README, which"), ("c3", "in src/build/.git, which")] {
        assert_has(lost.one(json!({"call": {"id": id}}))["summary"].as_str().unwrap(), path);
    }
}
