//! The commands that need no kernel: `policy check` and `replay`.

#![cfg(test)]

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use sandwatch_tests::{Records, Value, json, sandwatch};
use tempfile::TempDir;

struct Folder(TempDir);

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn records(&self, name: &str) -> Records {
        Records::read(&self.0.path().join(name))
    }

    /// Standard input is the file `stdin`, if there is one.
    #[track_caller]
    fn run(&self, arguments: &str, code: i32) -> Outcome {
        let stdin = File::open(self.0.path().join("stdin")).map_or(Stdio::null(), Stdio::from);
        let mut command = Command::new(sandwatch());
        command
            .args(arguments.split(' '))
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", "/home/me")
            .env("SSH_AUTH_SOCK", "/run/agent.sock")
            .env("https_proxy", "http://me:secret@proxy.example.net:3128")
            .stdin(stdin);
        let output = command.output().unwrap();
        let outcome = Outcome {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        };
        assert_eq!(outcome.code, Some(code), "{outcome:?}");
        outcome
    }
}

#[test]
fn policy_check_says_what_a_policy_means() {
    let policy = r#"version = 1
[egress]
allow = ["192.0.2.0/24:53", "[::ffff:192.0.2.7]:22"]
deny = ["192.0.2.7"]
[harness]
egress = ["[2001:DB8::1]:443"]
[rules.outlived_call]
severity = "info"
except = [{ path = "~/.cache", reason = "a cache" }]
"#;
    let windows = format!("\u{feff}{}", policy.replace('\n', "\r\n"));
    for text in [policy, &windows] {
        assert_eq!(
            Folder::with(&[("p.toml", text)]).run("policy check p.toml", 0).stdout,
            "p.toml is valid
  mode     enforce: egress that is not allowed is blocked
  allow    192.0.2.0/24:53, 192.0.2.7:22
  harness  [2001:db8::1]:443
  deny     192.0.2.7
  proxies  proxy.example.net:3128
  dns      no name is allowed
  rule     outlived_call has severity info
  rule     outlived_call ignores path /home/me/.cache (a cache)
  note     192.0.2.7:22 on line 3 has no effect, since line 4 denies it
  note     192.0.2.0/24:53 on line 3 has no effect, since port 53 always leads to the DNS proxy; choose a resolver with [dns] upstream
"
        );
    }
}

#[test]
fn policy_check_shows_tool_rules_and_those_that_cannot_apply() {
    let policy = r#"default_action = "ask"
tools = [
  { name = "Bash", command = "git push *", egress = ["192.0.2.1:22"], programs = ["/opt/git/*"] },
  { name = "Bash", command = ["rm *", "dd *"], action = "deny" },
  { name = "Bash", command = "rm -f *.o" },
  { name = "Read", command = "cat *" },
  { name = "mcp__db__*", args = { table = ["a", "b"], options.force = false } },
]
"#;
    let shown = Folder::with(&[("p.toml", policy)]).run("policy check p.toml", 0).stdout;
    assert_eq!(
        &shown[shown.find("  tool").unwrap()..],
        r#"  tool     allow Bash `git push *`; it may reach 192.0.2.1:22; it runs /opt/git/*
  tool     deny Bash `rm *`, `dd *`
  tool     allow Bash `rm -f *.o`
  tool     allow Read `cat *`
  tool     allow mcp__db__* with table = "a" or "b" and options.force = false
  tool     ask about what no rule matches
  note     the rule on line 5 has no effect, since line 4 is stricter and matches all that it does
  note     the rule on line 6 never applies, since Read has no command; match its file with `args`
  note     lines 1, 3, 4 need to hear of each call before it runs, from the hook (`sandwatch hook install`), the gateway (`run --api`), `sandwatch mcp` or /v1/calls
"#
    );
}

