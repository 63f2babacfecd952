//! A denied name that shares its address with an allowed one.

use sandwatch_tests::{
    Dnsmasq, Scene, TcpServer, UdpServer, Zone, json,
    tls::{hello, odd_hello},
};

use crate::{GOOD, OTHER, assert_alert_ends, assert_received, converse, is_cut, passes, request};

const SHARED: &str = "192.0.2.10";
const HTTPS: &str = "good.example.com:443";
const HTTP: &str = "good.example.com:80";
const WHOLE: usize = 1 << 14;

fn scene(port: u16, more: &str) -> (Scene, TcpServer, Dnsmasq) {
    let scene = Scene::new().policy(&format!("egress.allow = ['{GOOD}']\n{more}"));
    let dns = Zone::new().host(GOOD, SHARED).host(OTHER, SHARED).serve();
    (scene, TcpServer::on(SHARED, port), dns)
}

#[test]
fn a_tls_server_name_must_be_allowed_however_the_hello_is_cut() {
    let (scene, server, _dns) = scene(443, "");
    let run = converse(
        &scene,
        HTTPS,
        &server,
        &[
            vec![passes(hello(GOOD)), passes(*b"\x17\x03\x03\0\x05hello")],
            vec![passes(hello("GOOD.example.com."))],
            vec![passes(hello(GOOD)).split_at(&[1, 5, 70])],
            vec![passes(odd_hello(Some(GOOD), 3000, 100))],
            vec![is_cut(hello(OTHER))],
            vec![is_cut(hello(OTHER)).split_at(&[1, 5, 70])],
            vec![is_cut(odd_hello(Some(OTHER), 0, 1))],
            vec![is_cut(odd_hello(Some(OTHER), 9000, WHOLE)).split_at(&[4000])],
            vec![is_cut(hello("good.example.com.example.net"))],
            vec![is_cut(hello("good.example.com\0.example.net"))],
            // A server may ask for a second hello, and go by that one's name.
            vec![passes(hello(GOOD)), is_cut(hello(OTHER))],
            vec![is_cut(odd_hello(None, 0, WHOLE))],
            vec![is_cut(*b"\0\0neither TLS nor HTTP\n")],
            vec![is_cut(*b"unfinished")],
        ],
    );
    let denied = run.events.some(json!({"domain": OTHER}));
    denied.all(json!({"kind": "connect", "named_in": "tls", "addr": SHARED, "port": 443, "verdict": "denied"}));
    run.events.some(json!({"unreadable": "no_name", "verdict": "denied"}));
    assert_alert_ends(&run, "To allow it: sandwatch allow other.example.com:443");
    run.assert_replays();
}

