//! A host to install on: this machine, with all changes kept in the calling thread's own mounts.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use sandwatch_tests::{Scene, built, mounts};

use crate::{checkout, output};

pub const IMAGE: &str = "localhost/sandwatch";

/// Its `/run` is empty, so the package's scripts find no systemd.
pub fn disposable(scene: &Scene) {
    mounts::empty("/run");
    mounts::empty("/dev/shm");
    for name in ["etc", "usr", "var"] {
        let layer = format!("/run/layers/{name}");
        for part in ["upper", "work"] {
            fs::create_dir_all(format!("{layer}/{part}")).unwrap();
        }
        let options = format!("lowerdir=/{name},upperdir={layer}/upper,workdir={layer}/work");
        let mut mount = scene.command("mount");
        output(mount.args(["-t", "overlay", "overlay", "-o", &options, &format!("/{name}")]));
    }
    // Hides the machine's own containers.
    fs::create_dir_all("/var/lib/containers").unwrap();
    mounts::empty("/var/lib/containers");
    output(scene.command("mount").args(["-t", "bpf", "bpf", "/sys/fs/bpf"]));
}

pub fn install(scene: &Scene) -> String {
    let mut files = fs::read_dir(built("package")).unwrap().map(|entry| entry.unwrap().path());
    let package = files.find(|file| file.extension().is_some_and(|it| it == "deb")).unwrap();
    // Slim images tell dpkg to leave out man pages.
    dpkg(scene, &["--path-include=/*", "--install", package.to_str().unwrap()])
}

pub fn dpkg(scene: &Scene, arguments: &[&str]) -> String {
    output(scene.command("dpkg").args(["--no-triggers", "--force-unsafe-io"]).args(arguments))
}

/// Makes the host seem booted with systemd. Gives the file in which `systemctl` lists its calls.
pub fn pretend_systemd() -> &'static str {
    fs::create_dir_all("/run/systemd/system").unwrap();
    let _ = fs::remove_file("/usr/bin/systemctl");
    fs::write("/usr/bin/systemctl", "#!/bin/sh\necho \"$*\" >> /run/systemctl.log\n").unwrap();
    fs::set_permissions("/usr/bin/systemctl", fs::Permissions::from_mode(0o755)).unwrap();
    "/run/systemctl.log"
}

pub fn podman(scene: &Scene) -> Command {
    let mut command = scene.command("podman");
    command.args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--runtime=runc"]);
    command.arg("--events-backend=none");
    command
}

pub fn build_image(scene: &Scene) {
    let mut podman = podman(scene);
    podman.args(["build", "--pull=never", "--network=none", "--tag", IMAGE, "--file"]);
    output(podman.arg(checkout("deploy/Containerfile")).arg(built("package")));
}