#[test]
fn policy_check_shows_names_sockets_and_what_is_probably_not_meant() {
    let policy = r#"[egress]
allow = ["*.Example.NET.:3128", "bücher.example.com", "a.old.example.com:443", "unix:$SSH_AUTH_SOCK", "unix:$UNSET/bus"]
deny = ["*.old.example.com"]
inbound = []
[dns]
upstream = ["192.0.2.53"]
grace = 60
[rules.outlived_call]
except = [{ program = "./link", reason = "r" }, { program = "./real", reason = "r" }]
"#;
    let folder = Folder::with(&[("p.toml", policy), ("real", "")]);
    let root = folder.0.path().canonicalize().unwrap();
    symlink("real", root.join("link")).unwrap();
    assert_eq!(
        folder.run("policy check p.toml", 0).stdout.replace(root.to_str().unwrap(), "/app"),
        r#"p.toml is valid
  mode     enforce: egress that is not allowed is blocked
  allow    *.example.net:3128, xn--bcher-kva.example.com, a.old.example.com:443
  sockets  /run/agent.sock
  deny     *.old.example.com
  inbound  nobody outside the sandbox
  proxies  proxy.example.net:3128
  dns      names are looked up at 192.0.2.53:53; an answer holds for its TTL and 60 s more
  rule     outlived_call ignores program /app/link (r)
  rule     outlived_call ignores program /app/real (r)
  note     a.old.example.com:443 on line 2 has no effect, since line 3 denies it
  note     the `unix:` entry on line 2 allows nothing, since UNSET is not set
  note     /app/link leads through a symlink here, so its exception never applies; write program = "/app/real"
"#
    );
}

#[test]
fn the_manuals_example_policy_is_valid() {
    let manual = include_str!("../../docs/reference/policy.md");
    let example = manual.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
    let outcome = Folder::with(&[("p.toml", example)]).run("policy check p.toml", 0);
    assert!(!outcome.stdout.contains("note"), "{outcome:?}");
}

#[test]
fn policy_check_names_the_file_the_line_and_the_cause() {
    let folder = Folder::with(&[("p.toml", "[egress]\nallow = [\n  \"192.0.2.1:99999\",\n]\n")]);
    let outcome = folder.run("policy check p.toml", 1);
    assert_eq!(outcome.stderr, "sandwatch: p.toml:3: \"192.0.2.1:99999\": a port is 1 to 65535\n");
    assert_eq!(outcome.stdout, "");
    assert!(folder.run("policy check none.toml", 1).stderr.contains("none.toml: No such file"));
    assert!(folder.run("policy check /dev/zero", 1).stderr.contains("at most"));
}

