//! `sandwatch report`, with its page in headless Chromium. `tests/browser/checks.mjs` drives that.

use std::{
    fmt::Write,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Output,
};

use rusqlite::Connection;
use sandwatch_tests::{Scene, TcpServer, UID, Zone, json, sandwatch};

const NODE: &str = "/var/tmp/sandwatch-dev/harnesses/node_modules/.bin/node";
const SESSION: &str = "talk</title><b>\u{202e}";

fn state(scene: &Scene) -> PathBuf {
    scene.root().join("state")
}

/// Runs a harness that writes the native log, makes these calls, and then runs `after` for no call.
fn converse(scene: Scene, calls: &[(&str, &str)], after: &str) -> Scene {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let mut script = String::from(
        "#!/bin/bash\nexec 3>>~/calls.jsonl\n\
         note() { printf '%s,\"time\":%s}\\n' \"${1%\\}}\" $EPOCHREALTIME >&3; }\n",
    );
    for (number, (tool, command)) in calls.iter().enumerate() {
        let (id, input) = (format!("call-{number}"), json!({ "command": command }));
        let note = |record: serde_json::Value| format!("note {}", quote(&record.to_string()));
        let call = note(
            json!({"type": "call", "id": id, "session": SESSION, "tool": tool, "input": input}),
        );
        let [ok, error] =
            ["ok", "error"].map(|it| note(json!({"type": "result", "id": id, "status": it})));
        writeln!(script, "{call}\nbash -c {} 3>&- && {ok} || {error}", quote(command)).unwrap();
    }
    scene.write("harness", format!("{script}{after}\nexit 0\n"));
    let (state, log) = (state(&scene), scene.write(scene.home().join("calls.jsonl"), ""));
    let scene = scene.option("--state-dir", state).option("--tool-log", log);
    scene.run(&["./harness"]).succeeded();
    scene
}

fn report(scene: &Scene, args: &[&str]) -> Output {
    let mut command = scene.command(sandwatch());
    command.arg("report").args(args).arg("--state-dir").arg(state(scene)).output().unwrap()
}

