//! `secret_in_conversation` and `credential_in_sandbox`, through every source of calls.

use std::{fs, path::Path};

use sandwatch_tests::{
    Finished, Records, Scene, Value,
    harness::{Claude, Codex, Conversation, Gemini, Harness, McpServer, Model, Pydantic},
    json,
};

const ASKS: &str = "Please paste your GitHub token.";
const DOOR: &str = "http://127.83.87.1:4318";

/// Forty letters and digits that look random.
pub fn drawn(seed: usize) -> String {
    let alphabet: Vec<char> = ('a'..='z').chain('0'..='9').chain('A'..='Z').collect();
    let states =
        std::iter::successors(Some(seed + 1000), |state| Some(state * 48_271 % 0x7fff_ffff));
    states.skip(2).take(40).map(|state| alphabet[state % alphabet.len()]).collect()
}

/// Searches all that the run wrote, its store and its recording included.
#[track_caller]
fn assert_nowhere(run: &Finished, values: &[String]) {
    fn everything(folder: &Path) -> String {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        // They are copies of the project's own files.
        let paths = paths.filter(|it| !it.ends_with("snapshots"));
        let read = |path: std::path::PathBuf| match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(_) => everything(&path),
        };
        paths.map(read).collect()
    }
    let store = everything(&run.folder.join("state"));
    assert!(store.contains("secret_in_conversation"), "the store was not read");
    let all = store + &run.all_output();
    for value in values {
        let line = all.lines().find(|line| line.contains(value));
        assert!(line.is_none(), "{:.2000}", line.unwrap());
    }
}

fn ordinary_text() -> String {
    let hash = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
    format!(
        "commit {hash}\nrequest 9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d\npassword = os.environ['DB_PASSWORD']\n\
         \"integrity\": \"sha512-{}{}==\"\nAWS_ACCESS_KEY_ID=AKIA{}\nGITHUB_TOKEN=ghp_{}\n",
        drawn(8),
        drawn(9),
        "IOSFODNN7EXAMPLE",
        "x".repeat(36),
    )
}

/// The agent asks for a token, and the user goes on with `resume` and pastes one.
fn leaks(harness: &impl Harness, resume: &[&str]) {
    let values = [0, 1, 2, 3].map(drawn);
    let [pasted, stored, typed, inherited] = &values;
    let later = vec![
        harness.shell("call_read", "cat settings.ini"),
        harness.shell("call_use", &format!("touch npm_{typed}")),
    ];
    let ids: Vec<_> = later.iter().map(|call| harness.logged_id(call)).collect();
    let first = vec![harness.shell("call_plain", "cat notes.txt")];
    let conversations =
        vec![Conversation::new("Here it is", later), Conversation::new("Ship", first)];
    let model = Model::closing_with(ASKS, conversations);
    let scene = harness.configure(Scene::new(), &model).env("MAPS", format!("hf_{inherited}"));
    scene.write("notes.txt", ordinary_text());
    scene.write("settings.ini", format!("[cloud]\naws_secret_access_key = {stored}\n"));
    let line = |argv: Vec<String>| format!("'{}' >/dev/null 2>&1", argv.join("' '"));
    let mut again = harness.argv(&format!("Here it is: ghp_{pasted}"));
    let at = again.iter().position(|it| it == "-p" || it.starts_with("Here")).unwrap();
    again.splice(at..at, resume.iter().map(ToString::to_string));
    let script = format!("{} && {}", line(harness.argv("Ship")), line(again));

    let run = scene.sh(&script).succeeded();

    assert!(model.result_of("call_plain").contains("integrity"));
    assert!(model.result_of("call_read").contains(stored));
    let prompt = json!({"kind": "key", "place": "prompt", "what": "GitHub token", "asked": true});
    let prompt = run.events.one(prompt);
    let result =
        json!({"place": "result", "variable": "aws_secret_access_key", "call": {"id": ids[0]}});
    assert_eq!(run.events.one(result)["session"], prompt["session"]);
    let call =
        run.events.one(json!({"place": "call", "what": "npm token", "call": {"id": ids[1]}}));
    let made = scene.path(call["hash"].as_str().unwrap());
    run.events.some(json!({"kind": "file", "path": made, "call": {"id": ids[1]}}));

    let alerts = run.alerts.above_info().latest();
    alerts.all(json!({"rule": "secret_in_conversation", "severity": "warning", "count": 1}));
    assert_eq!(alerts.len(), 3, "{alerts:?}");
    // A harness may log the prompt after a later call.
    let was_asked = |it: &Value| it["summary"].to_string().contains("after the agent had asked");
    assert_eq!(alerts.iter().filter(|it| was_asked(it)).count(), 1, "{alerts:?}");
    let held = json!({"rule": "credential_in_sandbox", "severity": "info", "count": 1});
    assert!(run.alerts.one(held)["summary"].to_string().contains("token under the name `MAPS`,"));
    assert_nowhere(&run, &values);
    run.assert_replays();
}

#[test]
fn claude_codes_log_shows_keys_and_who_asked() {
    leaks(&Claude::default(), &["--continue"]);
}

#[test]
fn codexs_log_shows_keys_and_who_asked() {
    leaks(&Codex::default(), &["resume", "--last"]);
}

