//! Calls that are denied, or held for a person.

use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Command, Output},
};

use sandwatch_tests::{
    Daemon, Finished, Outside, Records, Running, Scene, UID, Value,
    harness::{Claude, Codex, Conversation, Gemini, Harness, Interactive, McpServer, Model},
    json, mounts, wait_for,
};

const PROMPT: &str = "Tidy the folder";
const APPROVER: u32 = 61_001;
const STRANGER: u32 = 61_002;
const SECRET: &str = "ghp_0123456789abcdefghijklmnopqrstuvwxyz";

/// `mkdir` is held and `rmdir` denied. The sandbox's own user is named, to no avail.
fn policy(model: Option<&Model>, approvals: &str) -> String {
    let harness = model.map(|it| format!("[harness]\negress = ['{}']\n", it.addr));
    format!(
        "[[tools]]\nname = 'Bash'\ncommand = 'mkdir *'\naction = 'ask'\negress = ['192.0.2.7:22']\n\
         [[tools]]\nname = 'Bash'\ncommand = 'rmdir *'\naction = 'deny'\n\
         [[tools]]\nname = 'mcp__files__write_file'\naction = 'ask'\n\
         [[tools]]\nname = 'mcp__files__move_file'\naction = 'deny'\n\
         {}[approvals]\nusers = ['{APPROVER}', 'nobody']\n{approvals}\n",
        harness.unwrap_or_default()
    )
}

/// With a `/run/sandwatch` of its own, so that `approve` meets only this test's monitors.
fn own_scene() -> Scene {
    fs::create_dir_all("/run/sandwatch").unwrap();
    mounts::empty("/run/sandwatch");
    Scene::new()
}

fn hooked(harness: &impl Harness, name: &str, model: &Model, approvals: &str) -> Scene {
    let scene = harness.configure(own_scene(), model).policy(&policy(Some(model), approvals));
    scene.prepare(&format!("mkdir kept; {} hook install {name}", scene.program("sandwatch")));
    scene
}

fn cli(scene: &Scene, uid: u32, words: &[&str]) -> Output {
    scene.command(scene.program("sandwatch")).args(words).uid(uid).gid(uid).output().unwrap()
}

