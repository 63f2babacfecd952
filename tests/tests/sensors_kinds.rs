//! What each file sensor must agree on, and the little in which they differ.
#![cfg(test)]

use std::fs;

use sandwatch_tests::{
    Daemon, Finished, Scene, doctors_file_sensor, fewer_in_a_guest, file_sensor, json, pins,
};

/// Each file event in the work folder, as `OP NAME [FROM]`.
fn story(scene: &Scene, run: &Finished) -> Vec<String> {
    let work = scene.path("");
    let files = run.events.matching(json!({"kind": "file"}));
    let line = |event: &serde_json::Value| {
        let words = ["op", "path", "from"].into_iter().filter_map(|key| event[key].as_str());
        words.collect::<Vec<_>>().join(" ")
    };
    files.iter().map(line).filter(|it| it.contains(&work)).map(|it| it.replace(&work, "")).collect()
}

#[test]
fn doctor_and_the_metrics_name_the_sensor_and_only_tracepoints_hook_every_syscall() {
    assert_eq!(doctors_file_sensor(), file_sensor());
    let scene = Scene::alone();
    for (config, expected) in [("", file_sensor()), ("file_sensor = 'tracepoints'", "tracepoints")]
    {
        let daemon = Daemon::start(&scene, config);
        let (_, metrics) = daemon.get("/metrics");
        let chosen =
            |line: &&str| line.starts_with("sandwatch_file_sensor") && line.ends_with(" 1");
        let chosen: Vec<_> = metrics.lines().filter(chosen).collect();
        assert_eq!(chosen, [format!("sandwatch_file_sensor{{kind=\"{expected}\"}} 1")]);

        let pins = pins();
        let has = |start: &str| pins.iter().any(|pin| pin.starts_with(start));
        assert_eq!(has("on_syscall-") || has("on_refusal-"), expected == "tracepoints", "{pins:?}");
        assert_eq!(has("on_notify_change-"), expected != "tracepoints", "{pins:?}");
    }
}

#[test]
fn a_sensor_that_is_asked_for_is_used_or_refused() {
    let run = Scene::new().option("--file-sensor", "lsm").sh("true");
    if file_sensor() == "lsm" {
        run.succeeded();
    } else {
        let said = run.exited(125).stderr;
        assert!(said.contains("does not allow the file sensor lsm"), "{said}");
    }
}

#[test]
fn each_change_is_reported_once_and_none_that_failed() {
    let scene = Scene::new();
    scene.write("full/a", "text");
    // These two are root's.
    fs::create_dir(scene.path("locked")).unwrap();
    fs::write(scene.path("locked/b"), "text").unwrap();
    let run = scene.sh(&format!(
        "exec 2> /dev/null
         rmdir full; mkdir full; mkdir locked/c; ln -s a locked/c; ln full/a locked/c; mkfifo locked/c
         chmod 777 locked/b; chown 0 full/a; (: > locked/b)
         {} file delete locked/b , file exchange locked/b full/a , file truncate locked/b , file create new , unix-listen s
         mkfifo pipe; chown $(id -u) new; : > full/a; rmdir full; true",
        scene.actor()
    ));
    let run = run.stepped("13 13 13 ok ok");
    let expected = ["write new", "mknod pipe", "chown new", "write full/a", "truncate full/a"];
    assert_eq!(story(&scene, &run), expected);
}

#[test]
fn an_open_that_a_driver_or_another_security_module_refuses_is_not_reported() {
    let scene = Scene::new();
    for name in ["a", "b"] {
        scene.write(name, "text");
    }
    scene.prepare("mkfifo pipe");
    let run = scene.act(
        "file write-now pipe , file flood 1 /proc/1/maps , file flood 1 /proc/self/maps , \
         file wall , file flood 1 a , file create a , file truncate b , file delete b",
    );
    // Before 6.2, Landlock lets a truncation through.
    let (steps, expected): (_, &[_]) = if run.stdout.ends_with("ok\nok\n") {
        ("6 13 ok ok 13 13 ok ok", &["truncate b", "delete b"])
    } else {
        ("6 13 ok ok 13 13 13 ok", &["delete b"])
    };
    let run = run.stepped(steps);
    assert_eq!(story(&scene, &run), expected);
    let pid = &run.events.one(json!({"kind": "exec"}))["pid"];
    run.events.some(json!({"op": "read", "path": format!("/proc/{pid}/maps")}));
    run.events.none(json!({"path": "/proc/1/maps"}));
}

#[test]
fn processes_that_preempt_each_other_have_each_change_reported_once() {
    let each = fewer_in_a_guest(2000, 200) as u64;
    let scene = Scene::new();
    let script =
        format!("for n in 1 2 3 4; do {} file churn {each} churned-$n & done; wait", scene.actor());
    let run = scene.sh(&script).succeeded();
    let churned =
        run.events.filter(|it| it["path"].as_str().is_some_and(|it| it.contains("churned")));
    let counts = ["write", "delete"].map(|op| churned.matching(json!({"op": op})).total());
    assert_eq!((counts, churned.total()), ([4 * each; 2], 8 * each));
}

#[test]
fn an_overlay_is_seen_from_above_only() {
    let scene = Scene::new().option("--user", "root");
    for name in ["read", "written", "moded", "moved", "deleted"] {
        scene.write(format!("lower/deep/{name}"), "text");
    }
    scene.prepare("mkdir upper spare top");
    let run = scene
        .sh("unshare -m sh -ec 'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=spare none top; cd top/deep
             : > /dev/null; read word < read || :; echo >> written; chmod 600 moded; mv moved new; rm deleted'")
        .succeeded();
    let expected = [
        "read top/deep/read",
        "write top/deep/written",
        "chmod top/deep/moded",
        "rename top/deep/new top/deep/moved",
        "delete top/deep/deleted",
    ];
    assert_eq!(story(&scene, &run), expected);
    // Seen through the overlay's own mounts, they would have paths like this.
    run.events
        .filter(|it| it["path"].as_str().is_some_and(|it| it.starts_with("/deep")))
        .none(json!({}));
}

#[test]
fn io_uring_is_seen_into_or_else_is_a_blind_spot_that_warns_when_it_hides_something() {
    let scene = Scene::new();
    scene.write("a", "");
    let idle = scene.act("uring setup").stepped("ok");
    idle.alerts.none(json!({"rule": "event_loss"}));
    let used = scene
        .act("uring open a , uring mkdir d , uring rename a d/b , uring link d/b c , uring symlink c e , uring delete c , uring delete c")
        .stepped("ok ok ok ok ok ok 2");
    if file_sensor() == "tracepoints" {
        idle.events.one(json!({"kind": "blind_spot", "what": "io_uring", "op": null}));
        used.events.one(json!({"kind": "blind_spot", "op": "open"}));
        used.alerts.some(json!({"rule": "event_loss", "severity": "warning"}));
    } else {
        let expected =
            ["read a", "mkdir d", "rename d/b a", "link c d/b", "symlink e c", "delete c"];
        assert_eq!(story(&scene, &used), expected);
        used.events.none(json!({"kind": "blind_spot"}));
        used.alerts.none(json!({"rule": "event_loss"}));
    }
}
