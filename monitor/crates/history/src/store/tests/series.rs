//! File events that share a row.

use super::*;

/// Several processes that use files at once, with equal times, steps back in time and long pauses among them.
fn mixed(count: i64) -> Vec<Event> {
    let events = (1..=count).map(|number| {
        let dice = *blake3::hash(&number.to_le_bytes()).as_bytes();
        let mut fields = json!({
            "kind": "file", "op": "read", "verdict": "allowed", "process": (dice[0] % 3).to_string(),
            "path": format!("/{}/é{}/{}", number / 700, dice[1] % 4, dice[2] % 50),
            "time": Time(number / 2 + number / 1500 * 7_000_000 - i64::from(dice[3] == 0) * 40),
        });
        let (name, value) = match dice[4] {
            0..20 => ("op", json!("write")),
            20 => ("verdict", json!("denied")),
            21 => ("secret", json!({"name": "~/.netrc"})),
            22 => ("call", json!({"id": "c", "tool": "Bash", "method": "id"})),
            23 => ("count", json!(2)),
            24 => ("truncated", json!(true)),
            25 => ("type", json!("kernel")),
            26 => ("intent", json!("hidden")),
            27 => ("session", json!(null)),
            28 => ("exe", json!("/bin/cat")),
            29 => ("path", json!("")),
            _ => ("op", json!("read")),
        };
        fields[name] = value;
        event(number, &fields)
    });
    events.collect()
}

#[test]
fn every_event_comes_back_whole_and_in_order_and_each_search_finds_what_its_filter_admits() {
    let ((dir, store), mut events) = (open(Retention::default()), mixed(6000));
    for event in &events {
        store.write(&sandbox(), Output::Event(event.clone()));
    }
    store.finish().unwrap();
    let rows = sql::number(&store.reader().unwrap(), "SELECT count(*) FROM events", []).unwrap();
    assert!(rows < 2000, "{rows}");
    assert_eq!(Archive::open(dir.path()).unwrap().sessions().unwrap()[0].events, 6000);

    events.sort_by_key(|it| it.time);
    let paths = |all: &[&str]| Filter {
        paths: all.iter().map(|it| (*it).into()).collect(),
        ..Filter::default()
    };
    let span = |since, until| Filter {
        since: Some(Time(since)),
        until: Some(Time(until)),
        ..Filter::default()
    };
    for filter in [
        Filter::default(),
        paths(&["/"]),
        paths(&["/3"]),
        paths(&["/4/é2/"]),
        paths(&["/5/é1/7"]),
        paths(&["/none", "/2/é0"]),
        paths(&["/1/é1", "/7", "/8/é3"]),
        span(300, 400),
        span(7_000_900, 14_001_600),
    ] {
        let wanted: Vec<_> = events.iter().filter(|it| filter.admits(it)).cloned().collect();
        assert!(!wanted.is_empty() && stored(&dir, &filter).0 == wanted, "{filter:?}");
    }
}

#[test]
fn a_damaged_row_is_an_error() {
    let (dir, store) = open(Retention::default());
    (1..=10).for_each(|number| store.write(&sandbox(), read(number, 8)));
    store.finish().unwrap();
    let bomb = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap();
    let endless = zstd::bulk::compress(&[0; 9000], 1).unwrap();
    for packed in [b"nonsense".to_vec(), bomb, endless] {
        store.submit(|db| sql::run(db, "UPDATE events SET packed = ?", [packed]));
        store.finish().unwrap();
        let archive = Archive::open(dir.path()).unwrap();
        let (sessions, filter) = (archive.sessions().unwrap(), Filter::default());
        let error = archive.events(&sessions[0], &filter).unwrap().find_map(Result::err).unwrap();
        assert_eq!(error.to_string(), "a record is damaged");
    }
}