#[test]
fn the_host_of_each_http_request_must_be_allowed() {
    let (scene, server, _dns) = scene(80, "");
    let (good, other) = (request("GET /", GOOD), request("GET /", OTHER));
    let post = |headers: &str, body: &[u8]| {
        [format!("POST / HTTP/1.1\r\nHost: {GOOD}:80\r\n{headers}\r\n\r\n").as_bytes(), body]
            .concat()
    };
    let sized = post(&format!("Content-Length: {}", other.len()), &other);
    let chunks = [format!("{:x}\r\n", other.len()).as_bytes(), &other, b"\r\n0\r\n\r\n"].concat();
    let run = converse(
        &scene,
        HTTP,
        &server,
        &[
            vec![
                passes(good.clone()),
                passes(good.clone()).split_at(&[2, 25]),
                is_cut(other.clone()),
            ],
            // A body names no host, and what follows it does.
            vec![
                passes(sized),
                passes(post("Transfer-Encoding: chunked", &chunks)),
                is_cut(other.clone()),
            ],
            vec![is_cut(other.clone()).split_at(&[2, 25])],
            vec![is_cut([good.clone(), other.clone()].concat())],
            vec![is_cut(request(&format!("GET http://{OTHER}/"), GOOD))],
            vec![is_cut(request("GET /", &format!("{GOOD}\r\nHost: {OTHER}")))],
            vec![is_cut(post("Content-Length: 99\r\nTransfer-Encoding: chunked", b"0\r\n\r\n"))],
            vec![is_cut(*b"GET / HTTP/1.0\r\n\r\n")],
            vec![is_cut(*b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")],
        ],
    );
    run.events.some(json!({"domain": OTHER})).all(json!({"named_in": "http", "verdict": "denied"}));
    assert_alert_ends(&run, "To allow it: sandwatch allow other.example.com:80");
    run.assert_replays();
}

#[test]
fn ssh_and_postgresql_work_on_an_address_that_a_name_opened() {
    let (scene, server, _dns) = scene(5432, "");
    let ssh = || vec![passes(*b"SSH-2.0-OpenSSH_9.2\r\n"), passes(*b"\0\0\x05\xdc\x04\x14kex")];
    let run = converse(
        &scene,
        "good.example.com:5432",
        &server,
        &[
            ssh(),
            vec![passes(*b"\0\0\0\x08\x04\xd2\x16\x2f"), passes(odd_hello(None, 0, WHOLE))],
            vec![passes(*b"*1\r\n$4\r\nPING\r\n")],
            vec![passes(*b"EHLO me\r\n"), passes(*b"QUIT\r\n")],
        ],
    );
    run.events.none(json!({"verdict": "denied"}));
    converse(&scene, HTTPS, &TcpServer::on(SHARED, 443), &[ssh()]);
}

#[test]
fn quic_and_a_hello_in_a_files_pages_are_refused_where_only_a_name_has_opened() {
    let (scene, server, _dns) = scene(443, "");
    let [usual, unusual] = [443, 8443].map(|port| UdpServer::on(SHARED, port));
    scene.write("initial", [&b"\xc0\0\0\0\x01"[..], &[0; 1200]].concat());
    scene.write("hello", hello(GOOD));
    let run = scene.expect(&[
        ("flow send-to good.example.com:443 initial", "1"),
        ("flow send-to good.example.com:8443 initial", "1"),
        ("udp good.example.com:8443", "ok"),
        ("flow open f good.example.com:443", "ok"),
        ("flow splice f hello", "cut"),
    ]);
    assert_eq!((usual.datagrams(), unusual.received()), (0, b"hello".into()));
    assert_received(&server, b"");
    run.events.some(json!({"unreadable": "quic", "verdict": "denied"}));
    run.events.some(json!({"unreadable": "zero_copy", "verdict": "denied"}));
}

#[test]
fn an_address_entry_takes_any_name_but_a_denied_one_and_unchecked_takes_anything() {
    let (scene, server, _dns) = scene(443, "");
    let scene =
        scene.policy(&format!("egress.allow = ['{SHARED}']\negress.deny = ['bad.example.com']"));
    let run = converse(
        &scene,
        "192.0.2.10:443",
        &server,
        &[
            vec![passes(hello(OTHER))],
            vec![passes(odd_hello(None, 0, WHOLE))],
            vec![is_cut(hello("bad.example.com"))],
        ],
    );
    run.events.some(json!({"domain": OTHER, "named_in": "tls", "verdict": "allowed"}));
    let scene = scene.policy(&format!("egress.allow = ['{GOOD}']\negress.unchecked = ['{HTTPS}']"));
    converse(&scene, HTTPS, &server, &[vec![passes(hello(OTHER))], vec![passes(*b"\0anything")]]);
}

#[test]
fn an_audit_reports_the_true_name_and_lets_it_pass() {
    let (scene, server, _dns) = scene(443, "mode = 'audit'");
    let run = converse(&scene, HTTPS, &server, &[vec![passes(hello(OTHER)).split_at(&[20])]]);
    run.events.one(json!({"domain": OTHER, "named_in": "tls", "verdict": "would_deny"}));
}

#[test]
fn with_the_monitor_stopped_a_tls_flow_goes_on_and_another_name_still_gets_nothing() {
    let (scene, server, _dns) = scene(443, "");
    let record = b"\x17\x03\x03\0\x02hi";
    for (name, bytes) in [("good", hello(GOOD)), ("other", hello(OTHER)), ("record", record.into())]
    {
        scene.write(name, bytes);
    }
    let mut running = scene.spawn_actor(&format!(
        "flow open a {HTTPS} , flow say a good , file create begun , await stopped , flow say a record , \
         flow open b {SHARED}:443 , file create opened , flow say b other"
    ));
    running.wait_until("the flow is open", |_| scene.work().join("begun").exists());
    running.signal_monitor(libc::SIGSTOP);
    scene.write("stopped", "");
    running.wait_until("the second flow is open", |_| scene.work().join("opened").exists());
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_received(&server, &[&hello(GOOD)[..], record].concat());
    running.signal_monitor(libc::SIGCONT);
    running.wait().stepped("ok ok ok ok ok ok ok cut");
}

#[test]
fn a_name_that_a_search_domain_completes_counts_on_its_own_address_alone() {
    let (scene, shared, dns) = scene(80, "");
    drop(dns);
    let scene = scene.policy(&format!("egress.allow = ['{GOOD}', '*.svc.cluster.local']"));
    let zone = Zone::new().host(GOOD, SHARED).host("api.shop.svc.cluster.local", "10.96.0.7");
    let _dns = zone.host("other.example.com.svc.cluster.local", "10.96.0.7").serve();
    sandwatch_tests::resolv_conf(
        "nameserver 192.0.2.53\nsearch shop.svc.cluster.local svc.cluster.local\noptions ndots:5",
    );
    sandwatch_tests::net::ip("addr add 10.96.0.7/24 dev lo");
    let asking = |host| request("GET /", host);
    let messages =
        vec![passes(asking("api")), passes(asking("api.shop:80")), is_cut(asking("admin"))];
    converse(&scene, "api:80", &TcpServer::on("10.96.0.7", 80), &[messages]);

    scene.write("other", asking(OTHER));
    scene
        .act(&format!("route-query {OTHER}:80 , flow open f {HTTP} , flow say f other"))
        .stepped("ok ok cut");
    assert_received(&shared, b"");
}
