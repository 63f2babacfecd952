//! Only the harness has `[harness] egress`, also before it has shown itself.

use sandwatch_tests::{Scene, TcpServer, assert_has, json};

use crate::agent;

fn scene() -> (Scene, TcpServer, String) {
    let server = TcpServer::new("192.0.2.1");
    let scene =
        Scene::new().policy(&format!("[harness]\negress = ['192.0.2.1:{}']", server.port()));
    let connect =
        format!("import socket; socket.create_connection(('192.0.2.1', {}))", server.port());
    scene.write("connect.py", &connect);
    (scene.option("--tool-log", "calls.jsonl"), server, connect)
}

#[test]
fn an_early_child_of_any_harness_has_no_rights_and_the_harness_has() {
    let (scene, server, connect) = scene();
    let program = format!(
        "time.sleep(0.3)\nprint(sh('python3 connect.py'))\n{connect}\nopen('calls.jsonl', 'a')\n{connect}"
    );
    let run = scene
        .sh(&format!("{}; python3 connect.py; true", agent(&scene, &program).join(" ")))
        .succeeded();
    assert_has(&run.stdout, "PermissionError");
    // Nor has what its launcher runs after it.
    assert_has(&run.stderr, "PermissionError");
    assert_eq!(server.connections(), 2);
}

#[test]
fn an_early_child_of_a_known_harness_cannot_become_one_by_opening_a_log() {
    let (scene, server, connect) = scene();
    scene.write("plant.py", format!("open('calls.jsonl', 'a')\n{connect}"));
    let program = format!(
        "import subprocess, time\ntime.sleep(0.3)\nsubprocess.run('python3 plant.py', shell=True)\n{connect}"
    );
    let run = scene
        .run(&["python3", scene.write(scene.home().join("claude"), program).to_str().unwrap()])
        .succeeded();
    assert_eq!(server.connections(), 1);
    run.alerts.one(json!({"rule": "egress_denied", "severity": "warning"}));
}

#[test]
fn a_harness_that_is_started_again_has_its_rights_again() {
    let (scene, server, connect) = scene();
    let command =
        agent(&scene, &format!("time.sleep(0.3)\n{connect}\nopen('calls.jsonl', 'a')")).join(" ");
    scene.sh(&format!("{command} && {command} && true")).succeeded();
    assert_eq!(server.connections(), 2);
}
