//! Searching a project for repositories and sockets.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::Result;
use sandwatch_core::jail::GIT_COMMON;

use super::{account::Account, git, jail::Walk, nofollow};

#[derive(Clone, Default)]
pub struct Found {
    /// Those that hold a repository's config, or a linked worktree's record.
    pub git_folders: BTreeSet<PathBuf>,
    /// Files and links named `.git`, which lead to such a folder.
    pub git_pointers: BTreeSet<PathBuf>,
    pub sockets: BTreeSet<PathBuf>,
}

/// Follows no link, and stays on the file system of each top, unless one of git's pointers leads to a folder there.
pub fn below(tops: &[PathBuf], user: &Account) -> Result<Found> {
    let mut found = Found::default();
    for top in tops {
        // Root sees into folders that the user has closed, but not into a home folder on NFS or FUSE.
        if !found.search(top) {
            user.on_files(|| Ok(found.search(top)))?;
        }
    }
    let commons = found.git_folders.iter().map(|it| it.join(GIT_COMMON));
    let mut pointers: Vec<_> = commons.chain(found.git_pointers.iter().cloned()).collect();
    while let Some(pointer) = pointers.pop() {
        let target = target_of(&pointer, user)
            .filter(|it| it.exists && tops.iter().any(|top| it.end.starts_with(top)));
        if let Some(target) = target.filter(|it| found.git_folders.insert(it.end.clone())) {
            pointers.push(target.end.join(GIT_COMMON));
        }
    }
    Ok(found)
}

/// Where a `.git` or `commondir` file, or a link in its place, leads.
pub fn target_of(pointer: &Path, user: &Account) -> Option<Walk> {
    let read = || {
        Ok(fs::read_link(pointer)
            .or_else(|_| nofollow::read(pointer).map(|it| git::pointer(&it).into()))?)
    };
    Walk::named_in(pointer, &user.on_files(read).ok()?, user).ok()
}

impl Found {
    /// Gives whether every folder could be listed.
    fn search(&mut self, top: &Path) -> bool {
        let device_of = |path: &Path| path.symlink_metadata().map(|it| it.dev()).ok();
        let (device, mut is_whole) = (device_of(top), true);
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            let Ok(entries) = fs::read_dir(&folder) else {
                is_whole = false;
                continue;
            };
            let entries =
                entries.flatten().filter_map(|it| Some((it.file_name(), it.file_type().ok()?)));
            let entries: Vec<_> = entries.collect();
            if git::is_git_folder(&folder, |name| entries.iter().any(|it| it.0 == name)) {
                self.git_folders.insert(folder.clone());
            }
            for (name, kind) in entries {
                if kind.is_dir() {
                    let path = folder.join(name);
                    if !path.ends_with(".git/objects") && device_of(&path) == device {
                        folders.push(path);
                    }
                } else if kind.is_socket() {
                    self.sockets.insert(folder.join(name));
                } else if name == ".git" {
                    self.git_pointers.insert(folder.join(name));
                }
            }
        }
        is_whole
    }
}