/// A harness in /app runs one command, which is denied a connection.
fn recording() -> String {
    let time = |second: u8| format!("2026-01-05T10:00:{second:02}Z");
    let harness = |second, seen: Value| json!({"kernel": {"time": time(second), "process": "a", "pid": 10, "seen": seen}});
    let tool = |second, seen: Value| {
        json!({"kernel": {"time": time(second), "process": "b", "pid": 11, "parent": "a", "lineage": "b",
            "seen": seen}})
    };
    let exec = |exe: &str, argv: &[&str]| {
        json!({"exec": {"exe": exe, "hints": {},
            "detail": {"kind": "exec", "argv": argv, "cwd": "/app", "ppid": 1, "uid": 1000}}})
    };
    let exit = || json!({"act": {"detail": {"kind": "exit", "code": 0}}});
    let lines = [
        json!({"sandwatch_recording": 1, "sandbox": {"id": "ab", "name": "box", "node": "node"}}),
        harness(0, json!("began")),
        harness(0, exec("/usr/bin/agent", &["agent"])),
        harness(1, json!({"harness": {"name": "native", "log": "/app/calls.jsonl"}})),
        json!({"call": {"id": "c1", "session": "s", "time": time(2), "started": true, "tool": "shell",
            "input": {"command": ["./fetch"]}, "intent": {"run": ["./fetch"]}, "background": false,
            "harness": "a"}}),
        tool(3, json!("began")),
        tool(3, exec("/app/fetch", &["./fetch"])),
        tool(
            4,
            json!({"act": {"detail":
            {"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "port": 443, "verdict": "denied"}}}),
        ),
        tool(5, exit()),
        json!({"result": {"id": "c1", "session": "s", "time": time(6), "status": "ok", "background": false}}),
        harness(7, exit()),
        json!({"tick": time(20)}),
        json!({"end": time(21)}),
    ];
    lines.map(|line| format!("{line}\n")).concat()
}

#[test]
fn replay_writes_events_alerts_and_a_summary() {
    let old = "old\n".repeat(10_000);
    let folder = Folder::with(&[("r", &recording()), ("stdin", &recording()), ("events", &old)]);
    let outcome = folder.run("replay r --events events --alerts alerts", 0);
    folder.records("events").one(json!({"kind": "connect", "call": {"id": "c1"}}));
    folder.records("alerts").one(json!({"rule": "egress_denied", "call": {"id": "c1"}}));
    assert!(outcome.stderr.contains("192.0.2.1:443 (denied)"), "{outcome:?}");
    assert_eq!(outcome.stdout, "");
    assert_eq!(folder.run("replay - --events -", 0).stdout, folder.read("events"));
}

#[test]
fn another_policy_is_applied_as_if_in_the_recorded_folder() {
    let folder = Folder::with(&[
        ("r", &recording()),
        ("loud", "rules.egress_denied.severity = 'critical'"),
        ("quiet", "rules.egress_denied.except = [{ program = './fetch', reason = 'known' }]"),
    ]);
    folder.run("replay r --policy loud --alerts alerts", 0);
    folder.records("alerts").one(json!({"rule": "egress_denied", "severity": "critical"}));
    assert_eq!(folder.run("replay r --policy quiet --alerts -", 0).stdout, "");
}

#[test]
fn another_policy_judges_names_lookups_and_visitors_again() {
    let lookup = |domain, verdict| json!({"kind": "dns", "domain": domain, "verdict": verdict, "addrs": ["192.0.2.2"]});
    let tcp = |addr, port, domain: Option<&str>| {
        json!({"kind": "connect", "proto": "tcp", "addr": addr, "port": port, "domain": domain,
            "inbound": domain.is_none(), "verdict": "allowed"})
    };
    let cases = [
        (lookup("a.example.com", "would_deny"), "allowed"),
        (lookup("example.net", "allowed"), "would_deny"),
        (lookup("example.org", "denied"), "denied"),
        (tcp("192.0.2.3", 443, Some("b.example.com")), "allowed"),
        (tcp("192.0.2.3", 80, Some("b.example.com")), "would_deny"),
        (tcp("192.0.2.4", 443, Some("example.net")), "would_deny"),
        // It shares its address with an allowed name.
        (tcp("192.0.2.2", 443, Some("example.net")), "allowed"),
        (tcp("198.51.100.1", 8080, None), "allowed"),
        (tcp("198.51.100.2", 8080, None), "would_deny"),
        // The sandbox calls its own listener, which `inbound` does not limit.
        (
            json!({"kind": "connect", "proto": "tcp", "addr": "127.0.0.2", "port": 8080, "local": "own",
                "verdict": "allowed"}),
            "allowed",
        ),
        (tcp("127.0.0.1", 8080, None), "allowed"),
        (tcp("127.0.0.1", 8081, None), "would_deny"),
    ];
    let time = "2026-01-05T10:00:04Z";
    let added = cases.iter().map(|(detail, _)| {
        json!({"kernel": {"time": time, "process": "b", "pid": 11, "parent": "a", "lineage": "b",
            "seen": {"act": {"detail": detail}}}})
    });
    let added = added.chain([json!({"reload": {"time": time, "error": "bad"}})]);
    let mut lines: Vec<_> = recording().lines().map(str::to_owned).collect();
    lines.splice(7..8, added.map(|line| line.to_string()));
    let policy = "[egress]\nallow = ['*.example.com:443']\ninbound = ['198.51.100.1:8080']";
    let folder = Folder::with(&[("r", &(lines.join("\n") + "\n")), ("p", policy)]);

    let events = folder.run("replay r --policy p --events -", 0).stdout;
    let verdicts: Vec<_> =
        events.split(r#""verdict":""#).skip(1).filter_map(|it| it.split('"').next()).collect();
    assert_eq!(verdicts, cases.map(|(_, verdict)| verdict));
    assert!(!events.contains(r#""kind":"policy""#), "{events}");
    folder.run("replay r --events events", 0);
    folder.records("events").one(json!({"kind": "policy", "status": "error", "error": "bad"}));
}

#[test]
fn replay_overwrites_none_of_its_own_files_under_any_name() {
    let folder = Folder::with(&[("r", &recording()), ("p", "version = 1")]);
    symlink("r", folder.0.path().join("link")).unwrap();
    for options in
        ["--events r", "--alerts link", "--policy p --events p", "--events o --alerts ./o"]
    {
        assert!(folder.run(&format!("replay r {options}"), 1).stderr.contains("would overwrite"));
    }
    assert_eq!((folder.read("r"), folder.read("p")), (recording(), "version = 1".into()));
}

#[test]
fn swapped_arguments_do_not_destroy_the_recording() {
    let folder = Folder::with(&[("r", &recording()), ("events", "{\"schema\":1}\n")]);
    assert!(folder.run("replay events --events r", 1).stderr.contains("not a sandwatch recording"));
    assert_eq!(folder.read("r"), recording());
}

#[test]
fn times_in_events_and_alerts_follow_a_step_of_the_wall_clock() {
    let step =
        json!({"clock_step": {"time": "2026-01-05T10:00:03.5Z", "lead": -3_600_000_000_i64}});
    let whole = recording();
    let mut lines: Vec<_> = whole.lines().map(|line| format!("{line}\n")).collect();
    lines.insert(lines.iter().position(|it| it.contains("connect")).unwrap(), format!("{step}\n"));
    let folder = Folder::with(&[("r", &lines.concat())]);
    folder.run("replay r --events events --alerts alerts", 0);

    let (before, after) = ("2026-01-05T10:00:03.000000Z", "2026-01-05T09:00:04.000000Z");
    assert_eq!(folder.records("events").one(json!({"argv": ["./fetch"]}))["time"], before);
    assert_eq!(folder.records("events").one(json!({"kind": "connect"}))["time"], after);
    let alert = folder.records("alerts").one(json!({"rule": "egress_denied"}));
    assert_eq!([&alert["time"], &alert["evidence"][0]["time"]], [after; 2]);
}

#[test]
fn a_cut_recording_is_replayed_and_a_damaged_one_is_refused() {
    let whole = recording();
    let damaged = whole.replacen("\"began\"", "?", 1);
    let folder = Folder::with(&[("cut", &whole[..whole.len() - 9]), ("damaged", &damaged)]);
    assert!(folder.run("replay cut --alerts -", 0).stdout.contains("egress_denied"));
    assert!(folder.run("replay damaged", 1).stderr.contains("damaged: line 2:"));
}

#[test]
fn a_bad_recorded_policy_is_blamed_on_the_recording_and_can_be_replaced() {
    let policy =
        json!({"policy": {"file": "p", "text": "?", "cwd": "/app", "home": "/", "vars": {}}});
    let recording = recording().replacen('\n', &format!("\n{policy}\n"), 1);
    let folder = Folder::with(&[("r", &recording), ("p", "version = 1")]);
    assert!(folder.run("replay r", 1).stderr.contains("the recording's copy of its policy"));
    assert!(folder.run("replay r --policy p --alerts -", 0).stdout.contains("egress_denied"));
}

#[test]
fn replay_fails_if_its_output_cannot_be_written() {
    let outcome = Folder::with(&[("r", &recording())]).run("replay r --events /dev/full", 1);
    assert!(outcome.stderr.contains("No space left"), "{outcome:?}");
}

#[test]
fn every_test_and_benchmark_that_holds_a_promise_exists() {
    let read = |file: &str| {
        let path = format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"));
        fs::read_to_string(path).unwrap_or_else(|error| panic!("{file}: {error}"))
    };
    let (page, benchmarks) =
        (read("docs/internals/promises.md"), read("xtask/src/bench.rs").to_lowercase());
    let rows = page.lines().filter_map(|line| line.strip_suffix("` |")?.rsplit_once(" | `"));
    let (mut source, mut tests) = (String::new(), 0);
    for name in rows.flat_map(|(_, checks)| checks.split('`').step_by(2)) {
        if let Some(which) = name.strip_prefix("cargo xtask bench ") {
            assert!(benchmarks.contains(&format!("\n    {which},\n")), "there is no `{name}`");
        } else if name.contains('/') {
            source = read(name).split_whitespace().collect();
        } else if !name.starts_with("cargo xtask test --") {
            let mut found = source.split("#[test]").skip(1).filter_map(|it| it.split_once("fn"));
            let start = format!("{name}(");
            assert!(found.any(|(_, it)| it.starts_with(&start)), "there is no test `{name}`");
            tests += 1;
        }
    }
    assert!(tests > 100, "only {tests} tests were found on the page");
}
