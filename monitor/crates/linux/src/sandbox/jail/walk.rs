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
    /// It and its folder are root's, so no sandbox has put it there.
    pub is_roots: bool,
}

#[derive(Clone, Default)]
pub struct Walk {
    /// Has no symlink in as much of it as exists.
    pub end: PathBuf,
    pub links: Vec<Link>,
    pub exists: bool,
    is_barred: bool,
}

impl Walk {
    /// As root, or else as the user: root can't look into a home folder on NFS or FUSE.
    pub fn of(path: &Path, user: &Account) -> Result<Self> {
        let walk = || {
            let mut walk = Self { end: "/".into(), exists: true, ..Self::default() };
            walk.follow(path);
            walk
        };
        let first = walk();
        if first.is_barred { user.on_files(|| Ok(walk())) } else { Ok(first) }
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
                    let is_roots =
                        found.uid() == 0 && self.end.metadata().is_ok_and(|it| it.uid() == 0);
                    self.links.push(Link { path, text: text.clone(), is_roots });
                    self.follow(&text);
                }
                _ => self.exists = false,
            },
            Ok(_) => {}
            Err(error) => {
                self.exists = false;
                self.is_barred |= error.kind() == ErrorKind::PermissionDenied;
            }
        }
    }
}
