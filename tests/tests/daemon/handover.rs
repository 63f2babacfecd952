//! One daemon takes another's place while both run.

use std::{fs, os::unix::fs::PermissionsExt};

use libc::{SIGKILL, SIGTERM};
use sandwatch_tests::{
    Container, Daemon, Network, Process, TcpServer, Zone, assert_has, json, sandwatch, wait_until,
};

use crate::{CHILDREN, catch_up, scene, write_policy};

/// Prints `ok` for each lookup and connection that works, and for each that is denied as it should be.
const ASKING: &str = "until [ -e stop ]; do
    echo $($0 dns reach a.example.com:5000 , tcp 192.0.2.2:5000) | sed 's/^ok 1$/ok/'; done";

fn go_on(agents: &mut [Process]) {
    for agent in agents {
        agent.wait_for_lines(agent.stdout().lines().count() + 3);
    }
}

#[test]
fn no_lookup_fails_and_no_event_is_lost() {
    let scene = scene();
    let [_allowed, denied] = ["192.0.2.1", "192.0.2.2"].map(|ip| TcpServer::on(ip, 5000));
    let _dns = Zone::new().host("a.example.com", "192.0.2.1").serve();
    write_policy(&scene, "policy.toml", &[&"a.example.com:5000"]);
    let (daemon, network) = (Daemon::start(&scene, CHILDREN), Network::joined());
    let container = Container::new(&scene, &daemon, "contained")
        .network(&network)
        .resolver("192.0.2.53")
        .hooked();
    let mut agents = [
        daemon.spawn("plain", &["sh", "-c", ASKING, &scene.actor()]),
        container.spawn(&["sh", "-c", ASKING, "actor"]),
    ];
    go_on(&mut agents);
    for _ in 0..3 {
        let mut old = daemon.take_over();
        go_on(&mut agents);
        assert!(old.status().is_none(), "a kubelet would restart it");
        old.signal(SIGTERM);
        old.succeeded();
    }
    scene.write("stop", "");
    let rounds = agents.map(|mut agent| {
        let output = agent.succeeded();
        assert!(output.lines().all(|it| it == "ok"), "{output}");
        output.lines().count()
    });
    catch_up(&daemon, "plain");
    assert_eq!(denied.connections(), 0);
    let denials =
        daemon.events().latest().matching(json!({"addr": "192.0.2.2", "verdict": "denied"}));
    assert_eq!(denials.total(), rounds.iter().sum::<usize>() as u64);
    daemon.alerts().above_info().all(json!({"rule": "egress_denied"}));
    assert_eq!(daemon.get("/readyz").0, 200);
}

#[test]
fn the_old_one_ends_if_the_new_one_does_so_that_it_is_restarted() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    let mut old = daemon.take_over();
    daemon.stop(SIGKILL);
    old.succeeded();
}

#[test]
fn an_upgrade_starts_the_installed_program_and_one_that_fails_changes_nothing() {
    let scene = scene().policy("version = 1");
    let program = scene.root().join("installed");
    let install = |bytes: &[u8]| {
        let _ = fs::remove_file(&program);
        fs::write(&program, bytes).unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    };
    let daemon = Daemon::stopped(&scene, CHILDREN);
    let upgrade = || daemon.command().arg("--upgrade").output().unwrap();
    assert_has(&String::from_utf8_lossy(&upgrade().stderr), "no daemon is running");
    assert!(scene.command("cp").arg(sandwatch()).arg(&program).status().unwrap().success());
    let mut old = Process::start(
        scene.command(&program).args(["daemon", "--config"]).arg(daemon.config()),
        &scene.root().join("old"),
    );
    old.wait_until("it is ready", |it| it.stderr().contains("ready"));

    install(b"#!/bin/sh\nexit 1");
    assert_has(&String::from_utf8_lossy(&upgrade().stderr), "the old one goes on");
    assert_eq!(daemon.get("/readyz").0, 200);

    install(format!("#!/bin/sh\necho $$ > pid; exec {} \"$@\"", sandwatch().display()).as_bytes());
    let upgraded = upgrade();
    let new: i32 = scene.read("pid").trim().parse().unwrap();
    let ready = daemon.get("/readyz").0;
    old.succeeded();
    // SAFETY: it takes numbers.
    unsafe { libc::kill(new, SIGTERM) };
    wait_until("it has stopped", || {
        daemon.command().arg("--release").output().unwrap().status.success()
    });
    assert!(upgraded.status.success() && ready == 200, "{upgraded:?}");
}

#[test]
fn a_new_daemon_that_a_selector_matches_is_handed_the_work_too() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    let (program, config) =
        (sandwatch().display().to_string(), daemon.config().display().to_string());
    let enter = format!("echo 0 > {}/cgroup.procs; exec \"$@\"", daemon.cgroup("next").display());
    let mut command = scene.command("sh");
    command.args(["-ec", &enter, "sh", &program, "daemon", "--take-over", "--config", &config]);
    let mut new = Process::start(&mut command, &scene.root().join("new"));
    new.wait_until("it is ready", |it| it.stderr().contains("ready"));
    new.signal(SIGTERM);
    new.succeeded();
    assert!(!new.stderr().contains("has not handed over"), "{}", new.stderr());
}
