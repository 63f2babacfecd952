//! Real programs under an enforcing policy, and what such a run leaves behind.

use std::{
    fs,
    os::unix::{net::UnixListener, process::CommandExt},
    process::Stdio,
};

use sandwatch_tests::{Scene, UID, assert_has, mounts, sandwatch, wait_until};

use crate::{exits, host};

fn scene(policy: &str) -> Scene {
    let scene = Scene::new().policy(policy);
    mounts::empty("/run");
    scene
}

#[test]
fn bubblewrap_and_node_work() {
    let script = r#"bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc node -e '
        require("fs").promises.readFile("/etc/passwd").then(() =>
            console.log(require("child_process").execSync("echo nested").toString()))'"#;
    assert_has(&scene("version = 1").sh(script).succeeded().stdout, "nested");
}

#[test]
fn a_nested_namespace_shows_no_hidden_socket() {
    let scene = scene("version = 1");
    let _engine = UnixListener::bind("/run/docker.sock").unwrap();
    let script = "echo inside; umount -l /run || echo locked; ! test -e /run/docker.sock";
    let run = scene.run(&["unshare", "-Urm", "sh", "-c", script]).succeeded();
    assert_eq!(run.stdout, "inside\nlocked\n");
}

#[test]
fn ssh_agent_works_only_when_allowed() {
    let scene = scene("version = 1");
    let socket = scene.path("agent");
    let scene = scene.env("SSH_AUTH_SOCK", &socket);
    let mut agent = scene.command("ssh-agent");
    agent.args(["-D", "-a", &socket]).uid(UID).gid(UID).stdout(Stdio::null());
    let mut agent = agent.spawn().unwrap();
    wait_until("the agent", || {
        scene.command("ssh-add").arg("-l").output().unwrap().status.code() == Some(1)
    });
    let hidden = scene.sh("ssh-add -l");
    let scene = scene.policy("[egress]\nallow = ['unix:$SSH_AUTH_SOCK']");
    let allowed =
        scene.sh("ssh-keygen -qt ed25519 -N '' -C mine -f key && ssh-add key && ssh-add -l");
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert_has(&hidden.exited(2).stderr, "Connection refused");
    assert_has(&allowed.succeeded().stdout, "mine (ED25519)");
}

#[test]
fn no_pin_mount_or_cgroup_is_left_behind() {
    let scene = scene("version = 1");
    // As on a systemd host, where a mount in a new namespace would spread back.
    exits(scene.command("mount").args(["--make-shared", "/run"]), 0);
    let mounts = || {
        let all = fs::read_to_string("/proc/thread-self/mounts").unwrap();
        all.lines().filter(|line| line.starts_with("sandwatch /run ")).count()
    };
    let pins = || fs::read_dir("/run/sandwatch/pins").unwrap().count();
    for kills_monitor in [false, true] {
        let mut run = scene.spawn(&["sh", "-c", "cat /proc/self/cgroup; exec sleep 600"]);
        run.wait_until("the start", |run| run.stdout().contains("0::"));
        assert_eq!((pins(), mounts()), (1, 0));
        if kills_monitor {
            host::signal(host::monitor_of(run.pid()), libc::SIGKILL);
        }
        run.signal(libc::SIGTERM);
        assert!(!host::cgroup_in(&run.wait().stdout).exists());
        assert_eq!((pins(), mounts()), (0, 0));
    }
    scene.run(&[scene.write("broken", "#!/nonexistent\n")]).exited(127);
    assert_has(&exits(scene.command(sandwatch()).arg("doctor"), 0).0, "ok       pinning");
    assert_eq!((pins(), mounts()), (0, 0));
}

#[test]
fn doctor_and_run_both_say_that_pins_need_a_writable_run() {
    let scene = scene("version = 1");
    exits(scene.command("mount").args(["-o", "remount,bind,ro", "/run"]), 0);
    let (stdout, _) = exits(scene.command(sandwatch()).arg("doctor"), 1);
    for part in
        ["FAILED   pinning", "can watch here", "ok       seccomp", "ending flows", "CAP_NET_RAW"]
    {
        assert_has(&stdout, part);
    }
    assert_has(&scene.sh("true").exited(125).stderr, "a writable /run");
}
