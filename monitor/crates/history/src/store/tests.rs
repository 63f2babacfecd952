mod damage;
mod retention;
mod series;

use std::{fs, time::Duration};

use sandwatch_core::model::{
    Alert, Detail, Event, Time,
    history_files::{DATABASE, WAL},
};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use super::*;

fn sandbox() -> SandboxInfo {
    SandboxInfo { id: "ab".into(), name: "box".into(), ..SandboxInfo::default() }
}

fn event(number: i64, fields: &Value) -> Event {
    let mut event =
        json!({"schema": 1, "id": format!("ab-{number}"), "time": Time(number), "sandbox": "box"});
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(event).unwrap()
}

/// A path that takes about `length` bytes however it is compressed.
fn noise(number: i64, length: usize) -> String {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&number.to_le_bytes()).finalize_xof().fill(&mut bytes);
    format!("/{}", hex::encode(bytes))
}

fn read(number: i64, length: usize) -> Output {
    let path = noise(number, length);
    let fields = json!({"kind": "file", "op": "read", "path": path, "verdict": "allowed"});
    Output::Event(event(number, &fields))
}

fn alert(count: u64) -> Alert {
    let alert = json!({"schema": 1, "id": "ab-a1", "time": Time(1), "rule": "egress_denied", "severity": "warning",
        "summary": "", "node": "n", "sandbox": "box", "count": count, "evidence": []});
    serde_json::from_value(alert).unwrap()
}

fn open(retention: Retention) -> (TempDir, Store) {
    let dir = tempdir().unwrap();
    let store = Store::open(dir.path(), None, retention).unwrap();
    (dir, store)
}

fn stored(dir: &TempDir, filter: &Filter) -> (Vec<Event>, Vec<Alert>) {
    let archive = Archive::open(dir.path()).unwrap();
    let (mut events, mut alerts) = (Vec::new(), Vec::new());
    for session in archive.sessions().unwrap() {
        events.extend(archive.events(&session, filter).unwrap().map(Result::unwrap));
        alerts.extend(archive.alerts(&session).unwrap());
    }
    (events, alerts)
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let held = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(held);
}

#[test]
fn events_come_back_as_they_were_and_filters_pick_them() {
    let (dir, store) = open(Retention::default());
    let events: Vec<_> = [
        json!({"kind": "file", "op": "write", "path": "/a/b", "verdict": "allowed", "count": 3, "truncated": true}),
        json!({"kind": "file", "op": "rename", "path": "/c", "from": "/a", "verdict": "allowed", "candidates": ["x", "y"]}),
        json!({"kind": "file", "op": "delete", "path": "/a/b.txt", "verdict": "allowed", "id": "ab-007"}),
        json!({"kind": "connect", "proto": "tcp", "addr": "2001:db8::1", "port": 443, "domain": "a.example.com", "verdict": "denied"}),
        json!({"kind": "dns", "domain": "notexample.com", "addrs": ["192.0.2.1"], "verdict": "allowed"}),
        json!({"kind": "exit", "signal": 9, "pid": 2, "process": "ffffffffffffffff", "exe": "/x", "plumbing": true}),
        json!({"kind": "action", "action": "kill", "by": "ann", "status": "ok"}),
    ]
    .iter()
    .zip(1..)
    .map(|(fields, number)| event(number, fields))
    .collect();
    for event in &events {
        store.write(&sandbox(), Output::Event(event.clone()));
    }
    for count in [1, 5] {
        store.write(&sandbox(), Output::Alert(alert(count)));
        store.finish().unwrap();
    }
    assert_eq!(stored(&dir, &Filter::default()), (events, vec![alert(5)]));
    let picks = |filter| stored(&dir, &filter).0.iter().map(|it| it.time.0).collect::<Vec<_>>();
    let path = |path: &str| picks(Filter { paths: vec![path.into()], ..Filter::default() });
    let host = |host: &str| picks(Filter { host: Some(host.into()), ..Filter::default() });
    assert_eq!((path("/a/b"), path("/a/"), path("/")), (vec![1, 2], vec![1, 2, 3], vec![1, 2, 3]));
    for name in ["A.example.com.", "*.example.com", "a.example.com:443", "[2001:db8:0::1]:443"] {
        assert_eq!(host(name), [4], "{name}");
    }
    assert_eq!((host("192.0.2.1"), host("a.example.com:80")), (vec![5], vec![]));
    assert_eq!(picks(Filter { call: Some("y".into()), ..Filter::default() }), [2]);
}

#[test]
fn a_newer_store_and_a_foreign_database_are_refused_untouched() {
    for (change, message) in [("user_version = 99", "newer"), ("application_id = 1", "another")] {
        let (dir, store) = open(Retention::default());
        drop(store);
        let path = dir.path().join(DATABASE);
        Connection::open(&path).unwrap().execute_batch(&format!("PRAGMA {change}")).unwrap();
        let before = fs::read(&path).unwrap();
        let errors = [Store::join(dir.path(), None).err(), Archive::open(dir.path()).err()];
        for error in errors.map(|error| format!("{:#}", error.unwrap())) {
            assert!(error.contains(message), "{error}");
        }
        assert!(fs::read(&path).unwrap() == before);
        assert!(fs::read(dir.path().join(WAL)).unwrap_or_default().is_empty());
    }
}

