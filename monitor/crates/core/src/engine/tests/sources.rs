//! Senders at the ingest endpoint, and one call through several sources.

use super::*;
use crate::model::{Rule, Status, Via};

impl Session {
    fn shell_with(&mut self, time: i64, pid: u32, script: &str) -> &mut Self {
        let argv = vec!["/bin/sh".into(), "-c".into(), script.into()];
        let detail =
            Detail::Exec(Exec { argv, cwd: "/work".into(), ppid: 0, uid: 1000, ..Exec::default() });
        let exec = Seen::Exec { exe: "/bin/sh".into(), hints: Box::new(running(script)), detail };
        self.fork(time, HARNESS, pid).see(time, pid, None, exec)
    }

    fn is_believed(&self, pid: u32, via: Via) -> bool {
        self.engine.believes(id(pid), via).is_some()
    }

    fn calls_written(&self) -> Vec<String> {
        let events = self
            .out
            .iter()
            .filter_map(|it| if let Output::Event(event) = it { Some(event) } else { None });
        let records =
            events.filter(|it| matches!(it.detail, Detail::Call { .. } | Detail::Result { .. }));
        records.map(|it| format!("{} {}", it.detail.kind(), it.call.as_ref().unwrap().id)).collect()
    }
}

#[test]
fn only_a_hook_that_the_harness_ran_for_itself_is_believed() {
    let mut s = Session::of("native");
    s.shell_with(10, 2, "'/my (bin)/sandwatch' hook claude").spawn(
        11,
        2,
        3,
        "/bin/sandwatch hook claude",
    );
    assert!(
        s.is_believed(3, Via::Hook) && !s.is_believed(3, Via::Mcp) && !s.is_believed(3, Via::Otlp)
    );
    s.shell_with(20, 4, "sandwatch hook < forged").spawn(21, 4, 5, "/bin/sandwatch hook");
    s.feed(Input::Call(call(29, "c1", shell("sandwatch hook")))).shell_with(
        30,
        6,
        "sandwatch hook",
    );
    s.shell_with(40, 7, "make").exec(41, 7, "/bin/sandwatch hook", Hints::default());
    for pid in [5, 6, 7] {
        assert!(!s.is_believed(pid, Via::Hook), "{pid}");
    }
    s.feed(Input::PostedBy { time: at(50), by: id(5), via: Via::Hook });
    assert_eq!(s.raised()[0].0, Rule::LogTampering);
}

#[test]
fn a_link_named_sandwatch_is_no_hook_and_a_call_that_mentions_the_hook_stops_none() {
    let mut s = Session::of("native");
    let detail = Detail::Exec(Exec {
        argv: words("./sandwatch hook"),
        cwd: "/".into(),
        ppid: 0,
        uid: 1,
        ..Exec::default()
    });
    s.fork(10, HARNESS, 2).see(
        10,
        2,
        None,
        Seen::Exec { exe: "/bin/dash".into(), hints: Box::default(), detail },
    );
    assert!(!s.is_believed(2, Via::Hook));
    s.feed(Input::Call(call(19, "c1", shell("false && sandwatch hook")))).shell_with(
        20,
        3,
        "false && sandwatch hook",
    );
    s.spawn(30, HARNESS, 4, "/bin/sandwatch hook");
    assert!(s.is_believed(4, Via::Hook));
}

#[test]
fn an_agent_whose_tool_sent_first_is_a_harness_all_the_same() {
    let mut s = Session::launched();
    s.spawn(10, HARNESS, 2, "/bin/tool");
    for pid in [2, HARNESS] {
        s.feed(Input::PostedBy { time: at(20), by: id(pid), via: Via::Otlp });
    }
    s.call(25, "c1", Intent::Nothing).spawn(30, HARNESS, 3, "/bin/planted").end();
    assert_eq!(s.owners(3), "unexplained");
}

#[test]
fn a_server_can_not_speak_for_its_proxy() {
    let mut s = Session::of("native");
    s.shell_with(10, 2, "sandwatch mcp -- server").exec(
        11,
        2,
        "/bin/sandwatch mcp -- server",
        Hints::default(),
    );
    s.spawn(12, 2, 3, "/bin/sandwatch mcp -- other");
    assert!(s.is_believed(2, Via::Mcp) && !s.is_believed(3, Via::Mcp));
}

#[test]
fn whoever_runs_a_hook_is_a_harness() {
    let mut s = Session::launched();
    s.shell_with(10, 2, "sandwatch hook").spawn(11, 2, 3, "/bin/sandwatch hook");
    s.feed(Input::PostedBy { time: at(12), by: id(3), via: Via::Hook });
    s.feed(Input::Call(Call { via: Via::Hook, harness: None, ..call(12, "c1", shell("make")) }));
    s.sh(20, 4, "make").end();
    assert_eq!([1, 3].map(|pid| s.owners(pid)), ["harness", "hook"]);
    assert!(s.owners(4).contains("c1"), "{}", s.owners(4));
    assert_eq!(s.raised(), []);
}

#[test]
fn a_call_that_several_sources_tell_of_is_one_call() {
    let mut s = Session::of("native");
    let told = |via, session: &str, id, command| {
        Input::Call(Call { via, session: session.into(), ..call(10, id, shell(command)) })
    };
    let result = |via, id: &str| {
        Input::Result(CallResult {
            id: id.into(),
            session: None,
            time: at(20),
            status: Status::Ok,
            background: false,
            via,
        })
    };
    s.feed(told(Via::Hook, "s1", "c1", "make"))
        .feed(told(Via::Log, "s1", "c1", "make"))
        .feed(told(Via::Otlp, "other", "c1", "make"));
    // Twins, of which the hook knows no ids.
    s.feed(told(Via::Log, "s1", "c2", "ls")).feed(told(Via::Log, "s1", "c3", "ls"));
    s.feed(told(Via::Hook, "s1", "~a", "ls")).feed(told(Via::Hook, "s1", "~b", "ls"));
    for (via, id, tool) in
        [(Via::Hook, "c4", "mcp__a__overwrite"), (Via::Mcp, "~c", "mcp__b__write")]
    {
        s.feed(Input::Call(Call { tool: tool.into(), via, ..call(10, id, Intent::Unknown) }));
    }
    s.feed(result(Via::Hook, "~b")).feed(result(Via::Log, "c3")).feed(result(Via::Otlp, "c1"));
    assert_eq!(
        s.calls_written(),
        ["call c1", "call c2", "call c3", "call c4", "call ~c", "result c3", "result c1"]
    );
}
