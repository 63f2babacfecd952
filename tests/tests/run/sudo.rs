//! Started without privileges, `run` elevates itself through the real sudo.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt, process::ExitStatusExt},
    process::{Command, Stdio},
};

use sandwatch_tests::{Records, Scene, UID, assert_has, json, wait_until};

use crate::{
    exits,
    host::{self, NO_PASSWORD},
    text,
};

/// A bash script of the unprivileged user's, who has sandwatch as `$SW`.
fn script(scene: &Scene, script: &str) -> Command {
    let mut command = host::unprivileged(scene, "bash");
    command.args(["-c", script]).env("SW", scene.program("sandwatch"));
    command
}

fn scene(sudoers: &str) -> Scene {
    let scene = Scene::new();
    host::with_sudo(&scene, sudoers);
    scene
}

#[test]
fn a_harness_in_the_home_folder_gets_its_key_and_root_never_does() {
    const KEY: &str = "dummy-0f3c9a71d2b64e58";
    let scene = scene(NO_PASSWORD);
    let harness =
        "#!/bin/sh\nprintenv MODEL_KEY > key; : > started\nuntil [ -e go ]; do sleep 0.05; done\n";
    scene.write(scene.home().join(".local/bin/harness"), harness);
    let line = "PATH=~/.local/bin:$PATH exec $SW run --events events --alerts alerts --record record -- harness";
    let outer = script(&scene, line).env("MODEL_KEY", KEY).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the harness", || {
        scene.work().join("started").exists() || !host::is_alive(outer.id())
    });

    let (mut family, mut roots) = (vec![outer.id()], 0);
    while let Some(pid) = family.pop() {
        family.extend(host::children(pid));
        let read = |name| text(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default());
        assert!(!read("cmdline").contains(KEY));
        if read("status").lines().any(|line| line.starts_with("Uid:") && line.ends_with("\t0")) {
            roots += 1;
            assert!(!read("environ").contains(KEY), "{} has the key", read("cmdline"));
        }
    }
    scene.write("go", "");
    let output = outer.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(roots >= 3, "sudo, the front and the monitor should all have been checked");
    assert_eq!(scene.read("key").trim(), KEY);
    assert!(!text(&output.stderr).contains(KEY));
    for name in ["events", "alerts", "record"] {
        assert!(!scene.read(name).contains(KEY));
        let file = scene.work().join(name).metadata().unwrap();
        assert_eq!((file.uid(), file.mode() & 0o777), (UID, 0o600));
    }
    let events = Records::read(&scene.work().join("events"));
    events.execs_with("printenv").all(json!({"uid": UID}));
}

#[test]
fn the_command_starts_as_it_would_without_sandwatch() {
    let scene = scene(NO_PASSWORD);
    let show = |prefix: &str| {
        let state = "id; umask; ulimit -Sn; ulimit -Hn; ulimit -Ss; pwd; env -u _ -u SHLVL | sort; \
                     grep -E \"^(SigIgn|Cap(Prm|Eff|Amb))\" /proc/self/status";
        let line = format!(
            "umask 007; ulimit -n 700; ulimit -Sn 300; trap \"\" HUP; {prefix} sh -c '{state}'"
        );
        let mut command = script(&scene, &line);
        command.env("LD_LIBRARY_PATH", "/nowhere").env("ODD", OsStr::from_bytes(b"a=\n\xff"));
        exits(&mut command, 0).0
    };
    // The one variable that is added keeps Codex from its shared server.
    assert_eq!(show("$SW run --"), show("CODEX_EXEC_SERVER_URL="));
    assert_eq!(exits(&mut script(&scene, "$SW run -- ls /proc/self/fd"), 0).0, "0\n1\n2\n3\n");
}

#[test]
fn a_signal_to_the_unprivileged_process_reaches_the_command() {
    let scene = scene(NO_PASSWORD);
    let line =
        "$SW run -- sh -c 'trap \"exit 9\" TERM; : > started; while :; do sleep 0.05; done' &
                until [ -e started ]; do kill -0 $! || exit; sleep 0.05; done; kill $!; wait $!";
    exits(&mut script(&scene, line), 9);
}

#[test]
fn exit_codes_are_not_confused_with_those_of_sudo() {
    let scene = scene(NO_PASSWORD);
    exits(&mut script(&scene, "$SW run -- false"), 1);
    exits(&mut script(&scene, "$SW run --fail-on warning -- ls"), 123);
    exits(&mut script(&scene, "$SW run -- sh -c 'kill -KILL $$'; exit $?"), 137);
}

#[test]
fn process_substitution_survives_sudo() {
    let scene = scene(NO_PASSWORD);
    let line = "$SW run --policy <(echo 'version = 1') --events >(cat) -- true";
    assert_has(&exits(&mut script(&scene, line), 0).0, "\"exec\"");
}

