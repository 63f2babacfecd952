//! Following a path on the host, with a note of each symlink on the way.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    files::{MAX_SYMLINKS, follow_links},
    sandbox::account::Account,
};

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
            let mut walk = Self { exists: true, ..Self::default() };
            walk.end = follow_links(path, |it| walk.look(it));
            walk
        };
        let first = walk();
        if first.was_denied { user.on_files(|| Ok(walk())) } else { Ok(first) }
    }

    /// Resolves a path that `file` holds. A relative one starts from the file's folder.
    pub fn named_in(file: &Path, path: &Path, user: &Account) -> Result<Self> {
        Self::of(&file.with_file_name("").join(path), user)
    }

    /// Takes note of one step on the way. Gives its text if it is a symlink.
    fn look(&mut self, path: &Path) -> Option<PathBuf> {
        let found = path.symlink_metadata();
        self.exists &= found.is_ok();
        self.was_denied |= found.as_ref().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
        let found = found.ok().filter(fs::Metadata::is_symlink)?;
        let text = fs::read_link(path).ok().filter(|_| self.links.len() < MAX_SYMLINKS);
        self.exists &= text.is_some();
        let is_root_owned =
            found.uid() == 0 && path.parent()?.metadata().is_ok_and(|it| it.uid() == 0);
        self.links.push(Link { path: path.into(), text: text.clone()?, is_root_owned });
        text
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_link_on_the_way_is_noted_and_a_loop_leads_nowhere() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/inner")).unwrap();
        symlink("real/./inner", top.join("near")).unwrap();
        symlink(top.join("near"), top.join("far")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        let user = Account::of(rustix::process::getuid()).unwrap();
        let walk = |name| Walk::of(&top.join(name), &user).unwrap();

        let Walk { end, links, exists, .. } = walk("far/..");
        let links: Vec<_> = links.into_iter().map(|it| it.path).collect();
        assert_eq!((end, exists), (top.join("real"), true));
        assert_eq!(links, [top.join("far"), top.join("near")]);
        let missing = walk("near/new/file");
        assert_eq!((missing.end, missing.exists), (top.join("real/inner/new/file"), false));
        assert_eq!((walk("loop").links.len(), walk("loop").exists), (MAX_SYMLINKS, false));
    }
}
