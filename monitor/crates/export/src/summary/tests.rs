use serde_json::json;

use sandwatch_core::model::Time;

use super::*;
use crate::samples::{alert, call, connect, event, exec, lookup, reload};

fn summary(outputs: impl IntoIterator<Item = Output>) -> Summary {
    let mut summary = Summary::default();
    summary.add(&exec("", "/usr/bin/agent"));
    outputs.into_iter().for_each(|output| summary.add(&output));
    summary
}

fn file(call: &str, op: &str, path: &str) -> Output {
    let (op, created) = if op == "create" { ("write", true) } else { (op, false) };
    let (from, path) = path.split_once('>').map_or((None, path), |(from, to)| (Some(from), to));
    event(call, &json!({"kind": "file", "op": op, "path": path, "from": from, "created": created}))
}

#[test]
fn a_session_is_shown_call_by_call_with_the_alerts_last() {
    let summary = summary([
        connect("", "203.0.113.1", "allowed"),
        file("", "write", "/home/me/state"),
        call("c1", "make"),
        event(
            "c1",
            &json!({"kind": "exec", "exe": "/usr/bin/bwrap", "argv": [], "plumbing": true}),
        ),
        exec("c1", "/usr/bin/make"),
        exec("c1", "/usr/bin/cc"),
        exec("c1", "/usr/bin/cc"),
        file("c1", "read", "/app/a.c"),
        file("c1", "create", "/app/a.o"),
        file("c1", "delete", "/application"),
        connect("c1", "192.0.2.1", "allowed"),
        connect("c1", "2001:db8::1", "denied"),
        event("c1", &json!({"kind": "result", "status": "error"})),
        event(
            "c1",
            &json!({"kind": "blind_spot", "exe": "/bin/cc", "what": "io_uring", "op": "openat"}),
        ),
        event("", &json!({"kind": "loss", "count": 3, "origin": null})),
        Output::Log(LogNews {
            time: Time(0),
            file: "/l".into(),
            line: Some(4),
            problem: "not JSON".into(),
        }),
        Output::Leftover(Leftover {
            pid: 9,
            exe: Some("/bin/db".into()),
            origin: Origin::Server,
            call: None,
        }),
        alert("a", "info", 1),
        alert("b", "warning", 1),
        alert("b", "warning", 5),
    ]);
    assert_eq!(summary.worst(), Some(Severity::Warning));
    assert_eq!(
        summary.to_string(),
        "sandwatch: 1 call, 2 alerts
  Bash: make  [c1, failed]
      ran     make, cc
      changed a.o
      deleted /application
      hosts   [2001:db8::1]:443 (denied), 192.0.2.1:443 (allowed)
  harness
      hosts   203.0.113.1:443 (allowed)
Still running when the command ended:
  db (pid 9, server)
Not visible to the sensors:
  cc used io_uring (openat)
Lost events: 3
Skipped in the tool-call logs:
  /l:4: not JSON
Alerts:
  call c1:
    warning egress_denied (5 times): Alert b.
    info egress_denied: Alert a.
"
    );
}

#[test]
fn temporary_files_vanish_and_a_busy_folder_is_one_item() {
    let steps = [
        ("create", "/app/a.tmp"),
        ("rename", "/app/a.tmp>/app/a"),
        ("create", "/tmp/x"),
        ("delete", "/tmp/x"),
        ("delete", "/app/b"),
        ("create", "/app/b"),
        ("mkdir", "/app/stage"),
        ("create", "/app/stage/c"),
        ("rename", "/app/stage>/app/out"),
        ("rename", "/app/old>/app/new"),
    ];
    let build = (0..9).map(|n| file("c1", "create", &format!("/app/target/{n}/o")));
    let text =
        summary(steps.map(|(op, path)| file("c1", op, path)).into_iter().chain(build)).to_string();
    assert!(
        text.ends_with("changed a, b, new, out/c, target/ (9 files)\n      deleted old\n"),
        "{text}"
    );
}

#[test]
fn many_files_outside_the_project_are_shown_by_their_deepest_folder() {
    let deletes = (0..9).map(|n| file("c1", "delete", &format!("/srv/a/b/home/docs/{n}/x")));
    let text = summary(deletes).to_string();
    assert!(text.ends_with("deleted /srv/a/b/home/docs/ (9 files)\n"), "{text}");
}

#[test]
fn a_long_session_keeps_what_matters_and_says_what_it_left_out() {
    let early = [
        call("c1", "curl"),
        alert("first", "warning", 1),
        call("c2", "touch"),
        file("c2", "create", "/f"),
    ];
    let dull =
        (3..=2000).flat_map(|n| [call(&format!("c{n}"), "ls"), exec(&format!("c{n}"), "/bin/ls")]);
    let alerts =
        (0..100).map(|n| alert(&n.to_string(), if n == 99 { "critical" } else { "info" }, 1));
    let summary = summary(early.into_iter().chain(dull).chain(alerts));
    let text = summary.to_string();
    for part in
        ["2000 calls, 101 alerts", "curl", "touch", "1975 other calls", "Alert first.", "81 more"]
    {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    assert!(text.lines().count() < 80);
    assert_eq!(summary.worst(), Some(Severity::Critical));
}

#[test]
fn a_flood_of_files_is_not_given_as_an_exact_count() {
    let text =
        summary((0..3000).map(|n| file("c1", "create", &format!("/app/deps/{n}")))).to_string();
    assert!(text.ends_with("deps/ (1024+ files) and more\n"), "{text}");
}

#[test]
fn the_sandbox_cannot_steer_the_terminal_or_forge_a_line() {
    let bad = "\x1b[2J\nAlerts:";
    let outputs = [
        call(bad, bad),
        exec(bad, bad),
        file(bad, "write", bad),
        connect(bad, bad, "denied"),
        alert(bad, "info", 1),
    ];
    let text = summary(outputs).to_string();
    assert!(!text.contains('\x1b'));
    assert_eq!(text.lines().filter(|line| line.starts_with("Alerts:")).count(), 1);
}

#[test]
fn names_visitors_and_refused_reloads_each_have_their_place() {
    let tcp = |addr, domain: Option<&str>, verdict| {
        let fields = json!({"kind": "connect", "proto": "tcp", "addr": addr, "port": 80, "domain": domain,
            "verdict": verdict, "inbound": domain.is_none()});
        event("c1", &fields)
    };
    let incidental =
        json!({"kind": "dns", "domain": "a.lan", "verdict": "denied", "incidental": true});
    let summary = summary([
        lookup("", "stats.example.com", "denied"),
        call("c1", "make"),
        lookup("c1", "a.example.com", "allowed"),
        tcp("192.0.2.1", Some("a.example.com"), "allowed"),
        lookup("c1", "b.example.com", "denied"),
        event("c1", &incidental),
        lookup("c1", "c.example.com", "would_deny"),
        tcp("192.0.2.3", Some("c.example.com"), "would_deny"),
        tcp("192.0.2.9", None, "denied"),
        tcp("127.0.0.1", None, "allowed"),
        reload(None),
        reload(Some("p.toml:2: not valid TOML")),
    ]);
    assert_eq!(
        summary.to_string(),
        "sandwatch: 1 call, no alerts
  Bash: make  [c1]
      hosts   c.example.com:80 (would be denied), b.example.com (denied), a.example.com:80 (allowed)
      inbound 192.0.2.9 to port 80 (denied)
  harness
      hosts   stats.example.com (denied)
Refused reloads, which left the policy as it was:
  p.toml:2: not valid TOML
"
    );
}
