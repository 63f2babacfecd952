//! The last release's daemon polices live sandboxes, and this build's takes them over.
//!
//! These need that release's binary, so only `cargo xtask test --upgrade` runs them.

use std::{collections::BTreeMap, fs};

use libc::{SIGKILL, SIGTERM};
use sandwatch_tests::{
    Container, Daemon, Pinned, Records, Scene, TcpServer, UdpServer, Zone, json, last_release,
    pinned, sandwatch, wait_until,
};

use crate::{
    CHILDREN,
    agent::{Agent, LOGS},
    catch_up, scene, servers, write_policy,
};

fn start_last_release<'a>(scene: &'a Scene, config: &str) -> Daemon<'a> {
    scene.use_binary(last_release());
    Daemon::start(scene, config)
}

/// Starts this build in place of a daemon that has stopped.
fn start_this_build(scene: &Scene, daemon: &Daemon) {
    scene.use_binary(sandwatch());
    daemon.launch();
    let program = fs::read_link(format!("/proc/{}/exe", daemon.pid())).unwrap();
    assert_eq!(program, sandwatch().canonicalize().unwrap());
}

fn upgrade(scene: &Scene, daemon: &Daemon) {
    assert!(daemon.stop(SIGTERM).success());
    start_this_build(scene, daemon);
}

/// A sandbox whose checkpoint can't be read would be adopted anew, with a loss.
#[track_caller]
fn assert_nothing_was_lost(daemon: &Daemon) {
    daemon.events().none(json!({"kind": "loss"}));
    daemon.events().none(json!({"origin": "pending"}));
    daemon.alerts().none(json!({"rule": "event_loss"}));
    let events = daemon.events();
    assert_eq!(events.latest().len(), events.len(), "an event's id was used twice");
}

fn listed(daemon: &Daemon) -> Records {
    let output = daemon.cli(&["sandbox", "list", "--json"]);
    assert!(output.status.success(), "{output:?}");
    Records::parse(&output.stdout)
}

/// Maps stay, cgroup hooks keep their links and get new programs, and sensors are replaced.
#[track_caller]
fn assert_taken_over(before: &BTreeMap<String, Pinned>, after: &BTreeMap<String, Pinned>) {
    let (mut maps, mut hooks) = (0, 0);
    for (name, &old) in before {
        match (old, after.get(name).copied()) {
            (Pinned::Map { .. }, new) => {
                assert_eq!(new, Some(old), "the map {name} was not kept");
                maps += 1;
            }
            (Pinned::Link { id, program }, Some(Pinned::Link { id: link, program: new })) => {
                assert_eq!(link, id, "the hook {name} was attached anew");
                assert_ne!(new, program, "the hook {name} still runs the old program");
                hooks += 1;
            }
            // A hook's name starts with its cgroup's id, and a sensor's with `on_`.
            _ => assert!(name.starts_with("on_"), "the hook {name} is gone"),
        }
    }
    assert!(maps > 0 && hooks > 0, "the last release pinned only {before:?}");
}

fn no_denied_packet_gets_through(signal: i32) {
    let scene = scene();
    let (tcp, udp) = (TcpServer::on("192.0.2.7", 5000), UdpServer::on("192.0.2.7", 5000));
    let pulse = UdpServer::on("192.0.2.1", 5000);
    write_policy(&scene, "policy.toml", &[&pulse.addr]);
    let daemon = start_last_release(&scene, CHILDREN);
    // It ends as soon as a denied try gets through or an allowed one is refused.
    let mut tries = daemon.act("one", &format!("flow hammer {} {} 800 stop", tcp.addr, pulse.addr));
    let await_tries = || {
        let before = pulse.datagrams();
        wait_until("more tries", || {
            assert_eq!(tries.stdout(), "", "the tries ended");
            pulse.datagrams() >= before + 2
        });
    };
    await_tries();
    daemon.stop(signal);
    await_tries();
    start_this_build(&scene, &daemon);
    await_tries();

    scene.write("stop", "");
    tries.stepped("ok");
    assert_eq!((tcp.connections(), udp.datagrams()), (0, 0));
}

