//! The chart as the tests install it, and the pods that it selects.

use sandwatch_tests::{Records, Scene, Value, json};

use crate::control_plane::{AGENT_IMAGE, Cluster};

pub const HELM: &str = r#"helm upgrade --install sandwatch "$CHECKOUT/deploy/helm/sandwatch" --namespace sandwatch --values values.json"#;
pub const IN_DAEMON: &str = "kubectl exec --namespace sandwatch daemonset/sandwatch -- sandwatch";
pub const RESTART: &str = "kubectl rollout restart --namespace sandwatch daemonset/sandwatch";
pub const ROLLOUT: &str =
    "kubectl rollout status --namespace sandwatch daemonset/sandwatch --timeout 5m";
/// The guide's steps before Helm.
const NAMESPACE: &str = "kubectl create namespace sandwatch
    kubectl label namespace sandwatch pod-security.kubernetes.io/enforce=privileged";

/// Selects the pods that have the label `app=coder`. `config` goes on from that table.
///
/// The other sensors patch busy kernel code, and with two CPUs QEMU then now and then runs the old code and panics.
pub fn write_values(scene: &Scene, policy: &str, config: &str, secrets: &[&str]) {
    let config = format!(
        "file_sensor = 'tracepoints'\n[[sandboxes]]\nnamespace = 'default'\nlabels = {{ app = 'coder' }}\npolicy = 'agents.toml'\n{config}"
    );
    let image = json!({"repository": "example.com/sandwatch", "pullPolicy": "Never"});
    let values = json!({"image": image, "config": config, "policies": {"agents.toml": policy}, "secrets": secrets});
    scene.write("values.json", values.to_string());
}

/// `secrets` is a script that makes them.
pub fn install(cluster: &Cluster, secrets: &str) {
    cluster.sh(&format!("{NAMESPACE}\n{secrets}\n{HELM}; {ROLLOUT}"));
}

/// A pod whose one container runs a script.
pub fn pod(name: &str, app: &str, script: &str) -> Value {
    let container = json!({
        "name": "main", "image": AGENT_IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script],
        "securityContext": {"capabilities": {"drop": ["NET_RAW"]}},
    });
    let spec = json!({
        "containers": [container], "restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": app}}, "spec": spec})
}

pub fn records(cluster: &Cluster, command: &str) -> Records {
    Records::parse(cluster.sh(&format!("{IN_DAEMON} {command} --json")).as_bytes())
}

pub fn alerts(cluster: &Cluster) -> Records {
    records(cluster, "alerts").above_info()
}
