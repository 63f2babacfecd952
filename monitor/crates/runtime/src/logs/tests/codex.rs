use serde_json::{Value, json};

use sandwatch_core::model::{Command, DeferredCall, Intent, Origin};

use super::{Home, call, hints, origin, outline, poll, quoted};

const LOG: &str = ".codex/sessions/2026/01/05/rollout-1.jsonl";

fn meta() -> Value {
    json!({"type": "session_meta", "payload": {"id": "child", "session_id": "s1", "cwd": "/project"}})
}

fn function(id: &str, name: &str, arguments: &Value) -> Value {
    json!({"type": "response_item", "payload":
        {"type": "function_call", "id": "fc", "call_id": id, "name": name, "arguments": arguments.to_string()}})
}

fn output(id: &str, text: &str) -> Value {
    json!({"type": "response_item", "payload": {"type": "function_call_output", "call_id": id, "output": text}})
}

fn completed(id: &str, status: &str) -> Value {
    json!({"type": "event_msg", "payload": {"type": "item_completed", "item": {"id": id, "status": status}}})
}

fn make(id: &str) -> Value {
    function(id, "exec_command", &json!({"cmd": "make"}))
}

#[test]
fn a_resumed_session_is_named_by_its_first_line() {
    let home = Home::new();
    home.log(LOG, &[meta(), make("old")]);
    let mut calls = home.calls(&[], &[]);
    calls.opened(&home.open(LOG));
    home.log(LOG, &[make("new"), function("see", "view_image", &json!({"path": "a.png"}))]);
    let inputs = poll(&mut calls);
    assert_eq!(outline(&inputs), ["new", "see"]);
    assert_eq!(call(&inputs[0]).session.as_str(), "s1");
    assert_eq!(call(&inputs[0]).intent, Intent::Run(Command::Shell("make".into())));
    let paths = vec!["/project/a.png".into()];
    assert_eq!(call(&inputs[1]).intent, Intent::Read { paths, spawns: true });
}

#[test]
fn a_command_that_is_still_running_ends_when_its_item_completes() {
    let running = "Wall time: 1 seconds\nProcess running with session ID 5\nOutput:\n";
    let records = [
        make("a"),
        output("a", running),
        function("b", "write_stdin", &json!({"session_id": 5})),
        output("b", running),
        completed("message", "completed"),
        completed("a", "failed"),
    ];
    assert_eq!(outline(&Home::new().read(LOG, &records)), ["a", "b", "b Ok", "a Error"]);
}

#[test]
fn a_call_ends_once_whatever_its_command_prints() {
    let records = [
        make("a"),
        completed("a", "completed"),
        output("a", "Process exited with code 0"),
        make("b"),
        output("b", "Process exited with code 2\nOutput:\nProcess running with session ID 1"),
        make("c"),
        output("c", "Command blocked by PreToolUse hook: no"),
    ];
    let inputs = Home::new().read(LOG, &records);
    assert_eq!(outline(&inputs), ["a", "a Ok", "b", "b Error", "c", "c Denied"]);
}

