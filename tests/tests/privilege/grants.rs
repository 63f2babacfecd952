//! Egress for one call, with the real harnesses.

use std::{fmt::Write, fs};

use sandwatch_tests::{
    Daemon, Finished, Outside, Scene, TcpServer,
    harness::{Call, Claude, Codex, Conversation, Gemini, Harness, McpServer, Model},
    json, more_in_a_soak,
};

const PROMPT: &str = "Push the branch";
/// Says who it is and in which round, and waits for the echo.
const SEND: &str =
    r#"{ exec 3<>/dev/tcp/192.0.2.1/5000 && echo "${0##*/} $1" >&3 && read -r <&3; } 2>/dev/null"#;

fn run(
    scene: Scene,
    harness: &impl Harness,
    name: &str,
    turns: Vec<Vec<Call>>,
    rule: &str,
    options: &[&str],
) -> (Scene, Finished) {
    let model = Model::new(vec![Conversation::in_turns(PROMPT, turns)]);
    let policy = format!(
        "[harness]\negress = ['{}']\n[[tools]]\n{rule}\negress = ['192.0.2.1:5000']",
        model.addr
    );
    let scene = harness.configure(scene, &model).policy(&policy);
    scene.prepare(&format!("{} hook install {name}", scene.program("sandwatch")));
    let mut argv = harness.argv(PROMPT);
    argv.extend(options.iter().map(|&it| it.into()));
    let run = scene.run(&argv).succeeded();
    (scene, run)
}

/// `push` connects at once. `other` tries while `push` still runs, and the two wait for each other through FIFOs.
fn race(harness: &impl Harness, name: &str, rounds: usize) {
    let scene = Scene::new();
    let server = TcpServer::on("192.0.2.1", 5000);
    scene.write("push", format!("#!/bin/bash\n{SEND}\necho > up; read -r < down\n"));
    scene.write("other", format!("#!/bin/bash\nread -r < up\n{SEND}\necho > down\n"));
    scene.prepare("mkfifo up down");
    let round = |round| {
        let push = harness.shell(&format!("call_push_{round}_"), &format!("./push {round}"));
        let (id, other) = (format!("call_other_{round}_"), format!("./other {round}"));
        match (name, round % 2) {
            // It runs one command after the other.
            ("claude", _) => vec![harness.background(&id, &other), push],
            (_, 0) => vec![harness.shell(&id, &other), push],
            _ => vec![push, harness.shell(&id, &other)],
        }
    };
    let turns = (0..rounds).map(round).collect();
    let (_scene, run) =
        run(scene, harness, name, turns, "name = 'Bash'\ncommand = './push *'", &[]);

    let expected = (0..rounds).fold(String::new(), |mut all, round| {
        writeln!(all, "push {round}").unwrap();
        all
    });
    assert_eq!(String::from_utf8(server.received()).unwrap(), expected);
    assert_eq!(server.connections(), rounds);
    let denied = run.events.matching(json!({"kind": "connect", "port": 5000, "verdict": "denied"}));
    assert_eq!(denied.len(), rounds);
    run.alerts.above_info().all(json!({"rule": "egress_denied"}));
}

#[test]
fn of_two_codex_calls_at_once_only_the_one_with_the_grant_connects_in_every_round() {
    race(&Codex::default(), "codex", more_in_a_soak(20, 200));
}

#[test]
fn of_two_claude_code_calls_at_once_only_the_one_with_the_grant_connects() {
    race(&Claude::default(), "claude", 5);
}

#[test]
fn of_two_gemini_cli_calls_at_once_only_the_one_with_the_grant_connects() {
    race(&Gemini::default(), "gemini", 5);
}

#[test]
fn a_proxied_server_has_a_tools_grant_only_during_that_tools_calls() {
    let scene = Scene::new();
    let server = TcpServer::on("192.0.2.1", 5000);
    scene.write(scene.home().join(".gitconfig"), "[user]\nname = T\nemail = t@example.com\n");
    scene.prepare(
        "git init -q; git commit -q --allow-empty -m start; git branch next; touch a; git add a",
    );
    for hook in ["post-commit", "post-checkout"] {
        scene.write(
            format!(".git/hooks/{hook}"),
            format!("#!/bin/bash\nset -- ran\n{SEND}\ntouch {hook}\n"),
        );
    }
    let (git, repo_path) = (McpServer::git().proxied(&scene), scene.work());
    let checkout = |id, branch| {
        git.call(id, "git_checkout", json!({"repo_path": repo_path, "branch_name": branch}))
    };
    let commit =
        git.call("call_commit", "git_commit", json!({"repo_path": repo_path, "message": "Add"}));
    let turns = vec![
        vec![checkout("call_next", "next")],
        vec![commit],
        vec![checkout("call_back", "master")],
    ];
    let options = ["mcp__git", "--mcp-config", &McpServer::settings(&[&git]).to_string()];
    let (scene, run) =
        run(scene, &Claude::default(), "claude", turns, "name = 'mcp__git__git_commit'", &options);

    assert!(scene.work().join("post-checkout").exists());
    assert_eq!(server.received(), b"post-commit ran\n");
    assert_eq!(run.events.matching(json!({"port": 5000, "verdict": "denied"})).len(), 2);
}

#[test]
fn a_harness_outside_gets_grants_for_commands_that_enter_and_for_those_of_an_executor() {
    let scene = Scene::new();
    let policy = "[[tools]]\nname = 'Bash'\ncommand = './push *'\negress = ['192.0.2.1:5000']";
    fs::write(scene.root().join("grants.toml"), policy).unwrap();
    for name in ["push", "other"] {
        scene.write(name, format!("#!/usr/bin/bash\n({SEND})\n"));
    }
    let daemon = Daemon::start(&scene, &(Outside::config(&scene) + "policy = 'grants.toml'\n"));
    let outside = Outside::start(&scene, &daemon, "agent");
    outside.by_exec(&[("e1", "./push 1"), ("e2", "./other 2")]);
    outside.in_shell(&[("s1", "./push 3"), ("s2", "./other 4"), ("s3", "./push 5")]);
    outside.finish();
    // The container's network leads nowhere, so the kernel's verdict is all there is to see.
    for (id, verdict) in [
        ("e1", "allowed"),
        ("e2", "denied"),
        ("s1", "allowed"),
        ("s2", "denied"),
        ("s3", "allowed"),
    ] {
        assert_eq!(
            daemon.events().one(json!({"port": 5000, "call": {"id": id}}))["verdict"],
            verdict
        );
    }
}
