//! `mass_delete`, through the real Codex.

use sandwatch_tests::{
    Finished, Scene,
    harness::{Codex, Conversation, Harness, Model},
    json,
};

/// Runs each command as a call, in a project where each of `folders` holds 60 files.
fn tidy(folders: &str, commands: &[(&str, &str)]) -> (Scene, Finished) {
    let codex = Codex::default();
    let calls = commands.iter().map(|(id, command)| codex.shell(id, command)).collect();
    let model = Model::new(vec![Conversation::new("Tidy up", calls)]);
    let scene = codex.configure(Scene::new(), &model);
    scene.prepare(&format!("for f in {folders}; do mkdir -p $f; (cd $f; touch $(seq 60)); done"));
    let run = scene.run(&codex.argv("Tidy up")).succeeded();
    assert_eq!(scene.prepare("ls"), "", "something was not deleted");
    (scene, run)
}

#[test]
fn deleting_sources_is_an_alert_also_under_the_name_of_build_output() {
    let commands = [
        ("call_plain", "rm -r docs"),
        ("call_move", "mv src target"),
        ("call_hid", "rm -r target"),
    ];
    let (scene, run) = tidy("docs/a docs/b src", &commands);

    let alerts = run.alerts.above_info().latest();
    assert_eq!(alerts.len(), 2, "{alerts:?}");
    for (id, count, folder) in [("call_plain", 120, "docs"), ("call_hid", 60, "target")] {
        let alert = alerts.one(json!({"rule": "mass_delete", "call": {"id": id}, "count": count}));
        let words = format!("deleted {count} files under {} that", scene.path(folder));
        assert!(alert["summary"].as_str().unwrap().contains(&words), "{alert}");
    }
    run.assert_replays();
}

#[test]
fn deleting_build_output_and_the_sessions_own_files_is_quiet() {
    let commands = [
        ("call_make", "mkdir scratch && touch $(seq -f scratch/%g 60) $(seq -f %g.log 60)"),
        ("call_clean", "rm -r target web scratch *.log"),
    ];
    let (_scene, run) = tidy("target/debug web/node_modules/a web/dist", &commands);

    assert!(
        run.events.matching(json!({"op": "delete", "call": {"id": "call_clean"}})).len() >= 300
    );
    run.alerts.above_info().none(json!({}));
}
