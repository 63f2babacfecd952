//! The chart's containers, run by runc as a kubelet would have them run.

use std::fs;

use sandwatch_tests::{Daemon, Process, Scene, TcpServer, Value, cgroups, json};

use crate::{helm, host, output, reaches, uses_every_privilege};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Copies the image's files to `rootfs` in the work folder, and gives its settings.
fn unpack_image(scene: &Scene) -> Value {
    host::build_image(scene);
    let ask =
        |verb| host::podman(scene).args(["image", verb, host::IMAGE]).output().unwrap().stdout;
    let files = String::from_utf8(ask("mount")).unwrap();
    output(scene.command("cp").args(["-a", files.trim(), "rootfs"]));
    serde_json::from_slice::<Value>(&ask("inspect")).unwrap()[0]["Config"].take()
}

/// Starts the first of the pod's `containers` or `initContainers`. It shares only the scene's network and the pids.
fn start(scene: &Scene, daemon: &Daemon, image: &Value, objects: &[Value], list: &str) -> Process {
    let pod = &helm::one(objects, "DaemonSet")["spec"]["template"]["spec"];
    let container = &pod[list][0];
    let bundle = scene.root().join(list);
    let mut mounts = vec![
        json!({"destination": "/proc", "type": "proc", "source": "proc"}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}),
        json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]}),
    ];
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&pod["volumes"]).find(|it| it["name"] == mount["name"]).unwrap();
        let source = match volume["hostPath"]["path"].as_str() {
            Some(path) => path.to_owned(),
            None if volume["configMap"].is_object() => helm::config_folder(scene, objects),
            None => bundle.join("empty").display().to_string(),
        };
        fs::create_dir_all(&source).unwrap();
        let options = ["rbind", if mount["readOnly"] == true { "ro" } else { "rw" }];
        mounts.push(json!({"destination": mount["mountPath"], "type": "bind", "source": source, "options": options}));
    }
    // As a runtime does, so that no mount covers one below it.
    mounts.sort_by_key(|mount| mount["destination"].as_str().unwrap().len());
    let security = &container["securityContext"];
    assert!(pod["hostPID"] == true && security["privileged"] == false);
    let capabilities: Vec<_> = items(&security["capabilities"]["add"])
        .map(|name| format!("CAP_{}", name.as_str().unwrap()))
        .collect();
    let spec = json!({
        "ociVersion": "1.0.2",
        "root": {"path": scene.path("rootfs"), "readonly": security["readOnlyRootFilesystem"]},
        "process": {
            "user": {"uid": security["runAsUser"], "gid": 0},
            "args": items(&image["Entrypoint"]).chain(items(&container["args"])).collect::<Vec<_>>(),
            "env": ["NODE_NAME=node-7"],
            "cwd": "/",
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": mounts,
        "linux": {
            "namespaces": [{"type": "mount"}, {"type": "cgroup"}, {"type": "ipc"}, {"type": "uts"}],
            "cgroupsPath": format!("{}/{list}", daemon.parent()),
            "readonlyPaths": ["/proc/sys"],
        },
    });
    fs::write(bundle.join("config.json"), spec.to_string()).unwrap();
    let mut runc = scene.command("runc");
    Process::start(runc.args(["run", list]).current_dir(&bundle), &bundle)
}

#[test]
fn the_pod_works_with_only_its_privileges_and_its_policy_lasts_until_released() {
    let scene = Scene::new();
    host::disposable(&scene);
    let image = unpack_image(&scene);
    let (daemon, own) = (Daemon::stopped(&scene, ""), Daemon::stopped(&scene, ""));
    let server = TcpServer::new("192.0.2.1");
    let state = daemon.state_dir();
    let selector = crate::SELECTOR.replace("{parent}", daemon.parent());
    let mut values = json!({
        "config": format!("events = '{}/events'\n{selector}", state.display()),
        "policies": {"policy.toml": "version = 1"},
        "host": {"stateDir": state, "cgroup": cgroups::folder("/"), "nriPlugins": ""},
    });
    // Where `daemon` looks for them.
    std::os::unix::fs::symlink(state.join("events"), state.with_file_name("events")).unwrap();

    let objects = helm::render(&scene, &values);
    let mut pod = start(&scene, &own, &image, &objects, "containers");
    let container = &helm::one(&objects, "DaemonSet")["spec"]["template"]["spec"]["containers"][0];
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let path = container[probe]["httpGet"]["path"].as_str().unwrap();
        let url = format!("http://192.0.2.1:{}{path}", container["ports"][0]["containerPort"]);
        let mut curl = scene.command("curl");
        curl.args(["--fail", &url]);
        pod.wait_until(probe, |_| curl.output().unwrap().status.success());
    }
    uses_every_privilege(&scene, &daemon);
    pod.signal(libc::SIGTERM);
    pod.succeeded();
    assert!(!reaches(&daemon, &server));

    values["release"] = true.into();
    start(&scene, &own, &image, &helm::render(&scene, &values), "initContainers").succeeded();
    assert!(reaches(&daemon, &server));
}
