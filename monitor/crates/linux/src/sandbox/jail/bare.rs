//! A minimal root file system, with almost none of the host's files.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    mount::{MountPropagationFlags, mount_change},
    process::Uid,
};
use sandwatch_core::policy::{DEVICES, Right};

use super::{
    Layout,
    plan::{Part, Plan},
};
use crate::sandbox::account::Account;

const CGROUPS: &str = "/sys/fs/cgroup";

/// Replaces the root of this process, whose mount namespace must be its own, with an empty one in memory. Of the host
/// it keeps the `system` folders, read-only, and the kernel's own file systems, which a monitor needs.
pub fn bare_root(system: &[&str], hierarchy: &Path) -> Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("can't separate the mounts from the host's: in a chroot, make / a mount point")?;
    let mut plan = Plan::default();
    plan.offer("/", Part::Scratch);
    for path in system.iter().map(Path::new) {
        match fs::read_link(path) {
            Ok(text) => plan.offer(path, Part::Link(text)),
            Err(_) if path.is_dir() => plan.offer(path, Part::Host(Right::Read)),
            Err(_) => {}
        }
    }
    let devices = DEVICES.iter().map(Path::new).filter(|it| it.exists());
    for path in devices.chain([Path::new("/proc"), hierarchy]) {
        plan.offer(path, Part::Host(Right::Write));
    }
    plan.offer("/sys", Part::Sys);
    if hierarchy.starts_with(CGROUPS) {
        plan.offer(CGROUPS, Part::Frame);
    }
    let layout = Layout::empty(&Account::of(Uid::from_raw(0))?, "/".as_ref(), true);
    super::build::build(&plan, &layout)?;
    Ok(fs::set_permissions("/", Permissions::from_mode(0o755))?)
}
