//! Pins, which keep the programs attached and their maps alive when sandwatch dies.
//!
//! Each sandbox has a bpffs of its own, mounted on a folder named for its cgroup's id.

use std::{
    ffi::CString,
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::DirBuilderExt,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

const PARENT: &str = "/run/sandwatch/pins";
/// The pin that tells whether the sandbox's cgroup still exists.
pub(super) const WITNESS: &str = "on_connect4";

fn folder(cgroup_id: u64) -> PathBuf {
    Path::new(PARENT).join(cgroup_id.to_string())
}

/// Mounts the sandbox's bpffs, and gives its folder.
pub(super) fn create(cgroup_id: u64) -> Result<PathBuf> {
    let folder = folder(cgroup_id);
    // Where /run outlives a boot, the id may have been another cgroup's.
    remove(cgroup_id)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .and_then(|()| Ok(mount("sandwatch", &folder, "bpf", flags, c"mode=0700")?))
        .with_context(|| {
            let place = folder.display();
            format!("can't mount a bpffs on {place}, which keeps the policy in force if sandwatch dies; that takes CAP_SYS_ADMIN and a writable /run")
        })?;
    Ok(folder)
}

/// Ends the enforcement for a cgroup, which must be empty or gone. Having no pins is no error.
pub fn remove(cgroup_id: u64) -> Result<()> {
    let folder = folder(cgroup_id);
    // Unmounting alone would leave the pins alive in any mount namespace that has copied the mount.
    for pin in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let _ = fs::remove_file(pin.path());
    }
    let _ = unmount(&folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    match fs::remove_dir(&folder) {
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
            && is_detached(&entry.path().join(WITNESS)) == Some(true)
            && let Err(error) = remove(cgroup_id)
        {
            tracing::debug!("{error:#}");
        }
    }
}

/// Asks the kernel, since a cgroup that can't be seen from here may be in another cgroup namespace.
fn is_detached(pin: &Path) -> Option<bool> {
    const BPF_OBJ_GET: libc::c_long = 7;
    let path = CString::new(pin.as_os_str().as_encoded_bytes()).ok()?;
    let attributes = [path.as_ptr() as u64, 0];
    // SAFETY: `attributes` is that command's part of `union bpf_attr`, and a result that is not negative is a new
    // descriptor. aya opens pins too, but does not give the descriptor out.
    let link = unsafe {
        let result =
            libc::syscall(libc::SYS_bpf, BPF_OBJ_GET, &attributes, size_of_val(&attributes));
        OwnedFd::from_raw_fd(i32::try_from(result).ok().filter(|fd| *fd >= 0)?)
    };
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", link.as_raw_fd())).ok()?;
    about.lines().find_map(|line| line.strip_prefix("cgroup_id:")).map(|id| id.trim() == "0")
}
