use std::{os::unix::fs::symlink, time::Duration};

use sandwatch_core::{
    model::{Command, Hints, Intent, Time, text},
    policy::shell::analyse,
};
use serde_json::{Value, json};

use super::{Home, call, hints, now, outline, poll, result};

fn asked(tool: &str, input: &Value) -> Value {
    json!({"type": "call", "id": "c1", "session": "s1", "tool": tool, "input": input})
}

#[test]
fn calls_and_results_are_read() {
    let inputs = Home::new().read(
        "a.jsonl",
        &[
            asked("shell", &json!({"command": "ls -l"})),
            json!({"type": "call", "id": 2, "tool": "run", "input": {"command": ["sleep", 1]}, "background": true}),
            json!({"type": "result", "id": "c1", "new": 1}),
            json!({"type": "result", "id": 2, "status": "denied"}),
            json!({"type": "call", "tool": "shell"}),
        ],
    );
    assert_eq!(outline(&inputs), ["c1", "2", "c1 Ok", "2 Denied", "5: a call has no usable id"]);
    let (first, second) = (call(&inputs[0]), call(&inputs[1]));
    assert_eq!(first.intent, Intent::Run(Command::Shell("ls -l".into())));
    assert_eq!(second.intent, Intent::Run(Command::Argv(vec!["sleep".into(), "1".into()])));
    assert_eq!((first.session.as_str(), first.background), ("s1", false));
    assert_eq!((second.session.as_str(), second.background), ("a", true));
}

#[test]
fn a_file_tool_reads_only_if_its_name_plainly_says_so() {
    for (tool, reads) in [
        ("read_file", true),
        ("listFiles", true),
        ("search_and_replace", false),
        ("spreadsheet", false),
    ] {
        let inputs = Home::new().read("a.jsonl", &[asked(tool, &json!({"path": "x"}))]);
        assert_eq!(matches!(call(&inputs[0]).intent, Intent::Read { .. }), reads, "{tool}");
    }
}

#[test]
fn a_path_is_given_normalised_and_resolved() {
    let home = Home::new();
    symlink("real", home.root.join("link")).unwrap();
    let inputs = home.read("a.jsonl", &[asked("write", &json!({"path": "./x/../link/f"}))]);
    let paths = vec![home.text("link/f"), home.text("real/f")];
    assert_eq!(call(&inputs[0]).intent, Intent::Write { paths, spawns: true });
}

#[test]
fn a_call_s_time_is_rounded_down_and_a_result_s_up() {
    for (time, micros, precision) in [
        (json!(1000), 1_000_000_000, 1_000_000),
        (json!(1000.25), 1_000_250_000, 10_000),
        (json!(1_700_000_000_123_u64), 1_700_000_000_123_000, 1000),
        (json!("1700000000123.5"), 1_700_000_000_123_500, 100),
        (json!("1970-01-01T00:16:40Z"), 1_000_000_000, 1_000_000),
        (json!("1970-01-01T01:16:40.120+01:00"), 1_000_120_000, 1000),
    ] {
        let record = |kind| json!({"type": kind, "id": "c", "tool": "t", "time": time});
        let inputs = Home::new().read("a.jsonl", &[record("call"), record("result")]);
        let (start, end) = (call(&inputs[0]).time, result(&inputs[1]).time);
        assert_eq!((start.0 - micros, end.since(start).as_micros()), (0, precision), "{time}");
    }
}

#[test]
fn times_follow_the_steady_clock_and_never_pass_it() {
    let home = Home::new();
    let mut calls = home.calls(&[], &[]);
    calls.opened(&home.open("a.jsonl"));
    let hour = Duration::from_hours(1);
    let wall = now();
    let record = |time: Option<Time>| json!({"type": "call", "id": "c", "tool": "t", "time": time});
    home.log("a.jsonl", &[record(Some(wall - hour)), record(Some(wall + hour)), record(None)]);
    let (steady, mut inputs) = (wall - 24 * hour, Vec::new());
    calls.steps.note(wall.0 - steady.0, Time(0), Time(0));
    calls.poll(steady, &mut inputs);
    assert!((hour..2 * hour).contains(&steady.since(call(&inputs[0]).time)));
    assert_eq!([call(&inputs[1]).time, call(&inputs[2]).time], [steady; 2]);
}

