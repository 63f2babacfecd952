//! How a run starts and ends.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::{fs::MetadataExt, process::ExitStatusExt},
    path::PathBuf,
};

use sandwatch_tests::{
    Running, Scene, TcpServer, UID, USER, assert_has, json, sandwatch, wait_until,
};

use crate::{WAITS, exits, host};

/// Starts a script that prints `started`, and gives the pid and cgroup of its shell.
fn started(scene: &Scene, script: &str) -> (Running, u32, PathBuf) {
    let script = format!("echo $$ > pid; cat /proc/self/cgroup > cgroup; {script}");
    let mut run = scene.spawn(&["bash", "-c", &script]);
    run.wait_until("the start", |run| run.stdout().contains("started"));
    (run, scene.read("pid").trim().parse().unwrap(), host::cgroup_in(&scene.read("cgroup")))
}

#[test]
fn the_exit_code_and_stdout_are_those_of_the_command() {
    let run = Scene::new().sh("echo out; echo err >&2; exit 42").exited(42);
    assert_eq!(run.stdout, "out\n");
    assert!(run.stderr.starts_with("err\n"), "{}", run.stderr);
    assert_has(&run.stderr, "no_call_source");
}

#[test]
fn a_death_by_signal_is_passed_on() {
    for signal in [libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGRTMIN() + 2] {
        let run = Scene::new().sh(&format!("ulimit -c 0; kill -{signal} $$"));
        assert_eq!(run.status.signal(), Some(signal), "{}", run.stderr);
    }
}

#[test]
fn a_signal_to_sandwatch_reaches_the_command() {
    let scene = Scene::new();
    let (mut run, ..) =
        started(&scene, &format!("trap 'echo one' USR1; trap 'exit 9' TERM; {WAITS}"));
    run.signal(libc::SIGUSR1);
    run.wait_until("the trap", |run| run.stdout().contains("one"));
    run.signal(libc::SIGTERM);
    run.wait().exited(9);
}

#[test]
fn the_first_event_is_the_exec_of_the_command_as_its_user() {
    let run = Scene::new().run(&["id", "-G"]).succeeded();
    assert_eq!(run.stdout, format!("{UID}\n"));
    let first = run.events.iter().find(|event| event["op"] != "read").unwrap();
    assert_eq!((&first["argv"], &first["uid"]), (&json!(["id", "-G"]), &json!(UID)));
}

#[test]
fn the_command_inherits_descriptors_and_signal_state_and_nothing_else() {
    let scene = Scene::new().policy("version = 1");
    let show = |prefix: &str| {
        let script = format!(
            "exec 7< /dev/null; {prefix} ls /proc/self/fd; \
             env --ignore-signal=HUP,CHLD --block-signal=USR2 {prefix} grep -E '^Sig(Ign|Blk)' /proc/self/status"
        );
        exits(scene.command("bash").args(["-c", &script]), 0).0
    };
    let options = "--policy ../policy.toml --events events --listen 127.0.0.1:0";
    assert_eq!(
        show(&format!("{} run --user {USER} {options} --", sandwatch().display())),
        show("")
    );
}

#[test]
fn only_an_enforcing_policy_forbids_new_privileges() {
    let flag = |scene: Scene| scene.sh("grep NoNewPrivs /proc/self/status").succeeded().stdout;
    assert_eq!(flag(Scene::new()), "NoNewPrivs:\t0\n");
    assert_eq!(flag(Scene::new().policy("version = 1\nmode = \"audit\"")), "NoNewPrivs:\t0\n");
    assert_eq!(flag(Scene::new().policy("version = 1")), "NoNewPrivs:\t1\n");
}

#[test]
fn a_uid_with_no_account_can_be_the_user() {
    let run = Scene::new().option("--user", "54321").sh("echo $(id -u) $(id -G) $USER").succeeded();
    assert_eq!(run.stdout, "54321 54321 54321\n");
}

#[test]
fn fail_on_gates_only_a_command_that_succeeded() {
    // With no tool-call log, each run raises one warning.
    Scene::new().option("--fail-on", "warning").sh("ls").exited(123);
    Scene::new().option("--fail-on", "warning").sh("ls; exit 3").exited(3);
    Scene::new().option("--fail-on", "critical").sh("ls").succeeded();
}

#[test]
fn leftovers_are_listed_and_killed() {
    let scene = Scene::new();
    let detach =
        "setsid sleep 600 & echo $! > left; until grep -qx sleep /proc/$!/comm; do :; done";
    let run = scene.sh(&format!("cat /proc/self/cgroup; {detach}")).succeeded();
    let left = scene.read("left");
    assert!(!host::is_alive(left.trim().parse().unwrap()));
    assert_has(&run.stderr, left.trim());
    assert!(!host::cgroup_in(&run.stdout).exists());
}

