//! Real containers are watched and policed, each as itself, from the first instruction.

use sandwatch_tests::{Container, Daemon, Network, TcpServer, Zone, json};

use crate::{
    CHILDREN,
    agent::{Agent, LOGS},
    in_pod, scene, servers, unique, write_policy,
};

const TWO_POLICIES: &str = "[[sandboxes]]\ncgroup = '{parent}/red*'\npolicy = 'red.toml'\n\
                            [[sandboxes]]\ncgroup = '{parent}/blue*'\npolicy = 'blue.toml'\n";

#[test]
fn two_containers_are_under_their_own_addresses_at_once() {
    let scene = scene();
    let [red, blue] = servers();
    write_policy(&scene, "red.toml", &[&red.addr]);
    write_policy(&scene, "blue.toml", &[&blue.addr]);
    let daemon = Daemon::start(&scene, TWO_POLICIES);
    let networks = [1, 2].map(Network::numbered);
    let containers = [("red", &networks[0]), ("blue", &networks[1])]
        .map(|(name, network)| Container::new(&scene, &daemon, name).network(network));

    let tries = format!("tcp {} , tcp {}", red.addr, blue.addr);
    let mut runs = containers.each_ref().map(|it| it.act(&format!("{tries} , await go , {tries}")));
    for run in &mut runs {
        run.wait_for_lines(2);
    }
    scene.write("go", "");
    runs[0].stepped("ok 1 ok ok 1");
    runs[1].stepped("1 ok ok 1 ok");

    assert_eq!([red.connections(), blue.connections()], [2, 2]);
    for (name, allowed, denied) in [("red", &red, &blue), ("blue", &blue, &red)] {
        daemon.wait_for_event(json!({"sandbox": name, "kind": "exit", "exe": "/bin/actor"}));
        let connects = daemon.events().matching(json!({"sandbox": name, "kind": "connect"}));
        connects.matching(json!({"addr": allowed.addr.ip()})).all(json!({"verdict": "allowed"}));
        connects.matching(json!({"addr": denied.addr.ip()})).all(json!({"verdict": "denied"}));
        daemon.wait_for_alert(json!({"sandbox": name, "rule": "egress_denied"}));
    }
    daemon.alerts().above_info().all(json!({"rule": "egress_denied"}));
}

#[test]
fn each_container_resolves_its_own_names_at_its_own_resolver() {
    let scene = scene();
    let servers = ["192.0.2.1", "192.0.2.2"].map(|ip| TcpServer::on(ip, 5000));
    let resolvers = ["192.0.2.53", "192.0.2.54"].map(|ip| {
        let zone = Zone::new().host("red.example.com", "192.0.2.1");
        zone.host("blue.example.com", "192.0.2.2").serve_on(ip)
    });
    write_policy(&scene, "red.toml", &[&"red.example.com:5000"]);
    write_policy(&scene, "blue.toml", &[&"blue.example.com:5000"]);
    let daemon = Daemon::start(&scene, TWO_POLICIES);
    let networks = [1, 2].map(Network::numbered);
    let containers = [
        Container::new(&scene, &daemon, "red").network(&networks[0]).resolver("192.0.2.53"),
        Container::new(&scene, &daemon, "blue").network(&networks[1]).resolver("192.0.2.54"),
    ];

    // By `go`, each address is granted to one of the two.
    let steps = "dns reach red.example.com:5000 , dns reach blue.example.com:5000 , await go , \
                 tcp 192.0.2.1:5000 , tcp 192.0.2.2:5000";
    let containers = containers.map(Container::hooked);
    let mut runs = containers.each_ref().map(|it| it.act(steps));
    for run in &mut runs {
        run.wait_for_lines(2);
    }
    scene.write("go", "");
    runs[0].stepped("ok unresolved ok ok 1");
    runs[1].stepped("unresolved ok ok 1 ok");

    assert_eq!(servers.each_ref().map(TcpServer::connections), [2, 2]);
    assert_eq!(resolvers[0].names_asked(), ["red.example.com"]);
    assert_eq!(resolvers[1].names_asked(), ["blue.example.com"]);
    for (name, other) in [("red", "blue"), ("blue", "red")] {
        let [own, other] = [name, other].map(|it| format!("{it}.example.com"));
        daemon.wait_for_event(json!({"sandbox": name, "kind": "connect", "domain": own}));
        daemon.wait_for_event(json!({"sandbox": name, "domain": other, "verdict": "denied"}));
    }
}