#[test]
fn a_command_is_spelled_as_its_argv_would_be() {
    let home = Home::new();
    let mut calls = home.calls(&["a.jsonl"], &[]);
    home.append("a.jsonl", br#"{"type":"call","id":"c","tool":"t","input":{"command":""#);
    home.append("a.jsonl", b"\xff \\udcfe \\\\xff \\ud83d \\ud83d\\ude00 \\\\ud83d\"}}\n");
    let argv = [b"\xff \xfe ", "\\xff \u{fffd} \u{1f600} \\ud83d".as_bytes()].concat();
    let command = Command::Shell(text::from_bytes(&argv));
    assert_eq!(call(&poll(&mut calls)[0]).intent, Intent::Run(command));
}

#[test]
fn a_huge_input_is_cut_between_words_and_its_command_gets_more_room() {
    let long = "wordword ".repeat(20_000);
    let input =
        json!({"command": long, "body": long, "blob": "k".repeat(5000), "many": vec![0; 50_000]});
    let inputs = Home::new().read("a.jsonl", &[asked("shell", &input)]);
    let shown = &call(&inputs[0]).input;
    assert_eq!(shown["command"], long);
    assert_eq!(shown["body"], "wordword ".repeat(455) + "[cut]");
    assert_eq!(shown["blob"], "[cut]");
    assert!(shown["many"].as_array().unwrap().len() < 10_000);
}

#[test]
fn an_oversized_command_is_cut_and_passes_for_no_harmless_one() {
    let blob = "k".repeat(1 << 20);
    for (command, start) in [
        (json!(format!("ls; echo {blob}")), "ls; echo [cut]"),
        (json!("echo word ".repeat(100_000)), "echo word echo"),
        (json!(["echo", "a b", blob]), "echo 'a b' [cut]"),
        (json!(vec!["ls"; 100_000]), "ls ls"),
    ] {
        let inputs = Home::new().read("a.jsonl", &[asked("shell", &json!({"command": command}))]);
        let call = call(&inputs[0]);
        let Intent::Run(command @ Command::Cut { cut }) = &call.intent else { panic!("{start}") };
        assert!(cut.starts_with(start) && cut.ends_with(" [cut]") && cut.len() < 257 << 10);
        let shown = call.input.to_string();
        assert!(shown.contains("[cut]") && !shown.contains("kk") && shown.len() < 257 << 10);
        let script = analyse(command);
        assert!(script.commands.is_empty() && script.may_write && script.may_connect);
        let recorded = serde_json::to_string(&call.intent).unwrap();
        assert!(serde_json::from_str::<Intent>(&recorded).unwrap() == call.intent);
    }
}

#[test]
fn a_command_at_the_limit_is_whole() {
    let command = "k".repeat(256 << 10);
    let inputs = Home::new().read("a.jsonl", &[asked("shell", &json!({"command": command}))]);
    assert!(call(&inputs[0]).input["command"] == command);
    assert!(call(&inputs[0]).intent == Intent::Run(Command::Shell(command)));
}

#[test]
fn a_command_of_another_type_and_a_huge_path_are_bounded_too() {
    let input = json!({"command": {"a": vec!["word"; 200_000]}, "path": "k".repeat(1 << 20)});
    let inputs = Home::new().read("a.jsonl", &[asked("write", &input)]);
    let call = call(&inputs[0]);
    assert!(call.input.to_string().len() < 320 << 10);
    assert_eq!(call.intent, Intent::Write { paths: vec!["[cut]".into()], spawns: true });
}

#[test]
fn an_unreadable_time_is_reported_and_its_record_is_used() {
    let micros = json!(1_700_000_000_000_000_u64);
    for time in [json!("2026-01-05T10:00:00"), json!("12.5 s"), json!(""), json!(true), micros] {
        let record = |kind| json!({"type": kind, "id": "c", "tool": "t", "time": time});
        let lines = outline(&Home::new().read("a.jsonl", &[record("call"), record("result")]));
        let starts: Vec<_> = lines.iter().filter_map(|line| line.split(',').next()).collect();
        assert_eq!(starts, ["c", "1: only its `time`", "c Ok", "2: only its `time`"], "{time}");
    }
}

#[test]
fn any_shell_s_command_is_a_hint() {
    let calls = Home::new().calls(&[], &[]);
    let expected = Hints { command: Some("make".into()), ..Hints::default() };
    for argv in [&["/bin/sh", "-c", "make"][..], &["timeout", "9", "bash", "-e", "-lc", "make"]] {
        assert_eq!(hints(&calls, argv, &[]), expected);
    }
    for argv in [&[][..], &["sh"], &["python3", "-c", "make"], &["bash", "--norc", "make"]] {
        assert_eq!(hints(&calls, argv, &[]), Hints::default());
    }
}
