//! Egress by name, against dnsmasq. In the actor's results, 1 is EPERM.
#![cfg(test)]

use std::net::Ipv4Addr;

use sandwatch_tests::{
    Finished, Network, Records, Scene, TcpServer, UdpServer, Zone, fewer_in_a_guest, json, net,
    resolv_conf,
};

fn allowing(entries: &[&str]) -> Scene {
    Scene::new().policy(&format!("version = 1\n[egress]\nallow = {entries:?}"))
}

/// A server on port 5000 of 192.0.2.`host`.
fn server(host: u8) -> TcpServer {
    TcpServer::on(&format!("192.0.2.{host}"), 5000)
}

fn denials(run: &Finished) -> Records {
    run.alerts.latest().above_info().matching(json!({"rule": "egress_denied"}))
}

fn summaries(alerts: &Records) -> Vec<&str> {
    alerts.iter().map(|alert| alert["summary"].as_str().unwrap()).collect()
}

/// Makes 198.18.0.0/15 local, and gives its addresses in order.
fn many_addresses() -> impl Iterator<Item = Ipv4Addr> {
    net::ip("addr add 198.18.0.1/15 dev lo");
    Ipv4Addr::new(198, 18, 0, 2)..Ipv4Addr::new(198, 19, 255, 255)
}

#[test]
fn entries_match_in_any_case_or_script_and_wildcards_only_below() {
    let scene = allowing(&[
        "gone.example.com:5000",
        "Plain.Example.COM.:5000",
        "plain.example.com:5000",
        "*.docs.example.com:5000",
        "bücher.example.com:5000",
    ]);
    let names = ["plain", "a.docs", "a.b.docs", "xn--bcher-kva", "docs", "xdocs", "a.plain"];
    let records = names.iter().zip(10..);
    let dns = records
        .fold(Zone::new(), |zone, (name, host)| {
            zone.host(&format!("{name}.example.com"), format!("192.0.2.{host}"))
        })
        .serve();
    let servers = [10, 11, 12, 13, 14, 15, 16].map(server);
    let run = scene.expect(&[
        // Neither an entry that doesn't resolve nor a repeated one harms the rest.
        ("dns reach gone.example.com:5000", "unresolved"),
        ("dns ask udp 192.0.2.53:53 pLAIN.eXample.com", "ok"),
        ("tcp 192.0.2.10:5000", "ok"),
        ("dns reach A.docs.example.com.:5000", "ok"),
        ("dns reach a.b.docs.example.com:5000", "ok"),
        ("dns reach xn--bcher-kva.example.com:5000", "ok"),
        ("dns reach docs.example.com:5000", "unresolved"),
        ("dns reach xdocs.example.com:5000", "unresolved"),
        ("dns reach a.plain.example.com:5000", "unresolved"),
        ("dns reach plain.example.com.example.net:5000", "unresolved"),
        ("tcp 192.0.2.14:5000", "1"),
    ]);
    assert_eq!(servers.each_ref().map(TcpServer::connections), [1, 1, 1, 1, 0, 0, 0]);
    let asked = ["a.b.docs", "a.docs", "gone", "plain", "xn--bcher-kva"];
    assert_eq!(dns.names_asked(), asked.map(|name| format!("{name}.example.com")));
    let plain = json!({"kind": "dns", "domain": "plain.example.com", "verdict": "allowed"});
    assert_eq!(run.events.one(plain)["addrs"], json!(["192.0.2.10"]));
    run.events.some(json!({"kind": "dns", "domain": "docs.example.com", "verdict": "denied"}));
    run.assert_replays();
}

