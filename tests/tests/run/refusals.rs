//! Mistakes are named before the command starts.

use std::os::unix::fs::{lchown, symlink};

use sandwatch_tests::{Scene, TcpServer, UID, USER, assert_has, sandwatch};

use crate::{exits, host};

/// Requires status 125, that the command did not run, and that an older output is untouched.
#[track_caller]
fn refused(scene: &Scene, before: &str, options: &str) -> String {
    scene.write("kept", "old");
    let line =
        format!("{before} {} run --record kept {options} -- touch ran", sandwatch().display());
    let (_, stderr) = exits(scene.command("sh").args(["-c", &line]), 125);
    assert!(!scene.work().join("ran").exists());
    assert_eq!(scene.read("kept"), "old");
    stderr
}

#[test]
fn root_must_choose_a_user() {
    let stderr = refused(&Scene::new(), "", "");
    assert_has(&stderr, "--user NAME");
    assert_has(&stderr, "--user root");
}

#[test]
fn a_bad_option_is_named() {
    let scene = Scene::new();
    let taken = TcpServer::new("127.0.0.1");
    scene.write("bad.toml", "version = 1\n[egress]\nallow = [\"192.0.2.1:99999\"]\n");
    scene.write("good.toml", "version = 1\n");
    scene.prepare("mkfifo unread");
    symlink("kept", scene.path("planted")).unwrap();
    lchown(scene.path("planted"), Some(UID), None).unwrap();
    for (options, message) in [
        ("--colour", "--colour"),
        ("--fail-on loud", "critical"),
        ("--policy bad.toml", "bad.toml:3: "),
        ("--policy absent.toml", "can't read the policy absent.toml"),
        ("--policy good.toml --alerts ./good.toml", "are the same file"),
        ("--events new --alerts ./new", "are the same file"),
        ("--events absent/events", "--events absent/events"),
        ("--events unread", "a pipe that nothing reads"),
        ("--events planted", "another user's symbolic link"),
        (&format!("--listen {}", taken.addr), "in use"),
    ] {
        assert_has(&refused(&scene, "", &format!("--user {USER} {options}")), message);
    }
    assert_has(&refused(&scene, "", "--user no-such-user"), "no user \"no-such-user\"");
    assert!(!scene.work().join("new").exists());
    assert_eq!(scene.read("good.toml"), "version = 1\n");
}

#[test]
fn a_missing_capability_is_named() {
    let without = "setpriv --bounding-set=-all --inh-caps=-all";
    let scene = Scene::new();
    let line = format!("{without} {} run --user {USER} true", scene.program("sandwatch"));
    assert_has(&exits(scene.command("sh").args(["-c", &line]).current_dir("/"), 125).1, "CAP_BPF");
}

#[test]
fn a_missing_cgroup_mount_is_named() {
    let scene = Scene::new();
    host::private_mounts(&scene);
    exits(scene.command("umount").args(["--all", "--lazy", "--types", "cgroup2"]), 0);
    assert_has(&refused(&scene, "", &format!("--user {USER}")), "mount -t cgroup2");
}

#[test]
fn a_command_that_cannot_run_has_the_status_that_a_shell_gives() {
    let scene = Scene::new().env("PATH", "/root:.:/usr/bin");
    scene.write("plain", "true");
    scene.write("orphan", "#!/no/such/interpreter\n");
    for (command, code, message) in [
        ("no-such-program", 127, "command not found"),
        ("./absent", 127, "command not found"),
        ("./orphan", 127, "interpreter"),
        ("plain", 126, "Permission denied"),
        ("/tmp", 126, "Is a directory"),
    ] {
        let run = scene.run(&[command]).exited(code);
        assert_has(&run.stderr, message);
        assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    }
}
