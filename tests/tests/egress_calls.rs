//! Egress for one call, with the actor as a harness that posts its calls. In its results, 1 is EPERM.
#![cfg(test)]

use sandwatch_tests::{Running, Scene, TcpServer, UdpServer, Zone, json};

const GIT: &str = "git.example.com:5000";

/// `./push` and `./other` run the actor's steps, and add their results to a file of the same name with `.out`.
fn scene(mode: &str) -> Scene {
    let scene = Scene::new();
    let actor = scene.actor();
    for name in ["push", "other"] {
        scene.write(name, format!("#!/bin/sh\nexec {actor} \"$@\" >> {name}.out\n"));
    }
    scene.flag("--announces-calls").policy(&format!(
        "mode = '{mode}'\n[egress]\ndeny = ['192.0.2.3']\n\
         [[tools]]\nname = 'shell'\ncommand = './push *'\negress = ['{GIT}', '192.0.2.2/31']\n\
         [[tools]]\nname = 'shell'\ncommand = 'touch forbidden'\naction = 'deny'\n\
         [[tools]]\nname = 'fetch'\negress = ['192.0.2.2:5000']\n"
    ))
}

/// The harness's steps, where a command stands in double quotes.
fn harness(scene: &Scene, steps: &[String]) -> Running {
    let mut argv = vec![scene.actor()];
    for (index, part) in steps.join(" , ").split('"').enumerate() {
        let words = if index % 2 == 0 { part.split_whitespace().collect() } else { vec![part] };
        argv.extend(words.into_iter().map(str::to_owned));
    }
    scene.spawn(&argv)
}

fn start(id: &str, command: &str) -> String {
    format!(r#"call announce {id} "{command}" , call start {id} "{command}""#)
}

fn finish(id: &str) -> String {
    format!("call wait {id} , call end {id}")
}

fn results(scene: &Scene, name: &str) -> String {
    scene.read(format!("{name}.out")).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_grant_is_for_one_open_call_and_ends_with_its_flows() {
    let scene = scene("enforce");
    let _dns = Zone::new().host("git.example.com", "192.0.2.1").serve();
    let [git, plain, denied] = [1, 2, 3].map(|it| TcpServer::on(&format!("192.0.2.{it}"), 5000));
    let datagrams = UdpServer::on("192.0.2.2", 5000);
    let actor = scene.actor();
    scene.write(
        "leave",
        format!(
            "#!/bin/sh\n{actor} flow tcp f {GIT} , flow udp u 192.0.2.2:5000 , spawn touch flowing , await ended , \
             tcp 192.0.2.1:5000 , flow read f , flow use u , spawn touch over > left.out &\n"
        ),
    );
    let push = format!("./push tcp {GIT} , tcp 192.0.2.3:5000 , spawn ./leave , await tried");
    let other =
        format!("./other await flowing , tcp 192.0.2.1:5000 , tcp {GIT} , spawn touch tried");
    let twin = "./push tcp 192.0.2.2:5000";
    let steps = [
        start("other", &other),
        start("push", &push),
        "await flowing , tcp 192.0.2.1:5000".into(),
        finish("other"),
        // Its command has exited, and no result has told of that.
        "call wait push , file create ended , await over , call end push".into(),
        format!(
            r#"call announce a "{twin}" , {} , {} , call end a"#,
            start("b", twin),
            finish("b")
        ),
        "call open fetch fetch , tcp 192.0.2.2:5000 , call end fetch , tcp 192.0.2.2:5000".into(),
        // The second call of an id gets the grant, and the first does not.
        format!(
            r#"{} , call announce same "{twin}" , file create asked , {}"#,
            start("same", "./other await asked , tcp 192.0.2.2:5000"),
            finish("same")
        ),
        start("ignored", "touch forbidden"),
        "call wait ignored".into(),
    ];
    let run = harness(&scene, &steps).wait().succeeded();

    let failures: Vec<_> = run.stdout.lines().filter(|line| *line != "ok").collect();
    assert_eq!(failures, ["1", "1", "signal: 9 (SIGKILL)"], "{}", run.stdout);
    assert_eq!(results(&scene, "push"), "ok 1 ok ok 1");
    let other = results(&scene, "other");
    assert!(other.starts_with("ok 1 failed to lookup") && other.ends_with("ok ok 1"), "{other}");
    // ECONNABORTED. The datagram's socket gives EPERM until it is destroyed, and then that or EDESTADDRREQ.
    let left = results(&scene, "left");
    assert!([1, 103, 89].iter().any(|it| left == format!("ok ok ok ok 1 103 {it} ok")), "{left}");
    let reached =
        [git.connections(), plain.connections(), denied.connections(), datagrams.datagrams()];
    assert_eq!(reached, [2, 1, 0, 1]);
    assert!(!scene.work().join("forbidden").exists());
    run.events
        .some(json!({"domain": "git.example.com", "verdict": "allowed", "kind": "connect"}))
        .all(json!({"call": {"id": "push"}}));
    run.assert_replays();
}

#[test]
fn a_grant_lapses_without_its_monitor_on_the_host() {
    let scene = scene("enforce");
    let _server = TcpServer::on("192.0.2.2", 5000);
    let push = "./push tcp 192.0.2.2:5000 , flow await-denial 192.0.2.2:5000 , spawn touch lapsed";
    let mut running = harness(&scene, &[start("push", push), finish("push")]);
    running.wait_for_event(json!({"kind": "call"}));
    running.wait_until("it connects", |_| scene.work().join("push.out").exists());
    running.signal_monitor(libc::SIGSTOP);
    sandwatch_tests::wait_until("the lease lapses", || scene.work().join("lapsed").exists());
    running.signal_monitor(libc::SIGCONT);
    running.wait().succeeded();
    assert_eq!(results(&scene, "push"), "ok ok ok");
}

#[test]
fn an_audit_credits_a_call_with_its_grant_on_the_host() {
    let scene = scene("audit");
    let _dns = Zone::new().host("git.example.com", "192.0.2.1").serve();
    let _server = TcpServer::on("192.0.2.1", 5000);
    let steps = ["push", "other"]
        .map(|id| format!("{} , {}", start(id, &format!("./{id} tcp {GIT}")), finish(id)));
    let run = harness(&scene, &steps).wait().succeeded();
    let of = |id| run.events.some(json!({"domain": "git.example.com", "call": {"id": id}}));
    of("push").all(json!({"verdict": "allowed"}));
    of("other").all(json!({"verdict": "would_deny"}));
    run.alerts.above_info().all(json!({"rule": "egress_denied", "call": {"id": "other"}}));
    run.assert_replays();
}