#[test]
fn a_name_opens_its_addresses_once_asked_and_only_on_its_ports() {
    let scene = allowing(&["web.example.com:5000-5001", "any.example.com"]);
    let zone = Zone::new().host("web.example.com", "192.0.2.10");
    let _dns =
        zone.host("web.example.com", "2001:db8::2").host("any.example.com", "192.0.2.11").serve();
    let tcp = [
        ("192.0.2.10", 5000),
        ("192.0.2.10", 5001),
        ("2001:db8::2", 5000),
        ("192.0.2.11", 6000),
        ("192.0.2.10", 4999),
        ("192.0.2.10", 5002),
        ("2001:db8::2", 5002),
    ]
    .map(|(ip, port)| TcpServer::on(ip, port));
    let udp = [5000, 5002].map(|port| UdpServer::on("192.0.2.10", port));
    let run = scene.expect(&[
        ("tcp 192.0.2.10:5000", "1"),
        ("dns ask udp 192.0.2.53:53 web.example.com", "ok"),
        ("dns ask udp 192.0.2.53:53 web.example.com AAAA", "ok"),
        ("tcp 192.0.2.10:5000", "ok"),
        ("tcp [::ffff:192.0.2.10]:5001", "ok"),
        ("tcp [2001:db8::2]:5000", "ok"),
        ("datagram 192.0.2.10:5000", "ok"),
        ("dns reach any.example.com:6000", "ok"),
        ("tcp 192.0.2.10:4999", "1"),
        ("tcp 192.0.2.10:5002", "1"),
        ("tcp [2001:db8::2]:5002", "1"),
        ("datagram 192.0.2.10:5002", "1"),
    ]);
    assert_eq!(tcp.each_ref().map(TcpServer::connections), [1, 1, 1, 1, 0, 0, 0]);
    assert_eq!(udp.each_ref().map(UdpServer::datagrams), [1, 0]);
    for (port, verdict) in [(5000, "allowed"), (5002, "denied")] {
        let to = json!({"kind": "connect", "proto": "tcp", "addr": "2001:db8::2", "port": port});
        run.events.matching(to).all(json!({"domain": "web.example.com", "verdict": verdict}));
    }
}

#[test]
fn an_alias_is_allowed_under_the_name_asked_but_never_into_a_denied_range() {
    let scene = Scene::new().policy(
        "version = 1\n[egress]\nallow = ['www.example.com:5000', 'inside.example.com:5000']\n\
         deny = ['198.51.100.0/24']",
    );
    let dns = Zone::new()
        .alias("www.example.com", "edge.example.net")
        .alias("edge.example.net", "node.example.net")
        .host("node.example.net", "192.0.2.10")
        .host("inside.example.com", "198.51.100.7")
        .serve();
    let servers = [server(10), TcpServer::on("198.51.100.7", 5000)];
    let run = scene.expect(&[
        ("dns reach www.example.com:5000", "ok"),
        ("dns reach edge.example.net:5000", "unresolved"),
        ("dns reach node.example.net:5000", "unresolved"),
        ("dns reach inside.example.com:5000", "1"),
        ("tcp [::ffff:198.51.100.7]:5000", "1"),
    ]);
    assert_eq!(servers.each_ref().map(TcpServer::connections), [1, 0]);
    assert_eq!(dns.names_asked(), ["inside.example.com", "www.example.com"]);
    let connects = run.events.matching(json!({"kind": "connect", "port": 5000}));
    connects.one(json!({"addr": "192.0.2.10", "domain": "www.example.com", "verdict": "allowed"}));
    connects.some(json!({"domain": "inside.example.com", "verdict": "denied"}));
}

