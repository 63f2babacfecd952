//! The chart's life on a real kubelet and containerd, with nothing else installed on the node.

use sandwatch_tests::{Scene, TcpServer, Value, assert_has, json};

use crate::{
    chart::{self, HELM, IN_DAEMON, RESTART, ROLLOUT, alerts, pod},
    connect,
    control_plane::Cluster,
    node::{HOST, wait_until},
    servers,
};

/// The `show` command of the first page that a webhook has been sent.
fn paged_command(pager: &TcpServer) -> String {
    let body = || {
        let bytes = pager.received();
        let start = bytes.iter().position(|it| *it == b'{')?;
        serde_json::Deserializer::from_slice(&bytes[start..]).into_iter::<Value>().next()?.ok()
    };
    wait_until("a page", || body().is_some());
    body().unwrap()["show"].as_str().unwrap().into()
}

/// A pod that serves its own probes once it has run a script.
fn probed(name: &str, app: &str, script: &str) -> Value {
    let mut pod = pod(name, app, &format!("{script}; exec busybox httpd -f -p 8080"));
    let container = &mut pod["spec"]["containers"][0];
    container["startupProbe"] =
        json!({"tcpSocket": {"port": 8080}, "periodSeconds": 2, "failureThreshold": 15});
    container["livenessProbe"] =
        json!({"tcpSocket": {"port": 8080}, "periodSeconds": 2, "timeoutSeconds": 3});
    pod
}

#[test]
#[ignore = "boots a guest: use `cargo xtask test --cluster`"]
fn the_chart_alone_polices_pods_from_its_install_through_a_reboot_to_its_uninstall() {
    let scene = Scene::new();
    let ((allowed, denied, policy), pager) = (servers(), TcpServer::new("127.0.0.1"));
    let cluster = Cluster::start(&scene);
    let run = |name: &str, app: &str| {
        cluster.apply(&probed(name, app, &format!("{}; {}", connect(&denied), connect(&allowed))));
    };
    let arrivals = || (allowed.connections(), denied.connections());
    let policy = format!("{policy}inbound = []");
    let sink = format!("[[sinks]]\nkind = 'webhook'\nurls = ['http://{HOST}:{}']", pager.port());
    chart::write_values(&scene, &policy, &sink, &[]);
    chart::install(&cluster, "");
    run("coder", "coder");
    cluster.wait_for("pod/coder", "Ready");
    assert_eq!(arrivals(), (1, 0));
    let show = paged_command(&pager);

    // With no daemon's pod at all, only the pod that is not selected starts.
    let set_nodes = |selector: &str| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": selector}}}}});
        cluster.sh(&format!(
            "kubectl patch --namespace sandwatch daemonset/sandwatch --patch '{patch}'"
        ));
    };
    set_nodes("none");
    cluster.sh("kubectl wait --namespace sandwatch pod --all --for delete --timeout 5m");
    run("held", "coder");
    run("other", "web");
    cluster.wait_for("pod/other", "Ready");
    assert_eq!(arrivals(), (2, 1));
    set_nodes("linux");
    cluster.wait_for("pod/held", "Ready");
    cluster.sh(&format!("{ROLLOUT}; kubectl delete pod held other"));
    assert_eq!(arrivals(), (3, 1));
    assert_has(&cluster.sh(&show), HOST);

    cluster.reboot();
    wait_until("the pod has started again", || allowed.connections() == 4);
    cluster.sh(ROLLOUT);
    assert_eq!(arrivals(), (4, 1));
    alerts(&cluster).all(json!({"rule": "egress_denied"}));

    // Its probes go on working. When it restarts all the same, the new container is isolated too.
    let restarts = || cluster.sh("kubectl get pod coder --output jsonpath={..restartCount}");
    cluster.wait_for("pod/coder", "Ready");
    let before = restarts();
    cluster.sh(&format!("{IN_DAEMON} sandbox isolate default/coder/main; sleep 30"));
    assert_eq!(restarts(), before);
    cluster.sh(&format!("{IN_DAEMON} sandbox kill default/coder/main"));
    let is_try = |it: &Value| it["pod"] == "coder" && it["evidence"][0]["port"] == allowed.port();
    wait_until("a new container tries the allowed server", || alerts(&cluster).iter().any(is_try));
    assert_eq!(arrivals(), (4, 1));
    cluster.sh(&format!("{IN_DAEMON} sandbox resume default/coder/main"));
    cluster.sh("kubectl delete pod coder --wait=false");

    chart::write_values(&scene, "[egres]", &sink, &[]);
    let refused = cluster.attempt(HELM);
    assert!(!refused.status.success());
    assert_has(
        &cluster.sh("kubectl logs --namespace sandwatch sandwatch-check"),
        "did you mean `egress`?",
    );
    cluster.sh(&format!("{HELM} --no-hooks; {RESTART}; {ROLLOUT}"));
    wait_until("the alert", || {
        let listed = cluster.attempt(&format!("{IN_DAEMON} alerts --rule config_refused --json"));
        !listed.stdout.is_empty()
    });

    cluster.sh("helm uninstall sandwatch --namespace sandwatch");
    let left = "find /sys/fs/bpf /opt/nri /run/sandwatch/pins -type f 2> /dev/null || true; find /sys/fs/cgroup -name sandwatch";
    assert_eq!(cluster.node.sh(left), "");
    run("after", "coder");
    wait_until("a pod starts with no policy", || denied.connections() == 2);
}
