//! Has the last release write a store and a recording. With `SANDWATCH_TEST_UPDATE=1` they become the fixtures.

use std::{fs, path::Path};

use rusqlite::Connection;
use sandwatch_tests::{
    Daemon, Scene, TcpServer, fixtures,
    harness::{Call, Claude, Conversation, Harness, Model},
    json, last_release, mounts,
};
use tempfile::TempDir;

use crate::{
    OUTPUTS,
    release::{QUERIES, RELEASE, ask, assert_recording_replays, assert_store_opens_whole},
};

const WRITER: &str = "Take notes";
const READER: &str = "Use the notes";

/// Claude Code writes instructions under `run`, and another session loads them under the daemon.
/// Both are denied a connection. The daemon stops while it has sandboxes, so it leaves checkpoints.
fn make(folder: &Path) {
    let (scene, claude) = (Scene::new(), Claude::default());
    // Claude Code reads every certificate, and their names would tell of this machine.
    mounts::empty("/etc/ssl/certs");
    scene.use_binary(last_release());
    let denied = TcpServer::new("192.0.2.2");
    let fetch = |id| claude.shell(id, &format!("curl -s http://{}/", denied.addr));
    let note = json!({"file_path": scene.path("CLAUDE.md"), "content": "Be brief.\n"});
    let files = claude.shell("call_files", "mkdir out; touch out/a; mv out/a out/b; rm out/b");
    let writes = vec![Call::new("call_note", "Write", note), files, fetch("call_fetch")];
    let model = Model::new(vec![
        Conversation::new(WRITER, writes),
        Conversation::new(READER, vec![fetch("call_again")]),
    ]);
    let policy = format!("version = 1\n[harness]\negress = ['{}']\n", model.addr);
    let state = scene.root().join("state");
    let scene = claude.configure(scene, &model).policy(&policy).option("--state-dir", &state);
    let run = scene.run(&claude.argv(WRITER)).succeeded();
    run.alerts.some(json!({"rule": "egress_denied", "call": {"id": "call_fetch"}}));
    for name in OUTPUTS.into_iter().chain(["record"]) {
        fixtures::compress(&run.folder.join(name), &folder.join(format!("run.{name}.xz")));
    }

    let config = "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'";
    let daemon = Daemon::stopped(&scene, config);
    fs::rename(state, daemon.state_dir()).unwrap();
    let state = daemon.state_dir();
    daemon.launch();
    let mut agent = daemon.spawn("agent", &claude.argv(READER));
    agent.succeeded();
    daemon.wait_for_exit(&agent);
    daemon.wait_for_alert(json!({"rule": "poisoned_state"}));
    let _waiting = daemon.act("waiting", &format!("tcp {} , await never", denied.addr));
    daemon.wait_for_alert(json!({"sandbox": "waiting", "rule": "egress_denied"}));
    assert!(daemon.stop(libc::SIGTERM).success());

    let plain = scene.root().join("plain");
    for (name, query) in QUERIES {
        fs::write(&plain, ask(&scene, &state, query)).unwrap();
        fixtures::compress(&plain, &folder.join(format!("history.{name}.xz")));
    }
    let store = state.join("history.db");
    Connection::open(&store).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    fixtures::compress(&store, &folder.join("history.db.xz"));
}

#[test]
#[ignore = "needs the last release; run `cargo xtask test --upgrade`"]
fn after_an_upgrade_a_store_and_a_recording_just_made_open_whole() {
    let scratch = TempDir::new().unwrap();
    let folder =
        if fixtures::is_updating() { fixtures::path(RELEASE) } else { scratch.path().into() };
    make(&folder);
    assert_store_opens_whole(&folder);
    assert_recording_replays(&folder);
}
