//! The chart, rendered by the real Helm.

use std::{fs, process::Command};

use sandwatch_tests::{Scene, Value, built, json};

use crate::checkout;

/// `helm VERB`, on the chart with these values and an image.
pub fn command(scene: &Scene, verb: &[&str], values: &Value) -> Command {
    let file = scene.write("values.json", values.to_string());
    let mut helm = scene.command(built("helm"));
    helm.args(verb).arg(checkout("deploy/helm/sandwatch")).arg("--values").arg(file);
    helm.args(["--set", "image.repository=registry.example.com/sandwatch"]);
    helm
}

/// The objects of the release `watch` in the namespace `monitoring`. Its hooks take a cluster.
pub fn render(scene: &Scene, values: &Value) -> Vec<Value> {
    let verb = ["template", "--no-hooks", "--namespace", "monitoring", "watch"];
    let yaml = stdout(&mut command(scene, &verb, values));
    // Helm is also the YAML parser, through a chart that does nothing else.
    scene.write("parser/Chart.yaml", json!({"name": "parser", "version": "1.0.0"}).to_string());
    scene.write("parser/input", yaml);
    let template = r#"{{ $all := list }}{{ range .Files.Get "input" | splitList "\n---\n" }}
        {{- $all = append $all (fromYaml .) }}{{ end }}{{ dict "all" $all | toJson }}"#;
    scene.write("parser/templates/all.yaml", template);
    let parsed = stdout(scene.command(built("helm")).args(["template", "./parser"]));
    let parsed: Value = serde_json::from_str(&parsed[parsed.find('{').unwrap()..]).unwrap();
    parsed["all"].as_array().unwrap().clone()
}

pub fn one<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {objects:#?}"))
}

/// Writes the `ConfigMap`'s files to a folder, as the kubelet would, and gives its path.
pub fn config_folder(scene: &Scene, objects: &[Value]) -> String {
    let folder = scene.path("config");
    fs::create_dir_all(&folder).unwrap();
    for (name, text) in one(objects, "ConfigMap")["data"].as_object().unwrap() {
        fs::write(format!("{folder}/{name}"), text.as_str().unwrap()).unwrap();
    }
    folder
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
