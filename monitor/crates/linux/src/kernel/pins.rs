//! Pins, which keep the programs attached and their maps alive when sandwatch dies.
//!
//! Each enforcing `run` has a bpffs of its own, mounted on a folder named for its cgroup's id. A daemon has a
//! folder on the host's bpffs, which outlives the daemon's mount namespace; failing that, a bpffs of its own too.

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::{
    fs::statfs,
    mount::{MountFlags, UnmountFlags, mount, unmount},
};

use super::links::Pinned;

const PARENT: &str = "/run/sandwatch/pins";
const HOST_BPFFS: &str = "/sys/fs/bpf";
/// The hook whose pin tells whether the sandbox's cgroup still exists.
pub(super) const SENTINEL_HOOK: &str = "on_connect4";

fn folder(cgroup_id: u64) -> PathBuf {
    Path::new(PARENT).join(cgroup_id.to_string())
}

pub(super) fn hook_name(cgroup_id: u64, hook: &str) -> String {
    format!("{cgroup_id}-{hook}")
}

fn is_bpffs(path: &Path) -> bool {
    statfs(path).is_ok_and(|it| it.f_type == libc::BPF_FS_MAGIC)
}

/// Gives the sandbox's folder, empty.
pub(super) fn create(cgroup_id: u64) -> Result<PathBuf> {
    // Where /run outlives a boot, the id may have been another cgroup's.
    remove(cgroup_id)?;
    prepare(folder(cgroup_id))
}

fn daemon_folders(name: &str) -> [PathBuf; 2] {
    [Path::new(PARENT).join(name), Path::new(HOST_BPFFS).join("sandwatch").join(name)]
}

/// Gives a daemon's folder, with whatever it pinned before.
pub fn of_daemon(name: &str) -> Result<PathBuf> {
    let [own, hosts] = daemon_folders(name);
    prepare(if is_bpffs(HOST_BPFFS.as_ref()) && !is_bpffs(&own) { hosts } else { own })
}

fn prepare(folder: PathBuf) -> Result<PathBuf> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.and_then(|()| {
        if is_bpffs(&folder) { Ok(()) } else { Ok(mount("sandwatch", &folder, "bpf", flags, c"mode=0700")?) }
    })
    .with_context(|| {
        let place = folder.display();
        format!("can't mount a bpffs on {place}, which keeps the policy in force if sandwatch dies; that takes CAP_SYS_ADMIN and a writable /run")
    })?;
    Ok(folder)
}

/// Ends the enforcement for a cgroup, which must be empty or gone. Having no pins is no error.
pub fn remove(cgroup_id: u64) -> Result<()> {
    clear(&folder(cgroup_id))
}

/// Ends all that a daemon enforces and watches, and tells whether there was anything.
pub fn release(name: &str) -> Result<bool> {
    let folders = daemon_folders(name);
    let was_held = folders.iter().any(|folder| folder.exists());
    folders.iter().try_for_each(|folder| clear(folder)).map(|()| was_held)
}

fn clear(folder: &Path) -> Result<()> {
    // Unmounting alone would leave the pins alive in any mount namespace that has copied the mount.
    for pin in fs::read_dir(folder).into_iter().flatten().flatten() {
        let _ = Pinned::open(&pin.path()).and_then(|link| link.detach());
        let _ = fs::remove_file(pin.path());
    }
    let _ = unmount(folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    match fs::remove_dir(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("can't remove {}", folder.display()))
        }
        _ => Ok(()),
    }
}

/// Removes the pins of cgroups that something else has removed.
pub fn sweep() {
    for entry in fs::read_dir(PARENT).into_iter().flatten().flatten() {
        if let Some(cgroup_id) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && let Ok(link) = Pinned::open(&entry.path().join(hook_name(cgroup_id, SENTINEL_HOOK)))
            && link.has_lost_its_cgroup()
            && let Err(error) = remove(cgroup_id)
        {
            tracing::debug!("{error:#}");
        }
    }
}
