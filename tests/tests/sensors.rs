//! What the kernel sensors report.
#![cfg(test)]

use std::{fs, os::unix::fs::symlink};

use sandwatch_tests::{Finished, Scene, TcpServer, UID, Value, fewer_in_a_guest, json};

fn file(run: &Finished, op: &str, path: impl AsRef<str>) -> Value {
    run.events.one(json!({"kind": "file", "op": op, "path": path.as_ref(), "unresolved": null}))
}

#[test]
fn an_exec_has_its_argv_folder_user_and_true_parent() {
    let scene = Scene::new();
    let actor = scene.actor();
    let run = scene
        .sh(&format!("echo $$; {actor} exec-in-thread /bin/sh -c 'exit 7' '' last; true"))
        .succeeded();
    let shell: u32 = run.stdout.trim().parse().unwrap();
    let first = run.events.execs_with("exec-in-thread").one(json!({"ppid": shell, "exe": actor}));
    let second = run
        .events
        .one(json!({"argv": ["/bin/sh", "-c", "exit 7", "", "last"], "ppid": shell, "uid": UID}));
    assert_eq!(second["cwd"], json!(scene.work()));
    assert_eq!((&first["process"], &first["pid"]), (&second["process"], &second["pid"]));
    run.events.one(json!({"kind": "exit", "process": first["process"], "code": 7}));
    run.assert_replays();
}

#[test]
fn a_killed_process_exits_with_its_signal() {
    let run = Scene::new().sh("sh -c 'kill -9 $$'; true").succeeded();
    run.events.one(json!({"kind": "exit", "signal": 9, "code": null}));
}

#[test]
fn an_argv_is_whole_up_to_128_kib_and_marked_beyond() {
    let run = Scene::new().act("spawn-padded 130 true whole , spawn-padded 140 true cut");
    let long =
        run.events.filter(|event| event["argv"].as_array().is_some_and(|argv| argv.len() > 100));
    assert_eq!(long.one(json!({"truncated": null}))["argv"][131], "whole");
    let cut = long.one(json!({"truncated": true}));
    let bytes: usize =
        cut["argv"].as_array().unwrap().iter().map(|word| word.as_str().unwrap().len() + 1).sum();
    assert_eq!(bytes, 128 * 1024 + 1);
}

#[test]
fn every_file_operation_is_reported() {
    let scene = Scene::new();
    let run = scene.sh("echo 1 > a; cat a; mv a b; ln b c; ln -s b d; chmod 600 c; mkdir e; rmdir e; rm b; : > c; : > /dev/null");
    assert_eq!(file(&run, "write", scene.path("a"))["created"], true);
    file(&run, "read", scene.path("a"));
    assert_eq!(file(&run, "rename", scene.path("b"))["from"], scene.path("a"));
    assert_eq!(file(&run, "link", scene.path("c"))["from"], scene.path("b"));
    assert_eq!(file(&run, "symlink", scene.path("d"))["from"], "b");
    file(&run, "chmod", scene.path("c"));
    file(&run, "mkdir", scene.path("e"));
    assert_eq!(file(&run, "delete", scene.path("e"))["type"], "directory");
    file(&run, "delete", scene.path("b"));
    file(&run, "truncate", scene.path("c"));
    run.events.none(json!({"op": "truncate", "path": scene.path("a")}));
    assert_eq!(file(&run, "write", "/dev/null")["type"], "special");
}

#[test]
fn less_usual_ways_to_change_a_file_are_reported() {
    let scene = Scene::new();
    for name in ["a", "b", "c", "d", "e", "f", "g"] {
        scene.write(name, "text");
    }
    let run = scene
        .act("file truncate a , file ftruncate b , file read-emptying c , file openat2-emptying d , file fchmod e , file exchange f g")
        .stepped("ok ok ok ok ok ok");
    for name in ["a", "b", "c", "d"] {
        file(&run, "truncate", scene.path(name));
    }
    file(&run, "chmod", scene.path("e"));
    assert_eq!(file(&run, "rename", scene.path("f"))["from"], scene.path("g"));
    assert_eq!(file(&run, "rename", scene.path("g"))["from"], scene.path("f"));
}