#[test]
#[ignore = "needs the last release; run `cargo xtask test --upgrade`"]
fn enforcement_never_lapses_after_a_stop() {
    no_denied_packet_gets_through(SIGTERM);
}

#[test]
#[ignore = "needs the last release; run `cargo xtask test --upgrade`"]
fn enforcement_never_lapses_after_a_kill() {
    no_denied_packet_gets_through(SIGKILL);
}

#[test]
#[ignore = "needs the last release; run `cargo xtask test --upgrade`"]
fn open_flows_and_allowed_names_go_on_until_a_new_policy_ends_them() {
    let scene = scene();
    let [named, denied] = ["192.0.2.1", "192.0.2.2"].map(|ip| TcpServer::on(ip, 5000));
    let datagrams = UdpServer::new("192.0.2.3");
    let zone = Zone::new().host("a.example.com", "192.0.2.1");
    let dns = zone.host("no.example.com", "192.0.2.2").serve();
    write_policy(&scene, "policy.toml", &[&"a.example.com:5000", &datagrams.addr]);
    let daemon = start_last_release(&scene, CHILDREN);
    let (yes, no) = (named.addr, denied.addr);
    // Connecting by address works only while the kernel remembers the first lookup.
    let probe = format!("flow use t , flow use u , tcp {yes} , tcp {no}");
    let mut run = daemon.act(
        "one",
        &format!(
            "dns reach a.example.com:5000 , flow tcp t {yes} , flow udp u {} , \
             await down , {probe} , await up , {probe} , \
             dns reach a.example.com:5000 , dns reach no.example.com:5000 , flow read t , tcp {yes}",
            datagrams.addr
        ),
    );
    run.wait_for_lines(3);

    assert!(daemon.stop(SIGTERM).success());
    scene.write("down", "");
    run.wait_for_lines(8);
    start_this_build(&scene, &daemon);
    scene.write("up", "");
    run.wait_for_lines(15);
    write_policy(&scene, "policy.toml", &[&datagrams.addr]);

    // 1 is EPERM, and 103 is ECONNABORTED.
    run.stepped("ok ok ok ok ok ok ok 1 ok ok ok ok 1 ok unresolved 103 1");
    assert_eq!(denied.connections(), 0);
    assert_eq!(dns.names_asked(), ["a.example.com"]);
    daemon.wait_for_exit(&run);
    let connects = daemon.events().matching(json!({"kind": "connect", "port": 5000}));
    let allowed = connects.some(json!({"verdict": "allowed"}));
    allowed.all(json!({"addr": "192.0.2.1", "domain": "a.example.com"}));
    assert_eq!(allowed.len(), named.connections());
    assert_eq!(connects.matching(json!({"addr": "192.0.2.2", "verdict": "denied"})).total(), 2);
    assert_nothing_was_lost(&daemon);
}

#[test]
#[ignore = "needs the last release; run `cargo xtask test --upgrade`"]
fn pinned_maps_and_hooks_are_taken_over_with_each_sandboxs_state() {
    let scene = scene();
    let [allowed, denied] = servers();
    write_policy(&scene, "policy.toml", &[&allowed.addr]);
    let daemon = start_last_release(&scene, CHILDREN);
    let steps = format!("tcp {} , tcp {}", allowed.addr, denied.addr);
    let [mut free, mut isolated] = ["free", "isolated"].map(|name| {
        let run = daemon.act(name, &format!("await up , {steps}"));
        daemon.wait_for_event(json!({"sandbox": name, "kind": "exec"}));
        run
    });
    assert!(daemon.cli(&["sandbox", "isolate", "isolated"]).status.success());
    let (sandboxes, pins) = (listed(&daemon), pinned());
    sandboxes.one(json!({"name": "isolated", "isolated": true}));

    // It knows no handover, so it is stopped.
    scene.use_binary(sandwatch());
    daemon.take_over().succeeded();
    assert_eq!(listed(&daemon), sandboxes);
    assert_taken_over(&pins, &pinned());
    scene.write("up", "");
    free.stepped("ok ok 1");
    isolated.stepped("ok 1 1");
    daemon.act("new", &steps).stepped("ok 1");
    assert!(daemon.cli(&["sandbox", "resume", "isolated"]).status.success());
    daemon.act("isolated", &steps).stepped("ok 1");
    catch_up(&daemon, "free");
    assert_nothing_was_lost(&daemon);
}

