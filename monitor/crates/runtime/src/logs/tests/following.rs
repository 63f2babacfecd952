use std::{fs, os::unix::fs::symlink};

use proptest::prelude::*;

use super::{Home, OPENER, call, finish, outline, poll};
use crate::logs::{Calls, LogPlace, follower::MAX_OPEN, tail::MAX_LINE};

const LOG: &str = "logs/a.jsonl";

fn line(id: &str) -> String {
    format!(r#"{{"type":"call","id":"{id}","tool":"shell","input":{{"command":"ls"}}}}"#) + "\n"
}

fn following() -> (Home, Calls) {
    let home = Home::new();
    let mut calls = home.calls(&["logs"], &[]);
    calls.opened(&home.open(LOG));
    (home, calls)
}

fn fifo(home: &Home, name: &str) {
    rustix::fs::mkfifoat(rustix::fs::CWD, home.root.join(name), rustix::fs::Mode::RWXU).unwrap();
}

#[test]
fn default_places_follow_the_environment_and_its_symlinks() {
    let home = Home::new();
    symlink("dotfiles/claude", home.root.join(".claude")).unwrap();
    let folder = |name| LogPlace { path: home.root.join(name), folder: true };
    assert_eq!(
        home.calls(&[], &[]).places()[..3],
        [folder("dotfiles/claude/projects"), folder(".codex/sessions"), folder(".gemini/tmp")]
    );
    assert_eq!(
        home.calls(
            &[],
            &[("CLAUDE_CONFIG_DIR", "a"), ("CODEX_HOME", "b"), ("GEMINI_CLI_HOME", "c")]
        )
        .places()[..3],
        [folder("a/projects"), folder("b/sessions"), folder("c/.gemini/tmp")]
    );
}

#[test]
fn an_open_that_is_heard_of_late_brings_the_records_that_were_skipped_and_repeats_none() {
    for (is_rewritten, expected) in [(false, ["a", "c"].as_slice()), (true, &["x", "y", "c"])] {
        let home = Home::new();
        let open = home.open(LOG);
        home.append(LOG, line("a"));
        let mut calls = home.calls(&[LOG], &[]);
        home.append(LOG, line("b"));
        assert_eq!(outline(&poll(&mut calls)), ["b"]);
        if is_rewritten {
            fs::write(&open.path, line("x") + &line("y")).unwrap();
        }
        calls.opened(&open);
        home.append(LOG, line("c"));
        assert_eq!(outline(&poll(&mut calls)), expected);
    }
}

#[test]
fn a_given_path_that_does_not_exist_may_become_a_file_or_a_folder() {
    let home = Home::new();
    home.append(LOG, "");
    let place = |name, folder| LogPlace { path: home.root.join(name), folder };
    assert_eq!(
        home.calls(&["new", "logs", LOG], &[]).places(),
        [place("new", false), place("new", true), place("logs", true), place(LOG, false)]
    );
}

#[test]
fn a_given_fifo_is_refused() {
    let home = Home::new();
    fifo(&home, "pipe");
    let error = Calls::new(&["pipe".into()], &[], &home.root).err().unwrap();
    assert!(format!("{error:#}").contains("--tool-log pipe: it is not a regular file"));
}

#[test]
fn a_log_that_no_harness_opened_is_not_read() {
    let (home, mut calls) = following();
    home.append("logs/other.jsonl", line("theirs"));
    home.append(LOG, line("ours"));
    let inputs = finish(&mut calls);
    assert_eq!(outline(&inputs), ["ours"]);
    assert_eq!(call(&inputs[0]).harness, Some(OPENER));
}

#[test]
fn old_sessions_are_skipped_and_lines_keep_their_numbers() {
    let home = Home::new();
    home.append(LOG, line("old") + "junk\n" + "{\"half");
    let mut calls = home.calls(&["logs"], &[]);
    calls.opened(&home.open(LOG));
    home.append(LOG, line("new") + "secret junk\n");
    calls.opened(&home.open(LOG));
    home.append(LOG, line("newer"));
    assert_eq!(outline(&poll(&mut calls)), ["new", "4: not valid JSON", "newer"]);
}

#[test]
fn a_given_file_is_followed_whoever_writes_it() {
    let home = Home::new();
    home.append("a.log", line("old"));
    let mut calls = home.calls(&["a.log", "b.log"], &[]);
    home.append("a.log", line("a"));
    home.append("b.log", line("b"));
    assert_eq!(outline(&poll(&mut calls)), ["a", "b"]);
    fs::rename(home.root.join("a.log"), home.root.join("a.log.1")).unwrap();
    home.append("a.log", line("rotated"));
    assert_eq!(outline(&poll(&mut calls)), ["rotated"]);
}

#[test]
fn half_a_line_waits_for_its_end_or_for_the_finish() {
    let (home, mut calls) = following();
    let text = line("a");
    home.append(LOG, &text[..20]);
    assert_eq!(poll(&mut calls), []);
    home.append(LOG, text[20..].to_owned() + line("b").trim_end());
    assert_eq!(outline(&poll(&mut calls)), ["a"]);
    assert_eq!(outline(&finish(&mut calls)), ["b"]);
}

#[test]
fn marks_blank_lines_and_unknown_records_change_nothing() {
    let (home, mut calls) = following();
    let crlf = line("a").replace('\n', "\r\n");
    home.append(LOG, format!("\u{feff}{crlf}\r\n \n{{\"type\":\"note\"}}\n[1]\n\0\0{}", line("b")));
    assert_eq!(outline(&poll(&mut calls)), ["a", "5: not a JSON object", "b"]);
}

#[test]
fn a_rotated_log_is_read_to_its_end_before_the_next() {
    let home = Home::new();
    let mut calls = home.calls(&["logs"], &[]);
    let first = home.open(LOG);
    home.append(LOG, line("a"));
    fs::rename(home.root.join(LOG), home.root.join("logs/a.1")).unwrap();
    let second = home.open(LOG);
    home.append(LOG, line("b"));
    calls.opened(&first);
    calls.opened(&second);
    assert_eq!(outline(&poll(&mut calls)), ["a", "b"]);
}

#[test]
fn a_truncated_log_is_read_again_even_if_it_has_regrown() {
    let (home, mut calls) = following();
    home.append(LOG, line("a") + &line("b"));
    poll(&mut calls);
    for ids in [&["c"][..], &["d"], &["e", "f", "g"]] {
        fs::write(home.root.join(LOG), ids.iter().map(|id| line(id)).collect::<String>()).unwrap();
        assert_eq!(outline(&poll(&mut calls)), ids);
    }
}

#[test]
fn a_log_overwritten_with_the_last_run_s_text_is_read() {
    let home = Home::new();
    home.append(LOG, line("a"));
    let mut calls = home.calls(&[LOG], &[]);
    fs::write(home.root.join(LOG), "").unwrap();
    let open = home.open(LOG);
    home.append(LOG, line("a"));
    calls.opened(&open);
    assert_eq!(outline(&poll(&mut calls)), ["a"]);
}

#[test]
fn a_line_over_the_limit_is_named_and_the_rest_is_read() {
    let (home, mut calls) = following();
    home.append(LOG, "x".repeat(MAX_LINE + 1) + "\n" + &line("a"));
    assert_eq!(poll(&mut calls), [], "one poll reads a bounded amount");
    assert_eq!(outline(&finish(&mut calls)), ["1: longer than 16 MiB", "a"]);
}

#[test]
fn a_log_swapped_for_a_symlink_or_a_fifo_is_reported_once_and_not_read() {
    let home = Home::new();
    let mut calls = home.calls(&["logs"], &[]);
    let opens = [home.open(LOG), home.open("logs/b.jsonl")];
    fs::rename(home.root.join("logs"), home.root.join("moved")).unwrap();
    fs::create_dir(home.root.join("logs")).unwrap();
    home.append("moved/a.jsonl", line("a"));
    symlink("../moved/a.jsonl", home.root.join(LOG)).unwrap();
    fifo(&home, "logs/b.jsonl");
    for open in &opens {
        calls.opened(open);
    }
    assert_eq!(
        outline(&poll(&mut calls)),
        ["0: can't be read: its path has a symlink", "0: can't be read: it is not a regular file"]
    );
    assert_eq!(finish(&mut calls), []);
}

#[test]
fn many_logs_are_all_read_with_few_descriptors() {
    let home = Home::new();
    let mut calls = home.calls(&["logs"], &[]);
    let names: Vec<_> = (0..3 * MAX_OPEN).map(|n| format!("logs/{n}.jsonl")).collect();
    for name in &names {
        calls.opened(&home.open(name));
    }
    poll(&mut calls);
    for name in &names {
        home.append(name, line("a"));
    }
    assert_eq!((0..8).map(|_| poll(&mut calls).len()).sum::<usize>(), names.len());
    let targets = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|e| fs::read_link(e.path()));
    assert_eq!(targets.flatten().filter(|path| path.starts_with(&home.root)).count(), MAX_OPEN);
}

