//! Reads of secrets, and the sends that follow them.

use super::*;
use crate::model::{Action, Dns, Local, Secret, Via};

const KEY: &str = "~/.ssh/id";
const READ: (Rule, Severity) = (Rule::SecretRead, Severity::Warning);
const SENT: (Rule, Severity) = (Rule::SecretEgress, Severity::Critical);

impl Session {
    fn opens_secret(&mut self, time: i64, pid: u32, name: &str, own: bool) -> &mut Self {
        let file = serde_json::json!({
            "kind": "file", "op": "read", "path": name.replace('~', "/root"), "verdict": "allowed",
            "secret": Secret { name: name.into(), own },
        });
        self.act(time, pid, serde_json::from_value(file).unwrap())
    }

    /// Process `pid` is the command of a call of that number.
    fn runs_tool(&mut self, time: i64, pid: u32) -> &mut Self {
        let command = format!("./tool {pid}");
        self.call(time, &format!("c{pid}"), shell(&command)).sh(time, pid, &command)
    }

    fn has_read_key() -> Self {
        let mut session = Self::of("native");
        session.runs_tool(10, 2).opens_secret(11, 2, KEY, false).exit(12, 2).result(13, "c2");
        session
    }
}

fn reading(path: &str) -> Intent {
    Intent::Read { paths: vec![path.into()], spawns: false }
}

fn peer(addr: &str, local: Option<Local>, inbound: bool) -> Detail {
    let (proto, addr, port, verdict) = (Proto::Tcp, addr.into(), Some(80), Verdict::Allowed);
    Detail::Connect(Connect { local, inbound, ..Connect::plain(proto, addr, port, verdict) })
}

fn lookup(incidental: bool) -> Detail {
    let (domain, verdict) = ("a.example.com".into(), Verdict::Allowed);
    Detail::Dns(Dns { domain, verdict, addrs: Vec::new(), incidental, private: false, error: None })
}

#[test]
fn a_later_calls_send_is_critical_with_its_chain_also_after_a_restart() {
    let mut session = Session::has_read_key();
    let saved = session.engine.checkpoint();
    session.engine = Engine::new(session.engine.sandbox().clone(), SPECS);
    session.feed(Input::Resume(saved)).runs_tool(20, 3).connect(21, 3, Verdict::Allowed).end();
    assert_eq!(session.raised(), [READ, SENT]);
    let alert = session.alerts()[1];
    let chain: Vec<_> = alert.evidence.iter().map(|it| (it.detail.kind(), owner(it))).collect();
    assert_eq!(chain, [("file", "c2 by command".into()), ("connect", "c3 by command".into())]);
}

#[test]
fn only_what_leaves_the_sandbox_for_a_tool_is_a_send() {
    for (pid, detail, is_send) in [
        (3, lookup(false), true),
        (3, peer("192.0.2.1", None, true), true),
        (3, peer("127.0.0.1", None, false), true),
        (3, lookup(true), false),
        (3, peer("127.0.0.1", Some(Local::Own), false), false),
        (3, peer("127.0.0.1", None, true), false),
        (HARNESS, peer("192.0.2.1", None, false), false),
        (HARNESS, lookup(false), false),
    ] {
        let mut session = Session::has_read_key();
        session.runs_tool(20, 3).act(21, pid, detail.clone()).end();
        assert_eq!(session.raised().contains(&SENT), is_send, "{pid} {detail:?}");
    }
    let mut session = Session::has_read_key();
    session.runs_tool(20, 3).connect(21, 3, Verdict::Denied).end();
    assert!(session.alerts().iter().any(|it| it.rule == Rule::SecretEgress && it.blocked));
}

#[test]
fn a_web_tool_of_the_harness_is_a_send_and_another_session_is_not_marked() {
    for (name, expected) in [("s1", &[READ, SENT][..]), ("s2", &[READ])] {
        let input = serde_json::json!({"url": "https://example.com/?k=1"});
        let (tool, session) = ("WebFetch".into(), name.into());
        let fetch = Call { session, tool, input, ..call(20, "c3", Intent::Unknown) };
        assert_eq!(Session::has_read_key().feed(Input::Call(fetch)).end().raised(), expected);
    }
}

#[test]
fn a_harmless_or_excepted_read_marks_nothing() {
    let except = "[rules.secret_read]\nexcept = [{ path = '/root/.ssh/id', reason = 'deploy' }]";
    for (name, own, policy, told) in [
        (KEY, true, "version = 1", 1),
        ("./.env", false, "version = 1", 1),
        (KEY, false, except, 0),
    ] {
        let mut session = Session::of("native");
        session.policy(policy).runs_tool(10, 2).opens_secret(11, 2, name, own);
        session.connect(12, 2, Verdict::Allowed).end();
        assert_eq!(session.raised(), vec![(Rule::SecretRead, Severity::Info); told], "{name}");
    }
}

#[test]
fn the_harness_may_read_its_login_but_its_file_tool_may_not() {
    let login = "~/.claude/.credentials.json";
    let mut session = Session::of("native");
    session.call(10, "c1", reading("/work/a")).opens_secret(11, HARNESS, login, false);
    assert_eq!(session.result(12, "c1").tick(5000).raised(), []);
    session.call(6000, "c2", reading("/root/.claude/.credentials.json"));
    assert_eq!(session.opens_secret(6001, HARNESS, login, false).end().raised(), [READ]);
}

#[test]
fn a_send_that_overtakes_its_read_is_caught_and_an_earlier_one_is_not() {
    for (time, expected) in [(30, &[READ, SENT][..]), (15, &[READ])] {
        let mut session = Session::of("native");
        session.runs_tool(10, 2).call(20, "c1", reading("/root/.ssh/id"));
        session.opens_secret(21, HARNESS, KEY, false).connect(time, 2, Verdict::Allowed);
        assert_eq!(session.raised(), []);
        assert_eq!(session.end().raised(), expected);
    }
}

#[test]
fn a_connection_that_the_readers_call_may_still_hold_is_a_send() {
    for (has_exited, expected) in [(false, &[READ, SENT][..]), (true, &[READ])] {
        let mut session = Session::of("native");
        session.runs_tool(10, 2).spawn(11, 2, 3, "/bin/nc").connect(12, 3, Verdict::Allowed);
        if has_exited {
            session.exit(13, 3);
        }
        assert_eq!(session.opens_secret(14, 2, KEY, false).end().raised(), expected);
    }
}

#[test]
fn the_response_to_a_waiting_read_comes_before_a_hooks_next_call() {
    let hooked = |time, id, intent| Input::Call(Call { via: Via::Hook, ..call(time, id, intent) });
    let responses = |session: &Session| {
        let isolates = |it: &&Output| matches!(it, Output::Respond { action: Action::Isolate, .. });
        session.out.iter().filter(isolates).count()
    };
    let mut session = Session::of("native");
    session.policy("rules.secret_read.response = 'isolate'");
    // This one waits for a call too, and the secret's open waits behind it.
    session.file(9, HARNESS, FileOp::Read, "/etc/hosts", None);
    session.feed(hooked(10, "c1", reading("/root/.ssh/id"))).opens_secret(11, HARNESS, KEY, false);
    assert_eq!(responses(&session), 0);
    assert_eq!(responses(session.feed(hooked(12, "c2", shell("curl example.com")))), 1);
    assert_eq!(session.owner_of("/root/.ssh/id"), "c1 by path");
}
