//! What holds while the daemon is away, and what it knows when it is back.

use libc::{SIGKILL, SIGTERM};
use sandwatch_tests::{Container, Daemon, Network, TcpServer, Zone, json, wait_until};

use crate::{
    CHILDREN,
    agent::{Agent, LOGS},
    catch_up, in_pod, scene, servers, unique, write_policy,
};

fn enforcement_and_the_record_outlast(signal: i32) {
    let scene = scene();
    let [allowed, denied] = servers();
    let (yes, no) = (allowed.addr, denied.addr);
    write_policy(&scene, "policy.toml", &[&yes]);
    let daemon = Daemon::start(&scene, CHILDREN);
    let networks = [1, 2].map(Network::numbered);
    let old = Container::new(&scene, &daemon, "old").network(&networks[0]);
    let mut run = old.act(&format!(
        "flow tcp f {yes} , await down , flow use f , tcp {no} , spawn touch /tmp/meanwhile , \
         await up , flow use f , tcp {no}"
    ));
    let pid = daemon.wait_for_event(json!({"sandbox": "old", "kind": "connect"}))["pid"].clone();

    let status = daemon.stop(signal);
    assert_eq!(status.success(), signal == SIGTERM, "{status}");
    scene.write("down", "");
    run.wait_for_lines(5);
    let brief = Container::new(&scene, &daemon, "brief").network(&networks[1]);
    brief.act(&format!("tcp {no} , tcp {yes}")).stepped("1 ok");

    daemon.launch();
    scene.write("up", "");
    run.stepped("ok ok ok 1 ok ok ok 1");
    assert_eq!(denied.connections(), 0);
    daemon.wait_for_event(json!({"sandbox": "old", "kind": "exit", "pid": pid}));
    daemon.wait_for_alert(json!({"sandbox": "brief", "rule": "egress_denied"}));
    let events = daemon.events();
    events.one(json!({"sandbox": "old", "op": "write", "path": "/tmp/meanwhile"}));
    events.one(json!({"sandbox": "brief", "kind": "exec", "exe": "/bin/actor"}));
    events.one(json!({"sandbox": "brief", "exe": "/bin/actor", "verdict": "denied"}));
    events.some(json!({"sandbox": "old", "pid": pid, "verdict": "denied"}));
    if signal == SIGTERM {
        assert_eq!(events.latest().len(), events.len(), "an event's id was used twice");
        daemon.alerts().above_info().all(json!({"rule": "egress_denied"}));
    }
}

#[test]
fn enforcement_and_the_record_outlast_a_stop() {
    enforcement_and_the_record_outlast(SIGTERM);
}

#[test]
fn enforcement_and_the_record_outlast_a_kill() {
    enforcement_and_the_record_outlast(SIGKILL);
}

#[test]
fn names_resolve_for_the_watched_meanwhile_and_for_the_policed_afterwards() {
    let scene = scene();
    let _server = TcpServer::on("192.0.2.1", 5000);
    let zone = Zone::new().host("a.example.com", "192.0.2.1");
    let dns = zone.host("no.example.com", "192.0.2.2").serve();
    write_policy(&scene, "policy.toml", &[&"a.example.com:5000"]);
    let config = format!("[[sandboxes]]\ncgroup = '{{parent}}/watched*'\n{CHILDREN}");
    let daemon = Daemon::start(&scene, &config);
    let reach = "dns reach a.example.com:5000";

    for signal in [SIGTERM, SIGKILL] {
        daemon.act("watched", reach).stepped("ok");
        daemon.act("policed", reach).stepped("ok");
        daemon.stop(signal);
        daemon.act("watched", reach).stepped("ok");
        daemon.act(&format!("watched-{signal}"), reach).stepped("ok");
        let steps = "tcp 192.0.2.1:5000 , dns reach no.example.com:5000";
        daemon.act("policed", steps).stepped("ok unresolved");
        daemon.launch();
        daemon.act("policed", &format!("{steps} , {reach}")).stepped("ok unresolved ok");
    }
    assert_eq!(dns.names_asked(), ["a.example.com"]);
}