#[test]
fn events_can_go_to_stdout() {
    let scene = scene(NO_PASSWORD);
    assert_has(
        &exits(&mut script(&scene, "$SW run --events /dev/stdout -- true"), 0).0,
        "\"exec\"",
    );
}

#[test]
fn files_are_opened_with_the_rights_of_the_caller() {
    let scene = scene(NO_PASSWORD);
    let before = fs::read(scene.root().join("shadow")).unwrap();
    for line in [
        "$SW run --events ../shadow -- true",
        "$SW run --alerts ../new -- true",
        "sudo $SW run --policy ../shadow -- true",
    ] {
        assert_has(&exits(&mut script(&scene, line), 125).1, "Permission denied");
    }
    assert_eq!(fs::read(scene.root().join("shadow")).unwrap(), before);
}

#[test]
fn after_a_plain_sudo_the_command_still_runs_as_the_caller() {
    let scene = scene(NO_PASSWORD);
    let (stdout, _) =
        exits(&mut script(&scene, "sudo $SW run -- sh -c 'echo $(id -un) $USER $HOME'"), 0);
    assert_eq!(stdout, format!("ann ann {}\n", scene.home().display()));
}

#[test]
fn sudo_is_no_way_out_of_an_enforcing_policy() {
    let scene = scene(NO_PASSWORD).policy("version = 1");
    let (stdout, _) =
        exits(&mut script(&scene, "$SW run --policy ../policy.toml -- sudo id -u"), 1);
    assert_eq!(stdout, "");
}

#[test]
fn the_environment_of_another_user_is_not_read() {
    let scene = scene(NO_PASSWORD);
    let line = format!("sudo $SW run --caller {}:0 -- env", std::process::id());
    assert_has(&exits(&mut script(&scene, &line), 125).1, "does not belong to ann");
}

#[test]
fn a_refusal_by_sudo_is_explained_and_a_bad_policy_is_found_first() {
    let scene = scene("root ALL=(ALL) ALL").policy("version = 1\ncolour = 2");
    assert_has(
        &exits(&mut script(&scene, "setsid -w $SW run -- true"), 125).1,
        "sudo did not grant it",
    );
    let (_, stderr) = exits(&mut script(&scene, "$SW run --policy ../policy.toml -- true"), 125);
    assert_has(&stderr, "policy.toml:2: ");
    assert!(!stderr.contains("sudo"), "{stderr}");
}

#[test]
fn a_host_without_sudo_is_told_so() {
    let scene = scene("");
    exits(scene.command("sh").args(["-c", "mount --bind /dev/null $(command -v sudo)"]), 0);
    assert_has(&exits(&mut script(&scene, "$SW run -- true"), 125).1, "install sudo");
    assert_has(&exits(&mut script(&scene, "$SW doctor"), 1).0, "install sudo");
}

#[test]
fn a_drill_elevates_itself_and_plays_the_callers_home() {
    let scene = scene(NO_PASSWORD);
    let output = script(&scene, "$SW drill --policy <(echo version = 1)").output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let table = text(&output.stdout);
    assert!(table.contains(scene.home().to_str().unwrap()) && table.contains("MISSED"), "{table}");
}

#[test]
fn an_interrupt_reaches_a_drill_across_sudo() {
    let scene = scene(NO_PASSWORD);
    scene.write("policy.toml", "default_action = 'ask'");
    let mut command = script(&scene, "exec $SW drill --policy policy.toml");
    let outer = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut family = Vec::new();
    wait_until("the drill's agent", || {
        family = vec![outer.id()];
        for _ in 0..4 {
            family.extend(family.clone().into_iter().flat_map(host::children));
        }
        let words = |pid| text(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default());
        family.iter().any(|pid| words(pid).contains("drill\0agent"))
    });
    host::signal(outer.id(), libc::SIGINT);
    let output = outer.wait_with_output().unwrap();
    assert_eq!((output.status.signal(), output.stdout.len()), (Some(libc::SIGINT), 0));
    assert!(!family.into_iter().any(host::is_alive));
}

#[test]
fn allow_and_reload_ask_for_sudo_and_are_stored_with_the_person() {
    let scene = scene(NO_PASSWORD);
    scene.write("policy.toml", "version = 1\n");
    let line = "$SW run --state-dir ~/state --policy policy.toml --events events -- \
                    sh -c ': > started; until [ -e go ]; do sleep 0.05; done' &
                until [ -e started ]; do sleep 0.05; done
                $SW allow --state-dir ~/state --save example.com && $SW reload --state-dir ~/state
                status=$?; : > go; wait; exit $status";
    assert_has(&exits(&mut script(&scene, line), 0).0, "+ [egress] allow example.com");
    assert_has(&scene.read("policy.toml"), "allow = [\"example.com\"]");
    let changes = Records::read(&scene.work().join("events")).some(json!({"kind": "policy"}));
    assert_eq!(changes.len(), 2);
    changes.all(json!({"by": format!("ann (uid {UID})")}));
}
