//! What the Helm chart renders.

use sandwatch_tests::{ApiServer, Scene, Value, json, sandwatch};

use crate::{checkout, helm, output, read};

fn every_option() -> Value {
    json!({
        "image": {"tag": "1.0"},
        "imagePullSecrets": [{"name": "pull"}],
        "config": "[retention]\ndays = 7\n[[sandboxes]]\nnamespace = 'agents'\npolicy = 'strict.toml'\n",
        "policies": {"strict.toml": "version = 1\n[egress]\nallow = ['example.com:443']\n"},
        "secrets": ["slack", "ca.example.com"],
        "env": [{"name": "HTTPS_PROXY", "value": "http://proxy.example.com:3128"}],
        "address": "[::]",
        "podLabels": {"team": "7"},
        "podAnnotations": {"example.com/note": "true"},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "prometheusRule": {"enabled": true, "labels": {"release": "prometheus"}},
    })
}

/// Our own reading of the operator's kinds, with only the fields that the chart may use.
fn define_operator_kinds(server: &ApiServer) {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let list = |items: Value| json!({"type": "array", "items": items});
    let text = || json!({"type": "string"});
    let map = || json!({"type": "object", "additionalProperties": text()});
    let relabeling = object(json!({"sourceLabels": list(text()), "targetLabel": text()}));
    let endpoint = json!({"port": text(), "interval": text(), "relabelings": list(relabeling)});
    let selector = object(json!({"matchLabels": map()}));
    let monitor =
        json!({"jobLabel": text(), "selector": selector, "endpoints": list(object(endpoint))});
    server.define("ServiceMonitor", &object(monitor));
    let rule = json!({"alert": text(), "record": text(), "expr": text(), "for": text(), "labels": map(), "annotations": map()});
    let group = object(json!({"name": text(), "rules": list(object(rule))}));
    server.define("PrometheusRule", &object(json!({"groups": list(group)})));
}

#[test]
fn a_real_api_server_accepts_the_chart_and_its_pods() {
    let scene = Scene::new();
    let server = ApiServer::start(&scene);
    define_operator_kinds(&server);
    let variants = [(json!({}), 4), (every_option(), 6), (json!({"release": true}), 4)];
    for (number, (values, count)) in variants.into_iter().enumerate() {
        let name = format!("variant-{number}");
        server
            .accepts(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let mut objects = helm::render(&scene, &values);
        assert_eq!(objects.len(), count);
        // Admission looks only at pods, which no controller is here to make.
        let mut pod = helm::one(&objects, "DaemonSet")["spec"]["template"].clone();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pod["metadata"]["name"] = "pod".into();
        // A quota admits no pod until its controller has counted.
        objects.insert(0, pod);
        for mut object in objects {
            object["metadata"]["namespace"] = name.as_str().into();
            let mut misspelt = object.clone();
            misspelt["spec"]["hostPid"] = true.into();
            let (status, answer) = server.create(&misspelt);
            assert!(status == 400 && answer.contains("unknown field"), "{answer}");
            server.accepts(&object);
        }
    }
}

#[test]
fn the_daemon_accepts_the_rendered_config() {
    for values in [json!({}), every_option()] {
        let scene = Scene::new();
        let config = helm::config_folder(&scene, &helm::render(&scene, &values)) + "/config.toml";
        output(scene.command(sandwatch()).args(["daemon", "--check", "--config", &config]));
    }
}

#[test]
fn helm_lints_it_and_refuses_bad_values() {
    let scene = Scene::new();
    output(&mut helm::command(&scene, &["lint", "--strict"], &every_option()));
    for (values, named) in [
        (json!({"polices": {}}), "polices"),
        (json!({"port": 99999}), "port"),
        (json!({"policies": {"config.toml": ""}}), "config.toml"),
        (json!({"host": {"stateDir": "state"}}), "stateDir"),
    ] {
        let refused = helm::command(&scene, &["template"], &values).output().unwrap();
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(!refused.status.success() && said.contains(named), "{values}: {said}");
    }
}

#[test]
fn its_rules_and_version_are_the_projects() {
    let copy = "deploy/helm/sandwatch/files/alerts.yml";
    let is_equal = read(checkout(copy)) == read(checkout("dashboards/alerts.yml"));
    assert!(is_equal, "run: cp dashboards/alerts.yml {copy}");
    let version = format!("appVersion: \"{}\"", env!("CARGO_PKG_VERSION"));
    assert!(read(checkout("deploy/helm/sandwatch/Chart.yaml")).contains(&version));
}
