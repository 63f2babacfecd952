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
