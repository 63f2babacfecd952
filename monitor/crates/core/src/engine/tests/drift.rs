//! A log whose format has changed.

use super::*;
use crate::model::{
    Via,
    format::{FormatNews, Found},
};

const DRIFT: (Rule, Severity) = (Rule::NoCallSource, Severity::Warning);
const UNEXPLAINED: (Rule, Severity) = (Rule::UnexplainedProcess, Severity::Warning);

impl Session {
    fn of_version(harness: &str, version: &str) -> Self {
        let mut session = Self::of(harness);
        let (harness, version) = (harness.into(), version.into());
        session.feed(Input::Format(FormatNews::Version { harness, version }));
        session
    }

    fn runs_in_codex(&mut self, time: i64, pid: u32, command: &str) -> &mut Self {
        let hints = Hints { harness: Some("codex".into()), ..running(command) };
        self.fork(time, HARNESS, pid).exec(time, pid, "/bin/bash -c", hints)
    }

    fn unread(&mut self, command: &str, found: Found) -> &mut Self {
        self.feed(Input::Format(FormatNews::Unread { command: command.into(), found }))
    }
}

#[test]
fn a_log_with_no_calls_is_named_with_its_version() {
    let mut session = Session::of_version("codex", "9.1.0");
    session.runs_in_codex(10, 2, "make").runs_in_codex(20, 3, "ls").end();
    assert_eq!(session.raised(), [DRIFT]);
    assert!(session.alerts()[0].summary.contains("the codex 9.1.0 log"));
}

#[test]
fn drift_before_and_after_a_call_that_was_read_is_one_alert() {
    let mut session = Session::of_version("codex", "9.1.0");
    session.runs_in_codex(10, 2, "make").unread("make", Found::Record).tick(3000);
    session.call(4000, "c1", shell("pwd")).runs_in_codex(4010, 3, "pwd").result(4020, "c1");
    session.runs_in_codex(5000, 4, "ls").unread("ls", Found::Record).end();
    assert_eq!(session.raised(), [DRIFT]);
    let alert = session.alerts()[0];
    assert!(alert.summary.contains("codex 9.1.0"), "{}", alert.summary);
    assert_eq!((alert.count, alert.evidence.len()), (2, 2));
    assert_eq!(session.owners(3), "c1 by command");
}

#[test]
fn a_renamed_shell_tool_is_noticed_though_time_explains_its_processes() {
    let mut session = Session::of_version("codex", "9.1.0");
    session.call(5, "c1", Intent::Unknown).runs_in_codex(10, 2, "make");
    session.unread("make", Found::Call).result(20, "c1").end();
    assert_eq!(session.owners(2), "c1 by window");
    assert_eq!(session.raised(), [DRIFT]);
}

#[test]
fn drift_covers_only_the_commands_that_the_log_holds() {
    let mut session = Session::of_version("codex", "9.1.0");
    session.runs_in_codex(10, 2, "make").unread("make", Found::Record);
    // With no call ever read: one that is in no record, and the same command outside the wrapper.
    session.runs_in_codex(20, 3, "curl example.com").sh(30, 4, "make");
    session.write(31, 3, "/work/a").write(31, 4, "/work/b").end();
    let mut raised = session.raised();
    raised.retain(|(_, severity)| *severity > Severity::Info);
    raised.sort();
    let mut expected = [DRIFT, UNEXPLAINED, UNEXPLAINED];
    expected.sort();
    assert_eq!(raised, expected);
}

#[test]
fn after_tampering_nothing_passes_for_drift() {
    let mut session = Session::of_version("codex", "9.1.0");
    let forged = crate::engine::rules::forged(at(5), "tool", Via::Hook);
    session.engine.raise(vec![forged], &mut session.out);
    session.runs_in_codex(10, 2, "make").unread("make", Found::Record).end();
    assert_eq!(session.raised(), [(Rule::LogTampering, Severity::Critical), UNEXPLAINED]);
}