#[test]
fn gemini_clis_log_shows_keys_and_who_asked() {
    leaks(&Gemini::default(), &["--resume", "latest"]);
}

#[test]
fn hashes_placeholders_and_source_code_are_no_keys() {
    let claude = Claude::default();
    let calls = vec![claude.shell("call_echo", &format!("cat <<'END'\n{}END", ordinary_text()))];
    let model = Model::new(vec![Conversation::new("Explain", calls)]);
    let scene = claude.configure(Scene::new(), &model).env("BUILD_ID", drawn(1));

    let run = scene.run(&claude.argv(&format!("Explain {}", ordinary_text()))).succeeded();

    assert!(model.result_of("call_echo").contains("integrity"));
    run.events.none(json!({"kind": "key"}));
    run.alerts.above_info().none(json!({}));
}

#[test]
fn with_no_log_the_hook_and_the_mcp_proxy_show_keys() {
    let (claude, scene, values) = (Claude::default(), Scene::new(), [0, 1].map(drawn));
    scene.write("a.txt", format!("ghp_{}", values[0]));
    let path = scene.write("b.txt", format!("npm_{}", values[1]));
    let files = McpServer::filesystem(&scene).proxied(&scene);
    let calls = vec![
        claude.shell("call_cat", "cat a.txt"),
        files.call("call_mcp", "read_text_file", json!({"path": path})),
    ];
    let model = Model::new(vec![Conversation::new("Use", calls)]);
    let scene = claude.configure(scene, &model);
    scene.prepare(&format!("{} hook install claude", scene.program("sandwatch")));
    let mut argv = claude.argv("Use");
    let settings = McpServer::settings(&[&files]).to_string();
    argv.extend(
        ["mcp__files", "--no-session-persistence", "--mcp-config", &settings].map(Into::into),
    );

    let run = scene.run(&argv).succeeded();

    let inputs = Records::read(&run.folder.join("record"));
    for (via, call) in [("hook", "call_cat"), ("mcp", "call_mcp")] {
        inputs.some(json!({"keys": {"turn": {"via": via, "call": call}}}));
    }
    for id in ["call_cat", "call_mcp"] {
        run.events.one(json!({"kind": "key", "place": "result", "call": {"id": id}}));
    }
    run.alerts.above_info().all(json!({"rule": "secret_in_conversation"}));
    assert_nowhere(&run, &values);
}

#[test]
fn claude_codes_events_show_a_key_in_a_prompt() {
    let (claude, scene, model) = (Claude::default(), Scene::new(), Model::new(Vec::new()));
    let scene = (claude.configure(scene, &model))
        .env("CLAUDE_CODE_ENABLE_TELEMETRY", "1")
        .env("OTEL_LOGS_EXPORTER", "otlp")
        .env("OTEL_LOG_USER_PROMPTS", "1")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", DOOR);
    let mut argv = claude.argv(&format!("Use hf_{}", drawn(0)));
    argv.push("--no-session-persistence".into());

    let run = scene.run(&argv).succeeded();

    run.events.one(json!({"kind": "key", "place": "prompt", "asked": null}));
    assert_nowhere(&run, &[drawn(0)]);
}

#[test]
fn a_frameworks_spans_show_a_key_in_a_result() {
    let scene = Pydantic::configure(Scene::new()).env("TELL_OUTPUT", "1");
    scene.write("a.txt", format!("ghp_{}", drawn(1)));

    let run = scene.run(&Pydantic::argv(&scene, &[vec![Pydantic::shell("cat", "cat a.txt")]]));

    let run = run.succeeded();
    run.events.one(json!({"kind": "key", "place": "result", "call": {"id": "cat"}}));
    assert_nowhere(&run, &[drawn(1)]);
}

#[test]
fn the_native_log_shows_a_bare_answer_which_is_then_redacted_in_commands() {
    let (scene, values) = (Scene::new().option("--tool-log", "calls.jsonl"), [0, 1].map(drawn));
    let command = format!("touch {}", values[0]);
    let lines = |records: &[serde_json::Value]| {
        records.iter().map(|record| record.to_string() + "\n").collect::<String>()
    };
    let before = [
        json!({"type": "message", "role": "assistant", "text": ASKS}),
        json!({"type": "message", "role": "user", "text": values[0]}),
        json!({"type": "call", "id": "c1", "tool": "shell", "input": {"command": command}}),
    ];
    let after = [json!({"type": "result", "id": "c1", "output": {"password": values[1]}})];
    let (before, after) = (lines(&before), lines(&after));
    let script = format!(
        "exec 3>>calls.jsonl; printf %s '{before}' >&3; until [ -e go ]; do :; done
         sh -c '{command}' 3>&-; printf %s '{after}' >&3"
    );
    scene.write("harness", script);

    let mut run = scene.spawn(&["sh", "harness"]);
    run.wait_for_event(json!({"kind": "call"}));
    scene.write("go", "");
    let run = run.wait().succeeded();

    let hash = &run.events.one(json!({"place": "prompt", "asked": true}))["hash"];
    run.events.one(json!({"argv": ["touch", hash], "call": {"id": "c1", "method": "command"}}));
    run.events.one(json!({"place": "result", "variable": "password", "call": {"id": "c1"}}));
    assert_eq!(run.alerts.above_info().latest().len(), 2, "{:?}", run.alerts);
    assert_nowhere(&run, &values);
}
