//! `sandwatch mcp`, with real servers.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::ExitStatusExt,
    process::{Child, Stdio},
    thread,
};

use sandwatch_tests::{
    Finished, Records, Scene,
    harness::{Claude, Conversation, Harness, McpServer, Model},
    json, sandwatch,
};

/// With no monitor, in the scene's own network.
fn proxy(scene: &Scene, script: &str) -> Child {
    let mut command = scene.command(sandwatch());
    command.args(["mcp", "--", "sh", "-c", script]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn changes(scene: &Scene, run: &Finished, name: &str) -> Records {
    run.events.some(json!({"kind": "file", "path": scene.path(name)})).filter(|e| e["op"] != "read")
}

#[test]
fn every_byte_passes_unchanged_with_stderr_and_the_exit_status() {
    let mut sent = br#"{ "id":1, "method":"tools/call", "params":{"name":"a"} }"#.to_vec();
    sent.extend(b"\r\n\nnot json \xff\0\n{\"id\":\"");
    sent.extend(vec![b'x'; 3 << 20]);
    sent.extend(b"\"}\n{\"unfinished\":");
    let scene = Scene::new();
    let mut child = proxy(&scene, "cat; echo done >&2; exit 7");
    let (mut stdin, bytes) = (child.stdin.take().unwrap(), sent.clone());
    thread::spawn(move || stdin.write_all(&bytes).unwrap());
    let output = child.wait_with_output().unwrap();
    assert!(output.stdout == sent, "{} bytes for {}", output.stdout.len(), sent.len());
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(7), &b"done\n"[..]));

    let missing = scene.command(sandwatch()).args(["mcp", "--", "./absent"]).output().unwrap();
    assert_eq!(missing.status.code(), Some(127));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("can't run the server ./absent"));
}

#[test]
fn a_signal_reaches_the_server_and_its_death_is_the_proxys() {
    let scene = Scene::new();
    for (script, signal, code, fatal) in [
        ("trap 'exit 9' TERM; echo up; read -r _", libc::SIGTERM, Some(9), None),
        ("echo up; exec cat", libc::SIGHUP, None, Some(libc::SIGHUP)),
        ("echo up; exec sleep 999", libc::SIGKILL, None, Some(libc::SIGKILL)),
    ] {
        let mut child = proxy(&scene, script);
        let _open = child.stdin.take();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        // SAFETY: kill takes no pointer.
        unsafe { libc::kill(child.id().cast_signed(), signal) };
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), (code, fatal), "{script}");
        // The server shares this pipe, so its end shows that the server is gone.
        child.stderr.unwrap().read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn real_servers_work_for_claude_codes_calls_with_the_proxy_and_without() {
    let scene = Scene::new();
    scene.write(scene.home().join(".gitconfig"), "[user]\nname = T\nemail = t@example.com\n");
    scene.prepare("git init -q; git commit -q --allow-empty -m start");
    let files = McpServer::filesystem(&scene).proxied(&scene);
    let git = McpServer::git().proxied(&scene);
    let bare = McpServer { name: "bare", ..McpServer::filesystem(&scene) };
    let (claude, repo_path) = (Claude::default(), scene.work());
    let calls = vec![
        files.call("call_write", "write_file", json!({"path": scene.path("a"), "content": "a"})),
        files.call("call_read", "read_text_file", json!({"path": scene.path("a")})),
        files.call("call_fail", "read_text_file", json!({"path": scene.path("absent")})),
        git.call("call_add", "git_add", json!({"repo_path": repo_path, "files": ["a"]})),
        git.call("call_commit", "git_commit", json!({"repo_path": repo_path, "message": "Add"})),
        bare.call("call_bare", "write_file", json!({"path": scene.path("b"), "content": "b"})),
        claude.shell("call_shell", "touch c"),
        git.call("call_status", "git_status", json!({"repo_path": repo_path})),
    ];
    let model = Model::new(vec![Conversation::new("Commit a file", calls.clone())]);
    let settings = McpServer::settings(&[&files, &git, &bare]).to_string();
    let mut argv = claude.argv("Commit a file");
    argv.extend(["mcp__files", "mcp__git", "mcp__bare", "--mcp-config", &settings].map(Into::into));
    let scene = claude.configure(scene, &model);
    let run = scene.run(&argv).succeeded();

    assert!(model.result_of("call_commit").contains("committed"));
    let by = |id: &str, method: &str| json!({"call": {"id": id, "method": method}});
    changes(&scene, &run, "a").all(by("call_write", "id"));
    changes(&scene, &run, "b").all(by("call_bare", "window"));
    changes(&scene, &run, "c").all(by("call_shell", "command"));
    run.events.some(json!({"op": "read", "path": scene.path("a"), "call": {"id": "call_read"}}));
    run.events.execs_with("add").all(by("call_add", "id"));
    run.events.some(json!({"kind": "exec", "call": {"id": "call_status"}}));
    run.events.execs_with(git.argv.last().unwrap()).all(json!({"origin": "server"}));
    run.events.one(json!({"kind": "result", "call": {"id": "call_fail"}, "status": "error"}));
    let session = &run.events.one(json!({"kind": "call", "call": {"id": "call_shell"}}))["session"];
    for call in calls {
        run.events.one(json!({"kind": "call", "call": {"id": call.id}, "session": session}));
    }
    run.alerts.above_info().none(json!({}));
    run.assert_replays();
}

#[test]
fn concurrent_huge_and_cancelled_calls_of_a_client_with_no_log_are_followed() {
    let scene = Scene::new();
    let call = |id: u32, tool: &str, arguments| {
        let params = json!({"name": tool, "arguments": arguments});
        json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
    };
    let write = |id, name, content: String| {
        call(id, "write_file", json!({"path": scene.path(name), "content": content}))
    };
    let lines = [
        write(1, "one", "1".repeat(1 << 20)),
        write(2, "two", "2".into()),
        // With no version it is no request to this server, which so never answers.
        json!({"id": 3, "method": "tools/call", "params": {"name": "never"}}),
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 3}}),
        call(4, "read_text_file", json!({"path": scene.path("large")})),
    ];
    scene.write("large", "large ".repeat(200_000));
    scene.write("requests", lines.map(|line| line.to_string() + "\n").concat());
    let server = McpServer::filesystem(&scene).proxied(&scene).argv.join(" ");
    let run = scene.sh(&format!("{server} < requests > responses; true")).succeeded();

    let id_of = |pattern| run.events.one(pattern)["call"]["id"].clone();
    for name in ["one", "two"] {
        let id = id_of(json!({"kind": "call", "input": {"path": scene.path(name)}}));
        changes(&scene, &run, name).all(json!({"call": {"id": id}}));
    }
    let results = run.events.some(json!({"kind": "result"}));
    assert_eq!(results.matching(json!({"status": "ok"})).len(), 3);
    let cancelled = results.one(json!({"status": "error", "call": {"tool": "mcp__files__never"}}));
    assert_ne!(results.last(), Some(&cancelled));
    run.alerts.none(json!({}));
    run.assert_replays();
}
