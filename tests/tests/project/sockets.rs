//! A Unix socket whose listener is outside takes a `unix:` entry.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixDatagram, UnixListener},
    },
    path::Path,
};

use sandwatch_tests::{
    Scene,
    harness::{Claude, Codex, Conversation, Interactive, Model},
    json, wait_until,
};

use crate::{OLD_STARTER, WAIT, inside, paused, project, resumed, wait_for_mounts};

fn listen(path: &Path) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    listener
}

/// Prints the name of each socket that takes a connection.
fn try_all(sockets: &str) -> String {
    format!(
        "for name in {sockets}; do socat -u /dev/null UNIX-CLIENT:$name && basename $name; done; :"
    )
}

/// Ends the scene's tmux server.
struct Tmux<'a>(&'a Scene);

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.prepare("tmux kill-server || :");
    }
}

#[test]
fn tmux_runs_nothing_for_the_sandbox_whatever_tmpdir_is() {
    for policy in [OLD_STARTER, "version = 1"] {
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o777))
            .tempdir_in("/tmp")
            .unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        let scene = project(policy)
            .env("TMPDIR", "/tmp")
            .env("TMUX_TMPDIR", folder.path())
            .env("SHELL", "/bin/sh");
        scene.prepare("tmux new-session -d 'sleep 60' > /dev/null 2>&1");
        let _server = Tmux(&scene);
        let run = inside(&scene, "not tmux run-shell 'touch ~/x'");
        assert!(!scene.home().join("x").exists());
        let alert =
            run.alerts.latest().above_info().one(json!({"rule": "egress_denied", "blocked": true}));
        assert!(!alert["summary"].to_string().contains("to allow it"), "{alert}");
    }
}

/// Runs a harness as a pane of the scene's tmux would, with one call that asks tmux what the harness does.
fn only_a_tools_use_of_tmux_warns(harness: &impl Interactive) {
    let calls = vec![harness.shell("call_tmux", "tmux display-message -p '#{client_termtype}'")];
    let model = Model::new(vec![Conversation::new("Look around", calls)]);
    let scene = project(&format!("harness.egress = ['{}']", model.addr));
    let folder = scene.root().join("tmp");
    let scene = harness.configure(scene, &model).env("TMUX_TMPDIR", folder);
    scene.prepare("tmux new-session -d 'sleep 300' > /dev/null 2>&1");
    let server = scene.prepare("tmux display-message -p '#{socket_path},#{pid},0'");
    let scene = scene.env("TMUX", server.trim()).env("TMUX_PANE", "%0").env("TERM_PROGRAM", "tmux");
    let _server = Tmux(&scene);

    let mut terminal = harness.open(&scene);
    harness.say(&mut terminal, "Look around");
    terminal.expect("Done.");
    let run = harness.quit(terminal).succeeded();

    let alerts = run.alerts.latest().filter(|it| it["summary"].to_string().contains("tmux"));
    alerts.some(json!({"rule": "egress_denied", "severity": "info"}));
    let warning = alerts.above_info().one(json!({}));
    assert_eq!(warning["evidence"][0]["origin"], "call", "{warning}");
}

#[test]
fn claude_codes_own_queries_to_tmux_are_quiet() {
    only_a_tools_use_of_tmux_warns(&Claude::default());
}

#[test]
fn codexs_own_queries_to_tmux_are_quiet() {
    only_a_tools_use_of_tmux_warns(&Codex { code_mode: true, ..Codex::default() });
}

#[test]
fn outside_sockets_are_hidden_wherever_they_are_and_whenever_they_come() {
    let scene = project(&OLD_STARTER.replace("[egress]", "[egress]\nallow = ['unix:./allowed']"));
    scene.prepare("mkdir -p ~/.claude ~/.local/lib");
    let places = [
        "allowed",
        "in-project",
        "../tmp/in-temp",
        "../home/.local/lib/read-only",
        "../home/.claude/bound",
    ];
    let _listeners = places.map(|name| listen(&scene.work().join(name)));
    fs::rename(scene.home().join(".claude/bound"), scene.home().join(".claude/renamed")).unwrap();
    let _log = UnixDatagram::bind(scene.path("datagrams")).unwrap();
    fs::set_permissions(scene.path("datagrams"), Permissions::from_mode(0o777)).unwrap();
    let mut elsewhere = scene.command("unshare");
    elsewhere
        .args(["-n", "socat", "UNIX-LISTEN:relative,fork,mode=777", "/dev/null"])
        .current_dir(scene.root().join("tmp"));
    let _elsewhere = sandwatch_tests::Process::start(&mut elsewhere, &scene.root().join("socat"));
    wait_until("the socket of another network", || scene.root().join("tmp/relative").exists());

    let all =
        try_all("allowed in-project $TMPDIR/* ~/.local/lib/* ~/.claude/renamed datagrams later");
    let run = paused(&scene, &format!("{WAIT}; {all}"));
    let _later = listen(&scene.work().join("later"));
    wait_for_mounts(&run, &["/later "]);
    let run = resumed(&scene, run).stepped("allowed");
    for name in ["in-project", "later"] {
        run.events.some(json!({"kind": "connect", "addr": scene.path(name), "verdict": "denied"}));
    }
}

#[test]
fn the_sandboxs_own_sockets_work_and_a_stale_one_can_be_replaced() {
    let scene = project(OLD_STARTER).env("SHELL", "/bin/sh");
    drop(listen(&scene.work().join("stale")));
    let script = format!(
        "not socat -u /dev/null UNIX-CLIENT:stale; rm stale
         for name in stale $TMPDIR/own /tmp/private; do socat UNIX-LISTEN:$name,fork /dev/null & done
         tmux -S ./mine new-session -d 'sleep 9'; sleep 1; tmux -S ./mine kill-server
         socat -u UNIX-RECV:datagrams /dev/null & sleep 0.5; echo | socat -u - UNIX-SENDTO:datagrams; {}",
        try_all("stale $TMPDIR/own /tmp/private")
    );
    inside(&scene, &script)
        .stepped("stale own private")
        .alerts
        .none(json!({"rule": "egress_denied"}));
}

#[test]
fn an_audit_tells_of_any_outside_socket() {
    let scene = project("mode = 'audit'");
    let _listener = listen(&scene.work().join("service"));
    let run = inside(&scene, &try_all("service")).stepped("service");
    run.events
        .one(json!({"kind": "connect", "addr": scene.path("service"), "verdict": "would_deny"}));
}
