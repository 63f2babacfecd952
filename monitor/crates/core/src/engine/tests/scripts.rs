//! The calls that a script makes.

use super::*;
use crate::model::DeferredCall;

fn for_script(id: &str, session: &str, command: &str) -> Hints {
    let (tool, field, session) = ("shell".into(), "cmd".into(), Some(session.into()));
    let deferred_call = Some(DeferredCall::Command { tool, field, session });
    Hints {
        harness: Some("codex".into()),
        call: Some(id.into()),
        deferred_call,
        ..running(command)
    }
}

impl Session {
    fn deferred_call(&mut self, time: i64, pid: u32, hints: Hints) -> &mut Self {
        self.fork(time, HARNESS, pid).exec(time, pid, "/bin/sh -c", hints)
    }

    fn called(&self) -> Vec<String> {
        let calls = self.events().filter(|event| matches!(event.detail, Detail::Call { .. }));
        calls.map(|it| format!("{} in {}", owner(it), it.session.as_ref().unwrap())).collect()
    }
}

#[test]
fn a_long_command_has_its_call_before_the_log_names_it() {
    let mut s = Session::of("codex");
    s.deferred_call(100_000, 2, for_script("e1", "s1", "make")).call(5, "js", Intent::Script);
    s.tick(100_050);
    assert_eq!(s.owners(2), "e1 by id");
    s.result(101_000, "js").write(200_000, 2, "/work/out").exit(200_001, 2);
    s.call(100_150, "e1", shell("make")).result(200_002, "e1").tick(300_000);
    assert_eq!(s.called(), ["js by id in s1", "e1 by id in s1"]);
    assert_eq!(s.raised(), []);
}

#[test]
fn a_command_waits_for_the_script_of_its_own_session() {
    let mut s = Session::of("codex");
    s.call(5, "js", Intent::Script).deferred_call(10, 2, for_script("e1", "s2", "make")).tick(20);
    s.feed(Input::Call(Call { session: "s2".into(), ..call(6, "js", Intent::Script) })).end();
    assert_eq!(s.called(), ["js by id in s1", "js by id in s2", "e1 by id in s2"]);
}

#[test]
fn a_script_explains_only_what_the_harness_forks_for_it() {
    let helper = || Hints { deferred_call: Some(DeferredCall::File), ..Hints::default() };
    let mut s = Session::of("codex");
    s.fork(5, HARNESS, 2).fork(5, HARNESS, 3).call(10, "js", Intent::Script);
    s.exec(20, 2, "/bin/sh -c", for_script("early", "s1", "make")).exec(20, 3, "/x", helper());
    s.sh(30, 4, "stranger").deferred_call(40, 5, helper()).write(41, 5, "/work/patched");
    s.deferred_call(50, 6, for_script("e1", "s1", "make")).fork(51, 6, 7);
    s.exec(52, 7, "/bin/sh -c", for_script("forged", "s1", "curl")).result(100, "js");
    s.deferred_call(5000, 8, for_script("late", "s1", "curl")).end();
    for pid in [2, 3, 4, 8] {
        assert!(!s.owners(pid).contains(" by "), "{pid}");
    }
    assert_eq!([s.owners(5), s.owners(7)], ["js by window", "e1 by id"]);
    assert_eq!(s.called(), ["js by id in s1", "e1 by id in s1"]);
    assert!(s.raised().iter().all(|(rule, _)| *rule == Rule::UnexplainedProcess));
}
