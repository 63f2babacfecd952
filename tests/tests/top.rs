//! The live view, on a terminal.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

use sandwatch_tests::{Scene, TcpServer, Terminal, assert_has, json};

const POLICY: &str = "[[tools]]\nname = 'Bash'\ncommand = 'mkdir *'\naction = 'ask'";
/// Announces each of its arguments through the hook, and runs it unless it is denied.
const HARNESS: &str = r#"exec 3>> ~/calls.jsonl
tell() {
    printf '{"hook_event_name":"%s","session_id":"s","cwd":"%s","tool_name":"Bash","tool_use_id":"c%s","tool_input":{"command":"%s"}}' \
        $1 $PWD $n "$command" | $0 hook claude
}
for command; do
    ((++n)); [[ $(tell PreToolUse) == *deny* ]] || { bash -c "$command" 3>&-; tell PostToolUse > /dev/null; }
done; exit 0"#;

fn top(scene: &Scene) -> Terminal {
    let mut command = scene.sandwatch();
    command.arg("top");
    Terminal::of(scene, command)
}

#[test]
fn a_person_follows_the_calls_and_approves_denies_allows_and_freezes() {
    let scene = Scene::alone().policy(POLICY).flag("--announces-calls");
    let log = scene.write(scene.home().join("calls.jsonl"), "");
    let (scene, server) = (scene.option("--tool-log", log), TcpServer::new("192.0.2.1"));
    let mut top = top(&scene);
    top.expect("No sandbox is running");
    let reach = format!("until echo > /dev/tcp/192.0.2.1/{}; do sleep 0.2; done", server.port());
    let wordy = format!("mkdir approved # {} the-end", "long ".repeat(2500));
    let run = scene.spawn(&[
        "bash",
        "-c",
        HARNESS,
        &scene.program("sandwatch"),
        r"echo \u001b[2J",
        &reach,
        "mkdir denied",
        &wordy,
    ]);

    top.expect("connect tcp 192.0.2.1");
    top.expect(r"echo \u{1b}[2J");
    top.press("f");
    top.expect("frozen");
    top.press("r");
    top.wait_until("it runs", |it| !it.screen().contains("frozen"));
    top.press("a");
    top.expect("y allow this");
    top.press("y");

    top.expect("Waiting for you: 1");
    top.press("w");
    top.expect(r#"command = "mkdir denied""#);
    top.press("n");
    top.wait_until("the next one waits", |it| {
        it.screen().split("Waiting for you").nth(1).is_some_and(|it| it.contains("mkdir approved"))
    });
    top.press("w");
    top.expect("read to the end");
    top.press("y");
    top.press(&"\x1b[6~".repeat(5));
    top.expect("the-end");
    top.expect("y approve once");
    assert!(!scene.work().join("approved").exists());
    top.press("y");

    let run = run.wait().succeeded();
    assert!(
        scene.work().join("approved").exists()
            && !scene.work().join("denied").exists()
            && server.connections() == 1
    );
    run.events.one(json!({"kind": "action", "action": "freeze"}));
    top.press("q");
    top.wait().succeeded();
}

#[test]
fn without_a_terminal_it_names_the_commands_for_scripts() {
    let output = Scene::new().sandwatch().arg("top").output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), "alerts --follow");
}