#[test]
fn a_denied_name_reaches_no_resolver_however_it_is_asked() {
    // Even a resolver that the policy allows by address is not asked directly.
    let scene = allowing(&["good.example.com", "198.51.100.53:53"]);
    let upstream = Zone::new().host("good.example.com", "192.0.2.10").serve();
    let others = ["198.51.100.53", "2001:db8::2", "127.0.0.53"].map(|ip| Zone::new().serve_on(ip));
    let resolvers = [
        "192.0.2.53",
        "198.51.100.53",
        "[2001:db8::2]",
        "[::ffff:198.51.100.53]",
        "127.0.0.53",
        "127.0.0.1",
        "[::1]",
        // No route leads to these two.
        "203.0.113.53",
        "[2001:db8:53::53]",
    ];
    let mut steps = Vec::new();
    for resolver in resolvers {
        for way in ["udp", "datagram", "tcp"] {
            let ask = format!("dns ask {way} {resolver}:53");
            steps.push((format!("{ask} good.example.com"), "ok"));
            steps.push((format!("{ask} c2VjcmV0.example.net"), "nxdomain"));
            steps.push((format!("{ask} c2VjcmV0.good.example.com TXT"), "nxdomain"));
        }
    }
    let run = scene.expect(&steps);
    assert_eq!(upstream.names_asked(), ["good.example.com"]);
    assert_eq!(others.each_ref().map(|other| other.queries().len()), [0; 3]);
    let denied = run.events.matching(json!({"kind": "dns", "verdict": "denied"}));
    assert_eq!(denied.total(), 2 * 3 * resolvers.len() as u64);
    denied.all(json!({"exe": scene.actor()}));
}

#[test]
fn behind_a_loopback_stub_search_domains_work_and_raise_nothing_for_an_allowed_name() {
    let scene = allowing(&["good.example.com:5000", "wiki.corp.example.org:5000"]);
    resolv_conf("nameserver 127.0.0.53\nsearch svc.example.net corp.example.org\noptions ndots:5");
    let stub = Zone::new()
        .host("good.example.com", "192.0.2.10")
        .host("wiki.corp.example.org", "192.0.2.11")
        .host("bad.example.com", "192.0.2.12")
        .serve_on("127.0.0.53");
    let servers = [10, 11, 12].map(server);
    let (musl, actor) = (scene.program("musl-fetch"), scene.actor());
    let run = scene.sh(&format!(
        "for name in good.example.com wiki bad.example.com; do
             {musl} $name 5000; {actor} dns reach $name:5000
         done"
    ));
    // musl says "Try again" or "Non-recoverable error" to anything but NXDOMAIN, and stops its search.
    let run = run.stepped("GET / HTTP/1.0 ok GET / HTTP/1.0 ok Name does not resolve unresolved");
    assert_eq!(servers.each_ref().map(TcpServer::connections), [2, 2, 0]);
    assert_eq!(stub.names_asked(), ["good.example.com", "wiki.corp.example.org"]);
    let denials = denials(&run);
    assert_eq!(denials.len(), 2, "one for each program: {denials:?}");
    assert!(
        summaries(&denials).iter().all(|it| it.ends_with("allow bad.example.com")),
        "{denials:?}"
    );
}

#[test]
fn a_grant_lasts_for_the_ttl_and_the_grace_and_a_live_flow_goes_on() {
    let scene = Scene::new()
        .policy("version = 1\n[egress]\nallow = ['cdn.example.com:5000']\n[dns]\ngrace = 1");
    let _dns = Zone::new().host("cdn.example.com", "192.0.2.10").ttl(4).serve();
    let _server = server(10);
    let run = scene.expect(&[
        ("dns outlive cdn.example.com:5000 5", "ok"),
        ("tcp 192.0.2.10:5000", "1"),
        ("dns reach cdn.example.com:5000", "ok"),
    ]);
    run.events.some(json!({"kind": "connect", "domain": "cdn.example.com", "verdict": "denied"}));
}

#[test]
fn a_connect_right_after_the_answer_never_fails() {
    let scene = allowing(&["*.example.com:5000"]);
    // Each name has an address of its own, so no round can use an earlier grant. With a TTL of 0,
    // each relies on the default grace too.
    let rounds = fewer_in_a_guest(1000, 50);
    let records = many_addresses().take(rounds).enumerate();
    let zone = records
        .fold(Zone::new(), |zone, (round, ip)| zone.host(&format!("n{round}.example.com"), ip));
    let _dns = zone.ttl(0).serve();
    let server = TcpServer::on("0.0.0.0", 5000);
    let run = scene.expect(&[(format!("dns rounds {rounds} example.com:5000"), "ok")]);
    assert_eq!(server.connections(), rounds);
    run.events.none(json!({"verdict": "denied", "port": 5000}));
    denials(&run).none(json!({}));
}