/// Each container lives for about 10 ms, and is gone when the next starts.
fn brief_containers_are_whole_and_policed(by_hook: bool) {
    let scene = scene();
    let [allowed, denied] = ["192.0.2.1", "192.0.2.2"].map(|ip| TcpServer::on(ip, 5000));
    let zone = Zone::new().host("yes.example.com", "192.0.2.1");
    let dns = zone.host("no.example.com", "192.0.2.2").serve_on("192.0.2.53");
    write_policy(&scene, "policy.toml", &[&"yes.example.com:5000"]);
    let daemon = Daemon::stopped(&scene, CHILDREN);
    let namespace = unique(&daemon, "agents");
    if by_hook {
        daemon.reconfigure(&format!(
            "[[sandboxes]]\nnamespace = '{namespace}'\npolicy = 'policy.toml'"
        ));
    }
    daemon.launch();

    // Only the hook holds a container until its network has a proxy. Before that a query is
    // refused, and `await` asks again; had one got past the policy, the resolver would know.
    let lookups = if by_hook {
        [("dns reach no.example.com:5000", "unresolved"), ("dns reach yes.example.com:5000", "ok")]
    } else {
        [
            ("dns await 192.0.2.53:53 no.example.com", "nxdomain"),
            ("dns await 192.0.2.53:53 yes.example.com , tcp 192.0.2.1:5000", "ok ok"),
        ]
    };
    let firsts = [("tcp 192.0.2.2:5000", "1"), lookups[0], lookups[1]];
    let mut ids = Vec::new();
    for (number, (step, result)) in (1..=9).zip(firsts.iter().cycle()) {
        let network = Network::numbered(number);
        let container = Container::new(&scene, &daemon, "{id}");
        let container = in_pod(container, [&namespace, "job", &format!("c{number}")]);
        let container = container.network(&network).resolver("192.0.2.53");
        let container = if by_hook { container.hooked() } else { container };
        container.act(step).stepped(result);
        ids.push(container.id().to_owned());
    }

    assert_eq!([allowed.connections(), denied.connections()], [3, 0]);
    assert_eq!(dns.names_asked(), ["yes.example.com"]);
    let effects = [
        json!({"kind": "connect", "addr": "192.0.2.2", "verdict": "denied"}),
        json!({"kind": "dns", "domain": "no.example.com", "verdict": "denied"}),
        json!({"kind": "connect", "domain": "yes.example.com", "verdict": "allowed"}),
    ];
    for ((number, id), effect) in (1..).zip(&ids).zip(effects.iter().cycle()) {
        // Bare runc says what a container is only just before it starts.
        let names = [id.clone(), format!("{namespace}/job/c{number}")];
        let own = || daemon.events().filter(|it| names.iter().any(|name| it["sandbox"] == **name));
        let exit = json!({"kind": "exit", "exe": "/bin/actor", "code": 0});
        daemon.wait_until("the exit", || own().has(exit.clone()));
        let events = own();
        events.one(json!({"kind": "exec", "exe": "/bin/actor", "cwd": "/work"}));
        events.some(json!({"kind": "file", "op": "read"}));
        events.some(effect.clone());
        if by_hook {
            events.all(json!({"container_id": id}));
            let name = format!("c{number}");
            events.all(json!({"namespace": namespace, "pod": "job", "container": name}));
        }
    }
    daemon.alerts().above_info().all(json!({"rule": "egress_denied"}));
}

#[test]
fn a_brief_container_has_no_gap_under_a_parent_cgroup() {
    brief_containers_are_whole_and_policed(false);
}

#[test]
fn a_brief_container_has_no_gap_with_the_hook() {
    brief_containers_are_whole_and_policed(true);
}

#[test]
fn calls_are_read_from_a_log_inside_the_container() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, &format!("{CHILDREN}tool_logs = ['{LOGS}']"));
    let container = Container::new(&scene, &daemon, "agent");
    let mut agent = Agent::start(&scene, &container);
    agent.call("c1", "touch /tmp/made");

    let made = daemon.wait_for_event(json!({"op": "write", "path": "/tmp/made"}));
    assert_eq!([&made["sandbox"], &made["session"], &made["call"]["id"]], ["agent", "s1", "c1"]);
    daemon.wait_for_event(json!({"kind": "result"}));
    daemon.alerts().above_info().none(json!({}));
}
