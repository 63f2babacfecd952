//! Which workloads are sandboxes, and under which selector.

use sandwatch_tests::{Container, Daemon, Network, Zone, json};

use crate::{CHILDREN, catch_up, in_pod, scene, servers, unique, write_policy};

#[test]
fn containers_are_selected_by_name_image_and_pod_and_the_first_selector_wins() {
    let scene = scene();
    let [first, second] = servers();
    write_policy(&scene, "first.toml", &[&first.addr]);
    write_policy(&scene, "second.toml", &[&second.addr]);
    let daemon = Daemon::stopped(&scene, "");
    let [name, team] = ["coder", "team"].map(|it| unique(&daemon, it));
    let image = format!("registry.example.com/{team}");
    daemon.reconfigure(&format!(
        "[[sandboxes]]\ncontainer = '{name}'\npolicy = 'first.toml'\n\
         [[sandboxes]]\nimage = '{image}:*'\npolicy = 'second.toml'\n\
         [[sandboxes]]\nnamespace = '{team}'\npod = 'agent-*'\npolicy = 'first.toml'"
    ));
    daemon.launch();

    let (image, other) = (&*format!("{image}:1.2"), "registry.example.com/other:1");
    let cases = [
        (["default", "web", &name], other, "ok 1"),
        (["default", "web", "app"], image, "1 ok"),
        ([&team, "agent-7", "app"], other, "ok 1"),
        (["default", "both", &name], image, "ok 1"),
        ([&team, "web", "app"], other, "ok ok"),
        (["default", "agent-7", "app"], other, "ok ok"),
    ];
    let network = Network::numbered(1);
    // Last to first: once the selected have their events, the others would have had theirs.
    for (labels, image, results) in cases.into_iter().rev() {
        let container = in_pod(Container::new(&scene, &daemon, "{id}"), labels);
        let container = container.annotation("io.kubernetes.cri.image-name", image);
        let container = container.network(&network).hooked();
        container.act(&format!("tcp {} , tcp {}", first.addr, second.addr)).stepped(results);
        if results != "ok ok" {
            daemon.wait_for_event(json!({
                "sandbox": labels.join("/"), "container_id": container.id(), "verdict": "denied",
                "namespace": labels[0], "pod": labels[1], "container": labels[2],
            }));
        }
    }
    daemon.events().none(json!({"namespace": team, "pod": "web"}));
    daemon.events().none(json!({"namespace": "default", "pod": "agent-7"}));
}

#[test]
fn a_container_is_found_by_name_without_the_hook() {
    let scene = scene().policy("version = 1");
    let [denied, _] = servers();
    let daemon = Daemon::stopped(&scene, "");
    let name = unique(&daemon, "coder");
    daemon.reconfigure(&format!("[[sandboxes]]\ncontainer = '{name}'\npolicy = 'policy.toml'"));
    daemon.launch();
    let network = Network::numbered(1);
    let container = in_pod(Container::new(&scene, &daemon, "{id}"), ["default", "web", &name]);
    let container = container.network(&network);

    container.act(&format!("flow await-denial {}", denied.addr)).stepped("ok");
    daemon.wait_for_event(json!({"container": name, "exe": "/bin/actor", "verdict": "denied"}));
}

#[test]
fn neighbours_under_the_same_parent_are_untouched() {
    let scene = scene().policy("version = 1");
    let [server, _] = servers();
    let dns = Zone::new().host("a.example.com", "192.0.2.1").serve();
    let daemon = Daemon::start(&scene, &CHILDREN.replace('*', "agent-*"));
    let network = Network::numbered(1);
    let container = Container::new(&scene, &daemon, "database");
    let container = container.network(&network).resolver("192.0.2.53");

    let mut agent = daemon.act("agent-1", &format!("tcp {} , await go", server.addr));
    agent.wait_for_lines(1);
    let steps = format!("tcp {} , dns reach a.example.com:{}", server.addr, server.port());
    daemon.act("web", &steps).stepped("ok ok");
    daemon.act("web/agent-2", &steps).stepped("ok ok");
    container.act(&steps).stepped("ok ok");
    scene.write("go", "");
    agent.stepped("1 ok");

    daemon.wait_for_exit(&agent);
    daemon.events().all(json!({"sandbox": "agent-1", "pid": agent.pid()}));
    assert_eq!(dns.names_asked(), ["a.example.com"]);
}

#[test]
fn a_cgroup_inside_a_sandbox_belongs_to_it() {
    let scene = scene().policy("version = 1");
    let [server, _] = servers();
    let daemon = Daemon::start(&scene, CHILDREN);
    daemon.act("outer/inner", &format!("tcp {}", server.addr)).stepped("1");
    daemon.wait_for_event(json!({"sandbox": "outer", "verdict": "denied"}));
}

#[test]
fn a_parent_that_is_removed_and_made_again_is_policed_again() {
    let scene = scene().policy("version = 1");
    let [server, _] = servers();
    let daemon = Daemon::start(&scene, &CHILDREN.replace('*', "slice/*"));
    daemon.act("slice/one", &format!("tcp {}", server.addr)).stepped("1");
    daemon.remove_cgroup("slice");
    daemon.act("slice/two", &format!("flow await-denial {}", server.addr)).stepped("ok");
    daemon.act("slice/three", &format!("tcp {}", server.addr)).stepped("1");
}

#[test]
fn a_sandbox_that_was_running_is_adopted_without_a_false_alarm() {
    let scene = scene();
    let [allowed, denied] = servers();
    write_policy(&scene, "policy.toml", &[&allowed.addr]);
    let daemon = Daemon::stopped(&scene, CHILDREN);
    let network = Network::numbered(1);
    let container = Container::new(&scene, &daemon, "early").network(&network);
    let (yes, no) = (allowed.addr, denied.addr);
    let mut run = container.act(&format!(
        "listen 127.0.0.1:8080 , flow tcp kept {yes} , tcp {no} , await go , \
         flow use kept , tcp 127.0.0.1:8080 , tcp {yes} , tcp {no}"
    ));
    run.wait_for_lines(3);

    daemon.launch();
    scene.write("go", "");
    run.stepped("ok ok ok ok ok ok ok 1");
    daemon.wait_for_event(json!({"sandbox": "early", "exe": "/bin/actor", "verdict": "denied"}));
    daemon.wait_for_alert(json!({"rule": "egress_denied"}));
    catch_up(&daemon, "other");
    daemon.alerts().above_info().all(json!({"rule": "egress_denied"}));
}

#[test]
fn a_sandbox_under_another_kernel_is_reported_as_unprotected() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    // runc runs it, with the labels that CRI-O gives a container of gVisor's.
    let opaque = Container::new(&scene, &daemon, "{id}").hooked();
    let opaque = opaque
        .annotation("io.kubernetes.cri-o.ContainerType", "container")
        .annotation("io.kubernetes.cri-o.RuntimeHandler", "runsc");
    let plain = Container::new(&scene, &daemon, "{id}").hooked();
    plain.run(&["true"]);
    opaque.run(&["true"]);

    let alert = daemon.wait_for_alert(json!({"rule": "unprotected_sandbox"}));
    assert!(alert["summary"].as_str().unwrap().contains("gVisor"), "{alert}");
    daemon.alerts().all(json!({"container_id": opaque.id()}));
}
