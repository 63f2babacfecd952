//! Whose events go, and which, when the store is over its size.

use super::*;

const LIMIT: u64 = 2 << 20;

fn named(id: &str) -> SandboxInfo {
    SandboxInfo { id: id.into(), name: id.into(), ..SandboxInfo::default() }
}

fn write(store: &Store, sandbox: &str, event: Event) {
    let id = event.id.replace("ab", sandbox);
    store.write(&named(sandbox), Output::Event(Event { id, ..event }));
}

fn file(number: i64, op: &str, length: usize) -> Event {
    let path = noise(number, length);
    event(number, &json!({"kind": "file", "op": op, "path": path, "verdict": "allowed"}))
}

/// Closes the store, as retention would go on removing events while the test counts them.
fn shrink(dir: &TempDir, store: Store) {
    store.finish().unwrap();
    let size = || dir.path().join(DATABASE).metadata().unwrap().len();
    assert!(size() > LIMIT);
    store.set_retention(Retention { bytes: LIMIT, ..Retention::default() });
    wait_until(|| size() <= LIMIT);
    drop(store);
}

/// The events that a sandbox still has.
fn left(dir: &TempDir, id: &str) -> Vec<Event> {
    let mut events = stored(dir, &Filter::default()).0;
    events.retain(|event| &*event.sandbox == id);
    events
}

fn count(events: &[Event], op: &str) -> usize {
    events
        .iter()
        .filter(|it| matches!(&it.detail, Detail::File(file) if file.op.name() == op))
        .count()
}

#[test]
fn a_flood_loses_its_own_ordinary_reads_first() {
    let (dir, store) = open(Retention::default());
    (1..=64).for_each(|number| write(&store, "quiet", file(number, "read", 20)));
    let refused = json!({"kind": "file", "op": "read", "path": "/a", "verdict": "denied"});
    write(&store, "flood", event(1, &refused));
    for number in 2..10_002 {
        let op = if number % 100 == 0 { "write" } else { "read" };
        write(&store, "flood", file(number, op, 400));
    }
    shrink(&dir, store);

    let flood = left(&dir, "flood");
    assert_eq!((left(&dir, "quiet").len(), count(&flood, "write")), (64, 100));
    assert_eq!((flood[0].time, flood.last().unwrap().time), (Time(1), Time(10_001)));
    assert!((1000..5000).contains(&count(&flood, "read")), "{}", flood.len());
    let sessions = Archive::open(dir.path()).unwrap().sessions().unwrap();
    assert_eq!(sessions.iter().map(|it| it.removed).sum::<u64>(), 10_001 - flood.len() as u64);
}

#[test]
fn a_few_huge_changes_go_before_a_neighbours_many_reads_and_before_the_floods_processes() {
    let (dir, store) = open(Retention::default());
    (1..=3000).for_each(|number| write(&store, "busy", file(number, "read", 20)));
    write(&store, "flood", event(1, &json!({"kind": "exit", "code": 1})));
    (2..1200).for_each(|number| {
        write(&store, "flood", file(number, "write", 3000));
    });
    shrink(&dir, store);

    assert_eq!(left(&dir, "busy").len(), 3000);
    assert_eq!(left(&dir, "flood")[0].detail.kind(), "exit");
}

#[test]
fn a_flood_of_sessions_costs_a_neighbour_nothing() {
    let (dir, store) = open(Retention::default());
    (1..=64).for_each(|number| write(&store, "quiet", file(number, "read", 20)));
    for number in 1..=5000 {
        let session = Some(format!("{number:0300}").as_str().into());
        write(&store, "flood", Event { session, ..file(number, "read", 1) });
    }
    shrink(&dir, store);
    assert_eq!(left(&dir, "quiet").len(), 64);
}

#[test]
fn a_store_of_schema_2_is_read_as_it_is_then_migrated_whole_and_pruned_fairly() {
    let dir = tempdir().unwrap();
    let mut old = Connection::open(dir.path().join(DATABASE)).unwrap();
    old.execute_batch("PRAGMA auto_vacuum = INCREMENTAL").unwrap();
    schema::migrate(&mut old, &schema::MIGRATIONS[..2]).unwrap();
    for (key, id, events) in [(1, "quiet", 64), (2, "flood", 8000)] {
        let (info, now) = (json!(named(id)), rows::now().0);
        old.execute_batch(&format!(
            "INSERT INTO sandboxes VALUES ({key}, '{id}', '{info}', NULL);
             INSERT INTO sessions VALUES ({key}, {key}, '', 1, {events}, {now}, {events}, 0, 0, 0);
             INSERT INTO actors VALUES ({key}, {key}, {now}, NULL, '{{}}');
             WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {events})
             INSERT INTO events (actor, id, time, kind, path) SELECT {key}, n, n, 'read', printf('/%0400d', n) FROM numbers;
             INSERT INTO checkpoints VALUES ('{id}', x'01')"
        ))
        .unwrap();
    }
    drop(old);
    let before = stored(&dir, &Filter::default());
    assert_eq!(before.0.len(), 8064);

    let store = Store::open(dir.path(), None, Retention::default()).unwrap();
    assert!(stored(&dir, &Filter::default()) == before);
    assert_eq!(store.checkpoints().unwrap().len(), 2);
    shrink(&dir, store);
    assert_eq!(left(&dir, "quiet").len(), 64);
}