#[test]
fn paths_are_resolved_even_when_the_symlink_is_gone_at_once() {
    let scene = Scene::new();
    for name in ["read", "deleted", "moded", "dotted", "relative", "through"] {
        scene.write(format!("real/deep/{name}"), "");
    }
    let link = scene.path("link");
    let actor = scene.actor();
    let run = scene
        .sh(&format!(
            "ln -s real/deep link; ln -s link/moded last; cat link/read; chmod 600 last
             {actor} file delete-in link relative , file rename-through-proc link through moved , \
               file delete link/../deep/.//dotted , file delete {link}/deleted , file delete link"
        ))
        .stepped("ok ok ok ok ok");
    let real = |name: &str| scene.path(&format!("real/deep/{name}"));
    file(&run, "read", real("read"));
    file(&run, "chmod", real("moded"));
    for name in ["deleted", "dotted", "relative"] {
        file(&run, "delete", real(name));
    }
    assert_eq!(file(&run, "rename", real("moved"))["from"], real("through"));
    file(&run, "delete", link);
}

#[test]
fn a_long_symlink_and_a_mount_point_are_followed() {
    let scene = Scene::new();
    let folder = "f".repeat(200);
    scene.write(format!("{folder}/{folder}/victim"), "");
    symlink(format!("{folder}/{folder}"), scene.path("long")).unwrap();
    let shared = tempfile::Builder::new().tempdir_in("/dev/shm").unwrap();
    std::os::unix::fs::chown(shared.path(), Some(UID), None).unwrap();
    symlink("/dev/shm", scene.path("shm")).unwrap();
    let name = shared.path().file_name().unwrap().to_str().unwrap();
    let run = scene.sh(&format!("rm long/victim; mkdir shm/{name}/../{name}/made")).succeeded();
    file(&run, "delete", scene.path(&format!("{folder}/{folder}/victim")));
    file(&run, "mkdir", format!("/dev/shm/{name}/made"));
}

#[test]
fn a_path_beyond_the_limit_keeps_its_end_and_is_marked() {
    let scene = Scene::new();
    let name = "n".repeat(250);
    let run = scene.act(&format!(
        "file nest 15 {name} , file create near , file nest 3 {name} , file create far"
    ));
    let whole = file(&run, "write", scene.path(&format!("{}near", format!("{name}/").repeat(15))));
    assert_eq!(whole["truncated"], Value::Null);
    let cut = run.events.one(json!({"op": "write", "truncated": true}));
    assert!(cut["path"].as_str().unwrap().ends_with(&format!("{name}/far")));
}

