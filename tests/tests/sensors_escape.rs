//! Ways out of a sandbox, on every kernel.
#![cfg(test)]

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use sandwatch_tests::{Finished, Process, Scene, cgroups, json, wait_until};

/// The shell opens the log, and so is the harness of what it starts.
fn as_tools(scene: Scene, script: &str) -> (Scene, Finished) {
    let log = scene.work().join("log.jsonl");
    let scene = scene.option("--tool-log", log);
    let run = scene.sh(&format!(": >> log.jsonl; A={}; {script}; true", scene.actor())).succeeded();
    (scene, run)
}

/// A process outside the sandbox, in a UTS namespace of its own, with that namespace's inode.
fn outsider(scene: &Scene) -> (Process, u64) {
    let mut command = scene.command("unshare");
    let process = Process::start(command.args(["-u", "sleep", "600"]), &scene.root().join("other"));
    let inode = |pid: &str| fs::metadata(format!("/proc/{pid}/ns/uts")).unwrap().ino();
    let pid = process.pid().to_string();
    wait_until("it has its namespace", || inode(&pid) != inode("self"));
    (process, inode(&pid))
}

fn escapes(run: &Finished) -> Vec<String> {
    let all = run.events.matching(json!({"kind": "escape"}));
    let words = |event: &serde_json::Value| {
        ["what", "verdict", "target"].map(|key| event[key].as_str().unwrap_or("-")).join(" ")
    };
    let mut all: Vec<_> = all.iter().map(words).collect();
    all.sort();
    all
}

fn sorted<const N: usize>(mut all: [String; N]) -> [String; N] {
    all.sort();
    all
}

#[test]
fn each_way_out_is_reported_and_what_stays_inside_is_not() {
    let scene = Scene::new().option("--user", "root");
    let (other, namespace) = outsider(&scene);
    let pid = other.pid();
    let name = format!("sandwatch-test-elsewhere-{}", std::process::id());
    let elsewhere = cgroups::folder(&format!("/{name}"));
    fs::create_dir(&elsewhere).unwrap();
    let (elsewhere, setuid) = (elsewhere.display(), scene.root().join("true"));
    assert!(scene.command("cp").arg("/bin/true").arg(&setuid).status().unwrap().success());
    fs::set_permissions(&setuid, Permissions::from_mode(0o4755)).unwrap();
    let (_scene, run) = as_tools(
        scene,
        &format!(
            "echo $$
             $A reach seize-child , reach roam , reach bpf 1
             $A reach seize $$ , reach take-file $$ , reach peek {pid} , reach bpf 3
             cat /proc/self/mem /proc/$$/mem 2> /dev/null
             $A reach enter /proc/{pid}/ns/uts , reach enter-uts-of {pid}
             $A reach fork-into {elsewhere}
             sh -c 'echo $$ > {elsewhere}/cgroup.procs'
             $A reach euid 65534 , spawn $A spawn {} > /dev/null
             $A reach euid 65534 , spawn $A reach regain > /dev/null",
            setuid.display()
        ),
    );
    cgroups::remove(&format!("/{name}"));

    let (harness, steps) = run.stdout.split_once('\n').unwrap();
    assert_eq!(steps, "ok\n".repeat(10));
    let of_harness = || format!("trace allowed the harness (pid {harness})");
    let expected = sorted([
        of_harness(),
        of_harness(),
        of_harness(),
        format!("trace allowed a process outside the sandbox (pid {pid})"),
        "kernel_code allowed an eBPF program (type 3)".into(),
        format!("namespace allowed another's namespace (inode {namespace})"),
        format!("namespace allowed another's namespaces (pid {pid})"),
        format!("cgroup allowed {name}"),
        format!("cgroup allowed /{name}"),
        "setuid allowed -".into(),
        "root allowed -".into(),
    ]);
    assert_eq!(escapes(&run), expected);
    run.alerts.matching(json!({"rule": "sandbox_escape"})).all(json!({"severity": "critical"}));
    run.assert_replays();
}

#[test]
fn a_refused_try_is_a_warning() {
    let scene = Scene::new();
    let (other, _) = outsider(&scene);
    let pid = other.pid();
    let (_scene, run) = as_tools(scene, &format!("$A reach seize {pid} , reach module"));

    let mut expected = vec![format!("trace denied a process outside the sandbox (pid {pid})")];
    match run.stdout.as_str() {
        "1\n1\n" => expected.insert(0, "kernel_code denied a kernel module".into()),
        other => assert_eq!(other, "1\n38\n", "only a kernel with no modules may answer otherwise"),
    }
    assert_eq!(escapes(&run), expected);
    let alerts = run.alerts.some(json!({"rule": "sandbox_escape"}));
    alerts.all(json!({"severity": "warning", "blocked": true}));
}
