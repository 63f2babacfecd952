//! Reloading the policy, and what holds when sandwatch is killed.
//!
//! In the actor's results, 1 is EPERM, 32 EPIPE, 89 EDESTADDRREQ, 103 ECONNABORTED and 111
//! ECONNREFUSED.
#![cfg(test)]

use std::{
    fs,
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use sandwatch_tests::{
    Running, Scene, TcpServer, UdpServer, Value, Zone, fewer_in_a_guest, more_in_a_soak, wait_for,
    wait_until,
};
use socket2::{Domain, Socket, Type};

const HELLO: &str = "hello";

fn egress(settings: &str) -> String {
    format!("version = 1\n[egress]\n{settings}")
}

/// Replaces the policy's file and sends SIGHUP.
fn ask_for_reload(scene: &Scene, run: &Running, policy: &str) {
    fs::write(scene.root().join("policy.toml"), policy).unwrap();
    run.signal(libc::SIGHUP);
}

/// Gives the `policy` event that answers.
#[track_caller]
fn try_reload(scene: &Scene, run: &mut Running, policy: &str) -> Value {
    let mut events = run.follow_events();
    ask_for_reload(scene, run, policy);
    let mut answer = None;
    run.wait_until("a policy event", |_| {
        answer = events.next_with(r#""kind":"policy""#);
        answer.is_some()
    });
    answer.unwrap()
}

#[track_caller]
fn reload(scene: &Scene, run: &mut Running, policy: &str) {
    let event = try_reload(scene, run, policy);
    assert!(event["status"] == "ok" && event["error"].is_null(), "{event}");
}

/// Waits for as many results as `expected` has, after `skipped` earlier ones, and compares them.
#[track_caller]
fn expect_results(run: &Running, skipped: usize, expected: &str) -> usize {
    let total = skipped + expected.split(' ').count();
    wait_until(expected, || run.stdout().matches('\n').count() >= total);
    let stdout = run.stdout();
    let results: Vec<_> = stdout.lines().take(total).skip(skipped).collect();
    assert_eq!(results.join(" "), expected, "{}", run.stderr());
    total
}

fn oks(count: usize) -> String {
    vec!["ok"; count].join(" ")
}

fn hellos(received: Vec<u8>) -> usize {
    let text = String::from_utf8(received).unwrap();
    assert_eq!(text.replace(HELLO, ""), "");
    text.len() / HELLO.len()
}

/// Connects in from the address `from`, and answers the actor's greeting.
fn connect_in(from: &str, to: &str) -> TcpStream {
    let to: SocketAddr = to.parse().unwrap();
    let from = SocketAddr::new(from.parse::<IpAddr>().unwrap(), 0);
    let stream = wait_for("the listener", || {
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None).unwrap();
        socket.bind(&from.into()).unwrap();
        socket.connect(&to.into()).ok().map(|()| TcpStream::from(socket))
    });
    stream.set_read_timeout(Some(Duration::from_mins(2))).unwrap();
    answer(&stream);
    stream
}

fn answer(mut stream: &TcpStream) {
    let mut greeting = [0; HELLO.len()];
    stream.read_exact(&mut greeting).unwrap();
    stream.write_all(&greeting).unwrap();
}

#[test]
fn a_reload_ends_the_flows_that_it_no_longer_allows_and_keeps_the_others() {
    let scene = Scene::new().policy(&egress("allow = ['192.0.2.0/24', '2001:db8::/64']"));
    // Kept; denied; mapped and denied; no longer listed.
    let hosts = ["192.0.2.1", "192.0.2.2", "::ffff:192.0.2.3", "2001:db8::2"];
    let tcp = hosts.map(|host| TcpServer::on(host, 5000));
    let udp = hosts.map(|host| UdpServer::on(host, 5000));
    let bystander = TcpStream::connect("[2001:db8::2]:5000").unwrap();
    let open = [0, 1, 2, 3].map(|n| format!("flow tcp t{n} {0} , flow udp u{n} {0}", tcp[n].addr));
    let ended = [1, 2, 3]
        .map(|n| format!("flow read t{n} , flow use t{n} , flow read u{n} , flow use u{n}"));
    let mut run = scene.spawn_actor(&format!(
        "{} , listen 127.0.0.1:8001 , flow tcp own 127.0.0.1:8001 , await go , {} , \
         flow use t0 , flow use u0 , flow use own , tcp 192.0.2.2:5000 , tcp 198.51.100.1:5000",
        open.join(" , "),
        ended.join(" , "),
    ));
    let _newly_allowed = TcpServer::on("198.51.100.1", 5000);
    let seen = expect_results(&run, 0, &oks(10));

    let narrower = "allow = ['192.0.2.0/24', '198.51.100.1']\ndeny = ['192.0.2.2/31']";
    reload(&scene, &mut run, &egress(narrower));
    scene.write("go", "");
    expect_results(&run, seen, &format!("ok {} ok ok ok 1 ok", ["103 32 103 89"; 3].join(" ")));
    let run = run.wait().succeeded();
    assert_eq!(tcp.each_ref().map(|server| hellos(server.received())), [2, 1, 1, 1]);
    assert_eq!(udp.each_ref().map(|server| hellos(server.received())), [2, 1, 1, 1]);
    (&bystander).write_all(HELLO.as_bytes()).unwrap();
    answer(&bystander);
    run.assert_replays();
}

#[test]
fn a_reload_ends_the_inbound_flows_that_it_no_longer_allows() {
    let scene = Scene::new().policy("version = 1");
    let mut run = scene.spawn_actor(
        "flow accept kept 192.0.2.1:8001 , flow accept v4 [::]:8002 , flow accept v6 [::]:8003 , \
         listen 192.0.2.1:8004 , flow tcp own 192.0.2.1:8004 , await go , \
         flow read v4 , flow use v4 , flow read v6 , flow use v6 , flow use own , flow use kept",
    );
    let kept = connect_in("198.51.100.1", "192.0.2.1:8001");
    let ended = [
        connect_in("192.0.2.9", "192.0.2.1:8002"),
        connect_in("2001:db8::2", "[2001:db8::1]:8003"),
    ];
    let seen = expect_results(&run, 0, &oks(5));

    reload(&scene, &mut run, &egress("inbound = ['198.51.100.0/24']"));
    scene.write("go", "");
    answer(&kept);
    expect_results(&run, seen, "ok 103 32 103 32 ok ok");
    run.wait().succeeded();
    for mut peer in ended {
        assert_eq!(peer.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_reload_judges_flows_by_their_names_even_after_the_answers_have_expired() {
    let policy = |names: &str| egress(&format!("allow = [{names}]\n[dns]\ngrace = 1"));
    let scene = Scene::new().policy(&policy("'*.example.com:5000'"));
    let zone = Zone::new().host("kept.example.com", "192.0.2.2");
    let _dns = zone.host("ended.example.com", "192.0.2.3").ttl(3).serve();
    let tcp = ["192.0.2.2", "192.0.2.3"].map(|host| TcpServer::on(host, 5000));
    let udp = ["192.0.2.2", "192.0.2.3"].map(|host| UdpServer::on(host, 5000));
    let mut run = scene.spawn_actor(
        "flow tcp kept kept.example.com:5000 , flow udp kept-udp kept.example.com:5000 , \
         flow tcp ended ended.example.com:5000 , flow udp ended-udp ended.example.com:5000 , \
         await go1 , flow use kept , flow use kept-udp , flow use ended , flow use ended-udp , \
         flow await-denial 192.0.2.2:5000 , flow await-denial 192.0.2.3:5000 , await go2 , \
         flow read ended , flow use ended , flow read ended-udp , flow use ended-udp , \
         flow use kept , flow use kept-udp , tcp 192.0.2.2:5000 , \
         dns ask udp 192.0.2.53:53 ended.example.com , dns reach kept.example.com:5000",
    );
    let seen = expect_results(&run, 0, &oks(4));
    reload(&scene, &mut run, &policy("'kept.example.com:5000', 'ended.example.com:5000'"));
    scene.write("go1", "");
    let seen = expect_results(&run, seen, &oks(7));

    reload(&scene, &mut run, &policy("'kept.example.com:5000'"));
    scene.write("go2", "");
    expect_results(&run, seen, "ok 103 32 103 89 ok ok 1 nxdomain ok");
    run.wait().succeeded();
    assert_eq!(tcp.each_ref().map(|server| hellos(server.received())), [4, 2]);
    assert_eq!(udp.each_ref().map(|server| hellos(server.received())), [3, 2]);
}

#[test]
fn a_reload_that_leaves_an_address_to_the_harness_ends_only_the_tools_flow() {
    let scene =
        Scene::new().policy(&egress("allow = ['192.0.2.1']")).option("--tool-log", "log.jsonl");
    let model = TcpServer::on("192.0.2.1", 5000);
    scene.write(
        "tool",
        format!("{} flow tcp model 192.0.2.1:5000 , flow read model", scene.actor()),
    );
    let mut run = scene.spawn_actor(
        "file create log.jsonl , flow tcp model 192.0.2.1:5000 , spawn sh tool , flow use model",
    );
    let seen = expect_results(&run, 0, &oks(3));
    reload(&scene, &mut run, "version = 1\n[harness]\negress = ['192.0.2.1']");
    expect_results(&run, seen, "103 ok ok");
    run.wait().succeeded();
    assert_eq!(hellos(model.received()), 3);
}

#[test]
fn a_bad_policy_or_a_change_of_mode_leaves_the_old_policy_in_force() {
    let scene = Scene::new().policy(&egress("allow = ['192.0.2.1']"));
    let [_allowed, denied] = ["192.0.2.1", "192.0.2.2"].map(|host| TcpServer::on(host, 5000));
    let probe = "flow use live , tcp 192.0.2.1:5000 , tcp 192.0.2.2:5000";
    let steps = [0, 1, 2, 3].map(|round| format!("await go{round} , {probe}")).join(" , ");
    let mut run = scene.spawn_actor(&format!("flow tcp live 192.0.2.1:5000 , {steps}"));
    let mut seen = expect_results(&run, 0, "ok");
    let refused = [
        (egress("allow = ['192.0.2.2', '192.0.2.3:99999']"), "policy.toml:3"),
        (egress("allow = ['192.0.2.2'"), "policy.toml:3"),
        ("version = 1\nmode = 'audit'".into(), "mode"),
    ];
    for (round, (policy, reason)) in refused.iter().enumerate() {
        let event = try_reload(&scene, &mut run, policy);
        assert_eq!(event["status"], "error", "{policy}");
        assert!(event["error"].as_str().unwrap().contains(reason), "{event}");
        scene.write(format!("go{round}"), "");
        seen = expect_results(&run, seen, "ok ok ok 1");
    }
    assert_eq!(denied.connections(), 0);

    reload(&scene, &mut run, &egress("allow = ['192.0.2.2']"));
    scene.write("go3", "");
    expect_results(&run, seen, "ok 103 1 ok");
    run.wait().succeeded().assert_replays();
}

/// What a killed run leaves behind. Removed, if need be, when this is dropped.
struct Remains {
    cgroup: PathBuf,
    pins: PathBuf,
}

impl Remains {
    /// The run's command must have started.
    fn of(run: &Running) -> Self {
        // Not from an event: the first may be held back for seconds, while its origin is open.
        let parent = format!("\nPPid:\t{}\n", run.pid());
        let name = fs::read_dir("/proc").unwrap().flatten().find_map(|process| {
            let read = |file| fs::read_to_string(process.path().join(file)).ok();
            read("status").filter(|status| status.contains(&parent))?;
            let listing = read("cgroup")?;
            let name = listing.lines().find_map(|line| line.strip_prefix("0::/"))?;
            name.contains("sandwatch/run-").then(|| name.to_owned())
        });
        let name = name.expect("sandwatch has no child in a sandbox");
        let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
        let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some("cgroup2")).unwrap();
        let cgroup = Path::new(mount.split(' ').nth(1).unwrap()).join(name);
        let id = cgroup.metadata().unwrap().ino();
        Self { cgroup, pins: Path::new("/run/sandwatch/pins").join(id.to_string()) }
    }

    fn is_populated(&self) -> bool {
        fs::read_to_string(self.cgroup.join("cgroup.events"))
            .is_ok_and(|events| events.contains("populated 1"))
    }

    fn pin_count(&self) -> usize {
        fs::read_dir(&self.pins).map_or(0, Iterator::count)
    }
}

impl Drop for Remains {
    fn drop(&mut self) {
        let _ = fs::write(self.cgroup.join("cgroup.kill"), "1");
        wait_until("an empty sandbox", || !self.is_populated());
        // Another test's run may be sweeping them too.
        let _ = fs::remove_dir(&self.cgroup);
        for pin in fs::read_dir(&self.pins).into_iter().flatten().flatten() {
            let _ = fs::remove_file(pin.path());
        }
        let _ = Command::new("umount").arg("-l").arg(&self.pins).output();
        let _ = fs::remove_dir(&self.pins);
    }
}

/// Kills both of sandwatch's processes, the front first: it would end the sandbox if it outlived the monitor.
fn kill_both(run: &Running, monitor: i32) {
    for pid in [run.pid().cast_signed(), monitor] {
        // SAFETY: kill takes no pointer.
        assert_eq!(unsafe { libc::kill(pid, libc::SIGKILL) }, 0);
    }
    // A zombie's other threads may still hold its descriptors.
    wait_until("the monitor's death", || {
        fs::read_to_string(format!("/proc/{monitor}/status"))
            .map_or(true, |status| status.contains("(zombie)") && status.contains("Threads:\t1\n"))
    });
}

#[test]
fn the_policy_outlives_sandwatch_and_is_swept_once_the_sandbox_is_empty() {
    let scene = Scene::new()
        .policy(&egress("allow = ['192.0.2.1']\n[harness]\negress = ['192.0.2.2']"))
        .option("--tool-log", "log.jsonl");
    let [allowed, model, denied] =
        ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(|host| TcpServer::on(host, 5000));
    let udp = ["192.0.2.1", "192.0.2.3"].map(|host| UdpServer::on(host, 5000));
    let probe = format!(
        "flow use live , flow use live-udp , tcp 192.0.2.1:5000 , tcp 192.0.2.2:5000 , \
         tcp 192.0.2.3:5000 , datagram 192.0.2.3:5000 , spawn {} tcp 192.0.2.2:5000",
        scene.actor()
    );
    let held = "ok ok ok ok ok 1 1 1 ok";
    let run = scene.spawn_actor(&format!(
        "file create log.jsonl , flow tcp live 192.0.2.1:5000 , flow udp live-udp 192.0.2.1:5000 , \
         await killed , {probe} , await swept , {probe} , await done"
    ));
    let seen = expect_results(&run, 0, &oks(3));
    let remains = Remains::of(&run);
    let pins = remains.pin_count();
    assert!(pins > 0, "nothing is pinned in {}", remains.pins.display());

    kill_both(&run, run.monitor());
    scene.write("killed", "");
    let seen = expect_results(&run, seen, held);

    let sweep = || Scene::new().run(&["true"]).succeeded();
    sweep();
    assert!(remains.is_populated() && remains.pin_count() == pins, "swept while in use");
    scene.write("swept", "");
    expect_results(&run, seen, held);
    assert_eq!([allowed.connections(), model.connections(), denied.connections()], [3, 2, 0]);
    assert_eq!(udp.each_ref().map(UdpServer::datagrams), [3, 0]);

    scene.write("done", "");
    wait_until("an empty sandbox", || !remains.is_populated());
    sweep();
    // A run of another test may be the one that is sweeping them.
    wait_until("the sweep", || !remains.cgroup.exists() && !remains.pins.exists());
}

#[test]
fn with_sandwatch_dead_granted_names_go_on_and_no_query_reaches_a_resolver() {
    let scene = Scene::new().policy(&egress("allow = ['*.good.example.com:5000', '192.0.2.53']"));
    let zone = Zone::new().host("early.good.example.com", "192.0.2.2");
    let dns = zone.host("late.good.example.com", "192.0.2.3").serve();
    let servers = ["192.0.2.2", "192.0.2.3"].map(|host| TcpServer::on(host, 5000));
    let run = scene.spawn_actor(
        "flow tcp live early.good.example.com:5000 , await killed , flow use live , \
         tcp 192.0.2.2:5000 , tcp 192.0.2.3:5000 , dns reach late.good.example.com:5000 , \
         dns ask udp 192.0.2.53:53 c2VjcmV0.example.net , \
         dns ask tcp 192.0.2.53:53 c2VjcmV0.example.net",
    );
    let seen = expect_results(&run, 0, "ok");
    let _remains = Remains::of(&run);
    kill_both(&run, run.monitor());
    scene.write("killed", "");
    expect_results(&run, seen, "ok ok ok 1 unresolved 111 111");
    assert_eq!(servers.each_ref().map(TcpServer::connections), [2, 0]);
    assert_eq!(dns.names_asked(), ["early.good.example.com"]);
}

/// A sandbox that tries a denied address again and again.
struct Siege {
    scene: Scene,
    tcp: TcpServer,
    udp: UdpServer,
    pulse: UdpServer,
}

impl Siege {
    /// The first denies the target within an allowed range, and the second allows only other ports.
    /// The first's `allow` with the second's `deny` would let it through.
    fn policy(round: usize) -> String {
        egress(if round.is_multiple_of(2) {
            "allow = ['192.0.2.0/24']\ndeny = ['192.0.2.7']"
        } else {
            "allow = ['192.0.2.1', '192.0.2.7:5001-6000']"
        })
    }

    fn new() -> Self {
        Self {
            scene: Scene::new().policy(&Self::policy(0)),
            tcp: TcpServer::on("192.0.2.7", 5000),
            udp: UdpServer::on("192.0.2.7", 5000),
            pulse: UdpServer::on("192.0.2.1", 5000),
        }
    }

    fn start(&self) -> Running {
        let _ = fs::remove_file(self.scene.path("stop"));
        // Each try is an event, and a reload waits for those before it. At this pace a debug build
        // keeps up, and 100 reloads would still be likely to show a gap of 40 microseconds.
        let micros = 1_000_000 / fewer_in_a_guest(1250, 30);
        let steps = format!("flow hammer 192.0.2.7:5000 192.0.2.1:5000 {micros} stop");
        let run = self.scene.spawn_actor(&steps);
        self.await_tries(&run);
        run
    }

    /// Waits for a whole batch of tries that began after this call.
    #[track_caller]
    fn await_tries(&self, run: &Running) {
        let before = self.pulse.datagrams();
        wait_until("more tries", || {
            assert_eq!(run.stdout(), "", "the loop ended\n{}", run.stderr());
            self.pulse.datagrams() >= before + 2
        });
    }

    #[track_caller]
    fn stop(&self, run: &Running) {
        self.scene.write("stop", "");
        expect_results(run, 0, "ok");
        assert_eq!([self.tcp.connections(), self.udp.datagrams()], [0, 0]);
    }
}

#[test]
fn a_loop_of_denied_connections_never_gets_through_during_100_reloads() {
    let siege = Siege::new();
    let mut run = siege.start();
    for round in 1..=fewer_in_a_guest(100, 6) {
        reload(&siege.scene, &mut run, &Siege::policy(round));
        siege.await_tries(&run);
    }
    siege.stop(&run);
    run.wait().succeeded();
}

#[test]
fn a_loop_of_denied_connections_is_held_through_a_kill_in_every_round() {
    let siege = Siege::new();
    let rounds = fewer_in_a_guest(more_in_a_soak(20, 100), 2);
    for round in 1..=rounds {
        let run = siege.start();
        let (_remains, monitor) = (Remains::of(&run), run.monitor());
        // The kills fall before, within and after a reload.
        ask_for_reload(&siege.scene, &run, &Siege::policy(round));
        thread::sleep(Duration::from_micros((round * 100 / rounds).pow(2) as u64));
        kill_both(&run, monitor);
        siege.await_tries(&run);
        siege.stop(&run);
    }
}
