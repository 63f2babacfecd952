//! The store, and the commands that read it.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use rusqlite::{Connection, OpenFlags};
use sandwatch_tests::{
    Records, Scene, TcpServer, UID, USER, assert_has, json, sandwatch, wait_until,
};

/// A harness that writes the native log, and runs each of its arguments as one call.
const HARNESS: &str = r#"#!/bin/bash
exec 3>>calls.jsonl
for command; do
    id=call-$((++n))-id
    printf '{"type":"call","id":"%s","time":%s,"session":"%s","tool":"shell","input":{"command":"%s"}}\n' \
        $id $EPOCHREALTIME "${SESSION:-talk}" "$command" >&3
    bash -c "$command" 3>&-
    printf '{"type":"result","id":"%s","time":%s}\n' $id $EPOCHREALTIME >&3
done
exit 0
"#;

fn state(scene: &Scene) -> PathBuf {
    scene.root().join("state")
}

fn scene() -> Scene {
    let scene = Scene::new();
    scene.write("harness", HARNESS);
    scene.write("calls.jsonl", "");
    let (state, log) = (state(&scene), scene.path("calls.jsonl"));
    scene.option("--state-dir", state).option("--tool-log", log).policy("version = 1")
}

fn attempt(scene: &Scene, args: &[&str]) -> Output {
    scene.command(sandwatch()).args(args).arg("--state-dir").arg(state(scene)).output().unwrap()
}

