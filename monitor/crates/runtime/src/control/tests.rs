//! Only root is served, so the exchanges are tested on the built binary.

use std::{
    io::Write,
    os::unix::net::{UnixListener, UnixStream},
    time::{Duration, Instant},
};

use super::{client::Monitor, *};

const LONG: Duration = Duration::from_mins(2);

#[test]
fn a_daemons_name_depends_on_its_folder_and_not_on_the_spelling() {
    let name = |path| daemon_name(Path::new(path));
    assert_eq!(name("/var/lib/a"), name("/var//lib/./b/../a/"));
    assert_ne!(name("/var/lib/a"), name("/var/lib/b"));
}

#[test]
fn a_dead_monitors_socket_is_replaced_or_cleaned_and_a_live_ones_is_not() {
    let place = tempfile::tempdir().unwrap();
    let (place, path) = (place.path(), folder::socket(place.path(), "m"));
    // A file refuses connections as a dead socket does, and no other test's fork can keep it alive.
    std::fs::write(&path, "").unwrap();
    let server = Server::start_in(place, "m").unwrap();
    let error = Server::start_in(place, "m").err().unwrap().to_string();
    assert!(error.contains("another sandwatch"), "{error}");
    drop(server);
    assert!(!path.exists());

    std::fs::write(&path, "").unwrap();
    assert_eq!(Monitor::within(place, "m").ask(&Request::List, LONG).unwrap(), None);
    assert!(!path.exists());
}

#[test]
fn a_hung_monitor_is_given_up_on() {
    let place = tempfile::tempdir().unwrap();
    let _deaf = UnixListener::bind(folder::socket(place.path(), "m")).unwrap();
    let answer = Monitor::within(place.path(), "m").ask(&Request::List, Duration::from_millis(20));
    assert!(answer.unwrap_err().to_string().starts_with("no answer from the monitor"));
}

#[test]
fn a_line_is_versioned_and_bounded() {
    let read = |line: &[u8]| {
        let (mut one, other) = UnixStream::pair().unwrap();
        one.write_all(line).unwrap();
        drop(one);
        wire::read::<Request>(&other, 100, Instant::now() + LONG).map_err(|it| it.to_string())
    };
    let kill = Request::Act { id: "a".into(), action: Action::Kill };
    let line = b"{\"version\":1,\"body\":{\"act\":{\"id\":\"a\",\"action\":\"kill\"}}}\n";
    assert_eq!(wire::encode(&kill).unwrap(), line);
    assert_eq!(read(line), Ok(kill));
    assert!(read(b"{\"version\":2,\"body\":7}\n").unwrap_err().contains("protocol 2"));
    assert!(read(b"{\"version\":1,\"body\":\"new\"}\n").unwrap_err().contains("same version"));
    assert!(read(&[b' '; 101]).unwrap_err().contains("at most 100"));
    assert!(read(b"{").unwrap_err().contains("closed"));
}

#[test]
fn a_listed_sandbox_is_read_whether_its_absent_fields_are_null_or_left_out() {
    let mut sent = serde_json::to_value(Listed::default()).unwrap();
    assert_eq!(Listed::deserialize(&sent).unwrap(), Listed::default());
    for field in ["policy", "unprotected", "state_dir"] {
        sent[field] = serde_json::Value::Null;
    }
    assert_eq!(Listed::deserialize(&sent).unwrap(), Listed::default());
}