#[test]
fn a_flood_costs_only_file_events_and_leaves_a_counted_hole() {
    let (dir, store) = open(Retention::default());
    let (release, held) = mpsc::channel::<()>();
    let (began, begins) = mpsc::channel();
    store.submit(move |_| {
        began.send(()).unwrap();
        let _ = held.recv();
        Ok(())
    });
    begins.recv().unwrap();
    for number in 1..=700 {
        store.write(&sandbox(), read(number, 30_000));
    }
    let call = event(701, &json!({"kind": "call", "input": {}}));
    let exit = event(702, &json!({"kind": "exit", "code": 1}));
    store.write(&sandbox(), Output::Event(call.clone()));
    store.write(&sandbox(), Output::Event(exit.clone()));
    store.write(&sandbox(), Output::Alert(alert(1)));
    store.checkpoint("ab", Some(vec![1]));
    let dropped = store.health().dropped;
    drop(release);
    assert!(store.finish().unwrap_err().to_string().contains(&format!("lacks {dropped} records")));
    let (events, alerts) = stored(&dir, &Filter::default());
    let holes = events.iter().filter(|it| it.detail == Detail::Loss).filter_map(|it| it.count);
    assert_eq!(holes.sum::<u64>(), dropped);
    assert_eq!(events.iter().filter(|it| it.detail.kind() == "file").count() as u64, 700 - dropped);
    assert!(events.ends_with(&[call, exit]) && alerts == [alert(1)]);
    assert_eq!(store.checkpoints().unwrap(), [("ab".to_owned(), vec![1])]);
    store.checkpoint("ab", None);
    assert_eq!(store.checkpoints().unwrap(), []);
}

#[test]
fn a_job_that_fails_is_undone_alone() {
    let (_dir, store) = open(Retention::default());
    store.submit(|it| it.execute_batch("INSERT INTO checkpoints VALUES ('a', x'01'); nonsense"));
    store.submit(|it| it.execute_batch("INSERT INTO checkpoints VALUES ('b', x'02')"));
    assert_eq!(store.checkpoints().unwrap(), [("b".to_owned(), vec![2])]);
    store.finish().unwrap_err();
}

#[test]
fn retention_removes_the_oldest_events_first_and_gives_the_space_back() {
    let (dir, store) = open(Retention::default());
    store.write(&sandbox(), Output::Alert(alert(1)));
    for number in 1..=8000 {
        store.write(&sandbox(), read(number, 550));
    }
    store.finish().unwrap();
    let size = || dir.path().join(DATABASE).metadata().unwrap().len();
    assert!(size() > 4 << 20);
    store.set_retention(Retention { bytes: 1 << 20, ..Retention::default() });
    wait_until(|| size() <= 1 << 20);
    let (events, alerts) = stored(&dir, &Filter::default());
    assert!(events.len() > 500 && events[0].time.0 > 5000, "{}", events.len());
    assert_eq!((events.last().unwrap().time, alerts), (Time(8000), vec![alert(1)]));

    store.set_retention(Retention { age: Duration::ZERO, ..Retention::default() });
    wait_until(|| Archive::open(dir.path()).unwrap().sessions().unwrap().is_empty());
    wait_until(|| size() < 400 << 10);
}

#[test]
fn space_that_a_reader_held_is_given_back_when_it_has_gone() {
    let (dir, store) = open(Retention::default());
    for number in 1..=8000 {
        store.write(&sandbox(), read(number, 550));
    }
    store.finish().unwrap();
    let size = || dir.path().join(DATABASE).metadata().unwrap().len();
    let number =
        |db: &rusqlite::Connection, query| db.query_row(query, [], |it| it.get::<_, i64>(0));
    let (slow, quick) = (store.reader().unwrap(), store.reader().unwrap());
    slow.execute_batch("BEGIN").unwrap();
    assert_eq!(number(&slow, "SELECT sum(1 + followers) FROM events"), Ok(8000));

    store.set_retention(Retention { age: Duration::ZERO, ..Retention::default() });
    wait_until(|| {
        number(&quick, "SELECT count(*) FROM sessions") == Ok(0)
            && number(&quick, "PRAGMA page_count").unwrap() < 100
    });
    store.finish().unwrap();
    assert!(size() > 4 << 20);

    drop(slow);
    wait_until(|| size() < 400 << 10);
}

#[test]
fn a_run_keeps_to_the_retention_of_the_daemon_whose_folder_it_shares() {
    let (dir, daemon) = open(Retention { age: Duration::from_secs(1 << 30), bytes: 1 << 40 });
    daemon.finish().unwrap();
    let run = Store::join(dir.path(), None).unwrap();
    run.finish().unwrap();
    let bytes = run.reader().unwrap().query_row("SELECT bytes FROM retention", [], |it| it.get(0));
    assert_eq!(bytes, Ok(1_i64 << 40));
}

#[test]
fn a_long_batch_comes_back_in_order_with_each_event_its_own_fields() {
    let (dir, store) = open(Retention::default());
    let fields = |number: i64| match number % 3 {
        0 => json!({"kind": "exit", "code": 1, "pid": number, "process": number.to_string()}),
        _ => {
            json!({"kind": "file", "op": "read", "path": format!("/{number}"), "verdict": "allowed"})
        }
    };
    let events: Vec<_> = (1..=1000).map(|number| event(number, &fields(number))).collect();
    for event in &events {
        store.write(&sandbox(), Output::Event(event.clone()));
    }
    store.finish().unwrap();
    assert_eq!(stored(&dir, &Filter::default()).0, events);
}
