//! Processes that wait at their exec, under a policy that denies `rmdir`.

use super::*;
use crate::{
    engine::Stopped,
    model::{ApprovalState, Decision, DeferredCall, Note, ToolVerdict, Via},
    state::Effect,
};

const POLICY: &str = "[[tools]]\nname = 'Bash'\ncommand = 'rmdir *'\naction = 'deny'";
const FORBIDDEN: &str = "rmdir a";

impl Session {
    fn verdict(&self, command: &str) -> ToolVerdict {
        self.engine.policy().judge("Bash", &shell(command), &Value::Null)
    }

    /// Claude Code starts a command in its wrapper, as process 2.
    fn wraps(&mut self, time: i64, command: &str) -> &mut Self {
        let deferred_call =
            Some(DeferredCall::Typed { history: "history.jsonl".into(), session: None });
        let hints =
            Hints { harness: Some("claude-code".into()), deferred_call, ..running(command) };
        self.fork(time, HARNESS, 2).exec(time, 2, "/bin/bash -c", hints)
    }

    /// What becomes of process 2, which has been stopped on `command` since 100.
    fn release(&mut self, now: i64, command: &str) -> &'static str {
        let verdict = Some(self.verdict(command));
        let stopped = Stopped { process: id(2), time: at(100), is_first: true, verdict };
        match self.engine.release_of(&stopped, at(now)) {
            Some(Effect::Resume(_)) => "resume",
            None => "wait",
            Some(Effect::Kill { verdict: None, .. }) => "kill",
            Some(Effect::Kill { verdict: Some(verdict), .. }) => {
                self.feed(Input::Blocked { time: at(now), process: id(2), verdict }).exit(now, 2);
                "block"
            }
            other => panic!("{other:?}"),
        }
    }

    fn hook_answers(&mut self, command: &str, standing: ApprovalState) -> &mut Self {
        let (time, via, verdict) = (at(50), Via::Hook, self.verdict(command));
        let (id, session, note) = ("c1".into(), "s1".into(), Note::default());
        self.feed(Input::Call(Call { via, ..call(50, "c1", shell(command)) }))
            .feed(Input::Decision(Decision { time, id, session, via, verdict, standing, note }))
    }

    fn assert_only_blocked(&mut self, call: Option<&str>) {
        let [alert] = self.end().alerts()[..] else { panic!("{:?}", self.alerts()) };
        assert_eq!((alert.rule, alert.blocked), (Rule::CallDenied, true));
        assert_eq!(alert.call.as_ref().map(|it| it.id.as_str()), call);
    }
}

fn under_policy(harness: &str) -> Session {
    let mut session = Session::of(harness);
    session.policy(POLICY).call(5, "c0", Intent::Nothing).result(6, "c0");
    session
}

#[test]
fn an_allowed_command_never_waits_for_its_call() {
    assert_eq!(under_policy("claude-code").wraps(100, "make").release(100, "make"), "resume");
}

#[test]
fn a_forbidden_command_is_blocked_whenever_its_call_is_logged() {
    let mut s = under_policy("claude-code");
    s.call(90, "c1", shell(FORBIDDEN)).wraps(100, FORBIDDEN);
    assert_eq!(s.release(100, FORBIDDEN), "block");
    s.result(120, "c1").assert_only_blocked(Some("c1"));

    let mut s = under_policy("claude-code");
    assert_eq!(s.wraps(100, FORBIDDEN).release(150, FORBIDDEN), "wait");
    assert_eq!(s.call(90, "c1", shell(FORBIDDEN)).release(200, FORBIDDEN), "block");
    s.result(220, "c1").assert_only_blocked(Some("c1"));

    let mut s = under_policy("claude-code");
    assert_eq!(s.wraps(100, FORBIDDEN).release(1100, FORBIDDEN), "block");
    s.assert_only_blocked(None);
}

#[test]
fn the_hooks_answer_decides_where_there_is_one() {
    for (standing, expected) in [
        (ApprovalState::Allowed, "resume"),
        (ApprovalState::Held, "kill"),
        (ApprovalState::Denied, "kill"),
    ] {
        let mut s = under_policy("claude-code");
        s.hook_answers(FORBIDDEN, standing).wraps(100, FORBIDDEN);
        assert_eq!(s.release(100, FORBIDDEN), expected);
    }
}

#[test]
fn an_approval_does_not_cover_the_same_command_after_its_call_has_ended() {
    let mut s = under_policy("claude-code");
    s.hook_answers(FORBIDDEN, ApprovalState::Allowed).result(60, "c1").wraps(100, FORBIDDEN);
    assert_eq!(s.release(1100, FORBIDDEN), "block");
}

#[test]
fn an_unknown_harnesss_shell_is_blocked_only_if_it_is_a_call() {
    let mut s = under_policy("native");
    assert_eq!(s.sh(100, 2, FORBIDDEN).release(150, FORBIDDEN), "wait");
    assert_eq!(s.release(400, FORBIDDEN), "resume");

    let mut s = under_policy("native");
    s.sh(100, 2, FORBIDDEN).call(180, "c1", shell(FORBIDDEN));
    assert_eq!(s.release(200, FORBIDDEN), "block");
    s.result(220, "c1").assert_only_blocked(Some("c1"));
}

#[test]
fn a_forbidden_command_that_was_not_stopped_is_still_reported() {
    let mut s = under_policy("claude-code");
    s.call(90, "c1", shell(FORBIDDEN)).wraps(100, FORBIDDEN).spawn(110, 2, 3, FORBIDDEN).end();
    assert!(s.raised().contains(&(Rule::DeniedCallRan, Severity::Critical)));
}