#[test]
fn cgroups_that_the_command_made_go_too() {
    let scene = Scene::new().option("--user", "root").env("TOP", host::hierarchy());
    let script = "cat /proc/self/cgroup; deep=$TOP$(sed -n 's/^0:://p' /proc/self/cgroup)/a/b; \
                  mkdir -p $deep; sleep 600 & echo $! > $deep/cgroup.procs";
    assert!(!host::cgroup_in(&scene.sh(script).succeeded().stdout).exists());
}

#[test]
fn the_policy_holds_after_the_front_is_killed() {
    let server = TcpServer::new("127.0.0.1");
    let scene = Scene::new().policy("version = 1");
    let script = format!(
        "echo started; until [ -e go ]; do sleep 0.05; done; echo hi > /dev/tcp/127.0.0.1/{}",
        server.port()
    );
    let (run, _, cgroup) = started(&scene, &script);
    let monitor = host::monitor_of(run.pid());
    run.signal(libc::SIGKILL);
    wait_until("the front's death", || !host::is_alive(run.pid()));
    scene.write("go", "");
    wait_until("the monitor's exit", || !host::is_alive(monitor));
    assert!(!cgroup.exists());
    assert_eq!(server.connections(), 0);
    run.events().some(json!({"kind": "connect", "verdict": "denied"}));
    assert_has(&run.stderr(), "egress_denied");
}

#[test]
fn the_command_goes_on_under_its_policy_after_the_monitor_is_killed() {
    let (allowed, denied) = (TcpServer::new("127.0.0.1"), TcpServer::new("127.0.0.1"));
    let scene =
        Scene::new().policy(&format!("version = 1\n[egress]\nallow = [\"{}\"]", allowed.addr));
    let script = format!(
        "sleep 600 & echo $! > left; echo started; until [ -e go ]; do sleep 0.05; done; \
         echo hi > /dev/tcp/127.0.0.1/{}; echo hi > /dev/tcp/127.0.0.1/{}",
        denied.port(),
        allowed.port()
    );
    let (run, _, cgroup) = started(&scene, &script);
    let monitor = host::monitor_of(run.pid());
    host::signal(monitor, libc::SIGKILL);
    wait_until("the monitor's death", || host::is_gone(monitor));
    scene.write("go", "");
    assert_has(&run.wait().exited(125).stderr, "the monitor died");
    assert_eq!((allowed.connections(), denied.connections()), (1, 0));
    assert!(!host::is_alive(scene.read("left").trim().parse().unwrap()) && !cgroup.exists());
}

#[test]
fn the_next_run_removes_a_cgroup_that_was_left_behind() {
    let scene = Scene::new();
    let (run, command, cgroup) = started(&scene, "echo started; exec sleep 600");
    let monitor = host::monitor_of(run.pid());
    host::signal(monitor, libc::SIGSTOP);
    for pid in [run.pid(), monitor] {
        host::signal(pid, libc::SIGKILL);
        wait_until("its death", || !host::is_alive(pid));
    }
    scene.run(&["true"]).succeeded();
    assert!(cgroup.exists() && host::is_alive(command), "a cgroup in use was swept");
    host::signal(command, libc::SIGKILL);
    wait_until("the command's death", || !host::is_alive(command));
    scene.run(&["true"]).succeeded();
    // A run of another test may be the one that is sweeping it.
    wait_until("the sweep", || !cgroup.exists());
}

#[test]
fn metrics_are_served_while_the_command_runs() {
    let scene = Scene::new().option("--listen", "127.0.0.1:9477");
    let (mut run, ..) = started(&scene, WAITS);
    run.wait_until("a count of execs", |_| {
        let mut stream = TcpStream::connect("127.0.0.1:9477").unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply.lines().any(|line| {
            line.starts_with("sandwatch_") && line.contains("\"exec\"") && !line.ends_with(" 0")
        })
    });
}

#[test]
fn an_output_replaces_the_old_file_and_is_private() {
    let scene = Scene::new();
    let old = scene.write("events", "old\n".repeat(100_000));
    exits(
        scene.command(sandwatch()).args(["run", "--user", USER, "--events", "events", "true"]),
        0,
    );
    assert!(scene.read("events").lines().all(|line| line.starts_with('{')));
    assert_eq!(old.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn an_output_that_cannot_be_written_fails_the_run() {
    let scene = Scene::new();
    let mut run = scene.command(sandwatch());
    run.args(["run", "--user", USER, "--events", "/dev/full", "touch", "ran"]);
    assert_has(&exits(&mut run, 125).1, "No space left");
    assert!(fs::exists(scene.path("ran")).unwrap());
}

#[test]
fn a_closed_stderr_does_not_change_the_exit_code() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let scene = Scene::new();
    exits(scene.command(sandwatch()).args(["run", "--user", USER, "ls"]).stderr(writer), 0);
}
