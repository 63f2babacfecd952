//! `[limits]`, the limits of the caller's cgroup and `--timeout`, under cgroups of either version.
//!
//! Two guests run this file too, because a host may have the pids and memory controllers in cgroup v1.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helpers fail it")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::{self, Output},
};

use sandwatch_tests::{
    Daemon, Running, Scene, USER, assert_has, cgroups, json, sandwatch, wait_until,
};

/// Tries to start 60 sleepers, from a shell of its own since a failed fork ends one. Prints how many it started.
const SLEEPERS: &str = "sh -c 'n=0; while [ $n -lt 60 ]; do sleep 600 & n=$((n+1)); echo $n > count; done' >/dev/null 2>&1; \
                        read n < count; echo $n";
/// Fills a buffer of 96 MiB, and prints the exit status.
const FILLS_MEMORY: &str = "dd if=/dev/zero of=/dev/null bs=96M count=1; echo $?";
const JAIL: &str = "files.read = ['/']\nfiles.write = ['.']";

#[track_caller]
fn assert_started_about(stdout: &str, cap: u32) {
    let started: u32 = stdout.trim().parse().unwrap();
    assert!((cap / 2..cap).contains(&started), "{started} sleepers under a cap of {cap}");
}

/// The folder that has `controller` for the process whose /proc/PID/cgroup this is. With no
/// controller, that of version 2.
fn folder_of(listing: &str, controller: &str) -> PathBuf {
    let path = |of: &str| listing.lines().find_map(|line| line.split_once(&format!(":{of}:")));
    match path(controller).filter(|_| !controller.is_empty()) {
        Some((_, path)) => format!("/sys/fs/cgroup/{controller}{path}").into(),
        None => cgroups::folder(path("").unwrap().1),
    }
}

/// A cgroup with limits, below the test's own, and a child of it from which sandwatch is started.
struct Caller(PathBuf);

impl Caller {
    fn new(name: &str, controller: &str) -> Self {
        let own = folder_of(&fs::read_to_string("/proc/self/cgroup").unwrap(), controller);
        let control = own.join("cgroup.subtree_control");
        if control.exists() {
            fs::write(control, format!("+{controller}")).unwrap();
        }
        let caller = Self(own.join(format!("sandwatch-test-{}-{name}", process::id())));
        fs::create_dir_all(caller.0.join("shell")).unwrap();
        caller
    }

    /// Writes the first of these files that this version of cgroups has.
    fn limit(self, files: &[&str], value: &str) -> Self {
        let file = files.iter().map(|file| self.0.join(file)).find(|file| file.exists());
        fs::write(file.unwrap(), value).unwrap();
        self
    }

    fn sh(&self, scene: &Scene, options: &str, script: &str) -> (String, String) {
        let line = format!(
            "echo 0 > {}/shell/cgroup.procs; exec {} run --user {USER} {options} -- sh -c \"$0\"",
            self.0.display(),
            sandwatch().display()
        );
        texts(&scene.command("sh").args(["-ec", &line, script]).output().unwrap())
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        let remove = |folder: &Path| fs::remove_dir(folder).is_ok() || std::thread::panicking();
        wait_until("the removal of the caller's cgroup", || remove(&self.0.join("shell")));
        assert!(remove(&self.0));
    }
}

fn texts(output: &Output) -> (String, String) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    (text(&output.stdout), text(&output.stderr))
}

/// Starts a run that goes on until it is ended, and gives the text of its /proc/PID/cgroup.
fn started(scene: &Scene, prelude: &str) -> (Running, String) {
    let script = format!("{prelude}\ncat /proc/self/cgroup; echo started; exec sleep 600");
    let mut run = scene.spawn(&["sh", "-c", &script]);
    run.wait_until("the start", |run| run.stdout().contains("started"));
    let listing = run.stdout();
    (run, listing)
}

#[test]
fn forks_past_the_cap_fail_and_raise_an_alert_that_replays() {
    let scene = Scene::new().policy("limits.processes = 20");
    let run = scene.sh(&format!("cat /proc/self/cgroup > listing; {SLEEPERS}")).succeeded();
    assert_started_about(&run.stdout, 20);
    let pattern = json!({"rule": "limit_reached", "severity": "warning", "blocked": true});
    assert_has(run.alerts.latest().one(pattern)["summary"].as_str().unwrap(), "20 processes");
    assert!(!folder_of(&scene.read("listing"), "pids").exists());
    run.assert_replays();
}

#[test]
fn a_process_past_the_memory_cap_is_killed_and_the_rest_goes_on() {
    let run = Scene::new().policy("limits.memory = '48m'").sh(FILLS_MEMORY).succeeded();
    assert_eq!(run.stdout, "137\n");
    let alert = run.alerts.latest().one(json!({"rule": "limit_reached", "count": 1}));
    assert_has(alert["summary"].as_str().unwrap(), "48.0 MiB of memory");
}

