//! The daemon as a tenant of the host: beside other monitors, over time, and when it leaves.

use std::fs;

use sandwatch_tests::{Daemon, Zone, fdinfo, json};

use crate::{CHILDREN, allowing, catch_up, scene, servers, write_policy};

#[test]
fn run_works_beside_a_daemon_and_each_keeps_to_its_own() {
    let [for_run, for_daemon] = servers();
    let scene = scene().policy(&allowing(&[&for_run.addr]));
    write_policy(&scene, "daemon-policy.toml", &[&for_daemon.addr]);
    let daemon = Daemon::start(&scene, &CHILDREN.replace("policy.toml", "daemon-policy.toml"));
    let steps = format!("tcp {} , tcp {}", for_run.addr, for_daemon.addr);

    let mut run = scene.spawn_actor(&format!("{steps} , await go"));
    run.wait_for_event(json!({"verdict": "denied"}));
    let mut hosted = daemon.act("one", &steps);
    hosted.stepped("1 ok");
    scene.write("go", "");
    let run = run.wait().succeeded().stepped("ok 1 ok");

    run.events.none(json!({"pid": hosted.pid()}));
    // The end of a run sweeps up pins.
    daemon.act("one", &steps).stepped("1 ok");
    catch_up(&daemon, "one");
    daemon.events().all(json!({"sandbox": "one"}));
}

#[test]
fn a_second_daemon_on_one_state_dir_is_refused_and_so_is_a_release() {
    let scene = scene().policy("version = 1");
    let [server, _] = servers();
    let daemon = Daemon::start(&scene, CHILDREN);
    for arguments in [&[][..], &["--release"]] {
        let output = daemon.command().args(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success(), "{said}");
        assert!(said.contains(daemon.state_dir().to_str().unwrap()), "{said}");
    }
    daemon.act("one", &format!("tcp {}", server.addr)).stepped("1");
    daemon.wait_for_event(json!({"verdict": "denied"}));
}

/// The values of a field, such as `prog_id`, among a process's descriptors.
fn held(pid: u32, field: &str) -> Vec<u32> {
    let text = fdinfo(pid).concat();
    text.lines().filter_map(|line| line.strip_prefix(field)?[1..].trim().parse().ok()).collect()
}

fn map_exists(id: u32) -> bool {
    const BPF_MAP_GET_NEXT_ID: libc::c_long = 12;
    let mut ids = [id - 1, 0];
    // SAFETY: the command reads the first of the two words and writes the second.
    let result = unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_GET_NEXT_ID, &raw mut ids, 8) };
    result == 0 && ids[1] == id
}

#[test]
fn release_leaves_nothing_in_the_kernel() {
    let scene = scene().policy("version = 1");
    let [server, _] = servers();
    let daemon = Daemon::start(&scene, CHILDREN);
    let mut run = daemon.act("one", &format!("tcp {0} , await go , tcp {0}", server.addr));
    run.wait_for_lines(1);
    let maps = held(daemon.pid(), "map_id");
    assert!(!maps.is_empty() && maps.iter().all(|&id| map_exists(id)), "{maps:?}");

    daemon.stop(libc::SIGTERM);
    assert!(daemon.command().arg("--release").status().unwrap().success());
    // A map lives while any program that uses it does.
    sandwatch_tests::wait_until("the maps are gone", || !maps.iter().any(|&id| map_exists(id)));
    scene.write("go", "");
    run.stepped("1 ok ok");
    let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
    let (_, later) = mounts.rsplit_once(" /run/sandwatch ").unwrap();
    assert!(!later.contains("/run/sandwatch/"), "{later}");
}

#[test]
fn maps_and_descriptors_do_not_grow_as_sandboxes_come_and_go() {
    let scene = scene();
    let [server, _] = servers();
    let _dns = Zone::new().host("a.example.com", "192.0.2.1").serve();
    write_policy(&scene, "policy.toml", &[&"a.example.com", &"198.51.100.0/24"]);
    let daemon = Daemon::start(&scene, CHILDREN);
    let come_and_go = |name: &str| {
        daemon.act(name, &format!("dns reach a.example.com:{}", server.port())).stepped("ok");
        daemon.remove_cgroup(name);
    };
    let usage = || {
        let count = |folder| fs::read_dir(format!("/proc/{}/{folder}", daemon.pid())).unwrap();
        let metrics = daemon.get("/metrics").1;
        let entries = metrics.lines().filter(|line| line.starts_with("sandwatch_map_entries{"));
        let entries = entries.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap());
        [count("fd").count(), count("task").count()].into_iter().chain(entries).collect::<Vec<_>>()
    };
    daemon.wait_until("the first figures", || usage().len() > 2);
    let before = usage();

    (0..40).for_each(|number| come_and_go(&format!("job-{number}")));
    daemon.wait_for_event(json!({"sandbox": "job-39", "kind": "exit"}));
    // What the first sandbox of all sets up may stay. A leak would leave one for each.
    daemon.wait_until(&format!("usage is back at {before:?}"), || {
        usage().iter().zip(&before).all(|(now, before)| *now < before + 10)
    });
}
