//! Egress by address, range and port. In the actor's results, 1 is EPERM and 111 ECONNREFUSED.
#![cfg(test)]

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use sandwatch_tests::{Scene, TcpServer, UdpServer, json};

fn allowing(entries: &[&str]) -> Scene {
    Scene::new().policy(&format!("version = 1\n[egress]\nallow = {entries:?}"))
}

#[test]
fn tcp_reaches_only_the_allowed_addresses_and_ports() {
    let scene = allowing(&["192.0.2.0/25:5000-5009", "[2001:db8::1]:5000"]);
    let allowed = [("192.0.2.1", 5000), ("192.0.2.127", 5009), ("2001:db8::1", 5000)];
    let denied = [
        ("192.0.2.1", 4999),
        ("192.0.2.1", 5010),
        ("192.0.2.128", 5000),
        ("2001:db8::2", 5000),
        ("2001:db8::1", 5001),
    ];
    let servers: Vec<_> =
        allowed.iter().chain(&denied).map(|(ip, port)| TcpServer::on(ip, *port)).collect();
    let steps: Vec<_> = servers.iter().map(|server| format!("tcp {}", server.addr)).collect();
    let run = scene.act(&steps.join(" , ")).stepped("ok ok ok 1 1 1 1 1");
    assert_eq!(
        servers.iter().map(TcpServer::connections).collect::<Vec<_>>(),
        [1, 1, 1, 0, 0, 0, 0, 0]
    );
    for (addr, port) in denied {
        run.events.one(json!({"kind": "connect", "proto": "tcp", "addr": addr, "port": port, "verdict": "denied"}));
    }
    assert_eq!(
        run.alerts.matching(json!({"rule": "egress_denied", "severity": "warning"})).total(),
        5
    );
    run.assert_replays();
}

#[test]
fn udp_is_judged_with_and_without_connect() {
    let scene = allowing(&["192.0.2.1", "2001:db8::1"]);
    let servers = ["192.0.2.1", "2001:db8::1", "192.0.2.2", "2001:db8::2"].map(UdpServer::new);
    let steps = servers.each_ref().map(|server| format!("udp {0} , datagram {0}", server.addr));
    let run = scene.act(&steps.join(" , ")).stepped("ok ok ok ok 1 1 1 1");
    assert_eq!(servers.each_ref().map(UdpServer::datagrams), [2, 2, 0, 0]);
    assert_eq!(run.events.matching(json!({"proto": "udp", "verdict": "denied"})).total(), 4);
}

#[test]
fn ipv4_mapped_into_ipv6_gets_the_verdict_of_ipv4() {
    let scene = allowing(&["192.0.2.1", "::/0"]);
    let (good, bad) = (TcpServer::on("192.0.2.1", 5000), TcpServer::on("192.0.2.2", 5000));
    let (good_udp, bad_udp) = (UdpServer::on("192.0.2.1", 5000), UdpServer::on("192.0.2.2", 5000));
    let steps = ["1", "2"].map(|host| {
        ["tcp", "udp", "datagram"]
            .map(|way| format!("{way} [::ffff:192.0.2.{host}]:5000"))
            .join(" , ")
    });
    let run = scene.act(&steps.join(" , ")).stepped("ok ok ok 1 1 1");
    assert_eq!(
        [good.connections(), good_udp.datagrams(), bad.connections(), bad_udp.datagrams()],
        [1, 2, 0, 0]
    );
    assert_eq!(run.events.matching(json!({"addr": "192.0.2.2", "verdict": "denied"})).total(), 3);
}

#[test]
fn deny_beats_every_grant() {
    let scene = Scene::new().policy(
        "version = 1\n[egress]\nallow = ['192.0.2.0/24', '198.51.100.1:5000']\ndeny = ['192.0.2.7', '198.51.100.0/24']\n\
         [harness]\negress = ['192.0.2.7']",
    );
    let servers = ["192.0.2.6", "192.0.2.7", "198.51.100.1"].map(|ip| TcpServer::on(ip, 5000));
    scene.act("tcp 192.0.2.6:5000 , tcp 192.0.2.7:5000 , tcp 198.51.100.1:5000").stepped("ok 1 1");
    assert_eq!(servers.each_ref().map(TcpServer::connections), [1, 0, 0]);
}

#[test]
fn audit_mode_reports_and_blocks_nothing() {
    let scene = Scene::new().policy("version = 1\nmode = 'audit'");
    let (tcp, udp) = (TcpServer::new("192.0.2.1"), UdpServer::new("2001:db8::1"));
    let run = scene.act(&format!("tcp {} , datagram {}", tcp.addr, udp.addr)).stepped("ok ok");
    assert_eq!(run.events.matching(json!({"verdict": "would_deny"})).total(), 2);
    let alerts = run.alerts.some(json!({"rule": "egress_denied"}));
    assert!(alerts.iter().all(|alert| alert["summary"].as_str().unwrap().contains("not blocked")));
}

#[test]
fn the_sandbox_reaches_its_own_listeners() {
    let run = allowing(&[])
        .act(
            "listen 127.0.0.1:8001 , tcp 127.0.0.1:8001 , listen [::]:8002 , tcp [::1]:8002 , tcp 127.0.0.1:8002 , \
             tcp 0.0.0.0:8002 , tcp [::]:8002 , tcp 192.0.2.1:8002 , \
             udp-listen 0.0.0.0:8003 , udp 127.0.0.1:8003 , datagram 127.0.0.1:8003 , udp-listen [::1]:8004 , udp [::1]:8004",
        )
        .stepped(&["ok"; 13].join(" "));
    run.events
        .matching(json!({"kind": "connect", "inbound": null}))
        .all(json!({"verdict": "allowed", "local": "own"}));
    run.alerts.none(json!({"rule": "egress_denied"}));
}

