//! Secrets in a real run reach no output.

#![cfg(test)]

use sandwatch_tests::{Finished, Running, Scene, TcpServer, Zone, json};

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

/// Logs and runs each line of the file `calls`, so that no secret is on its own command line. A call that begins with
/// `late` is logged, and then waits until another process has declared `$(cat value)` a secret.
const READING_HARNESS: &str = r#"
exec 3>>calls.jsonl
n=0
while read -r command; do
    n=$((n + 1))
    printf '{"type":"call","id":"c%s","time":%s,"session":"s","tool":"shell","input":{"command":"%s"}}\n' \
        "$n" "$EPOCHREALTIME" "${command#late }" >&3
    if [[ $command = late\ * ]]; then
        until [ -e declared ]; do read -t 0.05 <>pause; done
    fi
    sh -c "${command#late }" 3>&- </dev/null
    printf '{"type":"result","id":"c%s","time":%s}\n' "$n" "$EPOCHREALTIME" >&3
done <calls
"#;

/// A value that looks random, and is not in this file.
fn random(seed: u64) -> String {
    let word = |n: u64| (seed * 2 + n + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23);
    format!("{:016x}{:016x}", word(0), word(1))
}

fn start_calls(scene: &Scene, calls: &[String]) -> Running {
    scene.write("harness", READING_HARNESS);
    scene.write("calls", calls.join("\n") + "\n");
    scene.spawn(&["bash", "harness"])
}

#[track_caller]
fn assert_each_is_matched(run: &Finished, calls: usize) {
    for id in (1..=calls).map(|n| format!("c{n}")) {
        run.events.some(json!({"kind": "exec", "call": {"id": id, "method": "command"}}));
    }
    run.assert_replays();
}

/// All that was written, with the store.
fn everything(run: &Finished) -> String {
    let files = std::fs::read_dir(run.folder.join("state")).unwrap().flatten();
    let store: Vec<_> =
        files.filter_map(|file| std::fs::read(file.path()).ok()).flatten().collect();
    assert!(!store.is_empty());
    run.all_output() + &String::from_utf8_lossy(&store)
}

#[test]
fn a_random_secret_is_redacted_wherever_a_tool_passes_it_on() {
    let scene = Scene::new().option("--tool-log", "calls.jsonl");
    let values: Vec<_> = (0..9).map(random).collect();
    scene.write("gh", "#!/bin/sh\necho $5");
    scene.write(".env", format!("PORT=80\nAPI_KEY={}\n", values[1]));
    scene.write(".env.local", format!("# ours\r\nexport DB_PASSWORD=\"{}\"\r\n", values[2]));
    scene.write("exported", format!("export STRIPE_KEY={}\n", values[3]));
    scene
        .write("url", format!("export DATABASE_URL=postgres://app:{}@example.com/db\n", values[4]));
    scene.write("bare", &values[5]);
    scene.write(scene.home().join(".npmrc"), format!("_authToken={}\n", values[6]));
    let calls = [
        format!("API_KEY={}; /bin/echo $API_KEY", values[0]),
        ". ./.env; copy=$API_KEY; /bin/echo $copy".into(),
        ". ./.env.local; copy=$DB_PASSWORD; /bin/echo -p$copy".into(),
        ". ./exported; /bin/echo $(printenv STRIPE_KEY)".into(),
        ". ./url; /bin/echo ${DATABASE_URL#*app:}".into(),
        "TOKEN=$(cat bare); /bin/echo $TOKEN".into(),
        "/bin/echo $(cut -d= -f2 ~/.npmrc)".into(),
        format!("./gh secret set K --body {}", values[7]),
        format!("/bin/echo {} | ./gh secret set K; cat /dev/null; echo {0}", values[8]),
        "until [ -e seen ]; do sleep 0.05; done".into(),
        format!("/bin/echo {}", values.join(" ")),
    ];
    let mut run = start_calls(&scene, &calls);
    run.wait_for_event(json!({"kind": "exec", "call": {"id": "c10"}}));
    scene.write("seen", "");
    let run = run.wait().succeeded();

    let written = everything(&run);
    for (value, call) in values.iter().zip(&calls) {
        assert_eq!(run.stdout.matches(value).count(), 2, "{call}");
        assert!(!written.contains(value), "the value of `{call}` was written");
    }
    assert_each_is_matched(&run, calls.len());
}

#[test]
fn declaring_a_secret_hides_no_program_path_or_host() {
    let scene = Scene::new().option("--tool-log", "calls.jsonl").policy("version = 1");
    let (name, actor) = (random(0), scene.actor());
    let host = format!("{name}.example.com");
    scene.write("vars", format!("export A_KEY=touch B_KEY={name} C_KEY={host}"));
    let calls = [
        ". ./vars; /bin/true".into(),
        format!("cp /bin/true {name}; ./{name}; touch {name}.txt; {actor} dns reach {host}:443"),
    ];
    let run = start_calls(&scene, &calls).wait().succeeded();

    run.events.some(json!({"exe": scene.path(&name), "argv": [format!("./{name}")]}));
    run.events.some(json!({"kind": "exec", "argv": ["touch", format!("{name}.txt")]}));
    run.events.some(json!({"op": "write", "path": scene.path(&name)}));
    run.events.some(json!({"kind": "dns", "domain": host, "verdict": "denied"}));
    assert_each_is_matched(&run, calls.len());
}

#[test]
fn a_logged_call_is_judged_as_it_was_made() {
    let value = random(0);
    let policy = format!(
        "mode = 'audit'\n[[tools]]\nname = 'shell'\ncommand = ['echo {}*', 'git push *']\naction = 'deny'",
        &value[..8]
    );
    let scene = Scene::new().option("--tool-log", "calls.jsonl").policy(&policy);
    // A marker in the value's place would fit the first pattern no more, and could be a glob for `push`.
    let calls = [
        format!("TOKEN={value} true"),
        format!("echo {value}"),
        format!("git {value} 2>&- || true"),
    ];
    let run = start_calls(&scene, &calls).wait().succeeded();

    let denials = run.alerts.latest().some(json!({"rule": "call_denied"}));
    denials.all(json!({"call": {"id": "c2"}}));
    assert!(!everything(&run).contains(&value));
    assert_each_is_matched(&run, calls.len());
}

#[test]
fn a_call_is_matched_though_its_argument_becomes_a_secret_before_it_runs() {
    let (scene, value) = (Scene::new().option("--tool-log", "calls.jsonl"), random(0));
    scene.write("value", &value);
    scene.prepare("mkfifo pause");
    let calls = [
        "(until [ -e logged ]; do sleep 0.05; done; API_KEY=$(cat value) touch declared) &".into(),
        format!("late /bin/echo {value}"),
        "until [ -e matched ]; do sleep 0.05; done".into(),
        format!("/bin/echo again {value}"),
    ];
    let mut run = start_calls(&scene, &calls);
    run.wait_for_event(json!({"kind": "call", "call": {"id": "c2"}}));
    scene.write("logged", "");
    run.wait_for_event(json!({"kind": "exec", "exe": "/usr/bin/echo"}));
    run.wait_for_event(json!({"kind": "result", "call": {"id": "c2"}}));
    scene.write("matched", "");
    let run = run.wait().succeeded();

    assert_each_is_matched(&run, calls.len());
    let later = run.events.some(json!({"call": {"id": "c4"}}));
    assert!(later.iter().all(|event| !event.to_string().contains(&value)), "{later:?}");
}
