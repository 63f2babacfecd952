//! The .deb under real systemd, with services and Docker's containers as sandboxes.

use sandwatch_tests::{Scene, assert_has, json};

use crate::{
    connect,
    node::{Node, wait_until},
    servers,
};

const CONFIG: &str = "alerts = '/var/log/sandwatch/alerts.jsonl'
[[sandboxes]]
cgroup = '/agents.slice/*'
policy = 'policy.toml'
[[sandboxes]]
cgroup = '/user.slice/user-1000.slice/user@1000.service/agents.slice/*'
[[sandboxes]]
labels = { app = 'coder' }
policy = 'policy.toml'";
const ALERTS: &str = "cat /var/log/sandwatch/alerts.jsonl";

#[test]
#[ignore = "boots a guest: use `cargo xtask test --cluster`"]
fn the_package_polices_services_and_containers_through_an_upgrade_and_leaves_nothing() {
    let scene = Scene::new();
    let (allowed, denied, policy) = servers();
    let node = Node::boot(&scene);
    node.sh("dpkg --install /mnt/sandwatch.deb");
    node.write("/etc/sandwatch/config.toml", CONFIG);
    node.write("/etc/sandwatch/policy.toml", &policy);
    node.sh("sandwatch daemon --config /etc/sandwatch/config.toml --check");
    node.sh(
        "systemctl enable --now sandwatch; test ! -e /sys/fs/cgroup/user.slice/user-1000.slice",
    );
    assert_eq!(node.sh("stat -c %a /sys/fs/cgroup/agents.slice"), "755\n");

    // A service stays isolated through its own restart.
    let script =
        format!("{}; {}; touch /tmp/tried; exec sleep 1000", connect(&denied), connect(&allowed));
    let tried = || wait_until("the service has tried", || node.attempt("rm /tmp/tried").0);
    node.sh(&format!(
        "systemd-run --unit agent --slice agents.slice --uid nobody sh -c '{script}'"
    ));
    tried();
    assert_eq!((allowed.connections(), denied.connections()), (1, 0));
    node.sh("sandwatch sandbox isolate agent.service; systemctl restart agent");
    tried();
    assert_eq!(allowed.connections(), 1);
    node.sh("sandwatch sandbox resume agent.service; systemctl restart agent");
    tried();
    assert_eq!(allowed.connections(), 2);

    node.write(
        "/etc/docker/daemon.json",
        r#"{"default-runtime": "sandwatch", "runtimes": {"sandwatch": {"path": "/usr/bin/sandwatch-runc"}}}"#,
    );
    node.sh("systemctl start docker
         mkdir -p image/bin; cp /usr/bin/busybox image/bin; ln -s busybox image/bin/sh
         tar -C image -c . | docker import - example.com/agent");
    let run = format!(
        "docker run --rm --label app=coder --cap-drop NET_RAW example.com/agent sh -c '{}; {}'",
        connect(&denied),
        connect(&allowed)
    );
    node.sh(&run);
    assert_eq!((allowed.connections(), denied.connections()), (3, 0));
    node.sh("systemctl stop sandwatch");
    assert_has(&node.attempt(&run).1, "the daemon is not running");
    // The package's upgrade is a handover, and systemd looks after the new daemon.
    let shown = |property: &str| {
        node.sh(&format!("systemctl show sandwatch --value --property {property}"))
    };
    node.sh("systemctl start sandwatch");
    let (first, invocation) = (shown("MainPID"), shown("InvocationID"));
    assert_has(&node.sh("dpkg --install /mnt/sandwatch.deb"), "the new daemon is ready");
    assert!(shown("MainPID") != first && shown("InvocationID") == invocation);
    node.sh("systemctl reload sandwatch; systemctl kill --kill-whom main --signal KILL sandwatch");
    wait_until("it is restarted", || {
        shown("NRestarts") == "1\n" && shown("ActiveState") == "active\n"
    });
    node.sh(&run);
    assert_eq!((allowed.connections(), denied.connections()), (4, 0));
    node.sh(&run.replace("--label app=coder", "--cgroup-parent agents.slice --user 1000"));
    assert_eq!((allowed.connections(), denied.connections()), (5, 0));
    node.records(ALERTS).above_info().all(json!({"rule": "egress_denied"}));

    node.sh("docker run -d --name root --label app=coder --privileged example.com/agent busybox sleep 1000");
    wait_until("the alert", || {
        node.records(ALERTS).has(json!({"rule": "unprotected_sandbox", "sandbox": "root"}))
    });
    let listed = node.records("sandwatch sandbox list --json").one(json!({"name": "root"}));
    assert_has(listed["unprotected"].as_str().unwrap(), "without --privileged");

    // This kernel has the `lsm` sensor, which refuses packet sockets, and goes blind without ftrace.
    let arping = "docker run --rm --label app=coder example.com/agent busybox arping -c 1 -I eth0 172.17.0.1";
    assert_has(&node.attempt(arping).1, "socket: Permission denied");
    node.sh("echo 0 > /proc/sys/kernel/ftrace_enabled");
    wait_until("the alert", || {
        node.records(ALERTS).has(json!({"rule": "event_loss", "sandbox": "sensors"}))
    });
    node.sh("echo 1 > /proc/sys/kernel/ftrace_enabled");

    node.sh("apt-get remove --yes sandwatch");
    assert_eq!(node.sh("find /sys/fs/bpf -type f"), "");
    node.sh("systemctl restart agent");
    tried();
    assert_eq!(denied.connections(), 1);
}
