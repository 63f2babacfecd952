//! Past its limit each input is refused, by a process that may not take much memory.

use sandwatch_tests::{Records, Scene, USER, Value, assert_has, json, resolv_conf};

use crate::exits;

/// A shell line in which no process gets more than this many MiB of data.
fn capped(scene: &Scene, mebibytes: u32, line: &str) -> String {
    format!("ulimit -d {}; SW={}; {line}", mebibytes << 10, scene.program("sandwatch"))
}

/// Under 4 MiB of JSON, which would take over 300 MiB once parsed.
fn wide() -> String {
    format!("[{}0]", r#"{"":0},"#.repeat(550_000))
}

fn long() -> String {
    format!("\"{}\"", "a".repeat(16 << 20))
}

#[test]
fn an_endless_or_bottomless_policy_config_or_recording_is_refused() {
    let scene = Scene::new();
    let header =
        json!({"sandwatch_recording": 1, "sandbox": {"id": "a", "name": "b", "node": "c"}});
    scene.write("header", format!("{header}\n"));
    scene.write("deep", format!("a = {}", "[".repeat(100_000)));
    for (mebibytes, line, cause) in [
        (64, "$SW policy check /dev/zero", "a policy is at most 4 MiB"),
        (64, "$SW policy check deep", "deep:1: not valid TOML"),
        (64, "$SW daemon --check --config /dev/zero", "at most 1 MiB"),
        (64, "$SW daemon --check --config deep", "deep:1: not valid TOML"),
        (64, "$SW replay /dev/zero", "not a sandwatch recording"),
        (384, "cat header /dev/zero | $SW replay -", "line 2: longer than 128 MiB"),
    ] {
        let line = capped(&scene, mebibytes, line);
        assert_has(&exits(scene.command("sh").args(["-c", &line]), 1).1, cause);
    }
}

const HARNESS: &str = r#"
import gzip, http.client
log = open("calls.jsonl", "a")
for name in ["long", "wide"]:
    print(open(name).read(), file=log)
print('{"type": "call", "id": "after", "tool": "think"}', file=log, flush=True)
def export(body, **headers):
    door = http.client.HTTPConnection("127.83.87.1", 4318)
    headers = {"Content-" + name: value for name, value in headers.items()}
    door.request("POST", "/v1/traces", body, {"Content-Type": "application/json", **headers})
    answer = door.getresponse()
    print(answer.status, answer.read().decode().strip())
export(b"", Length=str(1 << 40))
export(gzip.compress(bytes(1 << 20)) * 1024, Encoding="gzip")
export(open("wide").read())
export("{}")
"#;

#[test]
fn a_log_line_or_an_export_that_is_too_large_is_refused_and_the_next_is_read() {
    let scene = Scene::new();
    scene.write("long", long());
    scene.write("wide", wide());
    scene.write("harness.py", HARNESS);
    let line = format!(
        "$SW run --user {USER} --tool-log calls.jsonl --events events -- python3 harness.py"
    );
    let (answers, summary) =
        exits(scene.command("sh").args(["-c", &capped(&scene, 256, &line)]), 0);
    assert_eq!(
        answers,
        "413 a body is at most 16 MiB\n413 a body is at most 16 MiB\n\
         413 the request holds too much; export smaller batches\n200 {}\n"
    );
    assert_has(&summary, "longer than 16 MiB");
    assert_has(&summary, "more than a million JSON values");
    Records::read(&scene.work().join("events"))
        .one(json!({"kind": "call", "call": {"id": "after"}}));
}

fn gated() -> Scene {
    Scene::new().policy("tools = [{ name = 'other', action = 'deny' }]").flag("--announces-calls")
}

#[test]
fn an_mcp_call_that_is_too_large_to_judge_is_answered_and_never_reaches_the_server() {
    let scene = gated();
    let call = |id: u32, content: String| {
        let params = format!(r#"{{"name":"t","arguments":{{"a":{content}}}}}"#);
        format!("{{\"method\":\"tools/call\",\"params\":{params},\"id\":{id}}}\n")
    };
    let ping = "{\"id\":3,\"method\":\"ping\"}\n";
    scene.write("requests", call(1, long()) + &call(2, wide()) + ping);
    let run = scene.sh(&capped(&scene, 128, "$SW mcp -- tee seen < requests")).succeeded();
    let answers: Vec<Value> = run.stdout.lines().map(|it| it.parse().unwrap()).collect();
    assert_eq!(answers.iter().map(|it| &it["id"]).collect::<Vec<_>>(), [1, 2, 3]);
    for answer in &answers[..2] {
        assert_has(&answer["result"].to_string(), "too large to judge");
    }
    assert_eq!(scene.read("seen"), ping);
}

#[test]
fn a_hook_denies_a_call_that_is_too_large_to_judge_but_not_its_result() {
    let scene = gated();
    let news = |event: &str, content: String| {
        format!(
            r#"{{"session_id":"s","tool_input":{{"a":{content}}},"hook_event_name":"{event}"}}"#
        )
    };
    scene.write("long", news("PreToolUse", long()));
    scene.write("wide", news("PreToolUse", wide()));
    scene.write("result", news("PostToolUse", wide()));
    let line = "for news in long wide /dev/zero result; do $SW hook < $news; echo $?; done";
    let run = scene.sh(&capped(&scene, 128, line)).succeeded();
    assert!(
        ["2\n2\n2\n0\n", "2\n2\n2\n1\n"].contains(&&*run.stdout),
        "{}{}",
        run.stdout,
        run.stderr
    );
    assert_eq!(run.stderr.matches("this call is denied: it is too large to judge").count(), 3);
}

const ASKER: &str = r#"
import socket, struct
def query(name, length):
    return (b"\0\1\1\0\0\1\0\0\0\0\0\0\4" + name + b"\7example\3com\0\0\1\0\1").ljust(length, b"\0")
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.connect(("192.0.2.53", 53))
udp.send(query(b"over", 4097))
udp.send(query(b"fits", 4096))
print(udp.recv(512)[13:17].decode())
tcp = socket.create_connection(("192.0.2.53", 53))
tcp.send(struct.pack(">H", 4097))
print(len(tcp.recv(512)))
"#;

#[test]
fn a_dns_query_that_is_too_large_is_dropped_and_the_next_is_answered() {
    resolv_conf("nameserver 192.0.2.53");
    let run = Scene::new().policy("version = 1").run(&["python3", "-c", ASKER]).succeeded();
    assert_eq!(run.stdout, "fits\n0\n");
    run.events.matching(json!({"kind": "dns"})).all(json!({"domain": "fits.example.com"}));
}