#[test]
fn bytes_that_are_not_utf8_are_escaped() {
    let scene = Scene::new();
    file(&scene.sh(r#": > "$(printf 'a\377b')""#), "write", scene.path(r"a\xffb"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn syscalls_of_the_32_bit_abi_are_seen() {
    let scene = Scene::new();
    let run = scene
        .act(
            "compat create a , compat rename a b , compat delete b , unix-listen s , compat unix s",
        )
        .stepped("ok ok ok ok ok");
    file(&run, "write", scene.path("a"));
    assert_eq!(file(&run, "rename", scene.path("b"))["from"], scene.path("a"));
    file(&run, "delete", scene.path("b"));
    run.events.one(json!({"kind": "connect", "proto": "unix", "addr": scene.path("s")}));
}

#[test]
fn unix_sockets_are_reported_by_resolved_path_or_abstract_name() {
    let scene = Scene::new();
    symlink(".", scene.path("here")).unwrap();
    let run = scene
        .act("unix-listen s , unix here/s , unix-listen @a , unix @a , unix-receive d , unix-send here/d , unix-sendmsg d , unix-receive @e , unix-send @e")
        .stepped("ok ok ok ok ok ok ok ok ok");
    for (addr, times) in
        [(scene.path("s"), 1), ("@a".into(), 1), (scene.path("d"), 2), ("@e".into(), 1)]
    {
        run.events.one(json!({"kind": "listen", "proto": "unix", "addr": addr}));
        assert_eq!(
            run.events.matching(json!({"kind": "connect", "addr": addr})).total(),
            times,
            "{addr}"
        );
    }
}

#[test]
fn listeners_and_connections_are_reported_with_no_policy() {
    let scene = Scene::new();
    let (v4, v6) = (TcpServer::new("192.0.2.1"), TcpServer::new("2001:db8::1"));
    let steps = format!(
        "listen 0.0.0.0:81 , listen [::1]:8082 , udp-listen 127.0.0.1:8083 , tcp {} , tcp {} , tcp [::1]:8082",
        v4.addr, v6.addr
    );
    let run = scene.act(&steps).stepped("13 ok ok ok ok ok");
    run.events.none(json!({"kind": "listen", "port": 81}));
    run.events.one(json!({"kind": "listen", "proto": "tcp", "addr": "::1", "port": 8082}));
    run.events.one(json!({"kind": "listen", "proto": "udp", "addr": "127.0.0.1", "port": 8083}));
    run.events.one(json!({"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "port": v4.port(), "verdict": "allowed"}));
    run.events
        .one(json!({"kind": "connect", "proto": "tcp", "addr": "2001:db8::1", "port": v6.port()}));
    run.events.one(json!({"kind": "connect", "inbound": true, "addr": "::1", "port": 8082}));
}

/// The folder of the sandbox that a process is in.
fn cgroup_of(pid: &Value) -> String {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mount =
        mounts.lines().find(|line| line.contains(" cgroup2 ")).unwrap().split(' ').nth(1).unwrap();
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    format!("{mount}{}", groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap())
}

#[test]
fn child_cgroups_are_watched_and_the_rest_of_the_host_is_not() {
    let scene = Scene::new();
    let mut running = scene.spawn_actor("await done");
    running.wait_for_event(json!({"kind": "exec"}));
    let child = format!("{}/a/b", cgroup_of(&running.events().one(json!({"kind": "exec"}))["pid"]));
    fs::create_dir_all(&child).unwrap();
    let script = format!(": > outside; echo $$ > {child}/cgroup.procs; : > inside; : > done");
    assert!(scene.command("sh").args(["-c", &script]).status().unwrap().success());
    let run = running.wait().succeeded();
    assert_eq!(file(&run, "write", scene.path("inside"))["origin"], "unexplained");
    run.events.none(json!({"path": scene.path("outside")}));
}

#[test]
fn an_overflow_is_counted_exactly_raises_one_alert_and_hides_no_exec_on_the_host() {
    const OPENS: u64 = 12_000;
    let scene = Scene::new();
    // A long path fills the ring with few events.
    let path = scene.write(format!("{}flooded", format!("{}/", "d".repeat(250)).repeat(12)), "");
    let path = path.to_str().unwrap();
    let mut running = scene.spawn_actor(&format!("await go , file flood {OPENS} {path} , spawn true marker , file create flooded , await done"));
    running.wait_for_event(json!({"kind": "exec"}));
    running.signal_monitor(libc::SIGSTOP);
    scene.write("go", "");
    sandwatch_tests::wait_until("the flood's end", || fs::exists(scene.path("flooded")).unwrap());
    running.signal_monitor(libc::SIGCONT);
    scene.write("done", "");
    let run = running.wait().succeeded();

    // The same steps with no flood tell how many other file events came after it.
    fs::remove_file(scene.path("flooded")).unwrap();
    let calm = scene.act(&format!(
        "await go , file flood 0 {path} , spawn true marker , file create flooded , await done"
    ));
    let files = |run: &Finished| run.events.matching(json!({"kind": "file"})).total();
    let lost = run.events.some(json!({"kind": "loss"})).total();
    assert_eq!(files(&run) + lost, files(&calm) + OPENS);
    assert_eq!(run.alerts.latest().one(json!({"rule": "event_loss"}))["count"], lost);
    run.events.one(json!({"argv": ["true", "marker"]}));
}

#[test]
fn busy_processes_that_preempt_each_other_lose_nothing_uncounted() {
    let each = fewer_in_a_guest(5000, 250) as u64;
    let scene = Scene::new();
    scene.write("a", "");
    let run = scene.sh(&format!(
        "for n in 1 2 3 4 5 6 7 8; do {} file flood {each} a & done; wait",
        scene.actor()
    ));
    let seen = run.events.matching(json!({"path": scene.path("a")})).total();
    let lost = run.events.matching(json!({"kind": "loss"})).total();
    assert!(seen <= 8 * each && seen + lost >= 8 * each, "{seen} seen and {lost} lost");
}

#[test]
fn what_the_kernel_programs_log_reaches_tracing() {
    let run = Scene::new().env("SANDWATCH_LOG", "debug").sh("true").succeeded();
    assert!(
        run.stderr.lines().any(|line| line.contains("DEBUG") && line.contains("exec in pid")),
        "{}",
        run.stderr
    );
}
