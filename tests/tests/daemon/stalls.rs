//! A file system that hangs, or is slow, costs its own sandbox some lookups, and nobody anything else.

use std::{fs::File, io::Write, os::unix::process::ExitStatusExt, time::Duration};

use sandwatch_tests::{Daemon, Scene, json};

use crate::{
    CHILDREN, catch_up,
    fuse::{Fuse, ToRoot},
    scene,
};

/// Has a hook in the sandbox `neighbour` announce a call, and sees it answered and recorded.
#[track_caller]
fn hook_is_answered(scene: &Scene, daemon: &Daemon, id: &str) {
    let news = json!({
        "hook_event_name": "PreToolUse", "session_id": "s1", "tool_use_id": id,
        "tool_name": "Bash", "tool_input": {"command": "id"},
    });
    scene.write("news.json", news.to_string());
    let script = format!("{} hook claude < news.json", scene.program("sandwatch"));
    let mut hook = daemon.sh("neighbour", &script);
    assert_eq!((hook.succeeded(), hook.stderr()), Default::default());
    daemon.wait_for_event(json!({"sandbox": "neighbour", "kind": "call", "call": {"id": id}}));
}

#[track_caller]
fn loss_is_reported(daemon: &Daemon) {
    let alert = daemon.wait_for_alert(json!({"sandbox": "stalled", "rule": "event_loss"}));
    assert!(alert["summary"].as_str().unwrap().contains("does not answer"), "{alert}");
}

#[test]
fn a_mount_that_hangs_for_root_holds_up_no_hook_no_kill_and_no_restart() {
    let scene = scene().policy("version = 1");
    scene.write(".env", "LOCAL=1\n");
    let daemon = Daemon::start(&scene, CHILDREN);
    let fuse = Fuse::mount(&scene.path("mnt"), ".env", "KEY=1\n");
    fuse.set(ToRoot::Hangs);
    let mut tool = daemon.sh("stalled", "cat mnt/.env mnt/.env .env; exec sleep 1000");
    tool.wait_for_lines(3);
    loss_is_reported(&daemon);
    for path in ["mnt/.env", ".env"] {
        let read = daemon.wait_for_event(json!({"op": "read", "path": scene.path(path)}));
        assert!(!read["secret"].is_null(), "{read}");
    }
    hook_is_answered(&scene, &daemon, "before");
    assert_eq!(fuse.unanswered(), 1);

    assert!(daemon.stop(libc::SIGTERM).success());
    daemon.launch();
    daemon.sh("stalled", "cat mnt/.env").succeeded();
    daemon.wait_until("another worker is stuck", || fuse.unanswered() == 2);
    let killed = daemon.cli(&["sandbox", "kill", "stalled"]);
    assert!(killed.status.success(), "{killed:?}");
    assert_eq!(tool.wait().signal(), Some(libc::SIGKILL));

    daemon.restart(libc::SIGKILL);
    hook_is_answered(&scene, &daemon, "after");
}

#[test]
fn a_mount_that_is_always_slow_runs_out_of_time_and_its_neighbour_does_not() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    let fuse = Fuse::mount(&scene.path("mnt"), ".env", "KEY=1\n");
    fuse.set(ToRoot::AnswersAfter(Duration::from_millis(100)));
    daemon.sh("stalled", "for n in $(seq 60); do cat mnt/.env; done").succeeded();
    loss_is_reported(&daemon);
    hook_is_answered(&scene, &daemon, "c1");
    daemon.alerts().none(json!({"sandbox": "neighbour", "rule": "event_loss"}));
}

#[test]
fn a_log_on_a_mount_that_hangs_for_a_while_loses_no_record_and_repeats_none() {
    const HARNESS: &str = r#"
        exec 3>>mnt/calls.jsonl
        while read -r id; do
            echo "{\"type\":\"call\",\"id\":\"$id\",\"tool\":\"think\"}" >&3
        done <orders"#;
    let scene = scene().policy("version = 1");
    scene.prepare("mkfifo orders");
    let mut orders = File::options().read(true).write(true).open(scene.path("orders")).unwrap();
    let log = scene.path("mnt/calls.jsonl");
    let daemon = Daemon::start(&scene, &format!("{CHILDREN}tool_logs = [{log:?}]"));
    let fuse = Fuse::mount(&scene.path("mnt"), "calls.jsonl", "");
    let call = |id| json!({"sandbox": "stalled", "kind": "call", "call": {"id": id}});
    let _harness = daemon.sh("stalled", HARNESS);
    orders.write_all(b"c1\n").unwrap();
    daemon.wait_for_event(call("c1"));

    fuse.set(ToRoot::Hangs);
    orders.write_all(b"c2\n").unwrap();
    loss_is_reported(&daemon);
    fuse.set(ToRoot::Answers);
    daemon.wait_for_event(call("c2"));
    catch_up(&daemon, "stalled");
    for id in ["c1", "c2"] {
        daemon.events().one(call(id));
    }

    // Closing an open file would wait for the mount too.
    fuse.set(ToRoot::Hangs);
    assert!(daemon.stop(libc::SIGTERM).success());
}
