//! Which addresses a name opens.

use std::fs;

use sandwatch_tests::{Running, Scene, TcpServer, Zone, json, mounts, net, resolv_conf};

use crate::{GOOD, assert_alert_ends};

fn private_server(ip: &str) -> TcpServer {
    net::ip(&format!("addr add {ip}/24 dev lo"));
    TcpServer::on(ip, 5000)
}

fn reach_step(running: &mut Running, lines: usize) {
    running.wait_until("the actor's steps", |it| it.stdout().lines().count() >= lines);
}

#[test]
fn a_wildcard_opens_a_private_address_only_for_a_local_name_or_an_allowed_range() {
    let allow = "'*.docs.example.com', '*.corp.example.com', '*.svc.internal', 'db.example.com'";
    let scene = Scene::new().policy(&format!("egress.allow = [{allow}]"));
    let names = ["a.docs.example.com", "a.corp.example.com", "a.svc.internal", "db.example.com"];
    let addresses = ["10.9.8.7", "10.9.9.7", "10.9.10.7", "10.9.11.7"];
    let _dns = names
        .iter()
        .zip(addresses)
        .fold(Zone::new(), |zone, (name, ip)| zone.host(name, ip))
        .serve();
    resolv_conf("nameserver 192.0.2.53\nsearch corp.example.com");
    let servers = addresses.map(private_server);
    let steps = names.map(|it| format!("dns reach {it}:5000"));
    let run = scene.act(&steps.join(" , ")).stepped("1 ok ok ok");
    assert_eq!(servers.each_ref().map(TcpServer::connections), [0, 1, 1, 1]);
    assert_alert_ends(&run, "To allow it: sandwatch allow a.docs.example.com:5000");
    run.assert_replays();
    scene.policy(&format!("egress.allow = [{allow}, '10.9.8.0/24']")).act(&steps[0]).stepped("ok");
}

#[test]
fn an_allowed_name_in_the_hosts_file_works_and_the_others_there_do_not() {
    let scene = Scene::new().policy(&format!("egress.allow = ['{GOOD}:5000', 'late.example.com']"));
    resolv_conf("nameserver 192.0.2.53");
    let hosts = format!("192.0.2.10 {GOOD}\n192.0.2.11 other.example.com\n");
    mounts::replace("/etc/hosts", &hosts);
    let servers = [10, 11, 12].map(|it| TcpServer::on(&format!("192.0.2.{it}"), 5000));
    let mut running = scene.spawn_actor(&format!(
        "dns reach {GOOD}:5000 , dns reach other.example.com:5000 , flow await-denial 192.0.2.10:5000 , \
         dns reach late.example.com:5000"
    ));
    reach_step(&mut running, 2);
    fs::write("/etc/hosts", "192.0.2.12 late.example.com\n").unwrap();
    let run = running.wait().stepped("ok 1 ok ok");
    assert_eq!([servers[1].connections(), servers[2].connections()], [0, 1]);
    run.events.some(json!({"kind": "connect", "domain": GOOD, "verdict": "allowed"}));
    assert_alert_ends(&run, "To allow it: sandwatch allow other.example.com:5000");
}

/// As a container engine's resolver does, this one answers for ten minutes and then forgets the name at once.
#[test]
fn a_neighbours_name_stops_opening_its_address_when_the_neighbour_is_gone() {
    let scene = Scene::new().policy("egress.allow = ['db:5000']");
    let dns = Zone::new().host("db", "10.89.0.5").ttl(600).serve();
    let server = private_server("10.89.0.5");
    let mut running = scene.spawn_actor(
        "dns reach db:5000 , flow await-denial 10.89.0.5:5000 , await gone , tcp 10.89.0.5:5000",
    );
    reach_step(&mut running, 1);
    drop(dns);
    let _dns = Zone::new().host("cache", "10.89.0.5").serve();
    reach_step(&mut running, 2);
    let before = server.connections();
    scene.write("gone", "");
    running.wait().stepped("ok ok ok 1");
    assert_eq!(server.connections(), before);
}

#[test]
fn a_changed_resolver_is_used() {
    let scene = Scene::new().policy("egress.allow = ['*.example.com:5000']");
    let old = Zone::new().host("old.example.com", "192.0.2.10").serve();
    let new = Zone::new().host("new.example.com", "192.0.2.11").serve_on("192.0.2.54");
    let _servers = ["192.0.2.10", "192.0.2.11"].map(|it| TcpServer::on(it, 5000));
    let reach = format!("{} dns reach", scene.actor());
    let mut running = scene.spawn(&["sh", "-c", &format!(
        "{reach} old.example.com:5000; until {reach} new.example.com:5000 | grep ok; do sleep 0.05; done"
    )]);
    reach_step(&mut running, 1);
    fs::write("/etc/resolv.conf", "nameserver 192.0.2.54\n").unwrap();
    running.wait().stepped("ok ok");
    assert!(old.names_asked().contains(&"old.example.com".into()));
    assert_eq!(new.names_asked(), ["new.example.com"]);
}
