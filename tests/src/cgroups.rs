//! The cgroups that tests make.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::wait;

/// Where the hierarchies of these types are mounted.
fn mounted(kinds: &[&str]) -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
    let fields = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    fields.filter(|fields| kinds.contains(&fields[2])).map(|fields| fields[1].into()).collect()
}

/// The folder of a cgroup of version 2, given its path below the root.
pub fn folder(cgroup: &str) -> PathBuf {
    mounted(&["cgroup2"]).first().expect("cgroup v2 is not mounted").join(&cgroup[1..])
}

/// Ends all that is in a cgroup, and removes it from every hierarchy: runc uses those of version 1
/// too, and leaves a container's parents behind.
pub fn remove(cgroup: &str) {
    let _ = fs::write(folder(cgroup).join("cgroup.kill"), "1");
    for hierarchy in mounted(&["cgroup2", "cgroup"]) {
        let top = hierarchy.join(&cgroup[1..]);
        let gone = wait::poll(Duration::from_secs(10), || remove_tree(&top).then_some(()));
        assert!(gone.is_some() || std::thread::panicking(), "can't remove {}", top.display());
    }
}

fn remove_tree(top: &Path) -> bool {
    let Ok(entries) = fs::read_dir(top) else { return true };
    let mut children = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    children.all(|child| remove_tree(&child)) && fs::remove_dir(top).is_ok()
}
