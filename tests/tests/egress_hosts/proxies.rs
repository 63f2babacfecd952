//! Targets behind an allowed proxy. The proxy is an echo server, so it agrees to everything.

use sandwatch_tests::{Scene, TcpServer, json, tls::hello};

use crate::{GOOD, OTHER, assert_alert_ends, assert_received, converse, is_cut, passes, request};

const PROXY: &str = "192.0.2.31:3128";

fn scene(more: &str) -> (Scene, TcpServer) {
    let policy =
        format!("egress.allow = ['{PROXY}', '{GOOD}:443', '{GOOD}:80', '198.51.100.7:22']\n{more}");
    (Scene::new().policy(&policy), TcpServer::on("192.0.2.31", 3128))
}

fn tunnel(to: &str) -> Vec<u8> {
    request(&format!("CONNECT {to}"), &format!("{to}\r\nProxy-Authorization: Basic bWU6ZHVtbXk="))
}

fn fetch(host: &str) -> Vec<u8> {
    request(&format!("GET http://{host}/"), host)
}

fn socks(name: &str, port: u16) -> Vec<u8> {
    [&[5, 1, 0, 3, name.len().try_into().unwrap()], name.as_bytes(), &port.to_be_bytes()].concat()
}

/// No variable names the proxy here, as when a tool sets it by itself.
#[test]
fn each_target_of_an_http_proxy_is_judged_and_recorded_by_name() {
    let (scene, proxy) = scene("");
    let good = || passes(tunnel("good.example.com:443"));
    let run = converse(
        &scene,
        PROXY,
        &proxy,
        &[
            vec![good(), passes(hello(GOOD))],
            vec![good(), is_cut(hello(OTHER))],
            // A proxy that has asked for a password takes another request.
            vec![good(), good(), is_cut(tunnel("other.example.com:443"))],
            vec![is_cut(tunnel("other.example.com:443")).split_at(&[3, 12])],
            vec![is_cut(tunnel("good.example.com:22"))],
            vec![passes(tunnel("198.51.100.7:22")), passes(*b"SSH-2.0-me\r\n")],
            vec![is_cut(tunnel("198.51.100.8:22"))],
            vec![is_cut(tunnel("[::ffff:c633:6408]:22"))],
            vec![passes(fetch(GOOD)), is_cut(fetch(OTHER))],
            vec![is_cut(request(&format!("GET http://{GOOD}@{OTHER}/"), GOOD))],
        ],
    );
    run.events.some(json!({"domain": GOOD, "port": 443, "proxy": PROXY, "verdict": "allowed"}));
    run.events.some(json!({"domain": OTHER})).all(json!({"proxy": PROXY, "verdict": "denied"}));
    run.events
        .some(json!({"addr": "198.51.100.8", "port": 22, "proxy": PROXY, "verdict": "denied"}));
    assert_alert_ends(&run, "To allow it: sandwatch allow other.example.com:443");
    run.assert_replays();
}

#[test]
fn each_target_of_a_socks_proxy_is_judged_with_or_without_a_password() {
    let (scene, proxy) = scene("");
    let (greeting, password) = (|| passes([5, 2, 0, 2]), || passes(*b"\x01\x02me\x05dummy"));
    let run = converse(
        &scene,
        PROXY,
        &proxy,
        &[
            vec![greeting(), passes(socks(GOOD, 443)), passes(hello(GOOD))],
            vec![greeting(), password(), passes(socks(GOOD, 443)), is_cut(hello(OTHER))],
            vec![greeting(), password(), is_cut(socks(OTHER, 443))],
            vec![greeting(), is_cut(socks(OTHER, 443)).split_at(&[4, 9])],
            vec![greeting(), passes([5, 1, 0, 1, 198, 51, 100, 7, 0, 22])],
            vec![greeting(), is_cut([5, 1, 0, 1, 198, 51, 100, 8, 0, 22])],
            // UDP ASSOCIATE, and then SOCKS 4a.
            vec![greeting(), is_cut([5, 3, 0, 1, 0, 0, 0, 0, 0, 0])],
            vec![is_cut([b"\x04\x01\x01\xbb\0\0\0\x01me\0", OTHER.as_bytes(), b"\0"].concat())],
        ],
    );
    run.events
        .some(json!({"domain": OTHER, "named_in": "socks", "proxy": PROXY, "verdict": "denied"}));
    assert!(!run.all_output().contains("dummy"));
}

#[test]
fn a_known_proxy_takes_only_requests_with_a_target_unless_it_is_to_decide_alone() {
    let (scene, proxy) = scene("");
    let scene = scene.env("https_proxy", format!("http://me:dummy@{PROXY}"));
    let run = converse(
        &scene,
        PROXY,
        &proxy,
        &[
            vec![passes(request("GET /", GOOD)), is_cut(request("GET /", OTHER))],
            vec![is_cut(hello(GOOD))],
            vec![is_cut(*b"\0anything")],
        ],
    );
    assert!(!run.all_output().contains("dummy"));
    let scene =
        scene.policy(&format!("egress.allow = ['{PROXY}']\negress.unchecked = ['{PROXY}']"));
    converse(&scene, PROXY, &proxy, &[vec![passes(tunnel("other.example.com:443"))]]);
}

#[test]
fn a_calls_grant_holds_through_a_proxy_for_that_call_and_no_longer() {
    let (scene, proxy) =
        scene("[[tools]]\nname = 'shell'\ncommand = './push *'\negress = ['git.example.com:443']");
    let (scene, asking) = (scene.flag("--announces-calls"), tunnel("git.example.com:443"));
    let actor = scene.actor();
    scene.write("tunnel", &asking);
    let open = format!("{actor} flow open f {PROXY} , flow say f tunnel");
    scene.write("other", format!("#!/bin/sh\n{open} > other.out\n"));
    let stay = "file create open , await ended , flow say f tunnel , file create over";
    scene.write(
        "push",
        format!(
            "#!/bin/sh\n{open} , {stay} > push.out &\nuntil [ -e open ]; do sleep 0.05; done\n"
        ),
    );
    let mut argv = vec![actor.as_str()];
    for (id, command) in [("a", "./other now"), ("b", "./push now")] {
        argv.extend(["call", "announce", id, command, ",", "call", "start", id, command, ","]);
        argv.extend(["call", "wait", id, ",", "call", "end", id, ","]);
    }
    argv.extend(["spawn", "sleep", "0.3", ",", "file", "create", "ended", ",", "await", "over"]);
    let run = scene.run(&argv).succeeded();
    assert_eq!(scene.read("other.out"), "ok\ncut\n");
    assert!(scene.read("push.out").starts_with("ok\nok\nok\nok\ncut\n"));
    assert_received(&proxy, &asking);
    run.events
        .some(json!({"domain": "git.example.com", "verdict": "allowed"}))
        .all(json!({"call": {"id": "b"}}));
}
