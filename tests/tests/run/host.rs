//! Looking at processes and cgroups, and a private view of the host with a user who may use sudo.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use sandwatch_tests::{Scene, UID};

use crate::exits;

pub const PASSWORD: &str = "open sesame";
const HASH: &str = "$6$sandwatch$uHdDLHYFVFxSUy1KKM8Wzi8yrAgWqWeyN5ieqiwvFE/R7l3a60oA9TOLErtm.89umwYrlfoMNN5QeZibDHtbJ0";
pub const NO_PASSWORD: &str = "ann ALL=(ALL) NOPASSWD: ALL";

pub fn children(pid: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|child| stat(*child, 1) == Some(pid.to_string())).collect()
}

/// A field of /proc/PID/stat, counted from the state.
fn stat(pid: u32, field: usize) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').nth(field)?.to_owned())
}

pub fn is_stopped(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state == "T")
}

pub fn is_asleep(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state == "S")
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state != "Z")
}

/// Whether it has been reaped, and so all its threads have ended.
pub fn is_gone(pid: u32) -> bool {
    stat(pid, 0).is_none()
}

/// The child of `front` that leads a session.
pub fn monitor_of(front: u32) -> u32 {
    children(front).into_iter().find(|pid| stat(*pid, 3) == Some(pid.to_string())).unwrap()
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: kill takes no pointer.
    assert_eq!(unsafe { libc::kill(pid.cast_signed(), signal) }, 0);
}

pub fn hierarchy() -> PathBuf {
    let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some("cgroup2")).unwrap();
    mount.split(' ').nth(1).unwrap().into()
}

/// The folder of the cgroup in a copy of /proc/PID/cgroup.
pub fn cgroup_in(listing: &str) -> PathBuf {
    hierarchy().join(listing.lines().find_map(|line| line.strip_prefix("0::/")).unwrap())
}

/// Gives this thread, and all that it starts, mounts of their own.
pub fn private_mounts(scene: &Scene) {
    // SAFETY: unshare takes no pointer.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    exits(scene.command("mount").args(["--make-rprivate", "/"]), 0);
}

/// Makes [`UID`] the user `ann` for this thread alone, with these lines as all of sudoers.
pub fn with_sudo(scene: &Scene, sudoers: &str) {
    private_mounts(scene);
    let home = scene.home();
    let home = home.display();
    let files = [
        (
            "passwd",
            0o644,
            format!("root:x:0:0::/root:/bin/sh\nann:x:{UID}:{UID}::{home}:/bin/sh\n"),
        ),
        ("group", 0o644, format!("root:x:0:\nann:x:{UID}:\n")),
        ("shadow", 0o600, format!("root:*:20000::::::\nann:{HASH}:20000::::::\n")),
        (
            "sudoers",
            0o440,
            format!(
                "Defaults env_reset, secure_path=\"/usr/bin:/bin\", timestamp_timeout=0\n\
                 Defaults !lecture, !fqdn, !syslog, !mail_no_user, !admin_flag\n{sudoers}\n"
            ),
        ),
    ];
    for (name, mode, text) in files {
        let path = scene.root().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        exits(scene.command("mount").arg("--bind").arg(path).arg(Path::new("/etc").join(name)), 0);
    }
}

/// `program`, started without privileges.
pub fn unprivileged(scene: &Scene, program: &str) -> Command {
    let mut command = scene.command(program);
    command.uid(UID).gid(UID);
    command
}
