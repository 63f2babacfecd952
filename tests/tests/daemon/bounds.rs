//! What the daemon keeps comes back to where it was, and a quiet sandbox is still looked after.

use std::{fs::File, io::Write, os::unix::fs::MetadataExt};

use libc::{SIGKILL, SIGTERM};
use rusqlite::Connection;
use sandwatch_tests::{Container, Daemon, Value, fdinfo, json};

use crate::{
    CHILDREN,
    agent::{Agent, LOGS},
    catch_up, in_pod, scene, unique,
};

fn history(daemon: &Daemon) -> Connection {
    Connection::open(daemon.state_dir().join("history.db")).unwrap()
}

/// That of the daemon's only sandbox, or null.
fn checkpoint(daemon: &Daemon) -> Value {
    let state = history(daemon).query_row("SELECT state FROM checkpoints", [], |row| row.get(0));
    state.map_or(Value::Null, |bytes: Vec<u8>| serde_json::from_slice(&bytes).unwrap())
}

fn replace_checkpoint(daemon: &Daemon, state: &Value) {
    let sql = "UPDATE checkpoints SET state = ?";
    assert_eq!(history(daemon).execute(sql, [state.to_string().into_bytes()]).unwrap(), 1);
}

/// The pids that the engine knows, and how many lineages it has.
fn tree(daemon: &Daemon) -> Option<(Vec<Value>, usize)> {
    let tree = &checkpoint(daemon)["engine"]["tree"];
    let pids = tree["processes"].as_object()?.values().map(|it| it["pid"].clone());
    Some((pids.collect(), tree["lineages"].as_object()?.len()))
}

#[test]
fn series_map_entries_pins_and_checkpoints_go_with_their_sandboxes() {
    let scene = scene().policy("version = 1");
    scene.write("AGENTS.md", "Be brief.");
    let daemon = Daemon::stopped(&scene, "");
    let by_name = format!("container = '{}'\npolicy = 'policy.toml'", unique(&daemon, "box"));
    daemon.reconfigure(&format!("{}[[sandboxes]]\n{by_name}", CHILDREN.replace("/*", "/jobs/*")));
    daemon.launch();
    let before = daemon.usage();
    assert!(before.pins > 0 && before.map_entries > 0, "{before:?}");

    let container = Container::new(&scene, &daemon, "{id}").hooked();
    let container = in_pod(container, ["default", "job", &unique(&daemon, "box")]);
    let mut held = container.sh("until [ -e go ]; do sleep 0.1; done");
    daemon.wait_until("the container has pins", || daemon.usage().pins > before.pins);
    // Whoever has read shared state waits for the history at its end.
    for name in (0..20).map(|number| format!("jobs/{number}")) {
        daemon.sh(&name, "cat AGENTS.md").succeeded();
        daemon.remove_cgroup(&name);
    }
    scene.write("go", "");
    held.succeeded();
    drop((held, container));

    daemon.wait_until("all have ended", || daemon.stderr().matches("no longer").count() == 21);
    daemon.wait_until(&format!("usage is back at {before:?}"), || {
        let now = daemon.usage();
        (now.series, now.map_entries, now.pins) == (before.series, before.map_entries, before.pins)
            && checkpoint(&daemon).is_null()
    });
}

#[test]
fn the_engine_forgets_short_processes_and_one_whose_exit_was_lost() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    let [stays, mut goes] = [(); 2].map(|()| daemon.spawn("one", &["sleep", "600"]));
    daemon.sh("one", "for i in $(seq 200); do /bin/true; done").succeeded();
    catch_up(&daemon, "one");
    daemon.wait_until("two are left", || {
        tree(&daemon).is_some_and(|it| (it.0.len(), it.1) == (2, 2))
    });
    let earlier = checkpoint(&daemon);
    goes.signal(SIGKILL);
    daemon.wait_for_exit(&goes);

    // As if the daemon had died between reading that exit and its next checkpoint.
    daemon.stop(SIGKILL);
    replace_checkpoint(&daemon, &earlier);
    daemon.launch();

    daemon.wait_for_event(json!({"kind": "loss"}));
    daemon.wait_until("one is left", || tree(&daemon) == Some((vec![stays.pid().into()], 1)));
}

