//! Containers that start while the daemon is away.

use std::{fs, thread, time::Duration};

use libc::{SIGKILL, SIGTERM};
use sandwatch_tests::{Daemon, assert_has, json};

use crate::{launch, scene, selecting, unprotected};

#[test]
fn no_byte_gets_out_of_containers_that_start_during_restarts_and_kills() {
    let (scene, [allowed, denied]) = scene();
    let daemon = Daemon::stopped(&scene, &selecting("container = 'agent-*'"));
    let engine = launch(&scene, &daemon);
    let steps = format!("actor tcp {} , tcp {}", denied.addr, allowed.addr);
    let mut runs = Vec::new();
    for (round, signal) in [SIGTERM, SIGKILL, SIGTERM, SIGKILL].into_iter().enumerate() {
        let start = |name| {
            engine.spawn(&format!("docker run --rm --name agent-{round}-{name} $AGENT {steps}"))
        };
        runs.push(start("before"));
        // Each round stops the daemon at another point of that start.
        thread::sleep(Duration::from_millis(150 * round as u64));
        daemon.stop(signal);
        runs.push(start("during"));
        engine.sh("docker run --rm --network none $IMAGE true");
        daemon.launch();
    }
    for run in &mut runs {
        run.stepped("1 ok");
    }
    assert_eq!((allowed.connections(), denied.connections()), (8, 0));
    unprotected(&daemon).none(json!({}));
}

#[test]
fn a_selected_container_is_refused_if_the_daemon_stays_down_even_with_a_broken_config() {
    let (scene, _) = scene();
    let daemon = Daemon::stopped(&scene, &selecting("container = 'agent-*'"));
    let engine = launch(&scene, &daemon);
    daemon.stop(SIGTERM);
    fs::write(daemon.config(), daemon.config_text("[[sandboxes]\n")).unwrap();
    let mut refused = engine.spawn("docker run --name agent-1 $AGENT touch ran");
    engine.sh("docker run --name database $AGENT true");
    assert!(!refused.wait().success() && !scene.work().join("ran").exists());
    assert_has(&refused.stderr(), "the daemon is not running");
    daemon.launch();
    daemon.wait_for_alert(json!({"rule": "config_refused"}));
    daemon.alerts().above_info().all(json!({"rule": "config_refused"}));
}

#[test]
fn with_plain_runc_the_unpoliced_time_is_reported_also_of_what_has_gone() {
    let (scene, _) = scene();
    let daemon = Daemon::stopped(&scene, &selecting("container = 'agent-*'"));
    let engine = launch(&scene, &daemon);
    engine.sh("docker run -d --name later-1 $AGENT sleep 1000");
    daemon.stop(SIGKILL);
    engine.sh("docker run --runtime runc -d --name agent-running $AGENT sleep 1000
         docker run --runtime runc --name agent-ended $AGENT sleep 1
         docker run --runtime runc --name database $AGENT true
         docker run --runtime runc --rm --name agent-removed $AGENT true");
    // What only a new selector names has missed no policy.
    daemon.reconfigure(&["container = 'agent-*'", "container = 'later-*'"].map(selecting).concat());
    daemon.launch();
    for (sandbox, words) in [
        ("agent-running", "with no policy in force"),
        ("agent-ended", "came and went"),
        ("unknown", "1 container came and went"),
    ] {
        let alert =
            daemon.wait_for_alert(json!({"rule": "unprotected_sandbox", "sandbox": sandbox}));
        assert_has(alert["summary"].as_str().unwrap(), words);
    }
    assert_eq!(unprotected(&daemon).len(), 3);
    let page = daemon.get("/metrics").1;
    let seconds = page.lines().find_map(|it| it.strip_prefix("sandwatch_unpoliced_seconds_total "));
    assert!(seconds.unwrap().parse::<f64>().unwrap() >= 2.0, "{page}");
    assert_eq!(crate::listed(&daemon, "later-1")["mode"], "enforce");
}

#[test]
fn a_daemon_that_is_behind_reports_only_the_containers_that_the_hook_has_not_seen() {
    let (scene, _) = scene();
    let daemon = Daemon::stopped(&scene, &selecting("container = 'agent-*'"));
    let engine = launch(&scene, &daemon);
    engine.sh("docker run -d --name renamed $AGENT sleep 1000");
    daemon.signal(libc::SIGSTOP);
    engine.sh(
        "docker run --rm $AGENT true; docker run --runtime runc --rm --name agent-1 $AGENT true
         docker rename renamed agent-renamed",
    );
    daemon.signal(libc::SIGCONT);
    let alert = daemon.wait_for_alert(json!({"rule": "unprotected_sandbox", "sandbox": "unknown"}));
    assert_has(alert["summary"].as_str().unwrap(), "1 container came and went");
    // It has had no policy to miss.
    daemon.signal(libc::SIGHUP);
    daemon.wait_for_event(json!({"sandbox": "agent-renamed"}));
    assert_eq!(unprotected(&daemon).len(), 1);
}

#[test]
fn the_daemons_own_container_starts_without_it_under_any_selector() {
    let (scene, _) = scene();
    let daemon = Daemon::stopped(&scene, &selecting("image = 'example.com/*'"));
    let engine = launch(&scene, &daemon);
    daemon.stop(SIGTERM);
    let run = |mode| {
        engine.spawn(&format!(
            "docker run -v {}:/state:{mode} $AGENT true",
            daemon.state_dir().display()
        ))
    };
    let mut reader = run("ro");
    run("rw").succeeded();
    assert!(!reader.wait().success());
}
