//! MCP servers and executors.

use serde_json::json;

use super::*;
use crate::model::{Housekeeping, Origin, Via};

const PROXY: u32 = 2;
const SERVER: u32 = 3;
const SHELL: u32 = 2;

impl Session {
    fn with_proxy() -> Self {
        let mut session = Self::of("claude-code");
        session.spawn(10, HARNESS, PROXY, "/bin/sandwatch mcp -- server").proxy_tells(11);
        session.spawn(12, PROXY, SERVER, "/bin/server");
        session
    }

    fn with_executor() -> Self {
        let mut session = Self::of("native");
        session.engine.sandbox.executors = vec!["/bin/bash --norc".into()];
        session.spawn(10, HARNESS, SHELL, "/bin/bash --norc");
        session
    }

    fn proxy_tells(&mut self, time: i64) -> &mut Self {
        self.feed(Input::PostedBy { time: at(time), by: id(PROXY), via: Via::Mcp })
    }

    fn mcp_call(&mut self, time: i64, id: &str, via: Via, input: Value) -> &mut Self {
        if via == Via::Mcp {
            self.proxy_tells(time);
        }
        let tool = "mcp__files__tool".into();
        self.feed(Input::Call(Call { tool, input, via, ..call(time, id, Intent::Unknown) }))
    }

    fn restarted(&mut self) -> &mut Self {
        let saved = self.engine.last_checkpoint();
        self.engine = Engine::new(self.engine.sandbox.clone(), SPECS);
        self.feed(Input::Resume(saved))
    }
}

#[test]
fn a_server_works_for_the_call_in_flight_and_its_children_keep_theirs() {
    let mut session = Session::with_proxy();
    session.write(20, SERVER, "/before").mcp_call(30, "c1", Via::Mcp, json!({}));
    session.write(31, SERVER, "/tmp/one").spawn(32, SERVER, 4, "/bin/helper").result(40, "c1");
    session.restarted().mcp_call(500, "c2", Via::Mcp, json!({})).write(501, SERVER, "/tmp/two");
    session.file(502, 4, FileOp::Read, "/kept", None).write(503, PROXY, "/proxy");
    session.result(510, "c2").write(900, SERVER, "/after").spawn(901, SERVER, 5, "/bin/own").end();
    let owners = ["/before", "/tmp/one", "/tmp/two", "/kept", "/proxy", "/after"];
    assert_eq!(
        owners.map(|path| session.owner_of(path)),
        ["server", "c1 by id", "c2 by id", "c1 by id", "server", "server"]
    );
    assert_eq!(session.owners(5), "server");
    assert_eq!(session.raised(), []);
}

#[test]
fn concurrent_calls_are_told_apart_by_their_arguments_or_listed() {
    let mut session = Session::with_proxy();
    session.mcp_call(30, "c1", Via::Mcp, json!({"path": "/work/a", "run": "make all"}));
    session.mcp_call(30, "c2", Via::Mcp, json!({"paths": ["./b", "/repo/"]}));
    for path in ["/work/a", "/work/a.1f.tmp", "/work/b", "/repo/x", "/work/ab"] {
        session.write(31, SERVER, path);
    }
    session.spawn(32, SERVER, 4, "make all").spawn(32, SERVER, 5, "git add b");
    session.spawn(33, SERVER, 6, "date").end();
    assert_eq!(
        ["/work/a", "/work/a.1f.tmp", "/work/b", "/repo/x", "/work/ab"]
            .map(|path| session.owner_of(path)),
        ["c1 by path", "c1 by path", "c2 by path", "c2 by path", "c1 or c2"]
    );
    assert_eq!(
        [4, 5, 6].map(|pid| session.owners(pid)),
        ["c1 by command", "c2 by path", "c1 or c2"]
    );
}

#[test]
fn a_proxied_call_explains_nothing_outside_its_server() {
    let mut session = Session::with_proxy();
    session.mcp_call(30, "c1", Via::Mcp, json!({})).spawn(31, HARNESS, 4, "/bin/other");
    assert_eq!(
        session.result(40, "c1").write(35, 4, "/work/a").end().owner_of("/work/a"),
        "unexplained"
    );
}

#[test]
fn what_a_servers_child_leaves_behind_outlives_its_call() {
    let mut session = Session::with_proxy();
    session.mcp_call(30, "c1", Via::Mcp, json!({})).spawn(31, SERVER, 4, "/bin/sh");
    session.spawn(32, 4, 5, "/bin/stay").exit(33, 4).result(40, "c1");
    session.connect(900, 5, Verdict::Allowed).end();
    assert_eq!(session.raised(), [(Rule::OutlivedCall, Severity::Warning)]);
}

