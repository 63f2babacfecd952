//! Podman's containers, known by what Podman itself writes.

use sandwatch_tests::{Daemon, Podman, json};
use serde_json::Value;

use crate::{scene, unique};

#[test]
fn podman_containers_are_selected_by_name_and_image() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::stopped(&scene, "");
    let podman = Podman::new(&scene, &daemon);
    let name = unique(&daemon, "agent");
    daemon.reconfigure(&format!(
        "[[sandboxes]]\ncontainer = '{name}-*'\nimage = 'localhost/agent:*'\npolicy = 'policy.toml'"
    ));
    daemon.launch();
    let run = |options: &[&str], steps: &str| {
        podman.run(options, &scene.actor(), &steps.split(' ').collect::<Vec<_>>())
    };
    // It has no route, so only a denial comes before ENETUNREACH.
    let (connect, unreachable) = ("tcp 192.0.2.1:443", libc::ENETUNREACH.to_string());
    let [hooked, found] = ["hooked", "found"].map(|it| format!("{name}-{it}"));

    run(&["--name", "database", &podman.hook()], connect).stepped(&unreachable);
    run(&["--name", &hooked, &podman.hook()], connect).stepped("1");
    run(&["--name", &found], "flow time-denial 192.0.2.1:443").succeeded();

    for name in [&hooked, &found] {
        let denial = json!({"sandbox": name, "container": name, "verdict": "denied"});
        let id = &daemon.wait_for_event(denial)["container_id"];
        assert_eq!(id.as_str().map(str::len), Some(64));
    }
    daemon.events().none(json!({"container": "database"}));
    // Nothing holds back a container that has no hook, so its program may start before it is found.
    let is_gap = |it: &Value| it["rule"] == "unprotected_sandbox" && it["sandbox"] == found;
    daemon.alerts().above_info().filter(|it| !is_gap(it)).all(json!({"rule": "egress_denied"}));
}
