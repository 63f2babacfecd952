//! The kernel and userspace judge generated policies alike.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use sandwatch_tests::{Records, Scene, TcpServer, UdpServer, json, sandwatch};

use crate::exits;

const SEED: u64 = 1;
const POLICIES: usize = 16;
const HOSTS: [&str; 8] = [
    "192.0.2.1",
    "192.0.2.2",
    "192.0.2.128",
    "::ffff:192.0.2.127",
    "198.51.100.1",
    "2001:db8::1",
    "2001:db8::2",
    "2001:db8:1::1",
];
/// On both sides of a power of two, where a range is split into prefixes.
const PORTS: [u16; 3] = [4095, 4096, 4097];
const LISTS: [&str; 3] = ["egress.allow", "harness.egress", "egress.deny"];

struct Dice(u64);

impl Dice {
    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        all[usize::try_from(self.0 >> 33).unwrap() % all.len()].clone()
    }
}

struct Entry {
    list: &'static str,
    host: IpAddr,
    length: u32,
    ports: RangeInclusive<u16>,
}

/// The first address of the range of this length around `host`.
fn first(host: IpAddr, length: u32) -> IpAddr {
    match host.to_canonical() {
        IpAddr::V4(it) => Ipv4Addr::from(it.to_bits() & !u32::MAX.unbounded_shr(length)).into(),
        IpAddr::V6(it) => Ipv6Addr::from(it.to_bits() & !u128::MAX.unbounded_shr(length)).into(),
    }
}

impl Entry {
    fn any(dice: &mut Dice) -> Self {
        let host = dice.pick(&HOSTS).parse::<IpAddr>().unwrap().to_canonical();
        let lengths =
            if host.is_ipv4() { [0, 5, 24, 25, 31, 32] } else { [0, 47, 48, 126, 127, 128] };
        let mut ends = [0; 2].map(|_| dice.pick(&[1, 4094, 4095, 4096, 4097, 4098, 65535]));
        ends.sort_unstable();
        let ports = dice.pick(&[0..=65535, ends[0]..=ends[1], ends[0]..=ends[1]]);
        Self { list: dice.pick(&LISTS), host, length: dice.pick(&lengths), ports }
    }

    fn covers(&self, peer: SocketAddr) -> bool {
        first(peer.ip(), self.length) == first(self.host, self.length)
            && self.ports.contains(&peer.port())
    }

    fn text(&self) -> String {
        let range = format!("{}/{}", first(self.host, self.length), self.length);
        match (self.ports.start(), self.ports.end()) {
            (0, _) => range,
            (low, high) if self.host.is_ipv4() => format!("{range}:{low}-{high}"),
            (low, high) => format!("[{range}]:{low}-{high}"),
        }
    }
}

fn text(policy: &[Entry]) -> String {
    let line = |list| {
        let entries = policy.iter().filter(|it| it.list == list).map(Entry::text);
        format!("{list} = {:?}\n", entries.collect::<Vec<_>>())
    };
    LISTS.map(line).concat()
}

/// As the manual has it. No log is opened, so the probes have the harness's rights.
fn allows(policy: &[Entry], peer: SocketAddr) -> bool {
    let mut lists = policy.iter().filter(|it| it.covers(peer)).map(|it| it.list).peekable();
    lists.peek().is_some() && lists.all(|list| list != "egress.deny")
}

#[test]
fn the_kernel_a_replay_and_the_manual_agree_on_generated_policies() {
    let dice = &mut Dice(SEED);
    let policies = [(); POLICIES].map(|()| [(); 8].map(|()| Entry::any(dice)));
    let scene = Scene::new().policy("version = 1");
    let ends = HOSTS.iter().flat_map(|host| PORTS.map(|port| (host, port)));
    let servers: Vec<_> =
        ends.map(|(host, port)| (TcpServer::on(host, port), UdpServer::on(host, port))).collect();
    let probes = servers.iter().flat_map(|(tcp, udp)| [("tcp", tcp.addr), ("udp", udp.addr)]);
    let probes: Vec<_> = probes.collect();
    let steps: Vec<_> = probes.iter().map(|(proto, peer)| format!("{proto} {peer}")).collect();
    let rounds = (0..POLICIES).map(|round| format!("await go{round} , {}", steps.join(" , ")));
    let mut run = scene.spawn_actor(&rounds.collect::<Vec<_>>().join(" , "));
    run.wait_for_event(json!({"kind": "exec"}));
    let (file, lines) = (scene.root().join("policy.toml"), probes.len() + 1);
    for (round, policy) in policies.iter().enumerate() {
        run.wait_until("the last round's end", |run| run.stdout().lines().count() == round * lines);
        fs::write(&file, text(policy)).unwrap();
        run.signal(libc::SIGHUP);
        let reloaded = json!({"kind": "policy", "status": "ok"});
        run.wait_until("the reload", |run| run.events().matching(reloaded.clone()).len() > round);
        scene.write(format!("go{round}"), "");
    }
    let run = run.wait().succeeded();

    let results: Vec<_> = run.stdout.lines().collect();
    assert_eq!(results.len(), POLICIES * lines);
    for verdict in ["ok", "1"] {
        assert!(results.iter().filter(|it| **it == verdict).count() > results.len() / 5);
    }
    for (policy, results) in policies.iter().zip(results.chunks(lines)) {
        let text = text(policy);
        fs::write(&file, &text).unwrap();
        let mut replay = scene.command(sandwatch());
        replay.arg("replay").arg(run.folder.join("record")).arg("--policy").arg(&file);
        exits(replay.args(["--events", "again"]), 0);
        let again = Records::read(&scene.work().join("again"));
        for ((proto, peer), result) in probes.iter().zip(&results[1..]) {
            let is_allowed = allows(policy, *peer);
            assert_eq!(*result, if is_allowed { "ok" } else { "1" }, "{proto} {peer}\n{text}");
            let (addr, port) = (peer.ip().to_canonical(), peer.port());
            for event in again.some(json!({"proto": proto, "addr": addr, "port": port})).iter() {
                assert_eq!(event["verdict"] == "allowed", is_allowed, "{event}\n{text}");
            }
        }
    }
}