#[track_caller]
fn browse(scene: &Scene, check: &str, texts: &[&str]) {
    let checks = Path::new(env!("CARGO_MANIFEST_DIR")).join("browser/checks.mjs");
    let mut node = scene.command(NODE);
    let output = node.arg(checks).args([check, "report.html"]).args(texts).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_page_explains_a_session_and_the_sandboxs_text_stays_text() {
    let scene =
        Scene::new().policy("version = 1\n[rules.unexplained_process]\nseverity = \"critical\"");
    let (_dns, server) = (Zone::new().serve(), TcpServer::new("192.0.2.1"));
    let markup = "</script><script>alert(1)</script><!-- \"@SCRIPT@\" &amp;";
    let (file, host) = ("<img src=x onerror=alert(2)>", "<svg/onload=alert`3`>.example.com");
    let (actor, socket) = (scene.actor(), "@<iframe src=//example.com>");
    let calls = [
        ("shell", &*format!("true >/dev/tcp/192.0.2.1/{}", server.port())),
        ("shell", "touch note-$((6*7)); true"),
        ("<b>tool</b>", &format!("echo '{markup}'")),
        ("shell", &format!("touch '{file}' 'photo\u{202e}gnp.sh' $'two\\nlines'")),
        ("shell", &format!("{actor} dns ask udp 192.0.2.53:53 '{host}'")),
        ("shell", &format!("{actor} unix-listen '{socket}' , unix '{socket}'")),
        ("shell", &format!("{actor} reach seize $PPID")),
        ("shell", "exit 3"),
    ];
    let scene = converse(scene, &calls, "touch unasked");

    let old = scene.write("report.html", "an older one, which all could read");
    let output = report(&scene, &["-o", "report.html"]);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(fs::metadata(old).unwrap().mode() & 0o777, 0o600);
    assert_eq!(server.connections(), 0);
    let created = [file, r"photo\u{202e}gnp.sh", r"two\nlines"]
        .map(|name| format!("create {}", scene.path(name)));
    let [file, bidi, lines] = created.each_ref().map(String::as_str);
    // The DNS proxy escapes a name's odd bytes, but a socket's name comes as it is.
    let lookup = r"look up \x3csvg\x2fonload\x3dalert\x603\x60\x3e.example.com";
    let peer = format!("unix:{socket}");
    // No line of text tells of `local`, so it stands for any field that is added later.
    let field = "local: own";
    browse(&scene, "session", &[markup, file, bidi, lines, lookup, &peer, field]);

    for name in ["talk", "call-1"] {
        let page = report(&scene, &[name, "-o", "-"]).stdout;
        assert!(page == scene.read("report.html").as_bytes(), "{name} names another page");
    }
    browse(&scene, "novelty", &[]);
    bad_arguments_are_refused(&scene);

    let scene = scene.env("SUDO_UID", UID.to_string());
    assert!(report(&scene, &["-o", "callers.html"]).status.success());
    assert_eq!(fs::metadata(scene.path("callers.html")).unwrap().uid(), UID);
}

fn bad_arguments_are_refused(scene: &Scene) {
    std::os::unix::fs::symlink("note-42", scene.path("link")).unwrap();
    for (args, complaint) in [
        (&["nonesuch", "-o", "new.html"][..], "no session, call, alert or sandbox starts with"),
        (&["-o", "missing/new.html"], "can't write the report to missing/new.html"),
        (&["-o", "link"], "not a regular file"),
        (&["-o", "../state/history.db"], "part of a history"),
        (&[], "--output"),
    ] {
        let output = report(scene, args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(complaint), "{args:?}: {output:?}");
    }
    assert!(!scene.work().join("new.html").exists());
}

/// Adds to a real session, since a monitor on a busy machine would drop some of a real flood.
const FLOOD: &str = r#"
CREATE TEMP TABLE numbers AS WITH RECURSIVE up (n) AS
    (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 150100) SELECT n FROM up;
CREATE TEMP TABLE real AS SELECT actor, session, time FROM events JOIN actors ON actors.key = actor
    WHERE call = 'call-0' AND kind = 'exec' LIMIT 1;
DELETE FROM events WHERE kind = 'read';
INSERT INTO events (actor, id, time, kind, path)
    SELECT actor, 1000000 + n, time + n, 'read', '/project/src/file-' || n FROM real, numbers;
INSERT INTO actors (key, session, stored, call, json)
    SELECT 1000000 + n, session, time, 'c' || n,
        json_object('call', json_object('id', 'c' || n, 'tool', 'shell', 'method', 'id'))
    FROM real, numbers WHERE n <= 2000;
INSERT INTO events (actor, id, time, kind, json)
    SELECT 1000000 + n, 2000000 + n, time + n, 'call',
        json_object('kind', 'call', 'input', json_object('command', 'make ' || n))
    FROM real, numbers WHERE n <= 2000;
INSERT INTO actors (key, session, stored, json) SELECT 3000000, session, time, '{}' FROM real;
INSERT INTO events (actor, id, time, kind, json)
    SELECT 3000000, 3000000, time, 'loss', '{"kind":"loss","count":7}' FROM real;
UPDATE sessions SET lost = 7 WHERE key = (SELECT session FROM real);
INSERT INTO events (actor, id, time, kind, path)
    SELECT actor, 3000001, time + 60000000, 'write', '/the-last-one' FROM real;
"#;

#[test]
fn a_flood_keeps_the_page_small_and_it_says_what_it_lacks() {
    let scene = converse(Scene::new(), &[("shell", "true")], "");
    Connection::open(state(&scene).join("history.db")).unwrap().execute_batch(FLOOD).unwrap();
    let output = report(&scene, &["-o", "report.html"]);
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("leaves out 100 records"),
        "{output:?}"
    );
    let holes = ["7 events were never recorded", "holds 150,000 and leaves out 100."];
    browse(&scene, "flood", &holes);
}

#[test]
fn a_reviewer_goes_from_files_to_calls_and_back_copies_a_command_and_finds_what_is_shown() {
    let scene = Scene::new();
    scene.write("notes", "one\n");
    let long = format!("/bin/echo '{}\u{200b}'\t>/dev/null", "word ".repeat(60));
    let calls = [
        ("shell", "ls -l"),
        (
            "shell",
            "echo API_KEY=ghp_$(echo a1B2c3D4e5F6g7H8i9J0)k1L2m3N4o5P6q7R8 >> notes; touch cafe\u{301}",
        ),
        ("shell", "(until [ -e ~/go ]; do sleep 0.05; done; touch late) &"),
        ("shell", "touch ~/go; until [ -e late ]; do sleep 0.05; done"),
        ("shell", &long),
    ];
    let scene = converse(scene, &calls, "touch ~/unasked");
    assert!(!String::from_utf8_lossy(&report(&scene, &["-o", "-"]).stdout).contains("+API_KEY"));
    assert!(report(&scene, &["--diffs", "-o", "report.html"]).status.success());
    browse(&scene, "review", &[&long]);
}
