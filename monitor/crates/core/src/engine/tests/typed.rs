use super::*;
use crate::model::{DeferredCall, Origin, TYPED_TOOL};

impl Session {
    fn saves_input(&mut self, time: i64, pid: u32) -> &mut Self {
        let mut scratch = Self::launched();
        scratch.write(time, HARNESS, "/home/.claude/history.jsonl").feed(Input::End(at(time)));
        let detail = scratch.out.into_iter().rev().find_map(|output| match output {
            Output::Event(event) => Some(event.detail),
            _ => None,
        });
        let state_of = Some("claude-code".into());
        self.see(time, pid, None, Seen::Act { detail: detail.unwrap(), state_of })
    }

    /// It runs for longer than any wait for a record.
    fn runs_unasked(&mut self, time: i64, pid: u32) -> &mut Self {
        let deferred_call =
            Some(DeferredCall::Typed { history: "history.jsonl".into(), session: None });
        let hints = Hints { harness: Some("claude-code".into()), deferred_call, ..running("make") };
        self.fork(time, HARNESS, pid).exec(time, pid, "/bin/sh -c", hints);
        self.feed(Input::Tick(at(time + 3000))).write(time, pid, "/work/built")
    }

    fn logs_typed(&mut self, time: i64) -> &mut Self {
        self.feed(Input::Call(Call { tool: TYPED_TOOL.into(), ..call(time, "u1", shell("make")) }));
        let (id, session, time) = ("u1".into(), Some("s1".into()), at(time));
        let (status, via) = (Status::Ok, crate::model::Via::Log);
        self.feed(Input::Result(CallResult { id, session, time, status, background: false, via }))
    }

    /// The origin of a process, and whether anything was reported as unexplained.
    fn verdict_on(&mut self, pid: u32) -> (Origin, bool) {
        let origin = self.out.iter().find_map(|output| match output {
            Output::Event(event) if event.pid == Some(pid) => event.origin,
            _ => None,
        });
        let is_alert =
            |it: &Output| matches!(it, Output::Alert(it) if it.severity > Severity::Info);
        (origin.unwrap(), self.out.iter().any(is_alert))
    }
}

fn chat() -> Session {
    let mut session = Session::of("claude-code");
    session.policy("version = 1\ndefault_action = 'deny'\n[[tools]]\nname = 'tool'");
    session.feed(Input::Call(call(5, "c0", Intent::Nothing)));
    session
}

#[test]
fn a_long_typed_command_is_one_call_that_no_tool_rule_judges() {
    let mut session = chat();
    session.saves_input(10, HARNESS).runs_unasked(20, 2).exit(50_000, 2).logs_typed(50_010);
    assert_eq!(session.feed(Input::End(at(99_000))).verdict_on(2), (Origin::Call, false));
    let is_call =
        |it: &&Output| matches!(it, Output::Event(Event { detail: Detail::Call { .. }, .. }));
    assert_eq!(session.out.iter().filter(is_call).count(), 2);
}

#[test]
fn one_that_the_log_never_confirms_is_reported() {
    let mut exited = chat();
    exited.saves_input(10, HARNESS).runs_unasked(20, 2).exit(5000, 2);
    assert_eq!(exited.feed(Input::Tick(at(16_000))).verdict_on(2), (Origin::Call, true));
    let mut endless = chat();
    endless.saves_input(10, HARNESS).runs_unasked(20, 2);
    assert_eq!(endless.feed(Input::End(at(9000))).verdict_on(2), (Origin::Call, true));
}

#[test]
fn nothing_passes_for_typed_without_a_line_of_input_of_its_own() {
    let unexplained = (Origin::Unexplained, true);
    assert_eq!(chat().runs_unasked(20, 2).verdict_on(2), unexplained);

    let mut used = chat();
    used.saves_input(10, HARNESS).runs_unasked(20, 2).exit(3500, 2).logs_typed(3510);
    used.runs_unasked(4000, 3);
    assert_eq!(used.verdict_on(3), unexplained);

    let mut prompted = chat();
    prompted.saves_input(10, HARNESS).feed(Input::Call(call(15, "c1", shell("ls"))));
    assert_eq!(prompted.runs_unasked(20, 2).verdict_on(2), unexplained);

    let mut forged = chat();
    forged.feed(Input::Call(call(6, "c1", shell("ls")))).sh(7, 3, "ls").saves_input(10, 3);
    assert_eq!(forged.runs_unasked(20, 2).verdict_on(2), unexplained);
}
