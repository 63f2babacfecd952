//! Calls that come by OTLP.

use super::*;
use crate::model::Via;

impl Session {
    fn exporting() -> Self {
        let mut session = Self::launched();
        let hints = Hints { export_delay: Some(5000), ..Hints::default() };
        session.exec(0, HARNESS, "/usr/bin/python agent.py", hints);
        session
    }

    fn span(&mut self, [start, end, sent]: [i64; 3], name: &str, intent: Intent) -> &mut Self {
        let call =
            Call { via: Via::Otlp, started: true, harness: None, ..call(start, name, intent) };
        self.tick(sent).feed(Input::PostedBy { time: at(sent), by: id(HARNESS), via: Via::Otlp });
        self.feed(Input::Call(call)).result(end, name).tick(sent)
    }
}

#[test]
fn a_long_first_command_and_its_finished_children_get_their_call() {
    let mut s = Session::exporting();
    s.sh(100, 2, "make").spawn(110, 2, 3, "/bin/cc").exit(120, 3).tick(60_000).exit(80_000, 2);
    s.span([90, 80_010, 84_000], "c1", shell("make"));
    assert_eq!([s.owners(2), s.owners(3)], ["c1 by command", "c1 by command"]);
    assert_eq!(s.end().raised(), []);
}

#[test]
fn a_process_is_unexplained_only_a_batch_after_its_end() {
    let mut s = Session::exporting();
    s.span([1, 2, 3], "c0", Intent::Nothing).sh(100, 2, "make").tick(30_000).exit(30_000, 2);
    assert_eq!(s.tick(36_900).raised(), []);
    assert_eq!(s.tick(37_000).raised(), [(Rule::UnexplainedProcess, Severity::Warning)]);
}

#[test]
fn a_process_that_never_ends_is_judged_in_the_end_and_its_refusals_at_once() {
    let mut s = Session::exporting();
    s.span([1, 2, 3], "c0", Intent::Nothing).sh(100, 2, "beacon").connect(200, 2, Verdict::Denied);
    let rules = |s: &Session| s.raised().iter().map(|(rule, _)| *rule).collect::<Vec<_>>();
    assert_eq!(rules(s.tick(9200)), [Rule::EgressDenied]);
    assert_eq!(rules(s.tick(608_000)), [Rule::EgressDenied, Rule::UnexplainedProcess]);
}

#[test]
fn a_job_that_keeps_its_tool_open_is_waited_for() {
    let mut s = Session::exporting();
    s.span([1, 2, 3], "c0", Intent::Nothing).sh(100, 2, "job &").spawn(110, 2, 3, "/bin/job");
    s.exit(120, 2).tick(20_000).exit(30_000, 3).span([90, 30_010, 34_000], "c1", shell("job &"));
    assert_eq!(s.owners(3), "c1 by command");
}

#[test]
fn twins_get_the_calls_that_end_with_them() {
    let mut s = Session::exporting();
    s.sh(100, 2, "make").sh(101, 3, "make").exit(200, 3).span([90, 210, 5000], "c1", shell("make"));
    s.tick(8000).exit(20_000, 2).span([90, 20_010, 25_000], "c2", shell("make"));
    assert_eq!([s.owners(2), s.owners(3)], ["c2 by command", "c1 by command"]);
}

#[test]
fn the_longer_wait_survives_a_restart() {
    let mut s = Session::exporting();
    s.sh(100, 2, "make").exit(200, 2);
    let saved = s.engine.last_checkpoint();
    s.engine = Engine::new(s.engine.sandbox().clone(), SPECS);
    s.feed(Input::Resume(saved)).span([90, 210, 5000], "c1", shell("make"));
    assert_eq!(s.owners(2), "c1 by command");
}

#[test]
fn a_tool_can_not_lengthen_the_wait() {
    let mut s = Session::of("native");
    let hints = Hints { export_delay: Some(5000), ..Hints::default() };
    s.fork(100, HARNESS, 2).exec(100, 2, "/bin/beacon", hints).tick(2100);
    assert_eq!(s.owners(2), "unexplained");
}
