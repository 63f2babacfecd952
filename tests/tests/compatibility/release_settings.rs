//! The policies and the daemon's config that the last release shipped still mean what they did.

use std::fs;

use sandwatch_tests::{Daemon, Scene, TcpServer, assert_has, fixtures, json};

use crate::release::RELEASE;

const STARTERS: [&str; 4] = ["claude", "codex", "gemini", "generic"];

fn shipped(name: &str) -> String {
    fs::read_to_string(fixtures::path(&format!("{RELEASE}/{name}.toml"))).unwrap()
}

/// Turns on the examples, whose `#` has no space after it.
fn with_examples(text: &str) -> String {
    let line = |line: &str| {
        let example = line.strip_prefix('#').filter(|rest| !rest.starts_with(' '));
        format!("{}\n", example.unwrap_or(line))
    };
    let changed: String = text.lines().map(line).collect();
    assert_ne!(changed, text, "it has no example");
    changed
}

/// Requires success, and gives all that was printed.
#[track_caller]
fn check(scene: &Scene, arguments: &[&str]) -> String {
    let output = scene.sandwatch().args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn its_policies_are_valid_with_their_examples_too_and_keep_every_host() {
    let scene = Scene::new();
    for name in STARTERS.into_iter().chain(["policy"]) {
        scene.write("policy.toml", shipped(name));
        check(&scene, &["policy", "check", "policy.toml"]);
        let text = with_examples(&shipped(name));
        scene.write("policy.toml", &text);
        let meaning = check(&scene, &["policy", "check", "policy.toml"]);
        let hosts: Vec<_> = text.split('"').filter_map(|it| it.strip_suffix(":443")).collect();
        assert!(!hosts.is_empty(), "{name} names no host");
        for host in hosts {
            assert_has(&meaning, host);
        }
    }
}

#[test]
fn its_starters_allow_work_and_keep_secrets_and_the_network_from_it() {
    for name in STARTERS {
        let scene = Scene::new().policy(&shipped(name)).env("AWS_PROFILE", "work");
        let server = TcpServer::new("192.0.2.1");
        scene.write(scene.home().join(".ssh/config"), "Host hidden\n");
        let script = format!(
            "echo done > note; cat ~/.ssh/config; printf %s \"$AWS_PROFILE\"; curl -s http://{}/",
            server.addr
        );
        let run = scene.sh(&script).exited(7);
        assert_eq!((scene.read("note").as_str(), run.stdout.as_str()), ("done\n", ""), "{name}");
        run.events.one(json!({"kind": "connect", "port": server.port(), "verdict": "denied"}));
        assert_eq!(server.connections(), 0, "{name}");
    }
}

#[test]
fn its_example_policy_only_audits() {
    let scene = Scene::new().policy(&shipped("policy"));
    let server = TcpServer::new("192.0.2.1");
    let run = scene.act(&format!("tcp {}", server.addr)).stepped("ok");
    run.events.one(json!({"kind": "connect", "port": server.port(), "verdict": "would_deny"}));
}

#[test]
fn its_config_is_valid_with_its_examples_too() {
    let scene = Scene::new();
    scene.write("policy.toml", shipped("policy"));
    for text in [shipped("config"), with_examples(&shipped("config"))] {
        scene.write("config.toml", text);
        check(&scene, &["daemon", "--config", "config.toml", "--check"]);
    }
}

#[test]
fn a_daemon_watches_what_its_configs_example_selects() {
    let scene = Scene::new().policy(&shipped("policy"));
    let server = TcpServer::new("192.0.2.1");
    // Only the first selector, on this test's cgroups: the other tables would reach beyond the test.
    let config = with_examples(&shipped("config"));
    let table = config.split("\n\n").find(|table| table.contains("/agents.slice")).unwrap();
    let daemon = Daemon::start(&scene, &table.replace("/agents.slice", "{parent}"));
    daemon.act("agent", &format!("tcp {}", server.addr)).stepped("ok");
    daemon.wait_for_event(json!({"sandbox": "agent", "kind": "connect", "verdict": "would_deny"}));
}