#[test]
#[ignore = "needs the last release; run `cargo xtask test --upgrade`"]
fn a_call_in_progress_keeps_its_effects_and_a_secret_its_hash() {
    let scene = scene().policy("version = 1");
    let daemon = start_last_release(&scene, &format!("{CHILDREN}tool_logs = ['{LOGS}']"));
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = Agent::start(&scene, &container);
    let secret = ["q7Zk2", "x9Lm4", "Vb8n3"].concat();
    agent.call("before", &format!("API_KEY={secret} touch before"));
    agent.begin("across", "actor await down; touch meanwhile; actor await up; touch across");
    daemon.wait_for_event(json!({"exe": "/bin/actor", "call": {"id": "across"}}));

    assert!(daemon.stop(SIGTERM).success());
    scene.write("down", "");
    wait_until("the call goes on", || scene.work().join("meanwhile").exists());
    start_this_build(&scene, &daemon);
    scene.write("up", "");
    agent.call("after", &format!("API_KEY={secret} touch after"));

    daemon.wait_for_event(json!({"kind": "result", "call": {"id": "after"}}));
    for (file, id) in
        [("before", "before"), ("meanwhile", "across"), ("across", "across"), ("after", "after")]
    {
        let written = json!({"op": "write", "path": format!("/work/{file}")});
        daemon.wait_for_event(written.clone());
        let cause = json!({"session": "s1", "call": {"id": id, "method": "command"}});
        daemon.events().matching(written).all(cause);
        for kind in ["call", "result"] {
            daemon.events().one(json!({"kind": kind, "call": {"id": id}}));
        }
    }
    let [before, after] = ["before", "after"].map(|id| {
        let call = daemon.events().one(json!({"kind": "call", "call": {"id": id}}));
        call["input"]["command"].as_str().unwrap().replace(id, "")
    });
    assert_eq!(before, after, "the redaction key was not taken over");
    assert!(daemon.events().iter().all(|event| !event.to_string().contains(&secret)));
    daemon.alerts().above_info().none(json!({}));
    assert_nothing_was_lost(&daemon);
}

#[test]
#[ignore = "needs the last release; run `cargo xtask test --upgrade`"]
fn an_alert_goes_on_counting_under_its_id() {
    let scene = scene().policy("version = 1");
    let denied = TcpServer::new("192.0.2.2");
    let daemon = start_last_release(&scene, CHILDREN);
    let mut run = daemon.act("one", &format!("tcp {0} , await up , tcp {0}", denied.addr));
    let first = daemon.wait_for_alert(json!({"rule": "egress_denied", "count": 1}));

    upgrade(&scene, &daemon);
    scene.write("up", "");
    run.stepped("1 ok 1");
    let again = json!({"id": first["id"], "time": first["time"], "count": 2});
    daemon.wait_for_alert(again.clone());
    daemon.alerts().latest().one(json!({"rule": "egress_denied"}));
    wait_until("the history has the new count", || {
        Records::parse(&daemon.cli(&["alerts", "--json", "--state-dir", "{state}"]).stdout)
            .has(again.clone())
    });
    assert_nothing_was_lost(&daemon);
}