#[test]
fn a_full_map_denies_new_names_says_so_and_keeps_what_it_granted_on_the_host() {
    const CAPACITY: usize = 16_384;
    const EACH: usize = 16;
    let scene = allowing(&["*.example.com:5000"]);
    let records = many_addresses().take(CAPACITY).enumerate();
    let zone = records.fold(Zone::new(), |zone, (index, ip)| {
        zone.host(&format!("n{}.example.com", index / EACH), ip)
    });
    let _dns = zone.host("late.example.com", "192.0.2.10").serve();
    let (first, late) = (TcpServer::on("198.18.0.2", 5000), server(10));
    let fill = format!("dns ask-each {} 192.0.2.53:53 example.com", CAPACITY / EACH);
    let run = scene.expect(&[
        (fill.as_str(), "ok"),
        ("dns reach late.example.com:5000", "unresolved"),
        ("tcp 192.0.2.10:5000", "1"),
        ("dns ask udp 192.0.2.53:53 n0.example.com", "ok"),
        ("tcp 198.18.0.2:5000", "ok"),
    ]);
    assert_eq!([first.connections(), late.connections()], [1, 0]);
    let refused = json!({"kind": "dns", "domain": "late.example.com", "verdict": "denied"});
    assert!(run.events.some(refused)[0]["error"].as_str().unwrap().contains("full"));
    let denials = denials(&run);
    let says_so = |it: &&str| it.contains("late.example.com") && it.contains("full");
    assert!(summaries(&denials).iter().any(says_so), "{denials:?}");
}

#[test]
fn connections_carry_the_name_in_audit_mode_and_with_no_policy() {
    let zone = Zone::new().host("good.example.com", "192.0.2.10");
    let _dns = zone.host("other.example.com", "192.0.2.11").serve();
    let _servers = [10, 11].map(server);
    let audit = "version = 1\nmode = 'audit'\n[egress]\nallow = ['good.example.com:5000']";
    for (scene, verdict) in [(Scene::new().policy(audit), "would_deny"), (Scene::new(), "allowed")]
    {
        let steps = ["good", "other"].map(|it| (format!("dns reach {it}.example.com:5000"), "ok"));
        let run = scene.expect(&steps);
        for (domain, verdict) in [("good.example.com", "allowed"), ("other.example.com", verdict)] {
            run.events.some(json!({"kind": "dns", "domain": domain, "verdict": verdict}));
            run.events.one(
                json!({"kind": "connect", "port": 5000, "domain": domain, "verdict": verdict}),
            );
        }
        let denials = denials(&run);
        assert_eq!(denials.is_empty(), verdict == "allowed", "{denials:?}");
        assert!(summaries(&denials).iter().all(|it| it.contains("not blocked")), "{denials:?}");
    }
}

#[test]
fn the_harness_reaches_its_model_by_name_and_a_tool_with_the_same_program_does_not() {
    let scene = Scene::new()
        .policy("version = 1\n[harness]\negress = ['model.example.com:5000']")
        .option("--tool-log", "log.jsonl");
    let dns = Zone::new().host("model.example.com", "192.0.2.10").serve();
    let model = server(10);
    let actor = scene.actor();
    let ask = |way| format!("dns ask {way} 192.0.2.53:53 model.example.com");
    let (udp, tcp) = (ask("udp"), ask("tcp"));
    // Each `spawn` adds an "ok" of its own after the tool's result.
    scene
        .act(&format!(
            "file create log.jsonl , {udp} , {tcp} , tcp 192.0.2.10:5000 , \
             spawn {actor} {udp} , spawn {actor} {tcp} , spawn {actor} tcp 192.0.2.10:5000 , \
             tcp 192.0.2.10:5000"
        ))
        .stepped("ok ok ok ok nxdomain ok nxdomain ok 1 ok ok");
    assert_eq!(model.connections(), 2);
    assert_eq!(dns.queries().len(), 2);
}

