//! What one sandbox does to the ingest endpoint or the history costs its neighbours nothing.

use std::fs::{self, File};

use libc::SIGTERM;
use rusqlite::Connection;
use sandwatch_tests::{Daemon, json};

use crate::{CHILDREN, catch_up, scene, servers, write_policy};

/// Begins four chunked posts, and once `go` exists prints how many of them have been answered.
const UNFINISHED_POSTS: &str = r#"
import os, select, socket, time
posts = [socket.create_connection(("127.83.87.1", 80)) for _ in range(4)]
for post in posts:
    post.sendall(b"POST /v1/calls HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n")
    assert post.recv(4096).startswith(b"HTTP/1.1 100")
    post.sendall(b"18000\r\n" + b" " * 0x18000 + b"\r\n")
print("begun", flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)
print(len(select.select(posts, [], [], 0)[0]))
"#;

const LARGE_CALL: &str = r#"
import http.client, json
link = http.client.HTTPConnection("127.83.87.1")
link.request("POST", "/v1/calls", json.dumps({"type": "call", "id": "c1", "tool": "plan", "input": {"text": "a " * 50000}}))
print(link.getresponse().status)
"#;

#[test]
fn unfinished_posts_do_not_delay_a_neighbours_call() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    let mut stalled = daemon.spawn("stalled", &["python3", "-c", UNFINISHED_POSTS]);
    stalled.wait_for_lines(1);

    let mut neighbour = daemon.spawn("neighbour", &["python3", "-c", LARGE_CALL]);
    neighbour.succeeded();
    assert_eq!(neighbour.stdout(), "200\n");
    daemon.wait_for_event(json!({"sandbox": "neighbour", "kind": "call", "call": {"id": "c1"}}));

    // The call did not have to wait for any of these to time out.
    scene.write("go", "");
    stalled.succeeded();
    assert_eq!(stalled.stdout(), "begun\n0\n");
}

/// How many of a sandbox's events were stored, and how many of those retention has removed.
fn stored_and_removed(daemon: &Daemon, name: &str) -> (i64, i64) {
    let sql = "SELECT coalesce(sum(events), 0), coalesce(sum(removed), 0) FROM sessions
               JOIN sandboxes ON sandboxes.key = sandbox WHERE info ->> 'name' = ?";
    let history = Connection::open(daemon.state_dir().join("history.db")).unwrap();
    history.query_row(sql, [name], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
}

#[test]
fn a_flood_of_opens_loses_its_own_reads_and_no_event_of_a_neighbour() {
    let scene = scene().policy("version = 1");
    // Long paths fill the store with few events.
    let folder = format!("{}/", "d".repeat(250)).repeat(4);
    for number in 0..200 {
        scene.write(format!("{folder}{number}"), "");
    }
    let daemon = Daemon::start(&scene, &format!("[retention]\nmegabytes = 4\n{CHILDREN}"));
    daemon.sh("quiet", &format!("cd {folder}; cat ?? > /dev/null")).succeeded();
    daemon.wait_until("the quiet one is stored", || stored_and_removed(&daemon, "quiet").0 > 90);

    let script =
        format!(": > changed; until [ -e stop ]; do (cd {folder}; cat *; sleep 0.02); done");
    let mut flood = daemon.sh("flood", &script);
    daemon
        .wait_until("the store has turned over", || stored_and_removed(&daemon, "flood").1 > 5000);
    scene.write("stop", "");
    flood.succeeded();

    assert_eq!(stored_and_removed(&daemon, "quiet").1, 0);
    let changed = scene.path("changed");
    let shown = daemon.cli(&["show", "--state-dir", "{state}", "--json", "--path", &changed]);
    assert!(String::from_utf8_lossy(&shown.stdout).contains(r#""op":"write""#), "{shown:?}");
}

fn cut_history_in_half(daemon: &Daemon) {
    let file = File::options().write(true).open(daemon.state_dir().join("history.db")).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
}

#[test]
fn a_history_that_is_cut_in_half_is_set_aside_and_the_daemon_alerts_and_runs() {
    let scene = scene();
    let [allowed, denied] = servers();
    write_policy(&scene, "policy.toml", &[&allowed.addr]);
    let daemon = Daemon::start(&scene, CHILDREN);
    let _running = daemon.spawn("one", &["sleep", "600"]);
    catch_up(&daemon, "one");

    for round in [1, 2] {
        daemon.stop(SIGTERM);
        cut_history_in_half(&daemon);
        daemon.launch();

        let alerts =
            || daemon.alerts().matching(json!({"sandbox": "history", "rule": "event_loss"}));
        daemon.wait_until("the alert", || alerts().len() == round);
        let summary = alerts()[round - 1]["summary"].to_string();
        let entries = fs::read_dir(daemon.state_dir()).unwrap().map(|it| it.unwrap().path());
        let newest = entries.filter(|it| it.join("history.db").exists()).max().unwrap();
        assert!(summary.contains(newest.to_str().unwrap()), "{summary}");
    }

    let mut client = daemon.act("one", &format!("tcp {} , tcp {}", allowed.addr, denied.addr));
    client.succeeded();
    assert_eq!(client.stdout(), "ok\n1\n");
    daemon.wait_until("the new history has the alerts", || {
        let stored = daemon.cli(&["alerts", "--state-dir", "{state}"]).stdout;
        ["was damaged", "egress_denied"]
            .iter()
            .all(|it| String::from_utf8_lossy(&stored).contains(it))
    });
}

#[test]
fn a_run_sets_a_damaged_history_aside_warns_and_is_kept() {
    let scene = scene();
    let state = scene.root().join("state");
    let scene = scene.option("--state-dir", &state);
    scene.run(&["true"]).succeeded();
    fs::write(state.join("history.db"), "not a database").unwrap();

    let run = scene.run(&["touch", "second"]).succeeded();
    assert!(run.stderr.contains("it was damaged; the old files are in"), "{}", run.stderr);
    let mut show = scene.command(sandwatch_tests::sandwatch());
    let shown = show.arg("show").arg("--state-dir").arg(state).output().unwrap();
    assert!(String::from_utf8_lossy(&shown.stdout).contains("touch second"), "{shown:?}");
}
