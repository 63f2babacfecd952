//! `doctor` and `demo`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use sandwatch_tests::{Scene, assert_has, sandwatch};

use crate::{
    exits,
    host::{self, NO_PASSWORD},
};

#[test]
fn doctor_loads_the_programs_as_root() {
    let (stdout, _) = exits(Scene::new().command(sandwatch()).arg("doctor"), 0);
    assert_has(&stdout, "all load and attach");
}

#[test]
fn doctor_says_what_it_could_not_try_without_root() {
    let scene = Scene::new();
    let (stdout, _) =
        exits(host::unprivileged(&scene, &scene.program("sandwatch")).arg("doctor"), 0);
    assert_has(&stdout, "sudo sandwatch doctor");
}

#[test]
fn doctor_and_run_both_name_a_missing_kernel_feature() {
    let scene = Scene::new();
    host::private_mounts(&scene);
    exits(scene.command("mount").args(["-t", "tmpfs", "none", "/sys/kernel/btf"]), 0);
    assert_has(&exits(scene.command(sandwatch()).arg("doctor"), 1).0, "CONFIG_DEBUG_INFO_BTF");
    assert_has(&scene.sh("touch ran").exited(125).stderr, "BTF");
    assert!(!scene.work().join("ran").exists());
}

#[track_caller]
fn assert_caught((stdout, stderr): &(String, String)) {
    assert_has(stdout, "ok greeting");
    assert_has(stdout, "got no connection");
    for part in [
        "sh install.sh",
        "./packages/colors/postinstall.sh",
        "secret_read",
        "persistence",
        "secret_egress",
    ] {
        assert_has(stderr, part);
    }
    for rule in ["unexplained_process", "undeclared_effect", "no_call_source", "event_loss"] {
        assert!(!stderr.contains(rule), "{stderr}");
    }
}

#[test]
fn the_demo_works_as_root_from_a_folder_that_only_root_can_enter() {
    let scene = Scene::new();
    let private = scene.root().join("private");
    fs::create_dir(&private).unwrap();
    fs::set_permissions(&private, Permissions::from_mode(0o700)).unwrap();
    fs::rename(scene.program("sandwatch"), private.join("sandwatch")).unwrap();
    let said =
        exits(scene.command(private.join("sandwatch")).args(["demo", "--report", "demo.html"]), 0);
    assert_caught(&said);
    assert_has(&scene.read("demo.html"), r#""rule":"persistence""#);
}

#[test]
fn the_demo_says_so_if_loopback_is_down() {
    let scene = Scene::new();
    let (_, stderr) = exits(scene.command("unshare").arg("--net").arg(sandwatch()).arg("demo"), 1);
    assert_has(&stderr, "ip link set lo up");
}

#[test]
fn the_demo_works_through_sudo_and_cleans_up() {
    let scene = Scene::new();
    host::with_sudo(&scene, NO_PASSWORD);
    let program = scene.program("sandwatch");
    assert_caught(&exits(host::unprivileged(&scene, &program).arg("demo"), 0));
    assert_eq!(Path::read_dir(&scene.root().join("tmp")).unwrap().count(), 0);
    assert_caught(&exits(host::unprivileged(&scene, "sudo").args([&program, "demo"]), 0));
    assert_eq!(scene.work().read_dir().unwrap().count(), 0);
}