#[test]
fn a_job_within_its_limits_or_in_audit_mode_is_left_alone() {
    for policy in [
        "limits = { processes = 100, memory = '256MB' }",
        "mode = 'audit'\nlimits = { processes = 20, memory = '48M' }",
    ] {
        let run = Scene::new().policy(policy).sh(&format!("{FILLS_MEMORY}; {SLEEPERS}"));
        assert_eq!(run.stdout, "0\n60\n");
        run.alerts.some(json!({})).none(json!({"rule": "limit_reached"}));
    }
}

#[test]
fn the_alert_comes_while_the_command_runs_and_can_end_it() {
    let scene = Scene::new().policy("limits.processes = 20\nrules.limit_reached.response = 'kill'");
    let run = scene.sh(&format!("{SLEEPERS}; exec sleep 600"));
    run.events.one(json!({"kind": "action", "action": "kill", "by": "limit_reached"}));
}

#[test]
fn a_jail_is_capped_unless_its_policy_lifts_the_cap() {
    let cap = |policy: &str| {
        let scene = Scene::new().policy(policy);
        let (_run, listing) = started(&scene, "");
        fs::read_to_string(folder_of(&listing, "pids").join("pids.max")).unwrap_or_default()
    };
    assert_eq!(cap(JAIL), "4096\n");
    assert_ne!(cap(&format!("{JAIL}\nlimits.processes = 'unlimited'")), "4096\n");
}

#[test]
fn the_callers_cap_on_processes_holds_with_any_policy() {
    let caller = Caller::new("pids", "pids").limit(&["pids.max"], "40");
    let scene = Scene::new().policy("limits.processes = 1000");
    for options in ["", "--policy ../policy.toml"] {
        // The sleepers of the run before count until init has reaped them.
        let current = || fs::read_to_string(caller.0.join("pids.current")).unwrap();
        wait_until("an empty cgroup", || current() == "0\n");
        let (stdout, stderr) = caller.sh(&scene, options, SLEEPERS);
        assert_started_about(&stdout, 40);
        assert!(!stderr.contains("limit_reached"), "the policy's limit was blamed:\n{stderr}");
    }
}

#[test]
fn the_callers_cap_on_memory_holds_with_any_policy() {
    let files = ["memory.max", "memory.limit_in_bytes"];
    let caller = Caller::new("memory", "memory").limit(&files, "192M");
    let scene = Scene::new().policy("limits.memory = '1G'");
    for options in ["", "--policy ../policy.toml"] {
        let (stdout, stderr) = caller.sh(&scene, options, &FILLS_MEMORY.replace("96M", "256M"));
        assert_eq!(stdout, "137\n", "{stderr}");
        assert!(!stderr.contains("limit_reached"), "the policy's limit was blamed:\n{stderr}");
    }
}

#[test]
fn the_callers_share_of_the_processors_holds() {
    let scene = Scene::new();
    let caller = Caller::new("cpu", "cpu").limit(&["cpu.max", "cpu.cfs_quota_us"], "90000");
    let script =
        "cat /proc/self/cgroup; cat /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/cpu.max";
    let (stdout, _) = caller.sh(&scene, "", script);
    // Under version 1 the command is still in the caller's cgroup.
    let is_shared = folder_of(&stdout, "cpu").starts_with(&caller.0);
    assert!(is_shared || stdout.ends_with("\n90000 100000\n"), "{stdout}");
}

#[test]
fn the_cgroups_of_a_killed_run_are_swept_by_the_next() {
    let scene = Scene::new().policy("limits = { processes = 50, memory = '64M' }");
    let (run, listing) = started(&scene, "");
    let folders = ["pids", "memory"].map(|controller| folder_of(&listing, controller));
    run.signal_monitor(libc::SIGSTOP);
    run.signal_monitor(libc::SIGKILL);
    run.signal(libc::SIGKILL);
    assert_eq!(fs::read_to_string(folders[0].join("pids.max")).unwrap(), "50\n");
    fs::write(folder_of(&listing, "").join("cgroup.kill"), "1").unwrap();
    wait_until("the sweep", || {
        scene.run(&["true"]).succeeded();
        !folders.iter().any(|folder| folder.exists())
    });
}

