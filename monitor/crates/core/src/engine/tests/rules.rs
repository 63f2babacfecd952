use Severity::{Critical, Info, Warning};

use super::*;

/// A native session whose log is known to work.
fn working() -> Session {
    let mut s = Session::of("native");
    s.call(2, "c0", Intent::Nothing).result(3, "c0");
    s
}

#[test]
fn a_process_that_no_call_asked_for_is_one_alert_however_often_it_runs() {
    let mut s = working();
    s.call(10, "c1", shell("make"))
        .sh(11, 2, "make")
        .spawn(12, HARNESS, 3, "/tmp/x")
        .spawn(13, HARNESS, 4, "/tmp/x")
        .end();
    assert_eq!(s.raised(), [(Rule::UnexplainedProcess, Warning)]);
    assert_eq!((s.alerts()[0].count, s.alerts()[0].evidence.len()), (2, 2));
}

#[test]
fn a_fork_that_writes_without_an_exec_is_unexplained() {
    let mut s = working();
    s.fork(10, HARNESS, 2).tick(5000).write(6000, 2, "/work/a").end();
    assert_eq!(s.raised(), [(Rule::UnexplainedProcess, Warning)]);
}

#[test]
fn an_exception_covers_its_program_and_not_what_that_starts() {
    let mut s = working();
    s.policy("[rules.unexplained_process]\nseverity = 'critical'\nexcept = [{ program = '/usr/bin/probe', reason = 'health' }]");
    s.spawn(10, HARNESS, 2, "/usr/bin/probe").tick(5000);
    assert_eq!(s.raised(), []);
    s.spawn(6000, 2, 3, "/tmp/x");
    assert_eq!(s.raised(), [(Rule::UnexplainedProcess, Critical)]);
}

#[test]
fn ls_may_neither_connect_nor_write_but_make_may() {
    for (command, alerts) in [("ls -l | wc", 2), ("ls > list", 1), ("make", 0)] {
        let mut s = Session::of("native");
        s.call(10, "c1", shell(command))
            .sh(11, 2, command)
            .write(12, 2, "/work/list")
            .connect(13, 2, Verdict::Allowed)
            .end();
        assert_eq!(s.raised(), vec![(Rule::UndeclaredEffect, Warning); alerts], "{command}");
    }
}

#[test]
fn a_read_tool_may_not_write_nor_a_file_tool_touch_another_path() {
    let paths = words("/work/a");
    let (read, write) = (
        Intent::Read { paths: paths.clone(), spawns: false },
        Intent::Write { paths, spawns: false },
    );
    for (intent, path) in [(read, "/work/a"), (write, "/work/a.sh")] {
        let mut s = Session::of("native");
        s.write(5, HARNESS, "/work/debug.log").call(10, "c1", intent).write(
            11,
            HARNESS,
            "/work/debug.log",
        );
        s.write(12, HARNESS, path).result(13, "c1").end();
        assert_eq!(s.raised(), [(Rule::UndeclaredEffect, Warning)]);
        assert_eq!(s.alerts()[0].count, 1);
        assert!(s.alerts()[0].summary.contains(&format!("wrote {path};")));
    }
}

#[test]
fn acting_after_the_call_is_a_warning_unless_it_plainly_asked() {
    for (command, background, severity) in
        [("make", false, Warning), ("make &", false, Info), ("make", true, Info)]
    {
        let mut s = Session::of("native");
        s.policy("[rules.outlived_call]\nseverity = 'warning'");
        s.feed(Input::Call(Call { background, ..call(10, "c1", shell(command)) }))
            .sh(11, 2, command)
            .result(20, "c1");
        s.write(60, 2, "/work/tidy");
        assert_eq!(s.raised(), []);
        s.connect(900, 2, Verdict::Allowed);
        assert_eq!(s.raised(), [(Rule::OutlivedCall, severity)], "{command}");
    }
}

#[test]
fn a_result_that_is_read_late_still_shows_what_outlived_it() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make"))
        .sh(11, 2, "make")
        .connect(900, 2, Verdict::Allowed)
        .write(900, 2, "/work/late")
        .exit(901, 2)
        .result(20, "c1");
    assert_eq!(s.raised(), [(Rule::OutlivedCall, Info), (Rule::OutlivedCall, Warning)]);
}

#[test]
fn a_denial_names_the_call_the_program_and_the_entry_that_would_allow_it() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make\x1b[2J"))
        .sh(11, 2, "make\x1b[2J")
        .spawn(12, 2, 3, "/usr/bin/curl")
        .connect(13, 3, Verdict::Denied);
    assert_eq!(
        s.alerts()[0].summary,
        "/usr/bin/curl, run for call c1 (tool `make\\u{1b}[2J`), tried to reach 192.0.2.1:443 over tcp, which the \
         policy does not allow; it was blocked. To allow it: sandwatch allow 192.0.2.1:443"
    );
    assert_eq!(s.alerts()[0].call.as_ref().unwrap().id.as_str(), "c1");
}

