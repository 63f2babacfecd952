//! Secrets in a real run reach no output.

#![cfg(test)]

use sandwatch_tests::{Scene, TcpServer, Zone, json};

/// Logs each call in the native format, and then runs it.
const HARNESS: &str = r#"
exec 3>>calls.jsonl
n=0
for command in "$@"; do
    n=$((n + 1))
    printf '{"type":"call","id":"c%s","time":%s,"session":"s","tool":"shell","input":{"command":"%s"}}\n' \
        "$n" "$EPOCHREALTIME" "$command" >&3
    sh -c "$command" 3>&-
    printf '{"type":"result","id":"c%s","time":%s}\n' "$n" "$EPOCHREALTIME" >&3
done
"#;

#[test]
fn secrets_reach_no_output_and_their_calls_are_still_matched() {
    let scene = Scene::new().option("--tool-log", "calls.jsonl").env("MY_API_KEY", "hunter2-env");
    scene.write("harness", HARNESS);
    let key = format!("ghp_{}", "hunter2".repeat(5));
    let commands = [
        "/bin/echo --token hunter2-flag 'https://me:hunter2-url@example.com/'",
        "/bin/echo $MY_API_KEY",
        &format!("touch {key}"),
    ];
    let run = scene.run(&[&["bash", "harness"], &commands[..]].concat()).succeeded();

    assert!(run.stdout.contains("hunter2-flag") && run.stdout.contains("hunter2-env"));
    let output = run.all_output();
    assert_eq!(output.lines().find(|line| line.contains("hunter2")), None);
    for id in ["c1", "c2", "c3"] {
        let execs =
            run.events.some(json!({"kind": "exec", "call": {"id": id, "method": "command"}}));
        assert!(
            execs.iter().any(|exec| exec["argv"].to_string().contains("[redacted:")),
            "{execs:?}"
        );
    }
    assert!(run.alerts.above_info().is_empty(), "{:?}", run.alerts);
    run.assert_replays();
}

#[test]
fn a_secret_in_a_name_or_a_refused_policy_reaches_no_output() {
    let scene = Scene::new()
        .policy("egress.allow = ['*.example.com:5000']")
        .env("MY_API_KEY", "Hunter2-Env");
    let _dns = Zone::new().host("hunter2-env.example.com", "192.0.2.10").serve();
    let _server = TcpServer::on("192.0.2.10", 5000);
    let mut run = scene.spawn_actor(
        "dns reach Hunter2-Env.example.com:5000 , dns reach Hunter2-Env.example.net:5000 , await done",
    );
    run.wait_for_event(json!({"kind": "dns", "verdict": "denied"}));
    let pasted = "egress.allow = ['https://me:hunter2-url@example.com']";
    std::fs::write(scene.root().join("policy.toml"), pasted).unwrap();
    run.signal(libc::SIGHUP);
    run.wait_for_event(json!({"kind": "policy", "status": "error"}));
    scene.write("done", "");
    let run = run.wait().stepped("ok unresolved ok");

    let output = run.all_output().to_lowercase();
    assert_eq!(output.lines().find(|line| line.contains("hunter2")), None);
    for line in ["].example.com:5000 (allowed)", "].example.net (denied)", "Refused reloads"] {
        assert!(run.stderr.contains(line), "{}", run.stderr);
    }
    run.assert_replays();
}
