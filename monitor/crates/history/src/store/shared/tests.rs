use serde_json::json;

use sandwatch_core::model::Rule;

use super::*;
use crate::store::schema::{MIGRATIONS, migrate};

const FILE: SharedFile = SharedFile { device: 1, inode: 2, born: 3 };

fn open() -> Connection {
    let mut db = Connection::open_in_memory().unwrap();
    migrate(&mut db, MIGRATIONS).unwrap();
    db
}

fn event(session: Option<&str>, time: i64) -> Box<Event> {
    let event = json!({"schema": 1, "id": "a-1", "time": Time(time), "sandbox": "box", "session": session,
        "kind": "file", "op": "write", "path": "/a", "verdict": "allowed"});
    serde_json::from_value(event).unwrap()
}

fn wrote(file: SharedFile, session: &str, time: i64) -> Fact {
    Fact::Wrote(SharedState::File(file), Time(time), event(Some(session), time))
}

fn read(file: SharedFile, session: &str, time: i64) -> Fact {
    Fact::Read(SharedState::File(file), Time(time), event(Some(session), time))
}

fn suspect(session: &str) -> Fact {
    let why = Suspicion { rule: Rule::SecretRead, alert: "a-a1".into(), event: None };
    Fact::Suspect(Who::Session(Some(session.into())), why.into())
}

/// The links that a sandbox is to alert on, as `reader<writer`, with `!` for a suspect writer.
fn links(db: &Connection, sandbox: &str) -> String {
    let line = |it: Inheritance| {
        let mark = if it.suspicion.is_some() { "!" } else { "" };
        format!("{}<{}{mark}", it.read.session.unwrap(), it.write.session.unwrap())
    };
    let all = news(db, sandbox, 0).unwrap().into_iter();
    all.map(|(_, it)| line(it.unwrap())).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_history_of_the_first_version_is_upgraded_with_its_rows() {
    let mut db = Connection::open_in_memory().unwrap();
    migrate(&mut db, &MIGRATIONS[..1]).unwrap();
    db.execute("INSERT INTO checkpoints VALUES ('a', x'01')", []).unwrap();
    latest(&db).unwrap_err();
    migrate(&mut db, MIGRATIONS).unwrap();
    assert_eq!(number(&db, "SELECT count(*) FROM checkpoints", []), Ok(1));
    add(&db, "a", &[wrote(FILE, "w", 10), read(FILE, "r", 20)]).unwrap();
    assert_eq!(links(&db, "a"), "r<w");
}

#[test]
fn the_order_in_which_facts_arrive_does_not_matter() {
    let facts = [("a", wrote(FILE, "w", 10)), ("b", read(FILE, "r", 20)), ("a", suspect("w"))];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let db = open();
        for (sandbox, fact) in order.map(|at| facts[at].clone()) {
            add(&db, sandbox, &[fact]).unwrap();
        }
        assert_eq!([links(&db, "a"), links(&db, "b")], ["", "r<w!"], "{order:?}");
    }
}

#[test]
fn only_emptying_a_file_clears_it() {
    let (db, copy) = (open(), SharedFile { inode: 9, ..FILE });
    add(&db, "a", &[suspect("bad"), wrote(FILE, "bad", 10), wrote(FILE, "good", 20)]).unwrap();
    add(&db, "b", &[read(FILE, "r", 30), Fact::Replaced(FILE, copy)]).unwrap();
    add(&db, "a", &[Fact::Emptied(FILE, Time(40)), wrote(FILE, "new", 40)]).unwrap();
    add(&db, "c", &[read(FILE, "r", 50)]).unwrap();
    add(&db, "d", &[read(copy, "r", 50)]).unwrap();
    assert_eq!(
        ["b", "c", "d"].map(|it| links(&db, it)),
        ["r<bad! r<good", "r<new", "r<bad! r<good"]
    );
}

#[test]
fn own_writes_earlier_reads_and_reused_inodes_link_nothing() {
    let db = open();
    let before_any_call = Fact::Wrote(SharedState::File(FILE), Time(10), event(None, 10));
    let reborn = SharedFile { born: 25, ..FILE };
    let facts = [before_any_call, Fact::Began("w".into()), suspect("w"), read(FILE, "w", 20)];
    add(&db, "a", &facts).unwrap();
    add(&db, "a", &[read(FILE, "early", 5), read(reborn, "late", 30)]).unwrap();
    assert_eq!(links(&db, "a"), "");
}

#[test]
fn a_reader_that_has_ended_is_told_of_where_the_writer_is_found_out() {
    let db = open();
    add(&db, "a", &[wrote(FILE, "w", 10)]).unwrap();
    add(&db, "b", &[read(FILE, "r", 20), Fact::Ended]).unwrap();
    add(&db, "a", &[suspect("w")]).unwrap();
    assert_eq!(links(&db, "a"), "r<w!");
    assert!(news(&db, "a", 0).unwrap()[0].1.as_ref().unwrap().has_ended);
}

#[test]
fn a_flood_and_age_spare_what_a_suspect_session_wrote() {
    let db = open();
    let count = |table| number(&db, &format!("SELECT count(*) FROM shared_{table}"), []).unwrap();
    add(&db, "a", &[suspect("bad"), wrote(FILE, "bad", 10), Fact::Ended]).unwrap();
    let flood = (100..5000).map(|inode| wrote(SharedFile { inode, ..FILE }, "flood", 20));
    add(&db, "b", &flood.chain([read(FILE, "flood", 30), Fact::Ended]).collect::<Vec<_>>())
        .unwrap();
    assert_eq!(count("writes"), MAX_PER_SESSION + 1);
    while prune(&db, 100, false).unwrap() > 0 {}
    assert_eq!(["writes", "reads", "links", "sessions"].map(count), [1, 0, 0, 1]);
    prune(&db, 0, true).unwrap();
    assert_eq!(["writes", "sessions"].map(count), [0, 0]);
}
