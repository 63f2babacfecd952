//! Recordings of real sessions must go on giving the same events and alerts.
//!
//! `tests/fixtures/golden` has a `NAME.record.xz` for each session, and beside it the expected
//! `NAME.events.xz` and `NAME.alerts.xz`. After an intended change, write those again with
//! `cargo xtask golden`.
//!
//! To add a session, run the test that plays it, as root and with `SANDWATCH_TEST_RECORDINGS=FOLDER`.
//! Check the recording in FOLDER for your host's name and paths, copy it here, and do the same.

use std::fs;

use sandwatch_tests::{Records, fixtures};

use crate::{OUTPUTS, replay, saved};

fn sessions() -> Vec<String> {
    let files = fs::read_dir(fixtures::path("golden")).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> =
        files.filter_map(|file| Some(file.split_once('.')?.0.to_owned())).collect();
    names.sort();
    names.dedup();
    names
}

/// How a replay of the session differs from what is expected.
fn differences(session: &str) -> Vec<String> {
    let file = |part: &str| fixtures::path(&format!("golden/{session}.{part}.xz"));
    let replayed = replay(&file("record"));
    assert!(!Records::read(&replayed.path().join("events")).is_empty(), "{session} has no events");
    let difference = |name| {
        let (expected, actual) = (file(name), replayed.path().join(name));
        let compare = || fixtures::first_difference(&saved(&expected), &Records::read(&actual));
        if fixtures::is_updating() {
            let change = if expected.exists() { compare() } else { Some("new".into()) };
            if let Some(change) = change {
                eprintln!("updating {session}'s {name}: {change}");
                fixtures::compress(&actual, &expected);
            }
        }
        compare().map(|difference| format!("{session}'s {name}: {difference}"))
    };
    OUTPUTS.into_iter().filter_map(difference).collect()
}

#[test]
fn each_recorded_session_gives_the_same_events_and_alerts() {
    let sessions = sessions();
    assert!(!sessions.is_empty(), "tests/fixtures/golden holds no recording");
    let differences: Vec<_> = sessions.iter().flat_map(|session| differences(session)).collect();
    assert!(
        differences.is_empty(),
        "{}\nIf this is intended, run `cargo xtask golden`.",
        differences.join("\n")
    );
}
