//! Finding where cgroups are mounted.

use std::{
    fs,
    path::{Path, PathBuf},
    process,
};

use anyhow::{Context, bail};
use rustix::{
    fs::{Access, access, statfs},
    io::Errno,
};

use super::unescape;
use crate::kernel::{are_pids_nested, cgroups};

#[derive(Debug, PartialEq, Eq)]
struct Mount {
    point: PathBuf,
    /// How many levels the mount's root is above the root of our cgroup namespace.
    above: usize,
}

/// The top of the part of the hierarchy that this process may move others within.
pub fn find() -> anyhow::Result<PathBuf> {
    let mount = best(|_| true)?;
    Ok(namespace_root(&mount).unwrap_or(mount.point))
}

/// The top of the node's hierarchy. That is the host's whole one, unless the node is itself a container.
pub fn root() -> anyhow::Result<PathBuf> {
    best(|_| true)?;
    let is_nodes =
        |mount: &Mount| are_pids_nested() && cgroups::processes(&mount.point).contains(&1);
    let whole = best(|mount| is_whole(&mount.point)).or_else(|_| best(is_nodes));
    Ok(whole.ok().context("only a part of the cgroup hierarchy can be written here: mount the host's /sys/fs/cgroup")?.point)
}

/// Whether this is the cgroup from which the kernel gives the paths of all others.
pub fn is_whole(cgroup: &Path) -> bool {
    cgroups::id(cgroup) == Some(1)
}

/// The folder of a process's cgroup for `controller`, given the text of its /proc/PID/cgroup. `None` if that
/// controller is not of version 1.
pub(crate) fn v1_cgroup(membership: &str, controller: &str) -> anyhow::Result<Option<PathBuf>> {
    let path = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
    });
    let Some(path) = path else { return Ok(None) };
    let is_writable = |folder: &PathBuf| {
        statfs(folder).is_ok_and(|fs| fs.f_type == libc::CGROUP_SUPER_MAGIC)
            && !is_read_only(folder)
    };
    let folder = v1_folders(&mountinfo()?, controller, path).find(is_writable);
    folder.map(Some).with_context(|| {
        format!("the {controller} controller is of cgroup v1, and is not mounted read-write here")
    })
}

fn mountinfo() -> anyhow::Result<Vec<u8>> {
    fs::read("/proc/self/mountinfo").context("can't read /proc/self/mountinfo: mount /proc")
}

fn best(is_wanted: impl Fn(&Mount) -> bool) -> anyhow::Result<Mount> {
    // A later mount may cover an earlier one.
    let mounts = parse(&mountinfo()?).into_iter().filter(|mount| {
        statfs(&mount.point).is_ok_and(|fs| fs.f_type == libc::CGROUP2_SUPER_MAGIC)
            && is_wanted(mount)
    });
    let Some(mount) = mounts.min_by_key(|mount| (is_read_only(&mount.point), mount.above)) else {
        bail!(
            "cgroup v2 is not mounted: as root, run `mkdir -p /run/cgroup2 && mount -t cgroup2 none /run/cgroup2`"
        );
    };
    if is_read_only(&mount.point) {
        bail!(
            "cgroup v2 is read-only at {}: remount it read-write, or start this container with --privileged",
            mount.point.display()
        );
    }
    Ok(mount)
}

fn is_read_only(path: &Path) -> bool {
    access(path, Access::WRITE_OK) == Err(Errno::ROFS)
}

/// Finds our cgroup namespace's root below a mount by searching for our pid: the kernel hides the names in between.
fn namespace_root(mount: &Mount) -> Option<PathBuf> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let mut level = vec![mount.point.clone()];
    for _ in 0..mount.above {
        level = level.iter().flat_map(|folder| cgroups::children(folder)).collect();
    }
    level.into_iter().find(|root| {
        let pids = fs::read_to_string(root.join(own).join("cgroup.procs")).unwrap_or_default();
        pids.lines().any(|line| line.parse() == Ok(process::id()))
    })
}

fn parse(mountinfo: &[u8]) -> Vec<Mount> {
    let mount = |(root, point, _): (PathBuf, _, _)| Mount {
        point,
        above: root.iter().filter(|part| *part == "..").count(),
    };
    mounts(mountinfo, "cgroup2").map(mount).collect()
}

/// Where each mount of a controller of version 1 shows the cgroup at `path`. A container's shows only its own part.
fn v1_folders(mountinfo: &[u8], controller: &str, path: &Path) -> impl Iterator<Item = PathBuf> {
    mounts(mountinfo, "cgroup").filter_map(move |(root, point, options)| {
        let below = path.strip_prefix(root).ok()?;
        let is_wanted = options.split(|byte| *byte == b',').any(|it| it == controller.as_bytes());
        (is_wanted && !below.starts_with("..")).then(|| point.join(below))
    })
}

/// The root, the mount point and the file system's options of each mount of this type.
fn mounts<'a>(
    mountinfo: &'a [u8],
    kind: &str,
) -> impl Iterator<Item = (PathBuf, PathBuf, &'a [u8])> {
    mountinfo.split(|byte| *byte == b'\n').filter_map(move |line| {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let mut rest = fields.iter().skip(6).skip_while(|field| **field != b"-");
        let (found, options) = (*rest.nth(1)?, *rest.nth(1)?);
        let path = |field| unescape(field, b'\\', 3, 8);
        (found == kind.as_bytes()).then(|| (path(fields[3]), path(fields[4]), options))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_version_two_mounts_are_listed() {
        let mountinfo = b"30 20 0:30 / /sys/fs/cgroup/cpu rw - cgroup cgroup2 rw,cpu\n\
            31 20 0:31 /../.. /mnt/my\\040groups rw shared:9 master:2 - cgroup2 none rw\n";
        assert_eq!(parse(mountinfo), [Mount { point: "/mnt/my groups".into(), above: 2 }]);
    }

    #[test]
    fn a_cgroup_of_version_one_is_found_below_the_root_of_its_mount() {
        let mountinfo =
            b"30 20 0:30 /docker/a /sys/fs/cgroup/pids rw - cgroup cgroup rw,cpu,pids\n\
            31 20 0:30 /docker/b /mnt/other rw - cgroup cgroup rw,cpu,pids\n\
            32 20 0:32 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let found: Vec<_> = v1_folders(mountinfo, "pids", Path::new("/docker/a/job")).collect();
        assert_eq!(found, [Path::new("/sys/fs/cgroup/pids/job")]);
    }
}
