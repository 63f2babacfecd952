//! Calls and attribution under the daemon: in real containers, across restarts, and after adoption.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

use std::{collections::HashSet, fs::File, io::Write};

use sandwatch_tests::{
    Container, Daemon, Scene, Value,
    harness::{Claude, Conversation, Harness, Model},
    json, wait_until,
};

const ANY: &str = "[[sandboxes]]\ncgroup = '{parent}/*'\n";
/// Its `/tmp` is a tmpfs that the host can't see.
const LOGGED: &str = "[[sandboxes]]\ncgroup = '{parent}/*'\ntool_logs = ['/tmp/calls.jsonl']\n";

/// Logs and runs each line of `asks`, which is a call's id and its command.
const HARNESS: &str = r#"exec 3>>/tmp/calls.jsonl
: > started
while read -r id command && [ "$id" != stop ]; do
    echo '{"type":"call","id":"'$id'","tool":"shell","input":{"command":"'"$command"'"}}' >&3
    /bin/sh -c "$command" 3>&- </dev/null
    echo '{"type":"result","id":"'$id'"}' >&3
done < asks
"#;

/// Both ends of a FIFO in the work folder, so that neither side waits to open it.
fn fifo(scene: &Scene, name: &str) -> File {
    scene.prepare(&format!("mkfifo {name}"));
    File::options().read(true).write(true).open(scene.path(name)).unwrap()
}

fn harness(scene: &Scene) -> impl Fn(&str) {
    scene.write("harness.sh", HARNESS);
    let asks = fifo(scene, "asks");
    move |line| (&asks).write_all(format!("{line}\n").as_bytes()).unwrap()
}

fn wait_for_file(scene: &Scene, name: &str) {
    wait_until(name, || scene.work().join(name).exists());
}

#[track_caller]
fn written(daemon: &Daemon, name: &str) -> Value {
    daemon.wait_for_event(json!({"op": "write", "path": format!("/work/{name}")}))
}

/// The harness's exit comes after all its other events.
fn wait_for_harness(daemon: &Daemon) {
    let process = written(daemon, "started")["process"].clone();
    daemon.wait_for_event(json!({"kind": "exit", "process": process}));
}

#[test]
fn a_log_that_only_the_container_can_see_explains_its_calls() {
    let scene = Scene::new();
    let (ask, daemon) = (harness(&scene), Daemon::start(&scene, LOGGED));
    ask("c1 echo one > one\nc2 /bin/cp one two");
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = container.spawn(&["sh", "harness.sh"]);
    assert_eq!(written(&daemon, "one")["call"]["id"], "c1");
    assert_eq!(written(&daemon, "two")["call"]["id"], "c2");
    ask("stop");
    agent.succeeded();
    wait_for_harness(&daemon);
    daemon.events().some(json!({"origin": "infrastructure"}));
    daemon.events().none(json!({"origin": "unexplained"}));
    daemon.alerts().none(json!({}));
}

#[test]
fn claude_code_is_found_with_no_tool_logs() {
    let claude = Claude::default();
    let calls = vec![claude.shell("call_note", "echo hi > note"), claude.shell("call_list", "ls")];
    let model = Model::new(vec![Conversation::new("Take a note", calls)]);
    let scene = claude.configure(Scene::new(), &model);
    let daemon = Daemon::start(&scene, ANY);
    let mut agent = daemon.spawn("agent", &claude.argv("Take a note"));
    agent.succeeded();
    daemon.wait_for_exit(&agent);
    let note = daemon.wait_for_event(json!({"op": "write", "path": scene.path("note")}));
    assert_eq!(note["call"], json!({"id": "call_note", "tool": "Bash", "method": "command"}));
    daemon.events().one(json!({"kind": "call", "call": {"id": "call_list"}}));
    daemon.events().none(json!({"origin": "unexplained"}));
    daemon.alerts().above_info().none(json!({}));
}

fn restart_in_a_call(signal: i32) -> Vec<Value> {
    let scene = Scene::new();
    let (ask, daemon) = (harness(&scene), Daemon::start(&scene, LOGGED));
    let mut gate = fifo(&scene, "gate");
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = container.spawn(&["sh", "harness.sh"]);
    ask("c1 echo > before; read go < gate; /bin/touch meanwhile; read go < gate; echo > after");
    assert_eq!(written(&daemon, "before")["call"]["id"], "c1");
    let store = rusqlite::Connection::open(daemon.state_dir().join("history.db")).unwrap();
    wait_until("a checkpoint holds the call", || {
        let query =
            "SELECT count(*) FROM checkpoints WHERE instr(CAST(state AS TEXT), '\"claimed\":true')";
        store.query_row(query, [], |row| row.get(0)).unwrap()
    });

    daemon.stop(signal);
    gate.write_all(b"\n").unwrap();
    wait_for_file(&scene, "meanwhile");
    daemon.launch();
    gate.write_all(b"\n").unwrap();
    ask("c2 echo > next");
    for (name, id) in [("meanwhile", "c1"), ("after", "c1"), ("next", "c2")] {
        assert_eq!(written(&daemon, name)["call"]["id"], id, "{name}");
    }
    ask("stop");
    agent.succeeded();
    wait_for_harness(&daemon);

    let events = daemon.events();
    events.one(json!({"kind": "call", "call": {"id": "c1"}}));
    events.one(json!({"kind": "result", "call": {"id": "c1"}}));
    events.none(json!({"origin": "unexplained"}));
    assert_eq!(events.iter().map(|event| &event["id"]).collect::<HashSet<_>>().len(), events.len());
    daemon.alerts().latest().iter().map(|alert| alert["rule"].clone()).collect()
}