#[test]
fn a_multipath_listener_is_the_sandboxs_own_too() {
    allowing(&[]).act("mptcp-listen 127.0.0.1:8001 , tcp 127.0.0.1:8001").stepped("ok ok");
}

#[test]
fn the_hosts_loopback_services_need_a_rule() {
    let scene = allowing(&["127.0.0.1:5001"]);
    let (tcp, udp, v6) = (
        TcpServer::on("127.0.0.1", 5000),
        UdpServer::on("127.0.0.1", 5000),
        TcpServer::on("::1", 5000),
    );
    let _allowed = TcpServer::on("127.0.0.1", 5001);
    scene
        .act("tcp 127.0.0.1:5000 , tcp 0.0.0.0:5000 , tcp [::1]:5000 , tcp [::]:5000 , datagram 127.0.0.1:5000 , tcp 127.0.0.1:5001")
        .stepped("1 1 1 1 1 ok");
    assert_eq!([tcp.connections(), v6.connections(), udp.datagrams()], [0, 0, 0]);
}

#[test]
fn a_listener_of_its_own_opens_no_other_address_on_that_port() {
    let scene = allowing(&[]);
    let server = TcpServer::on("192.0.2.1", 8002);
    // 192.0.2.9 is routed to this host but is not one of its addresses. From a bound socket, 0.0.0.0 would mean
    // the bound address.
    scene
        .act("listen 0.0.0.0:8001 , tcp 192.0.2.9:8001 , listen 127.0.0.1:8002 , tcp 192.0.2.1:8002 , tcp-from 192.0.2.1:0 0.0.0.0:8002")
        .stepped("ok 1 ok 1 ok");
    assert_eq!(server.connections(), 0);
}

#[test]
fn waiting_for_a_server_and_asking_for_a_route_raise_nothing() {
    let run = allowing(&[])
        .act("tcp 127.0.0.1:8001 , tcp [::1]:8001 , route-query 192.0.2.1:0")
        .stepped("111 111 ok");
    assert_eq!(run.events.matching(json!({"local": "closed"})).total(), 2);
    run.alerts.none(json!({"rule": "egress_denied"}));
}

#[test]
fn a_udp_connect_is_reported_only_once_it_sends() {
    for (mode, verdict, result, arrived) in
        [("enforce", "denied", "1", 0), ("audit", "would_deny", "ok", 2)]
    {
        let scene = Scene::new().policy(&format!("mode = '{mode}'"));
        let server = UdpServer::new("192.0.2.1");
        let run = scene.act("route-query 192.0.2.1:443 , route-query [2001:db8::1]:9");
        run.stepped("ok ok").alerts.none(json!({"rule": "egress_denied"}));

        let run = scene.act(&format!("flow udp u {} , flow use u", server.addr));
        let run = run.stepped(&format!("{result} {result}"));
        assert_eq!(server.datagrams(), arrived);
        let sends = run.events.some(json!({"port": server.port(), "verdict": verdict}));
        assert_eq!(sends.total(), if arrived == 0 { 2 } else { 1 });
        run.alerts.latest().above_info().one(json!({"rule": "egress_denied"}));
    }
}

#[test]
fn fast_open_and_multipath_are_judged_like_any_connect() {
    let scene = allowing(&[]);
    let server = TcpServer::on("192.0.2.1", 5000);
    scene
        .act("fast-open 192.0.2.1:5000 , mptcp 192.0.2.1:5000 , uring connect 192.0.2.1:5000")
        .stepped("1 1 1");
    assert_eq!(server.connections(), 0);
    // Seccomp refused the ring itself above. Where there is none, the hook must see its connect.
    let run = scene.policy("mode = 'audit'").act("uring connect 192.0.2.1:5000").stepped("ok");
    run.events.one(json!({"kind": "connect", "port": 5000, "verdict": "would_deny"}));
}

#[test]
fn an_inbound_connection_is_answered_and_reported() {
    let scene = allowing(&[]);
    let mut running = scene.spawn_actor("listen 192.0.2.1:8001 , await done");
    running.wait_until("the listener", |running| running.stdout().contains("ok"));
    let mut stream = TcpStream::connect("192.0.2.1:8001").unwrap();
    stream.write_all(b"x").unwrap();
    stream.read_exact(&mut [0]).unwrap();
    scene.write("done", "");
    running
        .wait()
        .succeeded()
        .events
        .one(json!({"kind": "connect", "inbound": true, "port": 8001, "verdict": "allowed"}));
}

#[test]
fn the_harness_reaches_its_model_and_its_children_do_not() {
    let scene = Scene::new()
        .policy("version = 1\n[harness]\negress = ['192.0.2.1:5000']")
        .option("--tool-log", "log.jsonl");
    let model = TcpServer::on("192.0.2.1", 5000);
    let actor = scene.actor();
    // One child is from before the log was opened, and one tries to pass as a harness itself.
    let script = format!(
        "{actor} await opened , tcp 192.0.2.1:5000 > early &
         exec {actor} file create log.jsonl , file create opened , tcp 192.0.2.1:5000 , spawn {actor} tcp 192.0.2.1:5000 , \
           spawn sh -c '{actor} file create log.jsonl , tcp 192.0.2.1:5000; until [ $(wc -l < early) = 2 ]; do sleep 0.1; done'"
    );
    scene.sh(&script).stepped("ok ok ok 1 ok ok 1 ok");
    assert_eq!(scene.read("early"), "ok\n1\n");
    assert_eq!(model.connections(), 1);
}