#[test]
fn a_quiet_sandboxs_log_is_read_with_no_event_to_wake_it() {
    let scene = scene().policy("version = 1");
    let log = scene.write("calls.jsonl", "");
    let daemon = Daemon::start(&scene, &format!("{CHILDREN}tool_logs = [{log:?}]"));
    let _harness = daemon.sh("quiet", "exec 3>>calls.jsonl; exec sleep 600");
    daemon.wait_for_event(json!({"kind": "exec", "argv": ["sleep", "600"]}));
    // Each of these waits two seconds for a call, which is longer than a sandbox takes to come to rest.
    catch_up(&daemon, "other");
    catch_up(&daemon, "another");

    let call = json!({"type": "call", "id": "c1", "tool": "think"});
    let mut file = File::options().append(true).open(log).unwrap();
    file.write_all(format!("{call}\n").as_bytes()).unwrap();

    daemon.wait_for_event(json!({"sandbox": "quiet", "kind": "call", "call": {"id": "c1"}}));
}

/// The inodes at whose every change the kernel wakes the daemon.
fn heard(daemon: &Daemon) -> Vec<u64> {
    let all = fdinfo(daemon.pid()).concat();
    let watches = all.lines().filter(|line| line.starts_with("inotify "));
    let inodes = watches.flat_map(str::split_whitespace).filter_map(|it| it.strip_prefix("ino:"));
    inodes.map(|it| u64::from_str_radix(it, 16).unwrap()).collect()
}

#[test]
fn only_a_log_with_no_times_is_read_at_each_write_and_only_while_its_sandbox_lives() {
    let scene = scene().policy("version = 1");
    let logs = ["timed.jsonl", "untimed.jsonl"].map(|name| scene.write(name, ""));
    let daemon = Daemon::start(&scene, &format!("{CHILDREN}tool_logs = {logs:?}"));
    let mut harness = daemon.sh(
        "agent",
        r#"exec 3>>timed.jsonl 4>>untimed.jsonl
           echo '{"type":"call","id":"c1","tool":"think","time":'$(date +%s)'}' >&3
           echo '{"type":"call","id":"c2","tool":"think"}' >&4
           echo '{"type":"result","id":"c2","time":'$(date +%s)'}' >&4
           until [ -e go ]; do sleep 0.1; done"#,
    );
    daemon.wait_for_event(json!({"kind": "call", "call": {"id": "c1"}}));
    daemon.wait_for_event(json!({"kind": "result", "call": {"id": "c2"}}));
    assert_eq!(heard(&daemon), [logs[1].metadata().unwrap().ino()]);

    scene.write("go", "");
    harness.succeeded();
    daemon.remove_cgroup("agent");
    daemon.wait_until("it listens to no log", || heard(&daemon).is_empty());
}

/// By 400 years, after which the calendar repeats.
fn postdate(value: &mut Value) {
    match value {
        Value::String(it) if it.len() == 27 && it.starts_with("20") && it.ends_with('Z') => {
            it.replace_range(..2, "24");
        }
        Value::Array(items) => items.iter_mut().for_each(postdate),
        Value::Object(fields) => fields.values_mut().for_each(postdate),
        _ => {}
    }
}

#[test]
fn an_open_call_outlasts_a_restart_after_the_wall_clock_was_set_back() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, &format!("{CHILDREN}tool_logs = ['{LOGS}']"));
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = Agent::start(&scene, &container);
    agent.begin("c1", "until [ -e go ]; do sleep 0.1; done; touch /tmp/first");
    daemon.wait_for_event(json!({"kind": "exec", "call": {"id": "c1"}}));

    daemon.stop(SIGTERM);
    let mut saved = checkpoint(&daemon);
    for part in ["boot", "engine", "calls"] {
        postdate(&mut saved[part]);
    }
    assert!(saved["engine"]["calls"]["recent"][0]["asked"].as_str().unwrap().starts_with("24"));
    replace_checkpoint(&daemon, &saved);
    daemon.launch();
    scene.write("go", "");
    agent.call("c2", "touch /tmp/second");

    for (path, id) in [("/tmp/first", "c1"), ("/tmp/second", "c2")] {
        assert_eq!(daemon.wait_for_event(json!({"path": path}))["call"]["id"], id);
    }
    daemon.stop(SIGTERM);
    daemon.alerts().above_info().none(json!({}));
    let engine = &checkpoint(&daemon)["engine"];
    for time in [&engine["now"], &engine["calls"]["recent"][0]["asked"]] {
        assert!(time.as_str().unwrap().starts_with("20"), "{time}");
    }
}
