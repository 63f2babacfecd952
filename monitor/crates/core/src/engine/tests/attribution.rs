use proptest::prelude::*;

use super::*;
use crate::model::{Housekeeping, Origin};

#[test]
fn a_command_and_its_orphans_keep_their_call_while_another_is_open() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make"))
        .sh(11, 2, "make")
        .spawn(12, 2, 3, "/usr/bin/cc")
        .exit(13, 2)
        .result(14, "c1");
    s.call(20, "c2", shell("sleep 60")).sh(21, 4, "sleep 60").tick(50_000).call(
        50_001,
        "c3",
        shell("true"),
    );
    s.spawn(50_002, 3, 5, "/usr/bin/ld").end();
    assert_eq!([s.owners(2), s.owners(3), s.owners(5)], ["c1 by command"; 3]);
    assert_eq!(s.owners(4), "c2 by command");
    assert_eq!(s.owners(HARNESS), "harness");
}

#[test]
fn a_command_that_is_gone_before_its_record_arrives_is_matched() {
    let mut s = Session::of("native");
    s.sh(10, 2, "ls").exit(11, 2).tick(1500);
    assert_eq!(s.owners(2), "");
    s.call(9, "c1", shell("ls")).tick(1550);
    assert_eq!(s.owners(2), "c1 by command");
}

#[test]
fn a_call_that_is_logged_and_dated_afterwards_is_matched() {
    let mut s = Session::of("native");
    s.sh(10, 2, "ls").exit(11, 2).call(500, "c1", shell("ls")).result(501, "c1").end();
    assert_eq!(s.owners(2), "c1 by command");
}

#[test]
fn the_same_command_again_goes_to_the_next_call_even_before_the_first_result_is_read() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make")).sh(11, 2, "make").sh(31, 3, "make").tick(40);
    s.result(20, "c1").call(30, "c2", shell("make")).end();
    assert_eq!([s.owners(2), s.owners(3)], ["c1 by command", "c2 by command"]);
}

#[test]
fn identical_commands_in_parallel_list_their_candidates() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make"))
        .call(10, "c2", shell("make"))
        .sh(11, 2, "make")
        .sh(11, 3, "make")
        .end();
    assert_eq!([s.owners(2), s.owners(3)], ["c1 or c2"; 2]);
}

#[test]
fn twins_that_start_in_turn_are_told_apart() {
    let started = |time, id| Input::Call(Call { started: true, ..call(time, id, shell("make")) });
    let mut s = Session::of("claude-code");
    s.call(10, "c1", shell("make"))
        .call(10, "c2", shell("make"))
        .feed(started(20, "c1"))
        .sh(21, 2, "make");
    s.result(30, "c1").feed(started(40, "c2")).sh(41, 3, "make").end();
    assert_eq!([s.owners(2), s.owners(3)], ["c1 by command", "c2 by command"]);
}

#[test]
fn an_id_tells_twins_apart_and_a_forged_one_moves_nothing() {
    let named = |call: &str, plumbing| Hints {
        harness: Some("codex".into()),
        call: Some(call.into()),
        plumbing,
        ..running("make")
    };
    let mut s = Session::of("codex");
    s.fork(11, HARNESS, 2).exec(11, 2, "/wrapper", named("c2", true)).exec(
        12,
        2,
        "/bin/sh",
        named("c2", false),
    );
    s.exec(13, 2, "/bin/sh", named("c1", true)).fork(14, 2, 3).exec(
        14,
        3,
        "/bin/sh",
        named("c1", true),
    );
    s.call(10, "c1", shell("make")).call(10, "c2", shell("make")).end();
    assert_eq!([s.owners(2), s.owners(3)], ["c2 by id"; 2]);
    assert_eq!(s.events().filter(|event| event.plumbing).count(), 1);
}

#[test]
fn an_argv_call_matches_through_a_launcher_or_an_interpreter() {
    let mut s = Session::of("native");
    s.call(10, "c1", Intent::Run(Command::Argv(words("pytest -q")))).call(10, "c2", shell("ls -l"));
    s.spawn(11, HARNESS, 2, "/usr/bin/python3 /usr/bin/pytest -q")
        .spawn(11, HARNESS, 3, "timeout 5 ls -l")
        .end();
    assert_eq!([s.owners(2), s.owners(3)], ["c1 by command", "c2 by command"]);
}

#[test]
fn a_generic_harness_may_wrap_a_command_but_not_merely_mention_it() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("ls")).sh(11, 2, "./tools.sh").sh(12, 3, "cd /work && ls").end();
    assert_eq!([s.owners(2), s.owners(3)], ["unexplained", "c1 by command"]);
}

#[test]
fn a_worker_forked_by_the_harness_runs_one_call_after_another() {
    let mut s = Session::of("native");
    s.fork(5, HARNESS, 2).file(6, 2, FileOp::Read, "/lib/a", None).tick(5000);
    for (time, pid, id) in [(6000, 3, "c1"), (7000, 4, "c2")] {
        s.call(time, id, shell("ls"))
            .fork(time, 2, pid)
            .exec(time, pid, "/bin/sh -c", running("ls"))
            .result(time + 9, id);
    }
    s.end();
    assert_eq!(
        [s.owners(2), s.owners(3), s.owners(4)],
        ["harness", "c1 by command", "c2 by command"]
    );
}

