//! Containers that share a network, laid out as the kubelet does it.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use sandwatch_tests::{Container, Daemon, Network, Process, TcpServer, assert_has, json};

use crate::{in_pod, scene};

const POD: &str = "kubepods/besteffort/pod0d9a3c52-7a41-4d0e-9a55-1f6f2c0b7e11";
const OTHER_POD: &str = "kubepods/besteffort/pod7be0f1d4-3c28-4b6a-8d17-52a9e4c3f0a6";
const CONFIG: &str = "[[sandboxes]]\ncgroup = '{parent}/kubepods/besteffort/pod*/*'\n\
                      policy = 'policy.toml'\nprobes = ['cat /etc/hosts']";

#[test]
fn a_pod_shares_loopback_and_strangers_in_its_network_do_not() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CONFIG);
    let network = Network::numbered(1);
    let member = |pod: &str| {
        Container::new(&scene, &daemon, &format!("{pod}/{{id}}")).network(&network).hooked()
    };
    let service = network.within(|| TcpServer::on("127.0.0.1", 81));
    let sidecar = member(POD);
    let mut serving = sidecar.act("listen 127.0.0.1:8080 , udp-listen 127.0.0.1:8080 , await go");
    serving.wait_for_lines(2);

    let steps = "tcp 127.0.0.1:8080 , udp 127.0.0.1:8080 , tcp 127.0.0.1:81";
    member(POD).act(steps).stepped("ok ok 1");
    member(OTHER_POD).act("tcp 127.0.0.1:8080 , tcp 127.0.0.1:81").stepped("1 1");
    assert_eq!(service.connections(), 0);
}

#[test]
fn a_sidecar_that_no_selector_matches_is_still_in_reach() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::stopped(&scene, "");
    let name = crate::unique(&daemon, "agent");
    daemon.reconfigure(&format!("[[sandboxes]]\ncontainer = '{name}'\npolicy = 'policy.toml'"));
    daemon.launch();
    let network = Network::numbered(1);
    let [sidecar, agent] = ["sidecar", &name].map(|name| {
        let container = Container::new(&scene, &daemon, &format!("{POD}/{{id}}"));
        in_pod(container, ["default", "job", name]).network(&network).hooked()
    });
    let mut serving = sidecar.act("listen 127.0.0.1:8080 , await go");
    serving.wait_for_lines(1);

    agent.act("tcp 127.0.0.1:8080 , tcp 192.0.2.1:80").stepped("ok 1");
}

#[test]
fn probes_work_and_raise_nothing() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CONFIG);
    let network = Network::numbered(1);
    let container = Container::new(&scene, &daemon, &format!("{POD}/{{id}}")).network(&network);
    let mut serving = container.act("listen 0.0.0.0:8080 , await go");
    serving.wait_for_lines(1);

    let mut probe = TcpStream::connect((Network::address(1), 8080)).unwrap();
    probe.write_all(b"ping").unwrap();
    probe.read_exact(&mut [0; 4]).unwrap();
    container.exec(&["cat", "/etc/hosts"]).succeeded();
    scene.write("go", "");
    serving.stepped("ok ok");

    daemon.wait_for_event(json!({"inbound": true, "port": 8080, "verdict": "allowed"}));
    daemon.wait_for_event(json!({"argv": ["cat", "/etc/hosts"], "origin": "infrastructure"}));
    daemon.wait_for_event(json!({"kind": "exit", "exe": "/bin/actor"}));
    daemon.alerts().above_info().none(json!({}));
}

