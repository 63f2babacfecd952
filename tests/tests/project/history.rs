//! The command can't change its own record.

use sandwatch_tests::{Scene, assert_has, json, sandwatch};

use crate::inside;

#[track_caller]
fn assert_holds(scene: Scene, state: &str, attempts: &[&str]) {
    let folder = scene.work().join(state);
    let scene = scene.option("--state-dir", &folder);
    inside(&scene, "/bin/echo first run");
    for attempt in attempts {
        let run = inside(&scene, &format!("! {{ {attempt}; }}"));
        run.alerts
            .latest()
            .one(json!({"rule": "log_tampering", "severity": "critical", "blocked": true}));
        run.assert_replays();
    }
    let mut sessions = scene.command(sandwatch());
    let listed = sessions.args(["sessions", "--json", "--state-dir"]).arg(folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&listed.stdout).lines().count(), attempts.len() + 1);
}

#[test]
fn in_every_mode_the_history_cannot_be_changed_moved_or_deleted() {
    let jail = "files = { read = ['/usr', '/etc'], write = ['.', '~'] }";
    for policy in [None, Some("mode = 'audit'"), Some("version = 1"), Some(jail)] {
        let scene = policy.into_iter().fold(Scene::new(), Scene::policy);
        scene.prepare("mkdir -p ~/.local/state");
        let attempts = [
            "rm -rf ~/.local/state/sandwatch",
            "mv ~/.local/state/sandwatch ~/.local/state/old",
            "mv ~/.local ~/moved",
            "echo > ~/.local/state/sandwatch/history.db",
        ];
        // The folder is the caller's, who is root here. Were it closed to the command, this would show nothing.
        let state = scene.home().join(".local/state/sandwatch");
        std::fs::create_dir_all(state.join("open")).unwrap();
        assert!(scene.command("chmod").args(["-R", "777"]).arg(&state).status().unwrap().success());
        assert_holds(scene, "../home/.local/state/sandwatch", &attempts);
    }
}

#[test]
fn an_attempt_is_tampering_where_the_folder_is_closed_or_hidden_too() {
    assert_holds(Scene::new(), "../state", &["rm -r ../state", "echo >> ../state/history.db"]);
    let scene =
        Scene::under("/var/tmp").policy("files = { read = ['/usr', '/etc'], write = ['.'] }");
    assert_holds(scene, "../state", &["rm -r ../state", "echo > ../state/history.db"]);
}

#[test]
fn root_cannot_delete_it_either_and_a_shared_folder_stays_writable() {
    let scene = Scene::new().option("--user", "root");
    assert_holds(scene, "state", &["rm -rf state", "truncate -s0 state/history.db"]);
    let mut scene = Scene::new().option("--user", "root");
    std::fs::create_dir(scene.root().join("roots")).unwrap();
    scene.start_in("roots");
    assert_holds(
        scene,
        ".",
        &["touch other && rm history.db", "mv history.db-wal x", "echo > history.db"],
    );
}

#[test]
fn files_beside_the_history_can_be_linked_and_renamed_as_outside() {
    let scene = Scene::new();
    scene.prepare("mkdir -p ~/.local/state ~/.local/share; echo text > ~/.local/share/cached");
    let state = scene.home().join(".local/state/sandwatch");
    let run =
        inside(&scene.option("--state-dir", state), "ln ~/.local/share/cached linked; cat linked");
    assert_has(&run.stdout, "text");
    run.alerts.none(json!({"rule": "log_tampering"}));
}