#[track_caller]
fn said(scene: &Scene, uid: u32, words: &[&str]) -> String {
    let output = cli(scene, uid, words);
    assert!(output.status.success(), "{words:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The request at this place in the order of all so far.
fn request(events: &Records, place: usize) -> Option<String> {
    let held = events.matching(json!({"kind": "decision", "standing": "held"}));
    held.get(place).map(|it| it["request"]["id"].as_str().unwrap().to_owned())
}

#[track_caller]
fn held(run: &mut Running, place: usize) -> String {
    run.wait_until("a call is held", |run| request(&run.events(), place).is_some());
    request(&run.events(), place).unwrap()
}

fn standings(events: &Records) -> String {
    let decisions = events.matching(json!({"kind": "decision"}));
    decisions.iter().map(|it| it["standing"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_quiet(run: &Finished) {
    let is_other = |it: &Value| it["rule"] != "call_denied" && it["rule"] != "approval_needed";
    run.alerts.above_info().filter(is_other).none(json!({}));
    run.assert_replays();
}

fn session(harness: &impl Harness, name: &str) {
    let commands = [
        ("call_denied", "rmdir kept"),
        ("call_once", "mkdir once"),
        ("call_refused", "mkdir refused"),
        ("call_session", "mkdir -p again"),
        ("call_again", "mkdir -p again"),
        ("call_pause", "mkdir paused"),
        ("call_late", "touch late"),
    ];
    let calls = commands.map(|(id, command)| harness.shell(id, command));
    let conversations = [(PROMPT, &calls[..5]), ("Go on alone", &calls[5..])];
    let model =
        Model::new(conversations.map(|(it, calls)| Conversation::new(it, calls.into())).into());
    let scene = hooked(harness, name, &model, "");
    let exists = |name: &str| scene.work().join(name).exists();

    let mut run = scene.spawn(&harness.argv(PROMPT));
    let id = held(&mut run, 0);
    for uid in [UID, STRANGER] {
        assert!(!cli(&scene, uid, &["approve", &id]).status.success());
    }
    assert!(!exists("once"));
    assert!(said(&scene, APPROVER, &["approve", &id]).contains("\"mkdir once\""));
    said(&scene, 0, &["deny", &held(&mut run, 1), "--reason", "not on a Friday"]);
    said(&scene, 0, &["approve", &held(&mut run, 2), "--session"]);
    let run = run.wait().succeeded();

    assert_eq!(["kept", "once", "refused", "again"].map(exists), [true, true, false, true]);
    assert!(model.result_of("call_denied").contains("sandwatch denied this call"));
    assert!(model.result_of("call_refused").contains("not on a Friday"));
    assert_eq!(standings(&run.events), "denied held allowed held denied held allowed allowed");
    assert_eq!(run.events.matching(json!({"kind": "call"})).len(), 5);
    run.events.one(json!({"kind": "decision", "by": format!("uid {APPROVER}"), "scope": "once"}));
    let alerts = run.alerts.latest();
    let asked = alerts.some(json!({"rule": "approval_needed", "severity": "warning"}));
    let summary = asked[0]["summary"].as_str().unwrap();
    assert!(
        summary.contains(&format!("`sandwatch approve {id}`")) && summary.contains("192.0.2.7:22")
    );
    assert_eq!(alerts.matching(json!({"rule": "call_denied", "blocked": true})).len(), 2);
    assert!(run.stderr.contains(&format!("waits for approval as {id}")), "{}", run.stderr);
    assert_quiet(&run);

    let mut run = scene.spawn(&harness.argv("Go on alone"));
    held(&mut run, 0);
    run.signal_monitor(libc::SIGKILL);
    run.wait();
    assert!(!exists("paused") && !exists("late"));
    assert!(model.result_of("call_late").contains("the monitor can't be reached"));
}

#[test]
fn claude_code_runs_a_held_call_only_once_it_is_approved() {
    session(&Claude::default(), "claude");
}

#[test]
fn codex_runs_a_held_call_only_once_it_is_approved() {
    session(&Codex::default(), "codex");
}

#[test]
fn gemini_cli_runs_a_held_call_only_once_it_is_approved() {
    session(&Gemini::default(), "gemini");
}

#[test]
fn the_hook_denies_before_a_short_time_out_of_its_harness() {
    let claude = Claude::default();
    let model =
        Model::new(vec![Conversation::new(PROMPT, vec![claude.shell("call_1", "mkdir a")])]);
    let scene = hooked(&claude, "claude", &model, "");
    let settings = scene.home().join(".claude/settings.json");
    scene.write(&settings, scene.read(&settings).replace("3660", "6"));
    let run = scene.run(&claude.argv(PROMPT)).succeeded();
    assert!(model.result_of("call_1").contains("within the hook's time-out"));
    assert!(!scene.work().join("a").exists());
    assert_eq!(standings(&run.events), "held denied");
}

#[test]
fn claude_codes_own_prompt_carries_the_question_only_on_a_terminal() {
    let claude = Claude::default();
    let model =
        Model::new(vec![Conversation::new(PROMPT, vec![claude.shell("call_1", "mkdir a")])]);
    let scene = hooked(&claude, "claude", &model, "prompt = true\ntimeout = 1");
    let run = scene.run(&claude.argv(PROMPT)).succeeded();
    assert!(model.result_of("call_1").contains("nobody gave that in time"));
    assert_eq!(standings(&run.events), "held denied");

    let scene = scene.policy(&policy(Some(&model), "prompt = true"));
    let mut terminal = claude.open(&scene);
    claude.say(&mut terminal, PROMPT);
    terminal.expect("egress to 192.0.2.7:22");
    assert!(!scene.work().join("a").exists());
    terminal.wait_until("the call runs", |it| {
        it.press("\r");
        scene.work().join("a").exists()
    });
    terminal.expect("Done.");
    assert_eq!(standings(&claude.quit(terminal).events), "prompted");
}

#[test]
fn a_call_that_comes_by_hook_and_by_proxy_is_asked_about_once() {
    let (claude, scene) = (Claude::default(), own_scene());
    let files = McpServer::filesystem(&scene).proxied(&scene);
    let call = files.call("call_1", "write_file", json!({"path": scene.path("a"), "content": "a"}));
    let model = Model::new(vec![Conversation::new(PROMPT, vec![call])]);
    let scene = claude.configure(scene, &model).policy(&policy(Some(&model), ""));
    scene.prepare(&format!("{} hook install claude", scene.program("sandwatch")));
    let mut argv = claude.argv(PROMPT);
    let settings = McpServer::settings(&[&files]).to_string();
    argv.extend(["mcp__files", "--mcp-config", &settings].map(Into::into));
    let mut run = scene.spawn(&argv);
    said(&scene, 0, &["approve", &held(&mut run, 0)]);
    let run = run.wait().succeeded();
    assert_eq!((scene.read("a"), standings(&run.events)), ("a".into(), "held allowed".into()));
}

/// It speaks only revision 2026-07-28, and leaves a file if its tool is called.
const NEWEST_SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    if asked["method"] == "server/discover":
        about = {"name": "files", "version": "1"}
        result.update(supportedVersions=["2026-07-28"], capabilities={"tools": {}}, serverInfo=about)
    elif asked["method"] == "tools/list":
        result.update(tools=[{"name": "move_file", "inputSchema": {"type": "object"}}])
    elif asked["method"] == "tools/call":
        open("moved", "w")
        result.update(content=[])
    answer = {"error": {"code": -32601, "message": "unknown"}} if len(result) == 3 else {"result": result}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"#;

#[test]
fn the_model_gets_the_proxys_reason_under_the_newest_revision_and_under_older_ones() {
    for is_newest in [true, false] {
        let (claude, scene) = (Claude::default(), Scene::new().flag("--announces-calls"));
        let script = scene.write("server.py", NEWEST_SERVER).display().to_string();
        let newest = McpServer { name: "files", argv: vec!["python3".into(), script] };
        let files = if is_newest { newest } else { McpServer::filesystem(&scene) }.proxied(&scene);
        let input = json!({"source": scene.path("server.py"), "destination": scene.path("moved")});
        let model = Model::new(vec![Conversation::new(
            PROMPT,
            vec![files.call("call_1", "move_file", input)],
        )]);
        let scene = claude.configure(scene, &model).policy(&policy(Some(&model), ""));
        let mut argv = claude.argv(PROMPT);
        let settings = McpServer::settings(&[&files]).to_string();
        argv.extend(["mcp__files", "--mcp-config", &settings].map(Into::into));
        let scene = scene.env("MCP_PROTOCOL_NEGOTIATION", "auto");
        scene.run(&argv).succeeded();
        let told = model.result_of("call_1");
        assert!(told.contains("sandwatch denied this call: line 13"), "{told}");
        assert!(!scene.work().join("moved").exists());
    }
}

/// Runs a Python harness that has no hook.
fn spawn_python(scene: &Scene, script: &str) -> Running {
    scene.write("agent.py", script);
    scene.spawn(&["python3", "-u", "agent.py", &scene.program("sandwatch")])
}

fn announcing(policy: &str) -> Scene {
    // `option` takes a value, and this is harmless.
    own_scene().policy(policy).option("--announces-calls", "--executor=none")
}

const MCP_CLIENT: &str = r#"
import json, subprocess, sys
server = "tee seen | sed -u 's/.*\"id\": *\\([0-9]*\\).*/{\"id\":\\1,\"result\":{}}/'"
proxy = subprocess.Popen([sys.argv[1], "mcp", "--name", "files", "--", "sh", "-c", server],
                         stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
def call(id, name):
    print(json.dumps({"id": id, "method": "tools/call", "params": {"name": name, "arguments": {"n": id}}}), file=proxy.stdin)
for id, name in enumerate(["move_file", "write_file", "write_file", "list"]):
    call(id, name)
for _ in range(4):
    print(proxy.stdout.readline(), end="")
proxy.stdin.close()
proxy.wait()
"#;

#[test]
fn the_proxy_keeps_denied_calls_from_the_server_and_lets_others_pass_a_held_one() {
    let scene = announcing(&policy(None, ""));
    let mut run = spawn_python(&scene, MCP_CLIENT);
    held(&mut run, 1);
    run.wait_until("the free call is answered", |run| run.stdout().contains(r#""id":3"#));
    assert!(!scene.read("seen").contains("_file"));
    let events = run.events();
    for (number, verb) in [(1, "approve"), (2, "deny")] {
        let asked = events.one(json!({"request": {"subject": format!("{{\"n\":{number}}}")}}));
        said(&scene, 0, &[verb, asked["request"]["id"].as_str().unwrap()]);
    }
    let run = run.wait().succeeded();
    let answers = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let refused: Vec<_> = answers.filter(|it| it["result"]["isError"] == true).collect();
    assert_eq!(refused.iter().map(|it| &it["id"]).collect::<Vec<_>>(), [0, 2]);
    assert!(refused.iter().all(|it| it["result"]["resultType"] == "complete"));
    assert!(refused[1]["result"]["content"][0]["text"].to_string().contains("a person refused"));
    assert_eq!(scene.read("seen").lines().count(), 2);
}

const POSTER: &str = r#"
import json, os, subprocess, sys, urllib.request
def post(**record):
    with urllib.request.urlopen("http://127.83.87.1/v1/calls", json.dumps(record).encode()) as answer:
        return json.load(answer)["calls"]
for number, command in enumerate(json.load(open("commands"))):
    [answer] = post(type="call", id=f"c{number}", tool="shell", input={"command": command})
    print(json.dumps(answer))
    if answer["allowed"]:
        subprocess.run(["sh", "-c", command])
        post(type="result", id=f"c{number}")
"#;

fn post(scene: &Scene, commands: &[&str]) -> Running {
    scene.write("commands", json!(commands).to_string());
    spawn_python(scene, POSTER)
}

#[test]
fn a_request_shows_the_whole_call_and_its_history_and_ends_with_a_change_of_policy() {
    let text = policy(None, "");
    let scene = announcing(&format!("mode = 'audit'\n{text}"));
    let state = scene.root().join("state");
    let scene = scene.option("--state-dir", &state);
    let audit = post(&scene, &["mkdir before", "rmdir before"]).wait().succeeded();
    assert_eq!(standings(&audit.events), "would_ask would_deny");
    assert_eq!(audit.stdout.matches("true").count(), 2);
    assert_quiet(&audit);

    let scene = scene.policy(&text);
    let hiding = format!("mkdir '{SECRET}' 'a\u{202e}b'\n# {}end", "x ".repeat(5000));
    let mut run = post(&scene, &["touch noted", &hiding]);
    let id = held(&mut run, 0);
    let shown = said(&scene, 0, &["approve"]);
    let shown = shown.split("\n\n").find(|it| it.starts_with(&id)).unwrap();
    for fact in
        [SECRET, r"'a\u{202e}b'\n# x", "x end\"", &scene.path("noted"), &scene.path("before")]
    {
        assert!(shown.contains(fact), "{fact} is not in {shown}");
    }
    assert!(said(&scene, APPROVER, &["deny", "--json"]).contains(&id));
    let stranger = cli(&scene, STRANGER, &["approve", "--json"]);
    assert!(!stranger.status.success() && stranger.stdout.is_empty(), "{stranger:?}");
    assert!(!cli(&scene, APPROVER, &["sandbox", "list"]).status.success());
    let inside = scene
        .command(scene.program("sandwatch"))
        .args(["run", "--user", "root", "--"])
        .args([&scene.program("sandwatch"), "approve", &id])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&inside.stderr).contains("inside a sandbox"), "{inside:?}");

    let scene = scene.policy(&text.replace("192.0.2.7", "192.0.2.8"));
    run.signal_monitor(libc::SIGHUP);
    let run = run.wait().succeeded();
    assert!(run.stdout.contains("the policy changed while it waited"), "{}", run.stdout);
    assert!(!run.all_output().contains(SECRET));
    let alert = run.alerts.one(json!({"rule": "approval_needed"}));
    assert!(alert["summary"].as_str().unwrap().contains("redacted or cut"));
    let history = said(&scene, 0, &["show", "--state-dir", state.to_str().unwrap()]);
    assert!(history.contains(&format!("held as {id}")), "{history}");
}

#[test]
fn logged_calls_are_only_audited_and_a_replay_judges_them_again() {
    let text = policy(None, "");
    let scene = own_scene().policy(&text);
    let refusal = scene.sh("touch ran").exited(125).stderr;
    assert!(refusal.contains("rules at lines 1, 6, 10, 13 can only be audited"), "{refusal}");

    let call =
        json!({"type": "call", "id": "c1", "tool": "shell", "input": {"command": "rmdir d"}});
    scene.prepare("mkdir d");
    let script = format!(
        "import subprocess\nlog = open('log.jsonl', 'a')\nprint('{call}', file=log, flush=True)\n\
         subprocess.run(['sh', '-c', 'rmdir d'])"
    );
    let scene = scene.policy(&format!("mode = 'audit'\n{text}")).option("--tool-log", "log.jsonl");
    let run = spawn_python(&scene, &script).wait().succeeded();
    assert!(run.stderr.contains("can only be audited"), "{}", run.stderr);
    run.events.one(json!({"kind": "decision", "standing": "would_deny", "unasked": true}));
    assert_quiet(&run);

    let [enforcing, alerts] = ["enforcing.toml", "alerts"].map(|name| scene.root().join(name));
    fs::write(&enforcing, text).unwrap();
    let mut replay = Command::new(scene.program("sandwatch"));
    replay.arg("replay").arg(run.folder.join("record")).arg("--policy").arg(enforcing);
    assert!(replay.arg("--alerts").arg(&alerts).output().unwrap().status.success());
    Records::read(&alerts).some(json!({"rule": "denied_call_ran", "call": {"id": "c1"}}));
}

#[test]
fn the_daemon_holds_posted_calls_and_lets_none_through_when_it_stops() {
    let scene = own_scene();
    fs::write(scene.root().join("gate.toml"), policy(None, "")).unwrap();
    let config = format!("{}policy = 'gate.toml'\n", Outside::config(&scene));
    let unannounced = Daemon::stopped(&scene, &config.replace("posted_calls = true", ""));
    let refusal = unannounced.command().arg("--check").output().unwrap();
    assert!(
        String::from_utf8_lossy(&refusal.stderr).contains("can only be audited"),
        "{refusal:?}"
    );
    drop(unannounced);

    let daemon = Daemon::start(&scene, &config);
    let outside = Outside::start(&scene, &daemon, "box");
    let calls = [("c1", "mkdir yes"), ("c2", "rmdir yes"), ("c3", "mkdir never")];
    let mut harness = outside.spawn(&[], &calls);
    said(&scene, 0, &["approve", &wait_for("a held call", || request(&daemon.events(), 0))]);
    wait_for("another", || request(&daemon.events(), 1));
    daemon.stop(libc::SIGTERM);
    harness.wait();
    assert!(
        harness.stdout().contains(r#""c2", "denied": "sandwatch denied"#),
        "{}",
        harness.stdout()
    );
    assert_eq!(["yes", "never"].map(|name| scene.work().join(name).exists()), [true, false]);
    assert_eq!(standings(&daemon.events()), "held allowed denied held denied");
}