#[track_caller]
fn ask(scene: &Scene, args: &[&str]) -> String {
    let output = attempt(scene, args);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn refusal(scene: &Scene, args: &[&str]) -> String {
    let output = attempt(scene, args);
    assert!(!output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn records(scene: &Scene, args: &[&str]) -> Records {
    let path = scene.root().join("answer");
    fs::write(&path, ask(scene, &[args, &["--json"]].concat())).unwrap();
    Records::read(&path)
}

fn assert_whole(scene: &Scene) {
    let path = state(scene).join("history.db");
    let store = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let verdict = store.query_row("PRAGMA integrity_check", [], |row| row.get(0));
    assert_eq!(verdict, Ok("ok".to_owned()));
}

fn listing(dir: &Path) -> Vec<(String, u32, u32)> {
    let describe = |entry: fs::DirEntry| {
        let file = entry.metadata().unwrap();
        (entry.file_name().into_string().unwrap(), file.mode() & 0o777, file.uid())
    };
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().flatten().map(describe).collect();
    files.sort();
    files
}

fn reach(server: &TcpServer) -> String {
    format!("true >/dev/tcp/192.0.2.1/{}", server.port())
}

#[test]
fn the_history_tells_which_call_changed_a_file_and_who_talked_to_a_host() {
    let scene = scene();
    let reach = reach(&TcpServer::new("192.0.2.1"));
    let run = scene.run(&["./harness", "touch draft; mv draft note", &reach, "ls"]).succeeded();

    let all = records(&scene, &["show"]);
    assert_eq!(all.len(), run.events.len() + run.alerts.latest().len());
    for record in run.events.iter().chain(run.alerts.latest().iter()) {
        assert!(all.contains(record), "{record}");
    }
    let tree = ask(&scene, &["show"]);
    println!("{tree}");
    for part in ["session talk", "call call-3-id shell: ls", "! warning egress_denied"] {
        assert_has(&tree, part);
    }
    assert_eq!(ask(&scene, &["show", "ta"]), tree);

    let changed = ask(&scene, &["show", "--path", "note"]);
    for part in ["call call-1-id shell: touch draft; mv draft note", "/mv", "rename"] {
        assert_has(&changed, part);
    }
    assert!(!changed.contains("call-2"), "{changed}");
    records(&scene, &["show", "--path", "draft"]).all(json!({"call": {"id": "call-1-id"}}));
    let talked = ask(&scene, &["show", "--host", "192.0.2.1"]);
    for part in ["call call-2-id", "connect tcp 192.0.2.1:", "(denied)"] {
        assert_has(&talked, part);
    }
    assert!(!talked.contains("call-1"), "{talked}");
    records(&scene, &["show", "--rule", "egress_denied"]).all(json!({"call": {"id": "call-2-id"}}));

    let alert = records(&scene, &["alerts", "--rule", "egress_denied"]).one(json!({"schema": 1}));
    let page = ask(&scene, &["show", alert["id"].as_str().unwrap()]);
    println!("{changed}{page}{}{}", ask(&scene, &["sessions"]), ask(&scene, &["alerts"]));
    for part in ["  blocked; 1 time", "call call-2-id", &reach] {
        assert_has(&page, part);
    }
    let shown = ask(&scene, &["show", "call-3"]);
    for part in ["call call-3-id", "read /"] {
        assert_has(&shown, part);
    }
    assert_has(&refusal(&scene, &["show", "call-"]), "call-1-id, call call-2-id");
    assert_has(&refusal(&scene, &["show", "nothing"]), "no session, call");
    assert_has(&refusal(&scene, &["show", "--since", "soon"]), "2h");

    let sandbox = alert["sandbox"].as_str().unwrap();
    for command in ["sessions", "show", "alerts"] {
        for (option, matching, other) in [
            ("--since", "1h", "2999-01-01T00:00:00Z"),
            ("--until", "2999-01-01T00:00:00Z", "1h"),
            ("--sandbox", sandbox, "other"),
            ("--rule", "egress_denied", "event_loss"),
            ("--severity", "warning", "critical"),
            ("--host", "192.0.2.1", "example.com"),
        ] {
            let count = |value| records(&scene, &[command, option, value]).len();
            assert!(count(matching) > 0 && count(other) == 0, "{command} {option}");
        }
    }
    records(&scene, &["sessions"]).one(json!({"schema": 1, "session": "talk", "calls": 3}));
}

#[test]
fn a_path_that_is_not_utf_8_is_found_as_it_is_printed() {
    let scene = scene();
    scene.write("make", r"touch $'a\xff' 'b\xff'");
    scene.run(&["./harness", "bash make"]).succeeded();
    for (typed, printed) in
        [(r"a\xff", r"a\xff"), (r"b\xff", r"b\x5cxff"), (r"b\x5cxff", r"b\x5cxff")]
    {
        records(&scene, &["show", "--path", typed]).one(json!({"path": scene.path(printed)}));
    }
}

#[test]
fn a_sandboxs_text_cannot_steer_the_terminal() {
    let scene = scene().env("SESSION", r"s\u001b[2J\u202e");
    let name = "a\x1b[2J\u{9b}\x7f\u{202e}\u{e0041}\nb";
    scene.write(format!("odd/{name}"), fs::read("/bin/bash").unwrap());
    scene.prepare("chmod +x odd/*");
    let call = r"odd/* -c 'true >/dev/tcp/192.0.2.1/9'; rm odd/* # \u001b]0;x\u0007";
    scene.run(&["./harness", call]).succeeded();
    let alert = records(&scene, &["alerts", "--rule", "egress_denied"]).one(json!({}));
    let id = alert["id"].as_str().unwrap();
    for args in [&["sessions"][..], &["alerts"], &["show"], &["show", id]] {
        for text in [ask(&scene, args), ask(&scene, &[args, &["--json"]].concat())] {
            let is_odd = |c: char| c.is_control() || ['\u{202e}', '\u{e0041}'].contains(&c);
            assert!(text.contains("202e") && !text.replace('\n', "").contains(is_odd), "{text:?}");
        }
    }
    let path = scene.path(&format!("odd/{name}"));
    records(&scene, &["show", "--path", "odd"]).one(json!({"op": "delete", "path": path}));
}

#[test]
fn runs_share_a_private_folder_and_reading_creates_nothing() {
    let scene = scene();
    assert_has(&refusal(&scene, &["sessions"]), "there is no history");
    assert!(!state(&scene).exists());
    for run in [scene.spawn(&["true"]), scene.spawn(&["true"]), scene.spawn(&["true"])] {
        run.wait().succeeded();
    }
    let files = listing(&state(&scene));
    assert!(files.iter().all(|file| file.1 & !0o100 == 0o600), "{files:?}");
    assert_eq!(state(&scene).metadata().unwrap().mode() & 0o777, 0o700);
    let sessions = records(&scene, &["sessions"]).matching(json!({"session": null}));
    assert_eq!(sessions.len(), 3);
    for session in sessions.iter() {
        let id = session["sandbox_id"].as_str().unwrap();
        let shown = ask(&scene, &["show", &id[..10]]);
        for part in ["outside any session", "/true"] {
            assert_has(&shown, part);
        }
    }
    assert_eq!(listing(&state(&scene)), files);

    let copy = Scene::new();
    fs::create_dir(state(&copy)).unwrap();
    fs::copy(state(&scene).join("history.db"), state(&copy).join("history.db")).unwrap();
    ask(&copy, &["sessions"]);
    assert_eq!(listing(&state(&copy)).len(), 1);
}

#[test]
fn under_sudo_the_history_is_the_callers_and_gets_only_the_callers_rights() {
    let scene = Scene::new().env("SUDO_UID", UID.to_string());
    let run = |state_home: &Path, options: &[&str]| {
        let mut command = scene.command(sandwatch());
        command.env("XDG_STATE_HOME", state_home).args(["run", "--user", USER]).args(options);
        let output = command.args(["touch", "ran"]).output().unwrap();
        let ran = fs::remove_file(scene.path("ran")).is_ok();
        (output.status.code().unwrap(), ran, String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(run(&scene.home(), &[]).0, 0);
    let files = listing(&scene.home().join("sandwatch"));
    assert!(files.len() == 5 && files.iter().all(|file| file.2 == UID), "{files:?}");
    let mut show = scene.command(sandwatch());
    let shown = show.env("XDG_STATE_HOME", scene.home()).arg("show").output().unwrap();
    assert_has(&String::from_utf8_lossy(&shown.stdout), "touch ran");

    let (code, ran, stderr) = run(scene.root(), &[]);
    assert!(code == 0 && ran && stderr.contains("this run is not kept"), "{stderr}");
    let (code, ran, stderr) = run(&scene.home(), &["--state-dir", "../closed"]);
    assert!(code == 125 && !ran && stderr.contains("Permission denied"), "{stderr}");
    scene.prepare("mkdir linked; ln -s ../elsewhere linked/history.db");
    let (code, _, stderr) = run(&scene.home(), &["--state-dir", "linked"]);
    assert!(code == 125 && stderr.contains("not a regular file"), "{stderr}");
}

#[test]
fn an_alert_that_a_follower_saw_survives_a_kill_under_load() {
    let scene = scene();
    scene.run(&["true"]).succeeded();
    let mut follow = scene.command(sandwatch());
    follow.args(["alerts", "--follow", "--json", "--rule", "egress_denied", "--state-dir"]);
    let mut follower = follow.arg(state(&scene)).stdout(Stdio::piped()).spawn().unwrap();
    let load = "while [ ! -e stop ]; do : >f$((n++ % 9999)); ((n == 3000)) && true >/dev/tcp/192.0.2.1/9; done";
    let run = scene.spawn(&["./harness", load]);
    let seen = BufReader::new(follower.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    run.signal_monitor(libc::SIGKILL);
    scene.write("stop", "");
    run.wait();
    assert!(follower.wait().unwrap().success());
    assert_whole(&scene);
    assert_has(&ask(&scene, &["alerts", "--json"]), &seen);
    scene.run(&["true"]).succeeded();
    assert_eq!(records(&scene, &["sessions"]).len(), 3);
}

#[test]
fn a_full_disk_costs_only_events_and_the_store_recovers() {
    let scene = scene();
    let dir = state(&scene);
    fs::create_dir(&dir).unwrap();
    // This gives the thread mounts of its own.
    sandwatch_tests::mounts::empty(dir.to_str().unwrap());
    let mut shrink = scene.command("mount");
    assert!(shrink.args(["-o", "remount,size=8m"]).arg(&dir).status().unwrap().success());
    let server = TcpServer::new("192.0.2.1");
    let after = |file: &str| format!("until [ -e {file} ]; do sleep 0.02; done");
    let denied = format!(": >unkept; {}", reach(&server));
    let mut run = scene.spawn(&["./harness", &after("full"), &denied, &after("free"), ": >kept"]);
    run.wait_for_event(json!({"kind": "call"}));

    let mut filler = File::create(dir.join("filler")).unwrap();
    while filler.write_all(&[0; 4096]).is_ok() {}
    scene.write("full", "");
    wait_until("the alert is stored", || ask(&scene, &["alerts"]).contains("egress_denied"));
    filler.set_len(0).unwrap();
    drop(filler);
    wait_until("the hole is marked", || records(&scene, &["show"]).has(json!({"kind": "loss"})));
    scene.write("free", "");
    let run = run.wait().succeeded();

    assert_has(&run.stderr, "the disk is full");
    assert_eq!(server.connections(), 0);
    let events = records(&scene, &["show"]).filter(|record| record["kind"].is_string());
    events.none(json!({"path": scene.path("unkept")}));
    events.one(json!({"path": scene.path("kept")}));
    let holes = events.matching(json!({"kind": "loss"}));
    assert_eq!((events.len() - holes.len()) as u64 + holes.total(), run.events.len() as u64);
    assert_eq!(dir.join("reserve").metadata().unwrap().len(), 1 << 20);
    assert_whole(&scene);
    // Another test's fork may still hold the filler open.
    assert!(scene.command("umount").arg("-l").arg(&dir).status().unwrap().success());
}
