//! The harness outside the sandbox: the example, the daemon and runc.

use std::fs;

use sandwatch_tests::{Container, Daemon, Outside, Scene, Value, json};

/// Posts its second argument with the headers that follow, and prints the status and the answer.
const POST: &str = "import http.client, ssl, sys
ca, url, body, *headers = sys.argv[1:]
address, route = url.split('/', 1)
link = http.client.HTTPSConnection(address, context=ssl.create_default_context(cafile=ca))
link.request('POST', '/' + route, body, dict(it.split(': ') for it in headers))
answer = link.getresponse()
print(answer.status, answer.read().decode().strip(), end='')";

fn post_argv(scene: &Scene, route: &str, body: &str, headers: &[&str]) -> Vec<String> {
    let ca = scene.root().join("ca.pem").display().to_string();
    let url = format!("{}{route}", Outside::ADDRESS);
    ["python3", "-c", POST, &ca, &url, body].iter().chain(headers).map(|&it| it.into()).collect()
}

fn post(scene: &Scene, route: &str, body: &str, headers: &[&str]) -> String {
    let argv = post_argv(scene, route, body, headers);
    let output = scene.command(&argv[0]).args(&argv[1..]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn call(sandbox: &str, id: &str) -> String {
    json!({"type": "call", "sandbox": sandbox, "id": id, "tool": "plan"}).to_string()
}

#[track_caller]
fn writer(scene: &Scene, daemon: &Daemon, name: &str) -> Value {
    daemon.wait_for_event(json!({"op": "write", "path": scene.path(name)}))["call"]["id"].clone()
}

#[test]
fn posted_calls_explain_their_commands_whatever_the_senders_clock_says() {
    let scene = Scene::new();
    let daemon = Daemon::start(&scene, &Outside::config(&scene));
    let mut outside = Outside::start(&scene, &daemon, "docker-{id}.scope");
    outside.sandbox = format!("docker-{}.scope", outside.container.id());
    outside.skew = -600;
    outside.by_exec(&[("e1", "echo > e1"), ("e2", "cp e1 e2 | cat")]);
    (outside.skew, outside.sandbox) = (600, outside.container.id().into());
    let answers = outside.in_shell(&[
        ("s1", "export NAME=s2; echo > s1"),
        ("s2", "cp s1 $NAME"),
        ("s3", "sh -c 'touch s3' | cat; printf done; false"),
    ]);
    assert_eq!(answers[2], json!({"id": "s3", "code": 1, "output": "done"}));
    outside.container.exec(&["touch", "unasked"]).succeeded();
    outside.finish();

    for id in ["e1", "e2", "s1", "s2", "s3"] {
        assert_eq!(writer(&scene, &daemon, id), id);
    }
    daemon.events().one(json!({"kind": "result", "call": {"id": "s3"}, "status": "error"}));
    let alert = daemon.alerts().latest().above_info().one(json!({}));
    assert_eq!(alert["rule"], "unexplained_process");
    assert!(alert["summary"].as_str().unwrap().contains("touch unasked"), "{alert}");
}

#[test]
fn the_listener_takes_only_sound_requests_with_the_token_from_outside() {
    let scene = Scene::new();
    let closed = "[[sandboxes]]\ncgroup = '{parent}/closed'\n[[sandboxes]]";
    let config = Outside::config(&scene).replace("[[sandboxes]]", closed);
    let daemon = Daemon::start(&scene, &config.replace("127.0.0.1:", "0.0.0.0:"));
    drop([daemon.cgroup("agent"), daemon.cgroup("closed")]);
    let token = format!("Authorization: Bearer {}", Outside::TOKEN);
    let calls = |body: &str| post(&scene, "/v1/calls", body, &[&token]);
    let no = call("agent", "refused");

    assert!(post(&scene, "/v1/calls", &no, &["Authorization: Bearer x"]).starts_with("401"));
    assert_eq!(calls(&format!("{no}\n{{")), "400 line 2: not a JSON object");
    assert!(calls(&format!("{no}\n{}", call("nobody", "x"))).starts_with("404 line 2"));
    assert!(calls(&call("closed", "refused")).starts_with("403 line 1"));
    assert!(post(&scene, "/v1/hook/codex", "{}", &[&token]).starts_with("404"));
    let inside = daemon.spawn("agent", &post_argv(&scene, "/v1/calls", &no, &[&token])).succeeded();
    assert_eq!(inside, "403 a process inside a sandbox may not post here");

    let attributes = [("gen_ai.operation.name", "execute_tool"), ("gen_ai.tool.name", "search")]
        .map(|(key, value)| json!({"key": key, "value": {"stringValue": value}}));
    let span = json!({
        "traceId": "01".repeat(16), "spanId": "02".repeat(8), "name": "execute_tool search",
        "startTimeUnixNano": "1700000000000000000", "endTimeUnixNano": "1700000001000000000",
        "attributes": attributes,
    });
    let spans = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).to_string();
    let headers = [&token, "Content-Type: application/json", "Sandwatch-Sandbox: agent"];
    assert!(post(&scene, "/v1/traces", &spans, &headers).starts_with("200"));
    daemon.wait_for_event(json!({"kind": "call", "sandbox": "agent", "call": {"tool": "search"}}));

    let next = "the-token-that-follows-it";
    fs::write(scene.root().join("token"), next).unwrap();
    assert!(calls(&no).starts_with("401"));
    let next = format!("Authorization: Bearer {next}");
    let answer = post(&scene, "/v1/calls", &call("agent", "taken"), &[&next]);
    assert_eq!(answer, r#"200 {"calls":[{"allowed":true,"id":"taken"}]}"#);
    daemon.wait_for_event(json!({"kind": "call", "call": {"id": "taken"}}));
    daemon.events().none(json!({"call": {"id": "refused"}}));
}

#[test]
fn a_log_on_the_host_survives_a_restart_and_its_silence_is_reported() {
    let scene = Scene::new();
    let config = "[[sandboxes]]\ncgroup = '{parent}/*'\nhost_tool_logs = ['{name}.jsonl']";
    let daemon = Daemon::start(&scene, config);
    let mut outside = Outside::start(&scene, &daemon, "agent");
    outside.to = scene.root().join("agent.jsonl").display().to_string();
    outside.by_exec(&[("before", "touch before")]);
    assert_eq!(writer(&scene, &daemon, "before"), "before");
    daemon.stop(libc::SIGTERM);
    outside.by_exec(&[("meanwhile", "touch meanwhile")]);
    daemon.launch();
    outside.by_exec(&[("after", "touch after")]);
    outside.finish();
    for id in ["before", "meanwhile", "after"] {
        assert_eq!(writer(&scene, &daemon, id), id);
        daemon.events().one(json!({"kind": "call", "call": {"id": id}}));
    }

    // One that is asked for nothing has no call to miss.
    Container::new(&scene, &daemon, "idle").run(&["true"]);
    let silent = Outside::start(&scene, &daemon, "silent");
    // A tool that writes where a known harness does must not become one.
    let logs = "$HOME/.claude/projects/p";
    let script = format!("mkdir -p {logs}; echo '{}' > {logs}/s.jsonl", call("silent", "forged"));
    silent.container.exec(&["sh", "-c", &script]).succeeded();
    silent.finish();
    daemon.wait_for_alert(json!({"sandbox": "silent", "rule": "no_call_source"}));
    let alert = daemon.alerts().latest().above_info().one(json!({}));
    assert!(alert["summary"].as_str().unwrap().contains("outside the sandbox"), "{alert}");
    daemon.events().none(json!({"call": {"id": "forged"}}));
}
