//! The disk of a guest that is a node: Debian 13 with systemd, Docker and containerd.

use std::{fs, path::PathBuf};

use anyhow::Result;

use super::{apt, conda};
use crate::{
    places,
    shell::{Run, env_as_root, say},
};

/// Run as root, in a mount namespace of its own. Leaves `vmlinuz` and `disk` in the working folder.
const MAKE: &str = include_str!("node.sh");

/// Gives the folder that has the kernel, the disk, and Kubernetes' programs in `kubernetes/bin`.
pub fn install() -> Result<PathBuf> {
    apt::programs(&[
        ("debootstrap", "debootstrap"),
        ("mke2fs", "e2fsprogs"),
        ("qemu-system-x86_64", "qemu-system-x86"),
    ])?;
    let folder = places::cache()?.join("node");
    fs::create_dir_all(&folder)?;
    if !folder.join("kubernetes/bin/kubectl").exists() {
        say(format!("installing Kubernetes with micromamba, in {}", folder.display()));
        let packages = ["kubernetes-server=1.34", "kubernetes-client=1.34"];
        conda::install(&folder.join("kubernetes"), &packages, "Kubernetes 1.34")?;
    }
    let stamp = folder.join("made-by.sh");
    if fs::read_to_string(&stamp).ok().as_deref() != Some(MAKE) {
        say(format!("installing Debian 13 with debootstrap, in {}", folder.display()));
        env_as_root().args(["unshare", "--mount", "sh", "-ec", MAKE]).current_dir(&folder).run()?;
        fs::write(stamp, MAKE)?;
    }
    Ok(folder)
}