#[test]
fn a_call_goes_on_across_a_clean_restart() {
    assert_eq!(restart_in_a_call(libc::SIGTERM), [""; 0]);
}

#[test]
fn a_call_goes_on_across_a_crash() {
    // There is a hole only if the daemon had taken records since its checkpoint.
    let rules = restart_in_a_call(libc::SIGKILL);
    assert!(rules.iter().all(|rule| rule == "event_loss"), "{rules:?}");
}

#[test]
fn adoption_is_quiet_and_later_calls_are_attributed() {
    let scene = Scene::new();
    let (ask, daemon) = (harness(&scene), Daemon::stopped(&scene, LOGGED));
    let mut gate = fifo(&scene, "gate");
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = container.spawn(&["sh", "harness.sh"]);
    ask("c1 echo > before; read go < gate; /bin/touch after; true");
    wait_for_file(&scene, "before");
    daemon.launch();
    gate.write_all(b"\n").unwrap();
    ask("c2 echo > next");
    assert_eq!(written(&daemon, "after")["origin"], "pending");
    assert_eq!(written(&daemon, "next")["call"]["id"], "c2");
    ask("stop");
    agent.succeeded();
    daemon.wait_for_event(json!({"kind": "exit", "origin": "harness"}));
    daemon.events().none(json!({"origin": "unexplained"}));
    daemon.alerts().none(json!({}));
}

#[test]
fn runc_exec_is_a_probe_or_a_stranger() {
    let scene = Scene::new();
    let daemon = Daemon::start(&scene, &format!("{ANY}probes = ['/bin/touch healthy-*; true']"));
    let mut gate = fifo(&scene, "gate");
    let container = Container::new(&scene, &daemon, "web");
    let mut web = container.sh(": > started; read go < gate");
    wait_for_file(&scene, "started");

    container.exec(&["sh", "-c", "/bin/touch healthy-1; true"]).succeeded();
    assert_eq!(written(&daemon, "healthy-1")["origin"], "infrastructure");
    container.exec(&["touch", "planted"]).succeeded();
    assert_eq!(written(&daemon, "planted")["origin"], "unexplained");
    gate.write_all(b"\n").unwrap();
    web.succeeded();
    wait_for_harness(&daemon);
    let alert = daemon.alerts().latest().one(json!({}));
    assert_eq!(alert["rule"], "unexplained_process");
    assert!(alert["summary"].as_str().unwrap().contains("`touch planted`"), "{alert}");
}

#[test]
fn a_log_that_is_named_while_it_is_open_is_followed() {
    let scene = Scene::new();
    let (ask, daemon) = (harness(&scene), Daemon::start(&scene, ANY));
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = container.spawn(&["sh", "harness.sh"]);
    wait_for_file(&scene, "started");
    daemon.reconfigure(LOGGED);
    daemon.wait_until("the reload", || daemon.stderr().contains("reloaded the config"));
    ask("c1 echo > next");
    assert_eq!(written(&daemon, "next")["call"]["id"], "c1");
    ask("stop");
    agent.succeeded();
}

#[test]
fn a_denied_command_that_nobody_announced_is_killed_after_a_long_rest_and_after_a_restart() {
    let scene = Scene::new();
    let rule = "[[tools]]\nname = 'Bash'\ncommand = 'echo no'\naction = 'deny'";
    std::fs::write(scene.root().join("gate.toml"), rule).unwrap();
    let config = format!("{LOGGED}policy = 'gate.toml'\nannounces_calls = true\n");
    let (ask, daemon) = (harness(&scene), Daemon::start(&scene, &config));
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = container.spawn(&["sh", "harness.sh"]);
    ask("c1 echo yes > first");
    written(&daemon, "first");
    // Longer than the kernel goes on stopping commands unless the daemon renews that.
    std::thread::sleep(std::time::Duration::from_secs(13));
    for id in ["c2", "c3"] {
        ask(&format!("{id} echo no > forbidden"));
        daemon.wait_for_alert(json!({"rule": "call_denied", "blocked": true, "call": {"id": id}}));
        daemon.restart(libc::SIGTERM);
    }
    ask("c4 echo yes > last\nstop");
    agent.succeeded();
    assert_eq!(["forbidden", "last"].map(|it| scene.work().join(it).exists()), [false, true]);
}