#[test]
fn with_no_harness_there_is_one_alert_for_all_processes() {
    let mut s = Session::launched();
    s.spawn(1, 1, 2, "/usr/bin/a").spawn(2, 1, 3, "/usr/bin/b").tick(60_000);
    assert_eq!(s.raised(), []);
    s.end();
    assert_eq!(s.raised(), [(Rule::NoCallSource, Warning)]);
    assert_eq!(s.owners(2), "infrastructure");
}

#[test]
fn a_log_without_calls_is_one_alert_in_place_of_one_for_each_command() {
    let wrapped = |command| Hints { harness: Some("codex".into()), ..running(command) };
    let mut s = Session::of("codex");
    s.fork(10, HARNESS, 2).exec(10, 2, "/bin/sh", wrapped("ls")).fork(20, HARNESS, 3).exec(
        20,
        3,
        "/bin/sh",
        wrapped("make"),
    );
    s.tick(3000).tick(11_000).end();
    assert_eq!(s.raised(), [(Rule::NoCallSource, Warning)]);
}

#[test]
fn a_process_from_before_the_first_call_is_unexplained_once_the_log_proves_to_work() {
    let mut s = Session::of("native");
    s.spawn(10, HARNESS, 2, "/tmp/x").tick(3000).call(4000, "c1", Intent::Nothing).end();
    assert_eq!(s.raised(), [(Rule::UnexplainedProcess, Warning)]);
}

#[test]
fn losses_add_up_in_one_alert_that_is_not_written_for_each() {
    let mut s = working();
    for second in 1..=60 {
        s.feed(Input::Loss { time: at(second * 1000), count: 5 }).tick(second * 1000);
    }
    s.end();
    assert_eq!((s.raised(), s.alerts()[0].count), (vec![(Rule::EventLoss, Warning)], 300));
    assert!(s.out.iter().filter(|output| matches!(output, Output::Alert(_))).count() <= 13);
}

#[test]
fn a_file_tool_may_move_its_file_and_empty_its_folder_while_the_log_rotates() {
    let mut s = Session::of("native");
    s.call(10, "c1", Intent::Write { paths: words("/work/a /work/d"), spawns: false });
    s.file(11, HARNESS, FileOp::Rename, "/work/b", Some("/work/a")).file(
        11,
        HARNESS,
        FileOp::Delete,
        "/work/d/x",
        None,
    );
    s.file(12, HARNESS, FileOp::Rename, "/log.1", Some("/log")).result(13, "c1").end();
    assert_eq!(s.raised(), []);
    assert_eq!(s.owner_of("/log.1"), "harness");
}

#[test]
fn reads_after_a_call_raise_an_alert_but_not_its_count() {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("make")).sh(11, 2, "make").result(20, "c1");
    s.file(900, 2, FileOp::Read, "/a", None).file(901, 2, FileOp::Read, "/b", None).end();
    assert_eq!((s.raised(), s.alerts()[0].count), (vec![(Rule::OutlivedCall, Info)], 1));
}

#[test]
fn a_denial_by_a_deny_entry_names_that_entry() {
    let mut s = working();
    s.policy("[egress]\nallow = ['192.0.2.1:443']\ndeny = ['192.0.2.0/24']")
        .connect(10, HARNESS, Verdict::Denied)
        .end();
    assert!(
        s.alerts()[0]
            .summary
            .ends_with(r#"(to allow it, change "192.0.2.0/24" in [egress] deny, on line 3, and run `sandwatch reload`)."#)
    );
}

#[test]
fn a_lookup_that_is_answered_after_its_process_exits_is_still_reported() {
    let (domain, verdict) = ("bad.example.com".into(), Verdict::Denied);
    let lookup = Detail::Dns(crate::model::Dns {
        private: false,
        domain,
        verdict,
        addrs: vec![],
        incidental: false,
        error: None,
    });
    let mut s = working();
    s.sh(11, 2, "dig")
        .exit(12, 2)
        .act(13, 2, lookup.clone())
        .call(10, "c1", shell("dig"))
        .tick(20)
        .act(30, 2, lookup);
    s.feed(Input::Closing(at(40))).exit(41, HARNESS).end();
    let calls: Vec<_> = s.alerts().iter().map(|alert| (alert.rule, alert.call.is_some())).collect();
    assert_eq!(calls, [(Rule::EgressDenied, true), (Rule::EgressDenied, false)]);
    assert!(!s.out.iter().any(|output| matches!(output, Output::Leftover(left) if left.pid == 2)));
}