#[test]
fn a_denial_names_the_call_the_program_the_name_and_the_entry_that_would_allow_it() {
    let scene = allowing(&["good.example.com:5000"]).option("--tool-log", "log.jsonl");
    let _dns = Zone::new().host("good.example.com", "192.0.2.10").serve();
    let actor = scene.actor();
    let run = scene.sh(&format!(
        r#"call() {{
             printf '{{"type":"call","id":"%s","time":%s,"tool":"shell","input":{{"command":"%s"}}}}\n' $1 $(date +%s) "$2" >> log.jsonl
             sh -c "$2"
           }}
           call c1 '{actor} dns reach bad.example.com:5000'
           call c2 '{actor} dns reach good.example.com:5001'"#
    ));
    let run = run.stepped("unresolved 1");
    for (id, entry) in [("c1", "bad.example.com"), ("c2", "good.example.com:5001")] {
        let alert = denials(&run).one(json!({"call": {"id": id}, "severity": "warning"}));
        let summary = alert["summary"].as_str().unwrap();
        for part in [id, "actor", "it was blocked", &format!("sandwatch allow {entry}")] {
            assert!(summary.contains(part), "no {part} in: {summary}");
        }
    }
    run.assert_replays();
}

#[test]
fn another_network_namespace_is_policed_and_an_empty_one_gains_no_dns() {
    let scene = allowing(&["*.good.example.com:5000"]).option("--user", "root");
    let dns = Zone::new()
        .host("joined.good.example.com", "192.0.2.10")
        .host("empty.good.example.com", "192.0.2.10")
        .host("bad.example.com", "192.0.2.11")
        .serve();
    let servers = [10, 11].map(server);
    let (joined, empty) = (Network::joined(), Network::empty());
    empty.within(|| net::ip("link set lo up"));
    let actor = scene.actor();
    let run = scene.sh(&format!(
        "nsenter -n{} {actor} dns await 192.0.2.53:53 joined.good.example.com , \
           dns reach joined.good.example.com:5000 , dns ask tcp 192.0.2.53:53 joined.good.example.com , \
           dns ask udp 192.0.2.53:53 bad.example.com , dns ask tcp 192.0.2.53:53 bad.example.com , \
           tcp 192.0.2.11:5000
         nsenter -n{} {actor} dns await 192.0.2.53:53 empty.good.example.com",
        joined.path(),
        empty.path()
    ));
    let run = run.stepped("ok ok ok nxdomain nxdomain 1 servfail");
    assert_eq!(servers.each_ref().map(TcpServer::connections), [1, 0]);
    assert_eq!(dns.names_asked(), ["joined.good.example.com"]);
    run.events.one(json!({"kind": "connect", "port": 5000, "domain": "joined.good.example.com"}));
}

#[test]
fn apts_service_lookup_for_an_allowed_host_is_quiet_on_the_host() {
    let scene = Scene::new().policy("egress.allow = ['mirror.example.com:80']");
    let dns = Zone::new().host("mirror.example.com", "192.0.2.10").serve();
    let fetch = |host: &str| {
        let options = "-o Acquire::Retries=0 -o Acquire::http::Proxy=DIRECT";
        scene.sh(&format!("/usr/lib/apt/apt-helper {options} download-file http://{host}/a a"))
    };

    let run = fetch("mirror.example.com");
    run.events.some(json!({"domain": "_http._tcp.mirror.example.com", "incidental": true}));
    run.events.some(json!({"kind": "connect", "addr": "192.0.2.10", "verdict": "allowed"}));
    run.alerts.above_info().none(json!({"rule": "egress_denied"}));
    assert!(dns.names_asked().iter().all(|name| name == "mirror.example.com"));

    fetch("other.example.com").alerts.latest().above_info().one(json!({"rule": "egress_denied"}));
}