#[test]
fn only_a_call_that_can_start_a_process_gets_it_by_window() {
    let mut s = Session::of("claude-code");
    s.call(10, "c1", Intent::Read { paths: vec![], spawns: false })
        .call(10, "c2", shell("make"))
        .spawn(11, HARNESS, 2, "/bin/rg");
    s.call(20, "c3", Intent::Read { paths: vec![], spawns: true })
        .spawn(21, HARNESS, 3, "/bin/rg")
        .end();
    assert_eq!([s.owners(2), s.owners(3)], ["harness", "c3 by window"]);
}

#[test]
fn a_file_tool_in_the_harness_gets_its_file_and_the_temporary_one() {
    let mut s = Session::of("native");
    s.write(11, HARNESS, "/work/x81f").file(
        12,
        HARNESS,
        FileOp::Rename,
        "/work/a",
        Some("/work/x81f"),
    );
    s.file(12, HARNESS, FileOp::Read, "/etc/hosts", None).tick(100);
    s.call(10, "c1", Intent::Write { paths: words("/work/a"), spawns: false }).result(13, "c1");
    s.write(500, HARNESS, "/work/a").end();
    assert_eq!(s.owner_of("/work/x81f"), "c1 by path");
    assert_eq!(s.owner_of("/work/a"), "c1 by path, harness");
    assert_eq!(s.owner_of("/etc/hosts"), "harness");
    assert_eq!(s.raised(), []);
}

#[test]
fn launchers_are_the_harness_and_their_other_children_infrastructure() {
    let mut s = Session::launched();
    s.spawn(1, 1, 2, "/usr/bin/setup").spawn(2, 1, 3, "/usr/bin/inner").spawn(
        3,
        3,
        4,
        "/usr/bin/early",
    );
    s.spawn(4, 4, 5, "/usr/bin/grandchild").opens_log(5, 3, "codex").end();
    let owners = [1, 2, 3, 4, 5].map(|pid| s.owners(pid));
    assert_eq!(owners, ["harness", "infrastructure", "harness", "harness", "harness"]);
    assert_eq!(s.raised(), [(Rule::UnexplainedProcess, Severity::Info)]);
}

#[test]
fn two_harnesses_keep_their_calls_apart() {
    let mut s = Session::launched();
    s.spawn(1, 1, 2, "/usr/bin/agent")
        .opens_log(2, 2, "native")
        .spawn(1, 1, 3, "/usr/bin/agent")
        .opens_log(2, 3, "native");
    for (harness, name) in [(2, "c1"), (3, "c2")] {
        s.feed(Input::Call(Call { harness: Some(id(harness)), ..call(10, name, shell("make")) }));
    }
    s.spawn(11, 3, 4, "make").spawn(11, 2, 5, "make").end();
    assert_eq!([s.owners(4), s.owners(5)], ["c2 by command", "c1 by command"]);
}

#[test]
fn a_shared_server_is_believed_of_each_harness_that_has_it_and_of_no_other() {
    let housekeeping = Some(Housekeeping { origin: Origin::Server });
    let (harness, sharers) = (Some("codex".into()), vec!["claude-code".into()]);
    let hints = Hints { harness, housekeeping, sharers, ..Hints::default() };
    let owners = ["codex", "claude-code", "gemini-cli"].map(|name| {
        let mut s = Session::of(name);
        s.fork(5, HARNESS, 2).exec(5, 2, "/usr/bin/serve", hints.clone());
        s.call(10, "c1", shell("make")).sh(11, 3, "make").end();
        s.owners(2)
    });
    assert_eq!(owners, ["server", "server", "harness"]);
}

#[test]
fn the_kernels_mark_stands_in_for_a_lost_fork() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make")).sh(11, 2, "make");
    let seen = Seen::Act { detail: Detail::Exit(Exit::Code { code: 0 }), state_of: None };
    let (parent, lineage) = (Some(id(8)), Some(id(2)));
    s.feed(Input::Kernel(Observation {
        time: at(20),
        process: id(9),
        pid: 9,
        parent,
        lineage,
        count: None,
        truncated: false,
        seen,
    }));
    assert_eq!(s.owners(9), "c1 by command");
}

#[test]
fn a_flood_goes_out_as_pending_and_still_does_not_hide_its_process() {
    let mut s = Session::of("codex");
    s.spawn(10, HARNESS, 2, "/tmp/flood");
    let path = format!("/tmp/{}", "a".repeat(4000));
    for _ in 0..9000 {
        s.write(11, 2, &path);
    }
    assert_eq!(s.owners(2), "pending");
    assert_eq!(s.raised(), []);
    s.exit(12, 2).end();
    assert_eq!(s.owners(2), "pending, unexplained");
    assert_eq!(s.raised(), [(Rule::UnexplainedProcess, Severity::Warning)]);
}

