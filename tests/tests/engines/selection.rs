//! Containers are selected by what their engine really writes.

use sandwatch_tests::{Daemon, json};

use crate::{launch, scene, selecting, unprotected};

#[test]
fn docker_and_compose_containers_are_selected_by_name_image_and_label() {
    let (scene, [_, denied]) = scene();
    let tables = [
        "container = 'agent-*'",
        "labels = { 'example.com/role' = 'cod*' }",
        "image = 'example.com/tools'",
    ];
    let daemon = Daemon::stopped(&scene, &tables.map(selecting).concat());
    let engine = launch(&scene, &daemon);
    let id = engine
        .sh("docker create --name base $IMAGE true >&2; docker commit base example.com/tools:2");
    let connect = format!("actor tcp {}", denied.addr);
    let tools = |image: &str| format!("${{AGENT% *}} {}", image.trim());
    for (name, rest, result) in [
        ("agent-1", "$AGENT".into(), "1"),
        ("labelled", "--label example.com/role=coder $AGENT".into(), "1"),
        ("by-tag", tools("example.com/tools:2"), "1"),
        ("by-id", tools(&id), "1"),
        ("by-short-id", tools(&id["sha256:".len()..][..12]), "1"),
        ("other", "--label example.com/role=db $AGENT".into(), "ok"),
    ] {
        engine.spawn(&format!("docker run --rm --name {name} {rest} {connect}")).stepped(result);
    }
    daemon.wait_for_event(
        json!({"sandbox": "by-id", "image": "example.com/tools:2", "verdict": "denied"}),
    );

    let service = json!({
        "image": "example.com/agent:1", "cap_drop": ["NET_RAW"], "labels": {"example.com/role": "coder"},
        "command": ["nc", denied.addr.ip(), denied.port().to_string()],
    });
    scene.write("compose.yaml", json!({"services": {"coder": service}}).to_string());
    engine.sh("docker-compose -p team up; docker-compose -p team down");
    daemon.wait_for_event(json!({"sandbox": "team-coder-1", "verdict": "denied"}));
    assert_eq!(denied.connections(), 1);
    daemon.alerts().above_info().all(json!({"rule": "egress_denied"}));

    // What runc does on its way in is marked as its own.
    let events = daemon.events().matching(json!({"sandbox": "agent-1"}));
    let set_up = events.filter(|it| it["kind"] == "file" && it["exe"] != "/bin/actor");
    set_up.all(json!({"origin": "infrastructure", "plumbing": true}));
    events.none(json!({"exe": "/bin/actor", "plumbing": true}));
}

#[test]
fn containerd_is_asked_for_an_image_and_for_a_pods_labels() {
    let (scene, [_, denied]) = scene();
    let tables = ["image = 'example.com/tools'", "labels = { app = 'coder' }"];
    let daemon = Daemon::stopped(&scene, &tables.map(selecting).concat());
    let engine = launch(&scene, &daemon);
    engine.sh("docker save $IMAGE | ctr images import --snapshotter native -
         ctr images tag $IMAGE example.com/tools:2
         ctr containers create --snapshotter native --label app=coder $IMAGE pause");
    let run = |number: u8, options: &str, image: &str| {
        let (parent, ip, port) = (daemon.parent(), denied.addr.ip(), denied.port());
        engine.spawn(&format!(
            "ctr run --rm --snapshotter native --net-host --cap-drop CAP_NET_RAW --runc-binary $RUNTIME \
             --cgroup {parent}/{number} {options} {image} c{number} nc {ip} {port} -e true"
        ))
        .wait()
        .success()
    };
    let in_pod = "--annotation io.kubernetes.cri.sandbox-id=pause";
    let reached =
        [run(7, "", "example.com/tools:2"), run(8, in_pod, "$IMAGE"), run(9, "", "$IMAGE")];
    assert_eq!(reached, [false, false, true]);
    for name in ["c7", "c8"] {
        daemon.wait_for_event(json!({"sandbox": name, "verdict": "denied"}));
    }
    unprotected(&daemon).none(json!({}));

    // With no answer from containerd, nothing passes for unselected in silence.
    let mut waiting = engine.spawn(&format!(
        "mv /run/containerd/containerd.sock /run/containerd/moved
         ctr -a /run/containerd/moved run --rm --snapshotter native --cgroup {}/10 $IMAGE c10 sleep 1000",
        daemon.parent()
    ));
    daemon.wait_for_alert(json!({"rule": "unprotected_sandbox", "sandbox": "c10"}));
    daemon.remove_cgroup("10");
    waiting.wait();
    engine.sh("mv /run/containerd/moved /run/containerd/containerd.sock");
}
