//! Reading the tree of cgroups, which may change meanwhile.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// A cgroup's id is its folder's inode number.
pub fn id(cgroup: &Path) -> Option<u64> {
    fs::metadata(cgroup).ok().map(|folder| folder.ino())
}

/// The cgroups directly below one.
pub fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// A cgroup and all below it, each after its parent.
pub fn tree(cgroup: &Path) -> Vec<PathBuf> {
    let (mut tree, mut next) = (vec![cgroup.to_owned()], 0);
    while let Some(cgroup) = tree.get(next) {
        tree.extend(children(cgroup));
        next += 1;
    }
    tree
}

/// The numbers in a file of each cgroup in the tree.
pub fn members(cgroup: &Path, file: &str) -> Vec<u32> {
    let lists = tree(cgroup).into_iter().filter_map(|it| fs::read_to_string(it.join(file)).ok());
    lists.flat_map(|list| list.lines().flat_map(str::parse).collect::<Vec<_>>()).collect()
}

pub fn processes(cgroup: &Path) -> Vec<u32> {
    members(cgroup, "cgroup.procs")
}
