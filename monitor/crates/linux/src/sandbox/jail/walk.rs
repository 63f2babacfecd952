//! Following a path on the host, with a note of each symlink on the way.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use anyhow::Result;

use crate::sandbox::account::Account;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct Link {
    pub path: PathBuf,
    pub text: PathBuf,
    /// Root owns the link and its folder, so no sandbox has put it there.
    pub is_root_owned: bool,
}

#[derive(Clone, Default)]
pub struct Walk {
    /// The resolved path. The part of it that exists has no symlink.
    pub end: PathBuf,
    pub links: Vec<Link>,
    pub exists: bool,
    was_denied: bool,
}

impl Walk {
    /// Resolves a path as root, or else as the user: root can't look into a home folder on NFS or FUSE.
    pub fn of(path: &Path, user: &Account) -> Result<Self> {
        let walk = || {
            let mut walk = Self { end: "/".into(), exists: true, ..Self::default() };
            walk.follow(path);
            walk
        };
        let first = walk();
        if first.was_denied { user.on_files(|| Ok(walk())) } else { Ok(first) }
    }

    /// Resolves a path that `file` holds. A relative one starts from the file's folder.
    pub fn named_in(file: &Path, path: &Path, user: &Account) -> Result<Self> {
        Self::of(&file.with_file_name("").join(path), user)
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::ParentDir => drop(self.end.pop()),
                Component::Normal(_) => {
                    self.end.push(part);
                    self.look();
                }
                Component::RootDir => self.end = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }

    fn look(&mut self) {
        match self.end.symlink_metadata() {
            Ok(found) if found.is_symlink() => match fs::read_link(&self.end) {
                Ok(text) if self.links.len() < MAX_LINKS => {
                    let path = self.end.clone();
                    self.end.pop();
                    let is_root_owned =
                        found.uid() == 0 && self.end.metadata().is_ok_and(|it| it.uid() == 0);
                    self.links.push(Link { path, text: text.clone(), is_root_owned });
                    self.follow(&text);
                }
                _ => self.exists = false,
            },
            Ok(_) => {}
            Err(error) => {
                self.exists = false;
                self.was_denied |= error.kind() == ErrorKind::PermissionDenied;
            }
        }
    }
}
