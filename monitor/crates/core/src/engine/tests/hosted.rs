//! Sandboxes that a runtime enters, and what is done about alerts.

use super::*;
use crate::model::{Action, Workload};

const UNEXPLAINED: (Rule, Severity) = (Rule::UnexplainedProcess, Severity::Warning);

impl Session {
    /// runc comes in as `pid`, and `pid + 2` runs the command.
    fn runc(&mut self, time: i64, pid: u32, line: &str) -> &mut Self {
        self.see(time, pid, None, Seen::Began).write(time, pid, "/run/runc/copy");
        self.exec(time, pid, "/memfd:runc_cloned init", Hints::default());
        self.fork(time, pid, pid + 1).fork(time, pid + 1, pid + 2);
        self.exit(time, pid).exit(time, pid + 1).exec(time + 1, pid + 2, line, Hints::default())
    }

    fn responses(&self) -> usize {
        let wanted = Output::Respond { action: Action::Kill, by: "egress_denied".into() };
        self.out.iter().filter(|output| **output == wanted).count()
    }
}

#[test]
fn a_runtime_stays_infrastructure_when_its_command_is_a_harness() {
    let mut session = Session::hosted(|_| {});
    session.runc(0, 10, "/bin/agent").opens_log(5, 12, "native").end();
    assert_eq!(
        [10, 11, 12].map(|pid| session.owners(pid)),
        ["infrastructure", "infrastructure", "harness"]
    );
    assert_eq!(session.raised(), []);
}

#[test]
fn commands_that_enter_one_after_another_are_all_the_sandboxs_own() {
    let mut session = Session::hosted(|_| {});
    session.runc(0, 10, "/bin/prepare").exit(5, 12).runc(9, 20, "/bin/serve").end();
    assert_eq!((session.owners(22).as_str(), session.raised()), ("infrastructure", vec![]));
}

#[test]
fn a_latecomer_is_a_call_or_a_probe_or_unexplained() {
    let mut session = Session::hosted(|it| it.probes = vec!["/bin/check --port *".into()]);
    session.runc(0, 10, "/bin/serve").call(5, "c1", shell("make all"));
    session.runc(10, 20, "/bin/make all").runc(10, 30, "/bin/check --port 80");
    session.spawn(12, 32, 33, "/bin/grep ok").runc(20, 40, "/bin/id");
    session.exec(22, 42, "/bin/check --port 80", Hints::default()).end();
    let owners = [20, 22, 32, 33, 40, 42].map(|pid| session.owners(pid));
    let own = "infrastructure";
    assert_eq!(owners, [own, "c1 by command", own, own, own, "unexplained"]);
    assert_eq!(session.raised(), [UNEXPLAINED]);
}

#[test]
fn a_latecomer_that_turns_out_a_harness_does_not_make_one_of_its_earlier_child() {
    let mut session = Session::hosted(|it| it.probes = vec!["/bin/agent".into()]);
    session.runc(0, 10, "/bin/serve").runc(10, 20, "/bin/agent").tick(3000);
    session.spawn(3001, 22, 23, "/bin/server").opens_log(4000, 22, "codex");
    session.spawn(4001, 23, 24, "/bin/helper").write(4002, 23, "/work/a").end();
    assert_eq!([23, 24].map(|pid| session.owners(pid)), ["infrastructure"; 2]);
    assert_eq!(session.raised(), []);
}

#[test]
fn posing_as_a_runtime_or_a_probe_gains_nothing() {
    let mut session = Session::hosted(|it| it.probes = vec!["/bin/check".into()]);
    session.runc(0, 10, "/bin/agent").opens_log(5, 12, "codex");
    session.spawn(10, 12, 20, "/memfd:runc_cloned init").spawn(10, 12, 21, "/bin/check");
    session.runc(10, 30, "/memfd:runc_cloned init");
    session.see(10, 40, None, Seen::Began).exec(10, 40, "/tmp/runc init", Hints::default());
    for pid in [20, 21, 32, 40] {
        session.write(11, pid, &format!("/work/{pid}"));
    }
    for pid in [20, 21, 32, 40] {
        assert_eq!(session.end().owner_of(&format!("/work/{pid}")), "unexplained", "{pid}");
    }
}

#[test]
fn what_ran_before_the_adoption_is_not_judged() {
    let mut session = Session::hosted(|it| it.adopted = Some(at(100)));
    session.exec(0, HARNESS, "/bin/agent", Hints::default()).sh(1, 2, "make");
    session.exec(2, 9, "/bin/bash", Hints::default()).tick(5000).opens_log(6000, HARNESS, "codex");
    session.call(6001, "c1", shell("make")).sh(6002, 3, "make").spawn(6003, 2, 4, "/bin/cc").end();
    let owners = [3, 4, 9].map(|pid| session.owners(pid));
    assert_eq!(owners, ["c1 by command", "pending", "infrastructure"]);
    assert_eq!(session.raised(), []);
}

#[test]
fn a_named_log_that_no_one_opens_is_missed_once_set_up_is_over() {
    for (may_lack_calls, expected) in [(true, 0), (false, 1)] {
        let mut session = Session::hosted(|it| it.may_lack_calls = may_lack_calls);
        session.exec(0, HARNESS, "/bin/agent", Hints::default()).sh(1, 2, "npm ci").tick(600_000);
        assert_eq!(session.raised(), []);
        session.sh(600_001, 3, "ls").tick(620_000);
        let advice = |alert: &&&Alert| alert.summary.contains("tool_logs");
        assert_eq!(session.alerts().iter().filter(advice).count(), expected);
    }
}

#[test]
fn a_runtime_with_a_kernel_of_its_own_is_unprotected() {
    let mut session = Session::hosted(|_| {});
    let workload = Workload { pod: Some("web".into()), ..Workload::default() };
    session.feed(Input::Workload(workload)).runc(0, 10, "/usr/bin/runsc boot").end();
    assert_eq!(session.raised(), [(Rule::UnprotectedSandbox, Severity::Warning)]);
    assert_eq!(session.alerts()[0].workload.pod.as_deref(), Some("web"));
}

#[test]
fn a_container_that_ends_with_no_harness_pages_only_outside_a_pod() {
    for (pod, severity) in [(Some("web".into()), Severity::Info), (None, Severity::Warning)] {
        let mut session = Session::hosted(|it| it.may_lack_calls = false);
        session.feed(Input::Workload(Workload { pod, ..Workload::default() }));
        session.runc(0, 10, "/usr/bin/git clone").end();
        assert_eq!(session.raised(), [(Rule::NoCallSource, severity)]);
    }
}

#[test]
fn each_new_alert_gets_its_response_unless_the_policy_audits() {
    let denied = |mode: &str, programs: u32| {
        let mut session = Session::launched();
        session.policy(&format!("mode = '{mode}'\nrules.egress_denied.response = 'kill'"));
        for pid in 2..2 + programs {
            let time = i64::from(pid) * 2000;
            session.spawn(time, HARNESS, pid, &format!("/bin/{pid}"));
            session.connect(time, pid, Verdict::Denied).connect(time, pid, Verdict::Denied);
        }
        session.tick(1_000_000).responses()
    };
    assert_eq!([denied("enforce", 2), denied("enforce", 300), denied("audit", 2)], [2, 300, 0]);
}
