//! Secrets in a real run reach no output.

#![cfg(test)]

use sandwatch_tests::{Scene, json};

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
