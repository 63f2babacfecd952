use sandwatch_core::model::{Input, ProcessId, Time};

use super::{Home, OPENER, call, now};
use crate::logs::{Calls, LogOpen, Unproven};

const LOG: &str = "logs/a.jsonl";
const SECOND: ProcessId = ProcessId(8);
const THIRD: ProcessId = ProcessId(9);

fn ask(home: &Home, id: &str) {
    home.log(LOG, &[serde_json::json!({"type": "call", "id": id, "tool": "shell", "input": {}})]);
}

fn open(home: &Home, process: ProcessId, time: i64) -> LogOpen {
    LogOpen { process, time: Time(time), ..home.open(LOG) }
}

/// The first harness has made a call.
fn begun() -> (Home, Calls) {
    let home = Home::new();
    let mut calls = home.calls(&["logs"], &[]);
    calls.opened(&open(&home, OPENER, 0));
    ask(&home, "first");
    (home, calls)
}

fn read(calls: &mut Calls, time: i64) -> Unproven {
    let mut inputs = Vec::new();
    calls.poll(now(), &mut inputs);
    calls.unproven(inputs, Time(time))
}

fn writers(calls: &Calls, read: Unproven) -> Vec<ProcessId> {
    let inputs = calls.believed(read);
    let asked = inputs.iter().filter(|it| matches!(it, Input::Call(_)));
    asked.map(|it| call(it).harness.unwrap()).collect()
}

#[test]
fn a_call_is_its_writers_whether_later_opens_are_heard_of_before_or_after_it_is_read() {
    for heard_before in 0..=3 {
        let (home, mut calls) = begun();
        let opens = [(SECOND, 1), (THIRD, 2), (OPENER, 3)].map(|(process, time)| {
            let open = open(&home, process, time);
            ask(&home, &format!("c{time}"));
            open
        });
        let (before, after) = opens.split_at(heard_before);
        for open in before {
            calls.opened(open);
        }
        let read = read(&mut calls, 4);
        for open in after {
            calls.opened(open);
        }
        assert_eq!(writers(&calls, read), [OPENER, SECOND, THIRD, OPENER], "{heard_before}");
    }
}

#[test]
fn a_harness_that_truncates_the_log_gets_no_call_that_was_read_before() {
    let (home, mut calls) = begun();
    let earlier = read(&mut calls, 1);
    home.file(LOG).set_len(0).unwrap();
    calls.opened(&open(&home, SECOND, 2));
    ask(&home, "second");
    let later = read(&mut calls, 3);
    assert_eq!([earlier, later].map(|read| writers(&calls, read)), [[OPENER], [SECOND]]);
}

#[test]
fn a_handover_concerns_only_its_own_log() {
    let (home, mut calls) = begun();
    for process in [SECOND, THIRD] {
        calls.opened(&LogOpen { process, time: Time(1), ..home.open("logs/b.jsonl") });
    }
    let read = read(&mut calls, 2);
    assert_eq!(writers(&calls, read), [OPENER]);
}