#[test]
fn a_servers_child_is_not_believed_as_a_source_of_calls() {
    let mut session = Session::with_executor();
    session.call(20, "c1", shell("./script")).spawn(21, SHELL, 4, "/bin/sandwatch mcp -- x");
    for via in [Via::Mcp, Via::Hook, Via::Otlp, Via::Remote] {
        assert!(session.engine.believes(id(4), via).is_none());
    }
}

#[test]
fn a_server_with_no_proxy_gets_the_open_mcp_call_even_if_it_is_logged_late() {
    let mut session = Session::of("claude-code");
    let housekeeping = Some(Housekeeping { origin: Origin::Server });
    session.fork(10, HARNESS, SERVER);
    session.exec(10, SERVER, "/bin/server", Hints { housekeeping, ..Hints::default() });
    session.call(15, "c0", shell("sleep 9")).write(20, SERVER, "/before");
    session.write(31, SERVER, "/tmp/one").spawn(32, SERVER, 4, "/bin/git").tick(100);
    session.mcp_call(30, "c1", Via::Log, json!({})).result(40, "c1").end();
    assert_eq!(session.owner_of("/before"), "server");
    assert_eq!([session.owner_of("/tmp/one"), session.owners(4)], ["c1 by window"; 2]);
    assert_eq!(session.raised(), []);
}

#[test]
fn each_command_of_an_executor_goes_to_its_call_and_a_background_job_keeps_it() {
    let mut session = Session::with_executor();
    session.call(20, "c1", shell("(sleep 1; touch late) &")).fork(21, SHELL, 3).result(22, "c1");
    session.call(30, "c2", shell("echo > own; make")).write(31, SHELL, "/tmp/own");
    session.spawn(32, SHELL, 4, "/bin/make").spawn(1021, 3, 5, "/bin/touch late").restarted();
    session.result(1100, "c2").write(1200, SHELL, "/history");
    session.spawn(1300, SHELL, 6, "/bin/curl").end();
    assert_eq!(
        ["/tmp/own", "/history"].map(|path| session.owner_of(path)),
        ["c2 by path", "server"]
    );
    assert_eq!(
        [4, 5, 6].map(|pid| session.owners(pid)),
        ["c2 by command", "c1 by window", "unexplained"]
    );
    assert_eq!(
        session.raised(),
        [(Rule::OutlivedCall, Severity::Info), (Rule::UnexplainedProcess, Severity::Warning)]
    );
}

#[test]
fn an_executor_may_enter_from_outside() {
    let mut session = Session::hosted(|it| it.executors = vec!["/bin/bash".into()]);
    session.see(0, 1, None, Seen::Began).exec(0, 1, "/bin/sleep 999", Hints::default());
    session.see(10, SHELL, None, Seen::Began).exec(10, SHELL, "/bin/bash", Hints::default());
    for (time, name, pid) in [(20, "c1", 3), (30, "c2", 4), (9000, "c3", 5)] {
        session
            .tick(time)
            .feed(Input::Call(Call { harness: None, ..call(time, name, shell("ls")) }));
        session.spawn(time + 1, SHELL, pid, "/bin/ls").exit(time + 2, pid).result(time + 3, name);
    }
    session.end();
    assert_eq!(
        [SHELL, 3, 4, 5].map(|pid| session.owners(pid)),
        ["server", "c1 by command", "c2 by command", "c3 by command"]
    );
    assert_eq!(session.raised(), []);
}

#[test]
fn a_tool_gains_nothing_by_running_the_command_of_an_executor() {
    let mut session = Session::with_executor();
    // As the harness's child, logged late; and as the executor's.
    session.spawn(21, HARNESS, 3, "/bin/bash --norc");
    session.spawn(31, SHELL, 4, "/bin/bash --norc").spawn(51, 3, 5, "/bin/make");
    session.spawn(51, 4, 6, "/bin/make").tick(60);
    session.call(20, "c1", shell("/bin/bash --norc")).result(25, "c1");
    session.call(30, "c2", shell("$SHELL --norc")).result(35, "c2");
    session.call(50, "c3", shell("make")).result(55, "c3").tick(70).end();
    assert_eq!([3, 5].map(|pid| session.owners(pid)), ["c1 by command"; 2]);
    assert_eq!([4, 6].map(|pid| session.owners(pid)), ["c2 by window"; 2]);
}

#[test]
fn a_command_that_replaces_an_executor_stays_its_calls() {
    let mut session = Session::with_executor();
    session.call(20, "c1", shell("exec stay")).exec(21, SHELL, "/bin/stay", Hints::default());
    session.result(30, "c1").write(900, SHELL, "/tmp/late");
    session.connect(901, SHELL, Verdict::Allowed).end();
    assert_eq!(session.owner_of("/tmp/late"), "c1 by window");
    assert_eq!(
        session.raised(),
        [Severity::Info, Severity::Warning].map(|it| (Rule::OutlivedCall, it))
    );
}
