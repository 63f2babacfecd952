//! The gateway under the daemon, with keys from files.

use sandwatch_tests::{
    Daemon, Scene, assert_has,
    harness::{Call, Conversation, Model},
    json,
};

use crate::{KEY, agent};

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
