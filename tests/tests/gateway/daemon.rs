//! The gateway under the daemon, with keys from files.

use sandwatch_tests::{
    Daemon, Scene, assert_has,
    harness::{Call, Conversation, Model},
    json, wait_until,
};

use crate::{
    KEY, agent,
    api::{self, Api},
};

#[test]
fn the_daemon_adds_a_key_from_a_file_and_takes_the_calls() {
    let call = Call::new("call_1", "run", json!({"command": "touch made"}));
    let (scene, model) = (Scene::new(), Model::new(vec![Conversation::new("Begin", vec![call])]));
    let key = scene.root().join("key");
    std::fs::write(&key, format!("{KEY}\r\n")).unwrap();
    let config = format!(
        "[[sandboxes]]\ncgroup = '{{parent}}/*'\n[[apis]]\nurl = '{}/v1'\nkey_file = '{}'",
        model.url(),
        key.display()
    );
    let daemon = Daemon::start(&scene, &config);
    let program = format!(
        r#"
url = "http://127.83.87.1/api/{}/v1/chat/completions"
request = json.dumps(dict(messages=[dict(role="user", content="Begin")], tools=[1]))
answer = json.loads(ask("POST", url, request, authorization="Bearer anything")[1])
sh(json.loads(answer["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])["command"])
open("refused", "w").write(sh("curl -s -d a " + url))
"#,
        model.addr
    );
    daemon.wait_for_exit(&daemon.spawn("one", &agent(&scene, &program)));
    daemon.wait_for_event(
        json!({"path": scene.path("made"), "call": {"id": "call_1", "method": "command"}}),
    );
    assert!(model.was_asked_with(&format!("authorization: Bearer {KEY}")));
    assert_has(&scene.read("refused"), "for the harness alone");
}

#[test]
fn requests_that_an_upgrade_finds_open_are_finished_and_judged_by_the_new_daemon() {
    let calls = ["touch made", "touch forbidden"].into_iter().zip(["call_1", "call_2"]);
    let calls = calls.map(|(command, id)| Call::new(id, "run", json!({"command": command})));
    let model = Model::new(vec![Conversation::in_turns("Begin", vec![calls.collect()])]);
    let policy =
        "version = 1\n[[tools]]\nname = 'Bash'\ncommand = ['touch forbidden']\naction = 'deny'";
    let (scene, api) = Api::serve(Scene::new().policy(policy));
    let config = format!(
        "[[sandboxes]]\ncgroup = '{{parent}}/*'\npolicy = 'policy.toml'\n[[apis]]\nurl = '{}/v1'\n[[apis]]\nurl = '{}'",
        model.url(),
        api::URL
    );
    let daemon = Daemon::start(&scene, &config);
    let program = format!(
        r#"
path, body = "/api/{}/v1/chat/completions", json.dumps(dict(messages=[dict(role="user", content="Begin")], tools=[1]))
begun, idle, hook = [http.client.HTTPConnection("127.83.87.1") for _ in range(3)]
begun.request("POST", path, None, {{"content-length": len(body)}})
idle.connect(); hook.connect()
stream = start("GET", "http://127.83.87.1/api/api.example.com/slow"); stream.readline()
print("open", flush=True)
while not os.path.exists("upgraded"): time.sleep(0.02)
begun.send(body.encode())
for call in json.load(begun.getresponse())["choices"][0]["message"]["tool_calls"]:
    sh(json.loads(call["function"]["arguments"])["command"])
idle.request("GET", "/api/api.example.com/echo")
hook.request("POST", "/v1/calls", json.dumps(dict(type="call", id="call_3", tool="look")))
for response in idle.getresponse(), hook.getresponse():
    print(response.status, response.getheader("connection"), flush=True)
result = dict(role="tool", tool_call_id="call_1", content="")
ask("POST", "http://127.83.87.1" + path, json.dumps(dict(messages=[dict(role="user", content="Begin"), result])))
print("asked", flush=True)
time.sleep(100)
"#,
        model.addr
    );
    let mut agent = daemon.spawn("upgraded", &agent(&scene, &program));
    agent.wait_for_lines(1);
    let mut old = daemon.take_over();
    old.signal(libc::SIGTERM);
    scene.write("upgraded", "");
    agent.wait_for_lines(4);
    assert_eq!(agent.stdout(), "open\n200 close\n200 close\nasked\n");
    daemon.wait_for_event(json!({"path": scene.path("made"), "call": {"id": "call_1"}}));
    daemon.wait_for_event(json!({"kind": "result", "call": {"id": "call_1"}}));
    daemon.wait_for_event(json!({"kind": "call", "call": {"id": "call_3"}}));
    assert!(!scene.work().join("forbidden").exists());

    // The stream keeps the old daemon, until the new one isolates the sandbox.
    let has_hung_up = || api.seen().contains(&"hung up".into());
    assert!(old.status().is_none() && !has_hung_up());
    assert!(daemon.cli(&["sandbox", "isolate", "upgraded"]).status.success());
    wait_until("the stream is cut", has_hung_up);
    old.succeeded();
}
