//! An isolation or a freeze belongs to the container.

use libc::{SIGKILL, SIGTERM};
use sandwatch_tests::{Daemon, json};

use crate::{launch, listed, scene, selecting};

#[track_caller]
fn act(daemon: &Daemon, action: &str) {
    let output = daemon.cli(&["sandbox", action, "agent"]);
    assert!(output.status.success(), "{output:?}");
}

fn isolation_holds_until_resume(keys: &str, restarts_unwatched: bool) {
    let (scene, [allowed, _]) = scene();
    let daemon = Daemon::stopped(&scene, &selecting(keys));
    let engine = launch(&scene, &daemon);
    let script = format!("actor tcp {} >> results; sleep 1000", allowed.addr);
    let runtime = if restarts_unwatched { "runc" } else { "sandwatch" };
    let results = |expected: &str| {
        let found = || std::fs::read_to_string(scene.path("results")).unwrap_or_default();
        sandwatch_tests::wait_until(expected, || {
            found().lines().count() == expected.split(' ').count()
        });
        assert_eq!(found().trim().replace('\n', " "), expected);
    };
    scene.prepare("touch results; chmod 666 results");
    engine.sh(&format!("docker run -d --runtime {runtime} --name agent $AGENT sh -c '{script}'"));
    results("ok");
    act(&daemon, "isolate");
    engine.sh("docker restart -t 0 agent");
    results("ok 1");

    daemon.stop(SIGKILL);
    if !restarts_unwatched {
        engine.sh("docker stop -t 0 agent");
        daemon.launch();
    }
    engine.sh("docker restart -t 0 agent");
    results("ok 1 1");
    if restarts_unwatched {
        daemon.launch();
    }
    assert_eq!(listed(&daemon, "agent")["isolated"], true);

    act(&daemon, "resume");
    daemon.restart(SIGTERM);
    engine.sh("docker restart -t 0 agent");
    results("ok 1 1 ok");
    for alert in daemon.alerts().some(json!({"rule": "egress_denied"})).iter() {
        sandwatch_tests::assert_has(
            alert["summary"].as_str().unwrap(),
            "while the sandbox was isolated",
        );
    }
}

#[test]
fn a_container_that_is_selected_by_name_stays_isolated() {
    isolation_holds_until_resume("container = 'agent'", false);
}

#[test]
fn under_a_parent_cgroup_the_kernel_isolates_it_again_with_the_daemon_down() {
    isolation_holds_until_resume("", true);
}

#[test]
fn a_frozen_container_that_is_restarted_is_cut_off_and_frozen_again() {
    let (scene, [allowed, _]) = scene();
    let daemon = Daemon::stopped(&scene, &selecting("container = 'agent'"));
    let engine = launch(&scene, &daemon);
    let script = format!("test -e again && actor tcp {}; sleep 1000", allowed.addr);
    engine.sh(&format!("docker run -d --name agent $AGENT sh -c '{script}'"));
    daemon.wait_for_event(json!({"argv": ["sleep", "1000"]}));
    act(&daemon, "freeze");
    scene.write("again", "");
    engine.sh("docker restart -t 0 agent");
    daemon.wait_for_event(json!({"action": "freeze", "by": "its pod, container or service"}));
    assert_eq!(
        (listed(&daemon, "agent")["frozen"].as_bool(), allowed.connections()),
        (Some(true), 0)
    );
    act(&daemon, "resume");
    engine.spawn(&format!("docker exec agent actor tcp {}", allowed.addr)).stepped("ok");
}

#[test]
fn with_its_selector_gone_and_the_daemon_down_it_is_held_or_else_the_gap_is_reported() {
    let (scene, _) = scene();
    let daemon = Daemon::stopped(&scene, &selecting("container = 'agent*'"));
    let engine = launch(&scene, &daemon);
    engine.sh("docker run -d --name agent $AGENT sleep 1000; docker run -d --runtime runc --name agent-2 $AGENT sleep 1000");
    daemon.wait_for_event(json!({"sandbox": "agent-2", "argv": ["sleep", "1000"]}));
    act(&daemon, "isolate");
    assert!(daemon.cli(&["sandbox", "isolate", "agent-2"]).status.success());
    daemon.reconfigure("");
    daemon.wait_until("the reload", || daemon.stderr().contains("reloaded the config"));
    daemon.stop(SIGTERM);
    let mut held = engine.spawn("docker restart -t 0 agent-2 agent");
    assert!(!held.wait().success());
    sandwatch_tests::assert_has(&held.stderr(), "it is isolated or frozen");
    daemon.launch();
    daemon.wait_for_alert(json!({"rule": "unprotected_sandbox", "sandbox": "agent-2"}));
    assert_eq!(listed(&daemon, "agent-2")["isolated"], true);
}

#[test]
fn another_container_in_the_same_cgroup_is_not_isolated() {
    let (scene, [allowed, _]) = scene();
    let daemon = Daemon::stopped(&scene, &selecting(""));
    let engine = launch(&scene, &daemon);
    let run = format!(
        "ctr run --snapshotter native --net-host --cap-drop CAP_NET_RAW --runc-binary $RUNTIME --cgroup {}/7",
        daemon.parent()
    );
    engine.sh(&format!("docker save $IMAGE | ctr images import --snapshotter native -; {run} -d $IMAGE agent sleep 1000"));
    act(&daemon, "isolate");
    engine.sh(&format!(
        "ctr task rm -f agent; {run} --rm $IMAGE other nc {} {} -e true",
        allowed.addr.ip(),
        allowed.port()
    ));
}
