//! Calls that were refused.

use super::*;

impl Session {
    fn refuse(&mut self, time: i64, id: &str) -> &mut Self {
        self.feed(Input::Result(CallResult {
            via: crate::model::Via::Log,
            id: id.into(),
            session: None,
            time: at(time),
            status: Status::Denied,
            background: false,
        }))
    }
}

const RAN: [(Rule, Severity); 1] = [(Rule::DeniedCallRan, Severity::Critical)];

#[test]
fn a_twin_that_is_logged_late_clears_a_refused_call_only_if_it_was_asked_for_in_time() {
    for (asked, raised) in [(30, &RAN[..0]), (50, &RAN[..])] {
        let mut s = Session::of("claude-code");
        s.call(10, "c1", shell("make")).sh(40, 2, "make").refuse(20, "c1").tick(60);
        s.call(asked, "c2", shell("make")).end();
        assert_eq!(s.raised(), raised);
    }
}

#[test]
fn a_try_in_the_harnesss_own_sandbox_may_come_before_a_refusal() {
    let named = |plumbing| Hints {
        harness: Some("codex".into()),
        call: Some("c1".into()),
        plumbing,
        ..running("make")
    };
    for (wrapper, began, raised) in
        [("/bin/bwrap", 20, &RAN[..0]), ("/bin/bwrap", 40, &RAN[..]), ("/setup", 20, &RAN[..])]
    {
        for is_known_first in [false, true] {
            let mut s = Session::of("codex");
            s.call(10, "c1", shell("make"));
            if is_known_first {
                s.refuse(30, "c1");
            }
            s.fork(began, HARNESS, 2).exec(began, 2, wrapper, named(true));
            s.exec(began, 2, "/bin/sh", named(false));
            if is_known_first || began < 30 {
                s.refuse(30, "c1").end();
                assert_eq!(s.raised(), raised, "{wrapper} at {began}");
            }
        }
    }
}

#[test]
fn a_refused_file_tool_must_not_write() {
    let mut s = Session::of("claude-code");
    s.call(10, "c1", Intent::Write { paths: vec!["/work/a".into()], spawns: false });
    s.refuse(20, "c1").write(30, HARNESS, "/work/a").end();
    assert_eq!(s.raised(), RAN);
}
