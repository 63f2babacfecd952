//! The last release's store and recording open whole.

use std::{fs, path::Path};

use rusqlite::Connection;
use sandwatch_tests::{Daemon, Records, Scene, Value, fixtures, json, wait_until};

use crate::{OUTPUTS, replay, saved};

/// The folder in `tests/fixtures` that holds what the last release wrote.
pub const RELEASE: &str = "release-0.1.0";
/// A saved answer's name, and the command that printed it from the store.
type Query = (&'static str, &'static [&'static str]);
pub const QUERIES: [Query; 3] = [
    ("sessions", &["sessions"]),
    ("show", &["show", "--since", "2000-01-01T00:00:00Z"]),
    ("alerts", &["alerts"]),
];

/// What a command that reads the history prints as JSON Lines.
#[track_caller]
pub fn ask(scene: &Scene, state: &Path, query: &[&str]) -> Vec<u8> {
    let output = scene.sandwatch().args(query).args(["--json", "--state-dir"]).arg(state).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{query:?}: {output:?}");
    output.stdout
}

fn unpack_store(release: &Path, state: &Path) {
    fs::create_dir(state).unwrap();
    let store = fixtures::decompress(&release.join("history.db.xz"));
    fs::write(state.join("history.db"), store).unwrap();
}

fn checkpoints(state: &Path) -> u32 {
    let store = Connection::open(state.join("history.db")).unwrap();
    store.query_row("SELECT count(*) FROM checkpoints", [], |row| row.get(0)).unwrap()
}

/// The release wrote no `intent` in an event, no `attack` in an alert, and less of a session.
fn without_new_fields(mut record: Value) -> Value {
    if let Some(evidence) = record.get_mut("evidence").and_then(Value::as_array_mut) {
        *evidence = evidence.drain(..).map(without_new_fields).collect();
    }
    let is_session = record.get("sandbox_id").is_some();
    let new: &[_] =
        if is_session { &["project", "harness", "exit", "files"] } else { &["intent", "attack"] };
    record.as_object_mut().unwrap().retain(|name, _| !new.contains(&name.as_str()));
    record
}

#[track_caller]
fn assert_same(what: &str, expected: &Records, actual: &Records) {
    assert!(!expected.is_empty(), "the fixture has no {what}");
    if let Some(difference) = fixtures::first_difference(expected, &actual.map(without_new_fields))
    {
        panic!("{what}: {difference}");
    }
}

/// What the release printed for one of the [`QUERIES`], and what this build prints.
fn answers(scene: &Scene, release: &Path, state: &Path, (name, query): Query) -> [Records; 2] {
    [saved(&release.join(format!("history.{name}.xz"))), Records::parse(&ask(scene, state, query))]
}

fn sorted_by_id(records: &Records) -> Records {
    let mut records = records.to_vec();
    records.sort_by_cached_key(|record| (record["id"].to_string(), record["rule"].is_null()));
    records.into_iter().collect()
}

pub fn assert_store_opens_whole(release: &Path) {
    let scene = Scene::new();
    let state = scene.root().join("state");
    unpack_store(release, &state);
    for query in QUERIES {
        let [expected, actual] = answers(&scene, release, &state, query);
        assert_same(query.0, &expected, &actual);
    }
}

/// Only each process's events have an order, and ids count the records as they go out.
fn by_process(records: &Records) -> Records {
    fn without_ids(mut record: Value) -> Value {
        if let Some(evidence) = record.get_mut("evidence").and_then(Value::as_array_mut) {
            *evidence = evidence.drain(..).map(without_ids).collect();
        }
        record.as_object_mut().unwrap().remove("id");
        record
    }
    let mut records = records.map(without_ids).to_vec();
    records.sort_by_cached_key(|it| it["process"].to_string());
    records.into_iter().collect()
}

pub fn assert_recording_replays(release: &Path) {
    let replayed = replay(&release.join("run.record.xz"));
    for name in OUTPUTS {
        let expected = saved(&release.join(format!("run.{name}.xz")));
        // The release had no `persistence`, which notes that the agent was asked to write its instructions.
        let is_new = |it: &Value| it["rule"] == "persistence" && it["severity"] == "info";
        let actual = Records::read(&replayed.path().join(name)).filter(|it| !is_new(it));
        assert_same(name, &by_process(&expected), &by_process(&actual));
    }
}

#[test]
fn its_store_gives_every_session_event_and_alert() {
    assert_store_opens_whole(&fixtures::path(RELEASE));
}

#[test]
fn its_recording_gives_the_events_and_alerts_of_its_run() {
    assert_recording_replays(&fixtures::path(RELEASE));
}

/// A checkpoint is resumed only with its pinned maps, which no file can hold; `daemon/upgrade.rs`
/// tests that. Without them, as after a reboot, each checkpoint that can be read ends its sandbox.
#[test]
fn a_daemon_reads_its_checkpoints_and_adds_to_its_store() {
    let (scene, release) = (Scene::new(), fixtures::path(RELEASE));
    let config = "retention.days = 36500\n[[sandboxes]]\ncgroup = '{parent}/*'";
    let daemon = Daemon::stopped(&scene, config);
    let state = daemon.state_dir();
    unpack_store(&release, &state);
    let sessions = || Records::parse(&ask(&scene, &state, &["sessions"]));
    let before = sessions();
    before.some(json!({"ended": null}));
    assert!(checkpoints(&state) > 0);

    daemon.launch();
    wait_until("the old checkpoints are removed", || checkpoints(&state) == 0);
    assert!(!daemon.stderr().contains("WARN"), "{}", daemon.stderr());
    wait_until("the old sandboxes have ended", || !sessions().has(json!({"ended": null})));
    for query in QUERIES.into_iter().filter(|(name, _)| *name != "sessions") {
        // `show` orders sessions by their last time, which the end of a sandbox moves.
        let [expected, actual] = answers(&scene, &release, &state, query);
        assert_same(query.0, &sorted_by_id(&expected), &sorted_by_id(&actual));
    }

    daemon.sh("new", "true").succeeded();
    wait_until("the new sandbox is stored", || sessions().has(json!({"sandbox": "new"})));
    assert_eq!(sessions().len(), before.len() + 1);
}

/// A recording that begins with a checkpoint's engine has that read as a daemon would.
#[test]
fn the_engine_of_each_of_its_checkpoints_is_resumed() {
    let (scene, release) = (Scene::new(), fixtures::path(RELEASE));
    let state = scene.root().join("state");
    unpack_store(&release, &state);
    let store = Connection::open(state.join("history.db")).unwrap();
    let mut query = store.prepare("SELECT * FROM checkpoints").unwrap();
    let rows = query.query_map([], |row| row.get::<_, Vec<u8>>(1)).unwrap();
    let engines: Vec<_> = rows
        .map(|it| serde_json::from_slice::<Value>(&it.unwrap()).unwrap()["engine"].clone())
        .collect();
    assert!(!engines.is_empty());
    let header = saved(&release.join("run.record.xz"))[0].clone();
    for engine in engines {
        scene.write("record", format!("{header}\n{}\n", json!({"resume": engine})));
        let output =
            scene.sandwatch().args(["replay", "record", "--events", "events"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        Records::read(&scene.work().join("events")).none(json!({"kind": "loss"}));
    }
}