#[test]
fn the_harness_is_told_by_place_then_content_then_name() {
    let home = Home::new();
    home.append("logs/rollout-1.jsonl", "{\"type\":\"summary\",\"sessionId\":\"s\"}\n");
    for (log, name) in [
        (".claude/projects/p/a.jsonl", "claude-code"),
        (".codex/sessions/a.jsonl", "codex"),
        ("logs/rollout-1.jsonl", "claude-code"),
        ("logs/rollout-2.jsonl", "codex"),
        ("logs/projects/p/00000000-0000-4000-8000-000000000000.jsonl", "claude-code"),
        (LOG, "native"),
    ] {
        assert_eq!(home.calls(&["logs"], &[]).opened(&home.open(log)).as_str(), name, "{log}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_junk_hides_the_next_line(
        junk in prop::collection::vec(prop::sample::select(&b"\\ud8c0\"{}:\n\r\0\xff\xc3\xa9"[..]), 0..64),
        step in 1..40_usize,
    ) {
        let (home, mut calls) = following();
        let mut inputs = Vec::new();
        for piece in [&junk[..], b"\n", line("a").as_bytes()].concat().chunks(step) {
            home.append(LOG, piece);
            inputs.extend(poll(&mut calls));
        }
        prop_assert_eq!(outline(&inputs).pop(), Some("a".to_owned()));
    }
}
