//! The parsers that can be reached from here. The others have their targets beside their own tests.

use std::{path::Path, time::Duration};

use bytemuck::{Zeroable, bytes_of};
use monitor_common::{
    records::{self, Header, Name, kind},
    syscalls::op,
};
use sandwatch_core::{
    config,
    engine::Engine,
    model::{Command, Intent},
    policy::{self, Endpoint, Policy, shell},
};
use sandwatch_export::recording;
use sandwatch_fuzz::run;
use sandwatch_harness::SPECS;
use sandwatch_linux::sensor;
use serde_json::{Value, json};

const POLICY: &str = r#"version = 1
default_action = "ask"
tools = [
  { name = "Bash", command = "git push *", egress = ["example.com:22"], programs = ["/opt/git/*"] },
  { name = "Bash", command = ["rm -r *", "dd *"], action = "deny", reason = "no" },
  { name = "mcp__db__*", args = { table = ["a*", "b"], options.force = false } },
]
[egress]
allow = ["*.example.com:443", "192.0.2.0/24:1-9", "unix:$HOME/s"]
deny = ["[2001:db8::1]:443"]
[files]
write = [".", "~/.cache"]
deny = ["~/.ssh"]
secrets = ["**/*.key"]
[rules.outlived_call]
except = [{ path = "~/a/**/*.o", reason = "r" }]
"#;

fn load(bytes: &[u8]) -> Option<Policy> {
    let env = [("HOME".into(), "/home/me".into())];
    Policy::parse(&policy::source("p", bytes, Path::new("/app"), &env).ok()?, SPECS).ok()
}

#[test]
fn shell_commands() {
    let samples = [
        "cd a && X=1 env -u Y timeout -s 9 5 git push 'a b' \"$x\" | tee -a ~/log 2>&1 &",
        "for f in *.{c,h}; do if [[ -e $f ]]; then rm -rf \"${f%.c}\" $((1 + $(id -u))); fi; done",
        "cat <<-E >f; case $1 in a|b) f() { eval 'ls' `pwd`; };; esac\n\t$(ls)\n\tE\n",
        "sudo -u me bash -lc $'find . -exec rm {} \\; | xargs -n1 sed -i s/a/b/' <(ls) <<< x # c",
    ];
    let policy = load(POLICY.as_bytes()).unwrap();
    run("shell", &samples, |bytes| {
        let command = Command::Shell(String::from_utf8_lossy(bytes).into());
        shell::analyse(&command);
        policy.judge("Bash", &Intent::Run(command), &Value::Null);
    });
}

#[test]
fn an_endpoint_that_is_read_prints_as_itself() {
    let samples = [
        "*.Bücher.example.com.:80-90",
        "[::ffff:192.0.2.0/120]:443",
        "2001:db8::/32",
        "192.0.2.1:1",
        "https://me:word@example.com:8/a?b",
    ];
    run("endpoint", &samples, |bytes| {
        if let Ok(endpoint) = String::from_utf8_lossy(bytes).parse::<Endpoint>() {
            assert_eq!(endpoint.to_string().parse::<Endpoint>().ok(), Some(endpoint));
        }
    });
}

#[test]
fn policies() {
    let samples = [POLICY, include_str!("../../deploy/examples/policy.toml")];
    let intent = Intent::Run(Command::Shell("git push a".into()));
    assert!(samples.iter().all(|text| load(text.as_bytes()).is_some()));
    run("policy", &samples, |bytes| {
        load(bytes).map(|policy| policy.judge("Bash", &intent, &json!({"table": "a"})));
    });
}

#[test]
fn configs() {
    let sample = "version = 1\nlisten = '127.0.0.1:9'\n[retention]\ndays = 3\nmegabytes = 99\n\
        [[sandboxes]]\ncgroup = '/agents/*'\nimage = 'example.com/a:*'\ntool_logs = ['/logs']\n\
        [[sinks]]\nkind = 'alertmanager'\nurls = ['http://example.com:9093/a']\n";
    let file = Path::new("/nowhere/config.toml");
    config::parse(file, sample).unwrap();
    run("config", &[sample], |bytes| {
        drop(config::decode(file, bytes).map(|text| config::parse(file, &text)));
    });
}

#[test]
fn ring_records() {
    let header = |kind| Header { kind, ..Header::zeroed() };
    let name = Name { resolved_len: 4, rest_len: 3, stuck: 0 };
    let file = |kind, op: u8| {
        let (header, op) = (header(kind), op.into());
        let file = records::File { header, op, path: name, from: name, ..Zeroable::zeroed() };
        [bytes_of(&file), b"/appa/b/appc/d"].concat()
    };
    let exec = records::Exec {
        header: header(kind::EXEC),
        exe_len: 3,
        argv_len: 5,
        env_len: 4,
        ..Zeroable::zeroed()
    };
    let escape = records::Escape { header: header(kind::ESCAPE), what: 1, ..Zeroable::zeroed() };
    let mut samples = vec![
        file(kind::FILE, op::OPEN),
        file(kind::FILE, op::RENAME),
        file(kind::REFUSAL, op::LINK),
        file(kind::UNIX, op::CONNECT),
        [bytes_of(&exec), b"/shsh\0a\0A=1\0"].concat(),
        bytes_of(&escape).to_vec(),
    ];
    let no_files = |_| sandwatch_linux::files::Root::default();
    assert!(samples.iter().all(|record| sensor::read(record, no_files, |_, _| ()).is_some()));
    samples.extend((0..32).map(|kind| [bytes_of(&header(kind)), &[0; 32]].concat()));
    run("ring", &samples, |bytes| {
        sensor::read(bytes, no_files, |_, _| ());
    });
}

#[test]
fn recordings_and_the_engine_behind_them() {
    let time = |second| sandwatch_core::model::Time(1 << 50) + Duration::from_secs(second);
    let seen = |second, process: &str, parent: Option<&str>, seen: Value| {
        json!({"kernel":
            {"time": time(second), "process": process, "pid": 9, "parent": parent, "seen": seen}})
    };
    let exec = json!({"exec": {"exe": "/app/fetch", "hints": {},
        "detail": {"kind": "exec", "argv": ["./fetch"], "cwd": "/app", "ppid": 1, "uid": 1000}}});
    let act = |detail: Value| seen(4, "b", Some("a"), json!({"act": {"detail": detail}}));
    let lines = [
        json!({"sandwatch_recording": 1, "sandbox": {"id": "ab", "name": "box", "node": "node"}}),
        seen(0, "a", None, exec.clone()),
        seen(1, "a", None, json!({"harness": {"name": "native", "log": "/app/calls.jsonl"}})),
        json!({"call": {"id": "c1", "session": "s", "time": time(2), "started": true, "tool": "shell",
            "input": {}, "intent": {"run": ["./fetch"]}, "background": false, "harness": "a"}}),
        seen(3, "b", Some("a"), exec),
        act(json!({"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "verdict": "denied"})),
        act(json!({"kind": "exit", "code": 0})),
        json!({"result": {"id": "c1", "time": time(6), "status": "ok", "background": false}}),
        json!({"tick": time(20)}),
        json!({"end": time(21)}),
    ];
    let sample = lines.map(|line| line.to_string() + "\n").concat();
    assert!(recording::read(sample.as_bytes()).unwrap().1.all(|input| input.is_ok()));
    run("recording", &[sample], |bytes| {
        let Ok((sandbox, inputs)) = recording::read(bytes) else { return };
        let (mut engine, mut out) = (Engine::new(sandbox, SPECS), Vec::new());
        for input in inputs.flatten() {
            engine.feed(input, &mut out);
        }
    });
}
