//! The daemon's config, and the selectors that need a container's identity.
#![cfg(test)]

use std::{fs, io::Write, process::Stdio};

use sandwatch_tests::{Container, Daemon, Scene, json, sandwatch};

const DENY_ALL: &str = "version = 1";

/// Names that no other test's container has, since identity selectors see the whole host.
fn unique(scene: &Scene) -> String {
    scene.root().file_name().unwrap().to_string_lossy().to_lowercase()
}

fn by_namespace(scene: &Scene) -> String {
    format!("[[sandboxes]]\nnamespace = '{}'\npolicy = 'policy.toml'", unique(scene))
}

fn in_pod<'a>(scene: &'a Scene, daemon: &'a Daemon, namespace: &str, kind: &str) -> Container<'a> {
    let names = [
        ("container-type", kind),
        ("container-name", "coder"),
        ("image-name", "example.com/agent:1"),
        ("sandbox-name", "run-7"),
        ("sandbox-namespace", namespace),
    ];
    let container = Container::new(scene, daemon, "cri-containerd-{id}.scope");
    names.iter().fold(container, |it, (key, value)| {
        it.annotation(&format!("io.kubernetes.cri.{key}"), value)
    })
}

/// The container has no route, so a connection that is not denied ends in ENETUNREACH.
const CONNECT: &str = "tcp 192.0.2.1:5000";
const DENIED: &str = "1";
const UNTOUCHED: &str = "101";

#[test]
fn check_names_the_file_line_and_cause() {
    let scene = Scene::alone().policy("version = 1\n[egress]\nallow = ['example.com:99999']");
    let check = |config: &[u8]| {
        fs::write(scene.root().join("c.toml"), config).unwrap();
        let mut command = scene.command(sandwatch());
        let output = command.args(["daemon", "--check", "--config", "../c.toml"]).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(check(b"\xef\xbb\xbfversion = 1\r\n[[sandboxes]]\r\npod = 'a-*'\r\n").0, 0);
    for (config, cause) in [
        (&b"[[sandboxes]]\ncgrop = '/a'"[..], "c.toml:2: unknown key `sandboxes.cgrop`; did you"),
        (b"\n[[sandboxes]]\npolicy = 'policy.toml'", "c.toml:2: this would select everything"),
        (b"[[sandboxes]]\npod = 'a'\npolicy = 'policy.toml'", "policy.toml:3:"),
        (b"[[sandboxes]]\npod = 'a'\npolicy = 'missing.toml'", "missing.toml"),
        (b"version = 1\n# caf\xe9", "c.toml:2: this is not UTF-8"),
        (&vec![b'#'; 2 << 20], "at most 1 MiB"),
        (b"", "empty"),
    ] {
        let (code, stderr) = check(config);
        assert!(code == 1 && stderr.contains(cause), "{cause}: {code} {stderr}");
    }
}

#[test]
fn the_hook_polices_what_is_selected_and_nothing_else() {
    let scene = Scene::alone().policy(DENY_ALL);
    let daemon = Daemon::start(&scene, &by_namespace(&scene));
    let namespace = unique(&scene);
    in_pod(&scene, &daemon, "other", "container").hooked().act(CONNECT).stepped(UNTOUCHED);
    in_pod(&scene, &daemon, &namespace, "sandbox").hooked().act(CONNECT).stepped(UNTOUCHED);
    let container = in_pod(&scene, &daemon, &namespace, "container").hooked();
    container.act(CONNECT).stepped(DENIED);
    let name = format!("{namespace}/run-7/coder");
    daemon.wait_for_event(json!({"kind": "connect", "sandbox": name, "pod": "run-7"}));
    daemon.events().all(json!({"sandbox": name}));
}

#[test]
fn without_its_daemon_only_a_selected_container_is_kept_from_starting() {
    let scene = Scene::alone().policy(DENY_ALL);
    let daemon = Daemon::stopped(&scene, &by_namespace(&scene));
    in_pod(&scene, &daemon, "other", "container").hooked().run(&["true"]);
    let container = in_pod(&scene, &daemon, &unique(&scene), "container").hooked();
    let mut runc = container.sh("touch ran");
    assert!(!runc.wait().success() && !scene.work().join("ran").exists());
    let said = runc.stderr();
    assert!(said.contains(".toml:6 selects it, and the daemon is not running"), "{said}");
}

#[test]
fn with_a_broken_config_the_hook_goes_by_the_one_in_force() {
    let scene = Scene::alone().policy(DENY_ALL);
    let daemon = Daemon::start(&scene, &by_namespace(&scene));
    daemon.reconfigure("[[sandboxes");
    in_pod(&scene, &daemon, "other", "container").hooked().act(CONNECT).stepped(UNTOUCHED);
    in_pod(&scene, &daemon, &unique(&scene), "container").hooked().act(CONNECT).stepped(DENIED);
}

#[test]
fn without_the_hook_a_container_is_found_from_runcs_files() {
    let scene = Scene::alone().policy(DENY_ALL);
    let daemon = Daemon::start(&scene, &by_namespace(&scene));
    let container = in_pod(&scene, &daemon, &unique(&scene), "container");
    let mut actor = container.act(&format!("await go , {CONNECT}"));
    daemon.wait_until("it is listed", || {
        let listed = daemon.cli(&["sandbox", "list", "--json", "--state-dir", "{state}"]).stdout;
        String::from_utf8(listed).unwrap().contains(container.id())
    });
    scene.write("go", "");
    actor.stepped(&format!("ok {DENIED}"));
}

#[test]
fn the_hook_explains_input_that_is_not_a_containers_state() {
    let scene = Scene::alone();
    for (input, cause) in [
        ("", "not a container's state"),
        (r#"{"id":"a\u001b","bundle":"/b"}"#, r"a\u{1b} may not start: pid 0 is in no cgroup"),
    ] {
        let mut command = scene.command(sandwatch());
        command.args(["oci-hook", "--config", "c.toml"]).stdin(Stdio::piped());
        let mut hook = command.stderr(Stdio::piped()).spawn().unwrap();
        hook.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = hook.wait_with_output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
}