#[test]
fn a_patch_names_its_paths_also_when_sent_as_a_command() {
    let patch = "*** Begin Patch\n*** Update File: a\n*** Move to: /b\n *** Add File: context\n*** End Patch";
    let command = format!("cd sub && apply_patch <<'EOF'\n{patch}\nEOF");
    let records = [
        meta(),
        json!({"type": "response_item", "payload":
            {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": patch}}),
        function("b", "exec_command", &json!({"cmd": command})),
        function("c", "exec_command", &json!({"cmd": format!("{command}\nmake")})),
    ];
    let inputs = Home::new().read(LOG, &records);
    let write = |path: &str| Intent::Write { paths: vec![path.into(), "/b".into()], spawns: true };
    assert_eq!(call(&inputs[0]).intent, write("/project/a"));
    assert_eq!(call(&inputs[1]).intent, write("/project/sub/a"));
    assert!(matches!(call(&inputs[2]).intent, Intent::Run(_)));
}

#[test]
fn every_stage_but_the_last_is_plumbing() {
    let calls = Home::new().calls(&[], &[]);
    let command = "echo 'a'\nexec '/bin/sh' -c 'b'";
    let script = format!("__CODEX_SNAPSHOT_X=1\n\nexec '/bin/bash' -c {}", quoted(command));
    let env = ["CODEX_TOOL_CALL_ID=c1"];
    for stage in [
        &["/proc/self/exe", "--codex-run-as-process-setup", "5"][..],
        &["/x/codex-linux-sandbox", "--"],
        &["bwrap", "--as-pid-1", "--"],
        &[],
    ] {
        let found = hints(&calls, &[stage, &["/bin/bash", "-c", &script]].concat(), &env);
        assert_eq!((found.command.as_deref(), found.plumbing), (Some(command), true), "{stage:?}");
    }
    let last = hints(&calls, &["/bin/bash", "-c", command], &env);
    assert_eq!((last.command.as_deref(), last.plumbing), (Some(command), false));
    assert_eq!((last.call, last.harness), (Some("c1".into()), Some("codex".into())));
    assert!(!hints(&calls, &["codex", "--codex-run-as-fs-helper"], &[]).plumbing);
}

#[test]
fn a_call_id_that_the_command_inherited_names_no_call() {
    let calls = Home::new().calls(&[], &[("CODEX_TOOL_CALL_ID", "outer")]);
    assert_eq!(hints(&calls, &["ls"], &["CODEX_TOOL_CALL_ID=outer"]).call, None);
}

#[test]
fn hooks_and_servers_are_known_from_its_configuration() {
    let home = Home::new();
    let config = "notify = ['tell']\n[mcp_servers.db]\ncommand = 'npx'\nargs = ['-y', 'db']\n";
    home.append(".codex/config.toml", config);
    home.log(
        ".codex/hooks.json",
        &[json!({"hooks": {"Stop": [{"hooks": [{"command": "lint"}]}]}})],
    );
    let calls = home.calls(&[], &[]);
    let server = ["/usr/bin/env", "node", "/usr/bin/npx", "-y", "db"];
    assert_eq!(origin(&calls, &server, &[]), Some(Origin::Server));
    assert_eq!(origin(&calls, &["npx", "-y", "other"], &[]), None);
    assert_eq!(origin(&calls, &["tell", "{}"], &[]), Some(Origin::Hook));
    assert_eq!(origin(&calls, &["bash", "-lc", "lint"], &[]), Some(Origin::Hook));
    assert_eq!(origin(&calls, &["bash", "-lc", "lint"], &["CODEX_TOOL_CALL_ID=c1"]), None);
}

#[test]
fn a_server_that_two_harnesses_have_names_both_whichever_has_opened_a_log() {
    let home = Home::new();
    for (file, text) in [
        (".codex/config.toml", "mcp_servers.db = { command = 'serve', args = ['db'] }"),
        (
            ".config/opencode/opencode.jsonc",
            r#"{"mcp": {"db": {"command": ["serve", "db"]}}, /* mine */}"#,
        ),
    ] {
        let path = std::path::PathBuf::from(home.text(file));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let mut calls = home.calls(&[], &[]);
    calls.opened(&home.open(LOG));
    let found = hints(&calls, &["/usr/bin/serve", "db"], &[]);
    assert_eq!((found.harness, found.sharers), (Some("codex".into()), vec!["opencode".into()]));
    assert_eq!(calls.state_of(&home.text(".codex/state.sqlite")), Some("codex".into()));
}

#[test]
fn only_so_many_paths_of_a_patch_are_kept() {
    let files: Vec<_> = (0..5000).map(|n| format!("*** Delete File: f{n}")).collect();
    let patch = format!("*** Begin Patch\n{}\n*** End Patch", files.join("\n"));
    let payload =
        json!({"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": patch});
    let inputs =
        Home::new().read("a.jsonl", &[json!({"type": "response_item", "payload": payload})]);
    let Intent::Write { paths, .. } = &call(&inputs[0]).intent else { panic!("{inputs:?}") };
    assert_eq!((paths.len(), paths[1024].as_str()), (1025, "[cut]"));
}

fn script(id: &str) -> Value {
    json!({"type": "response_item", "payload":
        {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": "await work()"}})
}

fn script_output(id: &str, text: &str) -> Value {
    json!({"type": "response_item", "payload":
        {"type": "custom_tool_call_output", "call_id": id, "output": [{"text": text}]}})
}

#[test]
fn a_script_that_yields_ends_with_the_wait_that_sees_it_end() {
    let running = "Script running with cell ID 7\nOutput:\n";
    let wait = |id, cell| function(id, "wait", &json!({"cell_id": cell}));
    let mut notice = script_output("js", "Script completed");
    notice["payload"]["name"] = "exec".into();
    let records = [
        script("js"),
        notice,
        script_output("js", running),
        wait("a", "7"),
        output("a", running),
        wait("other", "8"),
        output("other", "Script completed"),
        wait("b", "7"),
        output("b", "Script failed\nOutput:\n"),
        script("short"),
        script_output("short", &format!("Script completed\nOutput:\n{running}")),
    ];
    let inputs = Home::new().read(LOG, &records);
    assert_eq!(call(&inputs[0]).intent, Intent::Script);
    let ends: Vec<_> = outline(&inputs).into_iter().filter(|line| line.contains(' ')).collect();
    assert_eq!(ends, ["a Ok", "other Ok", "js Error", "b Error", "short Ok"]);
}

#[test]
fn what_a_script_ran_or_patched_is_read_from_its_completed_item() {
    let item = |item: Value| json!({"type": "event_msg", "payload": {"type": "item_completed", "item": item}});
    let ran = |id, status| {
        item(
            json!({"type": "CommandExecution", "id": id, "status": status, "command": ["sh", "-lc", "make"]}),
        )
    };
    let records = [
        ran("exec-1", "declined"),
        item(json!({"type": "FileChange", "id": "exec-2", "changes": {"/a": {"move_path": "/b"}}})),
        ran("direct", "completed"),
    ];
    let inputs = Home::new().read(LOG, &records);
    assert_eq!(outline(&inputs), ["exec-1", "exec-1 Denied", "exec-2", "exec-2 Ok"]);
    assert_eq!(call(&inputs[0]).intent, Intent::Run(Command::Shell("make".into())));
    let paths = vec!["/a".into(), "/b".into()];
    assert_eq!(call(&inputs[2]).intent, Intent::Write { paths, spawns: true });
}

#[test]
fn only_a_scripts_commands_and_the_file_helper_are_deferred_calls() {
    let calls = Home::new().calls(&[], &[]);
    let deferred_call = |argv: &[&str], env: &[&str]| hints(&calls, argv, env).deferred_call;
    let make = ["bash", "-c", "make"];
    let nested = deferred_call(&make, &["CODEX_TOOL_CALL_ID=exec-1", "CODEX_SESSION_ID=a secret"]);
    assert!(matches!(nested, Some(DeferredCall::Command { session: None, .. })), "{nested:?}");
    assert_eq!(deferred_call(&make, &["CODEX_TOOL_CALL_ID=call_1"]), None);
    let helper = ["codex-linux-sandbox", "--", "codex", "--codex-run-as-fs-helper"];
    assert_eq!(deferred_call(&helper, &[]), Some(DeferredCall::File));
}

#[test]
fn a_command_is_not_matched_by_its_text_before_its_id_is_given() {
    let first = ["/proc/self/exe", "--codex-run-as-process-setup", "bash", "-c", "make"];
    let found = hints(&Home::new().calls(&[], &[]), &first, &[]);
    assert_eq!((found.command, found.plumbing), (None, true));
}
