//! The daemon's kernel side, with nothing but busybox and the actor: this runs in the guests too.

use sandwatch_tests::{Daemon, Scene, TcpServer, json};

#[test]
fn cgroups_are_policed_from_their_mkdir_with_the_daemon_up_down_and_back() {
    let [allowed, denied] = ["192.0.2.1", "192.0.2.2"].map(TcpServer::new);
    let policy = format!("version = 1\n[egress]\nallow = ['{}']", allowed.addr);
    let scene = Scene::new().policy(&policy);
    let config = "[[sandboxes]]\ncgroup = '{parent}/agent-*'\npolicy = 'policy.toml'";
    let daemon = Daemon::start(&scene, config);
    let steps = format!("tcp {} , tcp {}", denied.addr, allowed.addr);

    daemon.act("agent-up", &steps).stepped("1 ok");
    daemon.act("neighbour", &steps).stepped("ok ok");
    daemon.wait_for_event(json!({"sandbox": "agent-up", "kind": "exit"}));
    daemon.stop(libc::SIGKILL);
    daemon.act("agent-up", &steps).stepped("1 ok");
    daemon.act("agent-down/inner", &steps).stepped("1 ok");
    daemon.launch();
    daemon.act("agent-back", &steps).stepped("1 ok");

    for name in ["agent-up", "agent-down", "agent-back"] {
        daemon.wait_for_event(json!({"sandbox": name, "exe": scene.actor(), "verdict": "denied"}));
    }
    daemon.events().none(json!({"sandbox": "neighbour"}));
    assert_eq!(denied.connections(), 1);
}