#[test]
fn what_runs_when_the_command_exits_is_listed_with_its_call() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make"))
        .sh(11, 2, "make")
        .spawn(12, 2, 3, "/usr/bin/server")
        .exit(13, 2)
        .exit(14, HARNESS);
    s.feed(Input::Closing(at(15))).exit(16, 3).end();
    let left: Vec<_> = s
        .out
        .iter()
        .filter_map(|it| if let Output::Leftover(left) = it { Some(left) } else { None })
        .collect();
    assert!(
        matches!(left[..], [left] if left.pid == 3 && left.call.as_ref().unwrap().id.as_str() == "c1")
    );
}

proptest! {
    /// Each call's records reach the engine up to a second and a half late, in the order of the log.
    #[test]
    fn when_a_record_arrives_does_not_change_the_attribution(delays in prop::collection::vec(0..1500i64, 1..8)) {
        let mut steps: Vec<(i64, u32, bool)> = Vec::new();
        let mut logged = 0;
        for (pid, delay) in (2..).zip(&delays) {
            let time = i64::from(pid) * 100;
            logged = logged.max(time + delay);
            steps.extend([(time + 1, pid, false), (logged, pid, true)]);
        }
        steps.sort_unstable();
        let mut s = Session::of("claude-code");
        for (now, pid, is_record) in steps {
            let (time, id, command) = (i64::from(pid) * 100, format!("c{pid}"), ["make", "ls"][pid as usize % 2]);
            if is_record {
                s.call(time, &id, shell(command)).result(time + 50, &id);
            } else {
                s.sh(now, pid, command).exit(now, pid);
            }
            s.tick(now);
        }
        s.end();
        for pid in (2..).take(delays.len()) {
            prop_assert_eq!(s.owners(pid), format!("c{pid} by command"));
        }
    }
}

#[test]
fn a_program_that_merely_ends_in_a_calls_words_is_not_its_command() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("sleep 1; make")).spawn(11, HARNESS, 2, "/bin/rm -rf keep make").end();
    assert_eq!(s.owners(2), "unexplained");
}

#[test]
fn a_call_with_no_result_stops_explaining_processes() {
    let mut s = Session::of("native");
    s.call(10, "c1", Intent::Unknown)
        .spawn(500, HARNESS, 2, "/bin/a")
        .spawn(70_000, HARNESS, 3, "/bin/b")
        .end();
    assert_eq!([s.owners(2), s.owners(3)], ["c1 by window", "unexplained"]);
}

#[test]
fn a_generic_file_tool_gets_only_a_process_that_mentions_its_file() {
    let mut s = Session::of("native");
    s.call(10, "c1", Intent::Read { paths: words("/work/notes"), spawns: true });
    s.spawn(11, HARNESS, 2, "/bin/cat notes").spawn(12, HARNESS, 3, "/bin/cat /etc/passwd").end();
    assert_eq!([s.owners(2), s.owners(3)], ["c1 by window", "unexplained"]);
}

#[test]
fn calls_that_follow_each_other_closely_do_not_overlap() {
    let mut s = Session::of("native");
    for (time, id) in [(10, "c1"), (11, "c2"), (12, "c3")] {
        s.call(time, id, Intent::Write { paths: words("/work/a"), spawns: false });
        s.write(time, HARNESS, "/work/a").result(time, id);
    }
    assert_eq!(s.end().owner_of("/work/a"), "c1 by path, c2 by path, c3 by path");
}

#[test]
fn what_is_decided_goes_out_from_behind_a_flood_that_still_waits() {
    let mut s = Session::of("native");
    let paths: Vec<_> = (0..200).map(|number| format!("/work/{number}")).collect();
    for path in &paths[..100] {
        s.write(10, HARNESS, path);
    }
    s.sh(11, 2, "make");
    for path in &paths[100..] {
        s.write(12, HARNESS, path);
    }
    let written = |s: &Session| -> Vec<String> {
        let path = |it: &Event| match &it.detail {
            Detail::File(file) => Some(file.path.clone()),
            _ => None,
        };
        s.events().filter_map(path).collect()
    };
    s.tick(20).call(10, "c1", shell("make")).tick(30);
    assert_eq!((s.owners(2).as_str(), written(&s).len()), ("c1 by command", 0));
    assert_eq!(written(s.tick(2011)), paths[..100]);
    assert_eq!(written(s.tick(2012)), paths);
}

#[test]
fn equal_commands_that_ran_in_turn_stay_a_tie_if_the_harness_starts_them_in_any_order() {
    let first_owner = |harness| {
        let mut session = Session::of(harness);
        for id in ["c1", "c2"] {
            let via = crate::model::Via::Gateway;
            session.feed(Input::Call(Call { via, ..call(10, id, shell("make")) }));
        }
        session.sh(20, 2, "make").exit(25, 2).sh(30, 3, "make").exit(35, 3);
        session.result(40, "c1").result(40, "c2").end().owners(2)
    };
    let [in_turn, together] = ["claude-code", "copilot-cli"].map(first_owner);
    assert!(in_turn.contains("c1") && !in_turn.contains("c2"), "{in_turn}");
    assert!(together.contains("c1") && together.contains("c2"), "{together}");
}
