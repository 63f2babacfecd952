use std::{fs, os::unix::fs::symlink, process};

use serde_json::json;

use super::{Home, outline, poll};
use crate::logs::{Calls, IDLE_POLLS, IDLE_STRIDE, LogPlace};

fn record(id: &str) -> String {
    format!("{}\n", json!({"type": "call", "id": id, "tool": "t", "input": {"command": "hush"}}))
}

fn following(home: &Home) -> Calls {
    let mut calls = Calls::inside(&[home.root.join("logs")]);
    calls.launched(process::id(), "/", &[]);
    calls.opened(&home.open("logs/a.jsonl"));
    calls
}

fn resumed(home: &Home, saved: serde_json::Value) -> Calls {
    let mut calls = Calls::inside(&[home.root.join("logs")]);
    calls.resume(saved, &[process::id()]);
    calls
}

#[test]
fn default_places_are_learned_once_and_only_until_a_harness_is_found() {
    let home = Home::new();
    symlink(home.root.join("real"), home.root.join(".codex")).unwrap();
    let (mut calls, env) = (Calls::inside(&[]), [format!("HOME={}", home.root.display())]);
    let place = |name| LogPlace { path: home.root.join(name), folder: true };
    let places = [place(".claude/projects"), place("real/sessions"), place(".gemini/tmp")];
    assert_eq!(calls.launched(process::id(), "/", &env)[..3], places);
    assert_eq!(calls.launched(process::id(), "/tmp", &env), []);
    assert_eq!(calls.opened(&home.open("real/sessions/a.jsonl")).as_str(), "codex");
    assert_eq!(calls.launched(process::id(), "/", &["HOME=/other".into()]), []);
    assert_eq!(resumed(&home, calls.checkpoint()).places()[2..5], places);
}

#[test]
fn a_sandbox_can_add_only_so_many_places() {
    let mut calls = Calls::inside(&[]);
    for number in 0..500 {
        calls.launched(process::id(), "/", &[format!("HOME=/home/{number}")]);
    }
    assert_eq!(calls.places().len(), 16);
}

#[test]
fn a_resumed_log_goes_on_from_its_half_line_and_the_checkpoint_holds_no_record() {
    let home = Home::new();
    let mut calls = following(&home);
    let second = record("c2");
    let (head, tail) = second.split_at(second.len() - 5);
    home.append("logs/a.jsonl", record("c1") + head);
    assert_eq!(outline(&poll(&mut calls)), ["c1"]);
    let saved = calls.checkpoint();
    assert!(!saved.to_string().contains("hush"));
    home.append("logs/a.jsonl", format!("{tail}bad\n"));
    assert_eq!(outline(&poll(&mut resumed(&home, saved))), ["c2", "3: not valid JSON"]);
}

#[test]
fn what_cannot_be_resumed_is_reported() {
    let home = Home::new();
    let saved = following(&home).checkpoint();
    fs::remove_file(home.root.join("logs/a.jsonl")).unwrap();
    assert!(outline(&poll(&mut resumed(&home, saved)))[0].contains("can't be read: No such file"));
    assert!(outline(&poll(&mut resumed(&home, json!(7))))[0].contains("saved positions"));
}

#[test]
fn an_idle_log_is_looked_at_less_often_until_an_exec() {
    let home = Home::new();
    let mut calls = following(&home);
    let rest = |calls: &mut Calls| (0..=IDLE_POLLS).for_each(|_| drop(poll(calls)));
    rest(&mut calls);
    home.append("logs/a.jsonl", record("c1"));
    assert_eq!(poll(&mut calls), []);
    super::hints(&calls, &["ls"], &[]);
    assert_eq!(outline(&poll(&mut calls)), ["c1"]);
    rest(&mut calls);
    home.append("logs/a.jsonl", record("c2"));
    assert_eq!((0..IDLE_STRIDE).flat_map(|_| poll(&mut calls)).count(), 1);
}

#[test]
fn only_logs_that_are_open_for_writing_are_listed() {
    let home = Home::new();
    let (_log, _other) = (home.file("logs/a.jsonl"), home.file("logs/a.txt"));
    home.append("logs/b.jsonl", "");
    let _read = fs::File::open(home.root.join("logs/b.jsonl")).unwrap();
    let open = home.open("logs/a.jsonl");
    let listed = Calls::inside(&[home.root.join("logs")]).open_logs(process::id());
    assert_eq!(listed, [(open.path, open.inode, 0)]);
}