#[test]
fn an_isolation_covers_the_whole_pod_and_its_new_containers_even_with_the_daemon_down() {
    let scene = scene();
    let [allowed, _] = crate::servers();
    crate::write_policy(&scene, "policy.toml", &[&allowed.addr]);
    let daemon = Daemon::stopped(&scene, "");
    let name = crate::unique(&daemon, "agent");
    daemon.reconfigure(&format!("[[sandboxes]]\ncontainer = '{name}'\npolicy = 'policy.toml'"));
    daemon.launch();
    let network = Network::numbered(1);
    let member = |pod: &str, name: &str| {
        in_pod(Container::new(&scene, &daemon, &format!("{pod}/{{id}}")), ["default", "job", name])
            .network(&network)
    };
    let connect = format!("tcp {}", allowed.addr);
    let (agent, sidecar) = (member(POD, &name).hooked(), member(POD, "sidecar"));
    let mut runs = [
        agent.act(&format!("{connect} , await end")),
        sidecar.act(&format!("{connect} , await isolated , {connect} , await resumed , {connect}")),
    ];
    for run in &mut runs {
        run.wait_for_lines(1);
    }
    let act = |action| assert!(daemon.cli(&["sandbox", action, agent.id()]).status.success());

    act("isolate");
    scene.write("isolated", "");
    runs[1].wait_for_lines(3);
    daemon.stop(libc::SIGKILL);
    member(POD, &name).act(&connect).stepped("1");
    member(OTHER_POD, "sidecar").act(&connect).stepped("ok");
    daemon.launch();
    member(POD, &name).act(&connect).stepped("1");

    act("resume");
    scene.write("resumed", "");
    runs[1].stepped("ok ok 1 ok ok");
    member(POD, &name).hooked().act(&connect).stepped("ok");
}

#[test]
fn only_the_kubelet_gets_past_inbound_and_an_isolation() {
    let scene = scene().policy("version = 1\n[egress]\ninbound = []");
    let daemon = Daemon::stopped(&scene, CONFIG);
    // The same program, as root, once under the kubelet's name. Both connect from the pod's gateway.
    let probes = format!(
        "await listening , tcp {0}:8080 , await isolated , tcp {0}:8080 , await end",
        Network::address(1)
    );
    let network = Network::numbered(1);
    let [mut kubelet, forwarder] = ["kubelet", "forwarder"].map(|name| {
        let program = scene.root().join(name);
        assert!(scene.command("cp").arg(scene.actor()).arg(&program).status().unwrap().success());
        let enter = format!(
            "echo 0 > {}/cgroup.procs; exec {} {probes}",
            daemon.cgroup(name).display(),
            program.display()
        );
        let mut process = Process::start(
            scene.command("sh").args(["-c", &enter]),
            &program.with_extension("log"),
        );
        process.wait_until("it runs", |it| {
            std::fs::read_link(format!("/proc/{}/exe", it.pid())).unwrap() == program
        });
        process
    });
    daemon.launch();
    let container = Container::new(&scene, &daemon, &format!("{POD}/{{id}}")).network(&network);
    let mut serving = container.act("listen 0.0.0.0:8080 , await end");
    serving.wait_for_lines(1);
    scene.write("listening", "");
    kubelet.wait_for_lines(2);
    daemon.wait_for_event(json!({"inbound": true, "verdict": "denied"}));
    assert!(daemon.cli(&["sandbox", "isolate", container.id()]).status.success());
    scene.write("isolated", "");
    kubelet.wait_for_lines(4);
    scene.write("end", "");
    kubelet.stepped("ok ok ok ok ok");
    assert_ne!(forwarder.stdout().lines().nth(1), Some("ok"));
}

#[test]
fn a_meshs_sidecar_is_reported_whether_it_starts_first_or_last() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::stopped(&scene, "");
    let name = crate::unique(&daemon, "agent");
    daemon.reconfigure(&format!("[[sandboxes]]\ncontainer = '{name}'\npolicy = 'policy.toml'"));
    daemon.launch();
    for (pod, job, names) in
        [(POD, "first", ["istio-proxy", &name]), (OTHER_POD, "last", [&name, "istio-proxy"])]
    {
        let containers = names.map(|name| {
            in_pod(
                Container::new(&scene, &daemon, &format!("{pod}/{{id}}")),
                ["default", job, name],
            )
            .hooked()
        });
        let _running = containers.each_ref().map(|it| {
            let mut running = it.sh("echo; sleep 100");
            running.wait_for_lines(1);
            running
        });
        let alert = daemon
            .wait_for_alert(json!({"rule": "unprotected_sandbox", "pod": job, "container": name}));
        assert_has(alert["summary"].as_str().unwrap(), "keep the pod out of the mesh");
    }
}