#[test]
fn lineage_and_log_positions_outlast_a_restart() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, &format!("{CHILDREN}tool_logs = ['{LOGS}']"));
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = Agent::start(&scene, &container);
    agent.call("before", "touch before");
    agent.begin("across", "actor await go; touch across");
    daemon.wait_for_event(json!({"exe": "/bin/actor", "call": {"id": "across"}}));

    daemon.stop(SIGTERM);
    scene.write("go", "");
    agent.call("meanwhile", "touch meanwhile");
    daemon.launch();
    agent.call("after", "touch after");

    daemon.wait_for_event(json!({"kind": "result", "call": {"id": "after"}}));
    for id in ["before", "across", "meanwhile", "after"] {
        let made = daemon.wait_for_event(json!({"op": "write", "path": format!("/work/{id}")}));
        assert_eq!(made["call"]["id"], id, "{made}");
        daemon.events().one(json!({"kind": "call", "call": {"id": id}}));
    }
    daemon.alerts().above_info().none(json!({}));
}

#[test]
fn a_remembered_secret_outlasts_a_restart() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, &format!("{CHILDREN}tool_logs = ['{LOGS}']"));
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = Agent::start(&scene, &container);
    let secret = ["q7Zk2", "x9Lm4", "Vb8n3"].concat();
    agent.call("before", &format!("API_KEY={secret} true"));
    daemon.wait_for_event(json!({"kind": "result", "call": {"id": "before"}}));

    daemon.restart(SIGTERM);
    agent.call("after", &format!("/bin/echo {secret}"));
    daemon.wait_for_event(json!({"kind": "exec", "call": {"id": "after", "method": "command"}}));
    assert!(daemon.events().iter().all(|event| !event.to_string().contains(&secret)));
}

#[test]
fn more_events_than_the_kernel_can_keep_meanwhile_are_reported_as_lost() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    catch_up(&daemon, "quiet");
    catch_up(&daemon, "busy");
    daemon.stop(SIGTERM);
    // Each has 120 KB of arguments, and the ring holds 16 MiB.
    daemon.act("busy", &["spawn-padded 120 true last"; 160].join(" , ")).succeeded();
    daemon.launch();

    daemon.wait_for_alert(json!({"sandbox": "busy", "rule": "event_loss"}));
    daemon.alerts().none(json!({"sandbox": "quiet"}));
}

#[test]
fn what_a_killed_daemon_had_read_is_either_written_or_reported_as_lost() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    let mut run =
        daemon.sh("busy", "n=0; until [ -e stop ]; do n=$((n+1)); touch f$n; done; echo $n");
    wait_until("some load", || scene.work().join("f50").exists());
    daemon.restart(SIGKILL);
    scene.write("stop", "");
    let made: usize = run.succeeded().trim().parse().unwrap();

    daemon.wait_for_exit(&run);
    let events = daemon.events().matching(json!({"op": "write"}));
    if !(1..=made).all(|n| events.has(json!({"path": scene.path(&format!("f{n}"))}))) {
        daemon.wait_for_alert(json!({"sandbox": "busy", "rule": "event_loss"}));
    }
}

#[test]
fn a_container_that_is_selected_by_name_stays_policed_and_the_hook_starts_no_other() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::stopped(&scene, "");
    let name = unique(&daemon, "coder");
    daemon.reconfigure(&format!("[[sandboxes]]\ncontainer = '{name}'\npolicy = 'policy.toml'"));
    daemon.launch();
    let [old, new] = ["old", "new"].map(|pod| {
        in_pod(Container::new(&scene, &daemon, "{id}"), ["default", pod, &name]).hooked()
    });
    let mut run =
        old.act("tcp 192.0.2.1:1 , await down , tcp 192.0.2.1:2 , await up , tcp 192.0.2.1:3");
    run.wait_for_lines(1);

    daemon.stop(SIGKILL);
    scene.write("down", "");
    run.wait_for_lines(3);
    assert!(!new.sh("touch ran").wait().success() && !scene.work().join("ran").exists());
    daemon.launch();
    scene.write("up", "");
    run.stepped("1 ok 1 ok 1");
    for port in [2, 3] {
        daemon.wait_for_event(json!({"pod": "old", "port": port, "verdict": "denied"}));
    }
}

#[test]
fn a_policy_that_changed_meanwhile_is_in_force_once_it_is_ready() {
    let scene = scene();
    let [old, new] = servers();
    write_policy(&scene, "policy.toml", &[&old.addr]);
    let daemon = Daemon::start(&scene, CHILDREN);
    let steps = format!("tcp {} , tcp {}", old.addr, new.addr);
    daemon.act("one", &steps).stepped("ok 1");
    daemon.stop(SIGTERM);
    write_policy(&scene, "policy.toml", &[&new.addr]);
    daemon.act("two", &steps).stepped("ok 1");
    daemon.launch();
    for name in ["one", "two", "three"] {
        daemon.act(name, &steps).stepped("1 ok");
    }
}
