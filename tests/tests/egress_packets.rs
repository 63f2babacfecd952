//! What the packet hooks decide. In the actor's results, 1 is EPERM.
#![cfg(test)]

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use sandwatch_tests::{Scene, UdpServer, json};
use socket2::{Domain, Socket, Type};

fn allow_ping_sockets() {
    fs::write("/proc/sys/net/ipv4/ping_group_range", "0 65535").unwrap();
}

/// Echo requests that this network has received, over IPv4 and IPv6.
fn pings_received() -> u64 {
    let v4 = fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
    let mut rows = v4.lines().filter(|line| line.starts_with("Icmp:")).map(str::split_whitespace);
    let (_, v4) = rows
        .next()
        .unwrap()
        .zip(rows.next().unwrap())
        .find(|(name, _)| *name == "InEchos")
        .unwrap();
    let v6 = fs::read_to_string("/proc/thread-self/net/snmp6").unwrap();
    let v6 = v6.lines().find_map(|line| line.strip_prefix("Icmp6InEchos ")).unwrap();
    v4.parse::<u64>().unwrap() + v6.trim().parse::<u64>().unwrap()
}

#[test]
fn ping_reaches_only_addresses_that_are_allowed_on_every_port() {
    let scene =
        Scene::new().policy("[egress]\nallow = ['192.0.2.1', '192.0.2.2:443', '2001:db8::1']");
    allow_ping_sockets();
    let steps = ["192.0.2.1", "[2001:db8::1]", "127.0.0.1", "192.0.2.2"]
        .map(|to| format!("packet ping {to}:0"));
    // Linux does not tell the sender of an IPv6 ping that it was dropped, so only the count shows that.
    let steps = format!("packet send-ping [2001:db8::2]:0 , {}", steps.join(" , "));
    let run = scene.act(&steps).stepped("ok ok ok ok 1");
    assert_eq!(pings_received(), 3);
    for addr in ["192.0.2.2", "2001:db8::2"] {
        run.events.one(json!({"proto": "icmp", "addr": addr, "port": null, "verdict": "denied", "exe": scene.actor()}));
    }
}

#[test]
fn raw_sockets_are_refused_even_to_root_and_only_reported_in_audit_mode() {
    let steps = "socket 2 3 255 , socket 2 3 1 , socket 10 3 58";
    let run = Scene::new()
        .policy("[egress]\nallow = ['0.0.0.0/0', '::/0']")
        .option("--user", "root")
        .act(steps)
        .stepped("1 1 1");
    assert_eq!(run.events.matching(json!({"proto": "raw", "verdict": "denied"})).total(), 3);
    let run = Scene::new()
        .policy("mode = 'audit'")
        .option("--user", "root")
        .act(steps)
        .stepped("ok ok ok");
    assert_eq!(run.events.matching(json!({"proto": "raw", "verdict": "would_deny"})).total(), 3);
}

#[test]
fn a_packet_cannot_be_routed_through_a_denied_host_or_follow_a_route_query() {
    // Newer kernels let only root set a routing header.
    let scene = Scene::new().policy("[egress]\nallow = ['2001:db8::1']").option("--user", "root");
    let (hop, end) = (UdpServer::on("2001:db8::2", 5000), UdpServer::on("2001:db8::1", 5000));
    let last_port = UdpServer::on("192.0.2.1", 65535);
    let run = scene
        .act("packet through [2001:db8::2]:5000 [2001:db8::1]:5000 , packet connect-then-send 192.0.2.1:65535 await .")
        .stepped("1 ok 1");
    assert_eq!([hop.datagrams(), end.datagrams(), last_port.datagrams()], [0, 0, 0]);
    run.events.one(json!({"addr": "2001:db8::2", "verdict": "denied"}));
    run.events.one(json!({"addr": "192.0.2.1", "port": 65535, "verdict": "denied"}));
}

#[test]
fn a_local_port_that_changes_hands_is_judged_again() {
    let scene = Scene::new().policy("version = 1");
    let shared = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
    shared.set_reuse_address(true).unwrap();
    shared.set_nonblocking(true).unwrap();
    shared.bind(&"0.0.0.0:5000".parse::<SocketAddr>().unwrap().into()).unwrap();
    let mut running = scene.spawn_actor(
        "packet hand-over 127.0.0.1:5000 , packet connect-then-send 127.0.0.1:5001 await bound",
    );
    running.wait_until("the connect", |running| running.stdout().contains("ok"));
    let latecomer = UdpServer::on("127.0.0.1", 5001);
    scene.write("bound", "");
    let run = running.wait().stepped("1 ok 1");
    assert!((&shared).read(&mut [0]).is_err());
    assert_eq!(latecomer.datagrams(), 0);
    assert_eq!(run.alerts.matching(json!({"rule": "egress_denied"})).total(), 2);
}

#[test]
fn only_inbound_peers_and_the_sandbox_itself_may_connect_in() {
    let scene = Scene::new().policy("[egress]\ninbound = ['192.0.2.4/30', '[2001:db8::1]:8001']");
    let mut running =
        scene.spawn_actor("listen [::]:8001 , tcp 127.0.0.1:8001 , tcp [::1]:8001 , await done");
    running.wait_until("the listener", |running| running.stdout().lines().count() == 3);
    let call = |from: &str, to: &str, waits: bool| {
        let (from, to): (SocketAddr, SocketAddr) = (from.parse().unwrap(), to.parse().unwrap());
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None).unwrap();
        socket.bind(&from.into()).unwrap();
        socket.set_nonblocking(!waits).unwrap();
        assert_eq!(socket.connect(&to.into()).is_ok(), waits);
        TcpStream::from(socket)
    };
    let refused = [
        call("192.0.2.8:0", "192.0.2.1:8001", false),
        call("[2001:db8::2]:0", "[2001:db8::1]:8001", false),
    ];
    for mut stream in [
        call("192.0.2.5:0", "192.0.2.1:8001", true),
        call("[2001:db8::1]:0", "[2001:db8::1]:8001", true),
    ] {
        stream.write_all(b"x").unwrap();
        stream.read_exact(&mut [0]).unwrap();
    }
    assert!(refused.iter().all(|stream| stream.peer_addr().is_err()));
    drop(refused);
    scene.write("done", "");
    let run = running.wait().stepped("ok ok ok ok");
    for addr in ["192.0.2.8", "2001:db8::2"] {
        run.events
            .some(json!({"inbound": true, "addr": addr}))
            .all(json!({"verdict": "denied", "port": 8001, "exe": scene.actor()}));
    }
    let alerts = run.alerts.some(json!({"rule": "egress_denied"}));
    assert!(alerts.iter().any(|alert| {
        alert["summary"].as_str().unwrap().contains("sandwatch allow --inbound 192.0.2.8:")
    }));
}