#[test]
fn in_a_container_that_cannot_have_limits_the_usual_cap_warns_and_any_other_is_refused() {
    let caller = Caller::new("container", "pids");
    // Version 1 has a read-only mount there. Version 2 has processes in the root of the namespace.
    let container = if caller.0.join("cgroup.controllers").exists() {
        fs::write(caller.0.join("cgroup.subtree_control"), "+pids").unwrap();
        "umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup"
    } else {
        "mount -o remount,bind,ro /sys/fs/cgroup/pids"
    };
    let run = |policy: &str| {
        let scene = Scene::new().policy(policy);
        let line = format!(
            "{container}; exec {} run --user {USER} --policy ../policy.toml -- echo ran",
            sandwatch().display()
        );
        let mut command = scene.command("sh");
        let entrance = std::ffi::CString::new(format!("{}/shell/cgroup.procs", caller.0.display()));
        let entrance = entrance.unwrap();
        // SAFETY: the closure only makes system calls, on strings that outlive them.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
                let (file, none) =
                    (libc::open(entrance.as_ptr(), libc::O_WRONLY), std::ptr::null());
                let is_inside = libc::write(file, c"0".as_ptr().cast(), 1) == 1
                    && libc::close(file) == 0
                    && libc::unshare(libc::CLONE_NEWCGROUP | libc::CLONE_NEWNS) == 0
                    && libc::mount(
                        none,
                        c"/".as_ptr(),
                        none,
                        libc::MS_REC | libc::MS_PRIVATE,
                        none.cast(),
                    ) == 0;
                if is_inside { Ok(()) } else { Err(std::io::Error::last_os_error()) }
            });
        }
        let output = command.args(["-ec", &line]).output().unwrap();
        let _ = fs::remove_dir(caller.0.join("shell/sandwatch"));
        (output.status.code(), texts(&output))
    };
    let (code, (stdout, stderr)) = run("limits.processes = 4096");
    assert_eq!((code, stdout.as_str()), (Some(0), "ran\n"), "{stderr}");
    assert_has(&stderr, "warning: the sandbox's processes are not capped");
    let (code, (stdout, stderr)) = run("limits.processes = 100");
    assert_eq!((code, stdout.as_str()), (Some(125), ""), "{stderr}");
    assert_has(&stderr, "`processes` under [limits] can't be enforced here");
}

#[test]
fn a_reload_cannot_change_a_limit() {
    let scene = Scene::new().policy("limits.processes = 50");
    let (mut run, _) = started(&scene, "");
    fs::write(scene.root().join("policy.toml"), "limits.processes = 60").unwrap();
    run.signal(libc::SIGHUP);
    run.wait_until("the refusal", |run| run.stderr().contains("[limits] can't change"));
}

#[test]
fn check_explains_the_limits_and_the_daemon_refuses_them_on_the_host() {
    let scene = Scene::new().policy(&format!("{JAIL}\nlimits.memory = '8GB'"));
    let check = scene.command(sandwatch()).args(["policy", "check", "../policy.toml"]).output();
    let (stdout, _) = texts(&check.unwrap());
    assert_has(&stdout, "at most 4096 processes and threads, as in every jail");
    assert_has(&stdout, "at most 8.0 GiB of memory\n");

    let policy = scene.write("limited.toml", "limits.memory = '8G'");
    let config = format!("[[sandboxes]]\ncgroup = '{{parent}}/*'\npolicy = '{}'", policy.display());
    let daemon = Daemon::stopped(&scene, &config);
    let mut check = scene.command(sandwatch());
    let check =
        check.args(["daemon", "--check", "--config"]).arg(daemon.config()).output().unwrap();
    assert!(!check.status.success());
    assert_has(&texts(&check).1, "[limits] holds only for a command that `sandwatch run` starts");
}

#[test]
fn a_timeout_asks_the_sandbox_to_end_and_the_record_is_whole_on_the_host() {
    let scene = Scene::new().option("--timeout", "2s").option("--fail-on", "warning");
    let script = "trap ': > saved; exit 0' TERM; cat /proc/self/cgroup; setsid sleep 600 & wait; exec sleep 600";
    let run = scene.sh(script).exited(124);
    assert_has(&run.stderr, "--timeout 2s ran out");
    run.events.one(json!({"kind": "action", "action": "kill", "by": "timeout"}));
    run.events.some(json!({"kind": "file", "path": scene.path("saved")}));
    assert!(!folder_of(&run.stdout, "").exists());
    run.assert_replays();
}

#[test]
fn a_timeout_ends_a_command_that_ignores_sigterm_or_has_stopped_on_the_host() {
    let scene = Scene::new().option("--timeout", "1");
    let scripts = ["trap '' TERM; exec sleep 600", "trap '' TERM; while :; do kill -TSTP $$; done"];
    for run in scripts.map(|script| scene.spawn(&["sh", "-c", script])) {
        run.wait().exited(124);
    }
}

#[test]
fn a_timeout_outlives_the_front_or_the_monitor_on_the_host() {
    let scene = Scene::new().option("--timeout", "4s");
    let (no_monitor, _) = started(&scene, "");
    no_monitor.signal_monitor(libc::SIGKILL);
    let (no_front, listing) = started(&scene, "");
    no_front.signal(libc::SIGKILL);
    assert_has(&no_monitor.wait().exited(125).stderr, "the monitor died");
    wait_until("the sandbox's end", || !folder_of(&listing, "").exists());
    no_front.events().one(json!({"kind": "action", "by": "timeout"}));
}

#[test]
fn a_command_that_ends_in_time_keeps_its_status() {
    Scene::new().option("--timeout", "1h").sh("exit 3").exited(3);
}
