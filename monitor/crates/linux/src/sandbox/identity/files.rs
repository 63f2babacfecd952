//! Reading the host's files with care, from the host or from a container.

use std::{
    fs::{self, File},
    io::Read,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use nix::unistd::Uid;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use serde::de::DeserializeOwned;

use crate::kernel::fd_path;

const MAX_BYTES: u64 = 8 << 20;
const MAX_ENTRIES: usize = 1024;

pub struct Files {
    root: OwnedFd,
    /// Files of anyone else are not read, wherever this user's symlinks lead.
    owner: Option<u32>,
}

impl Files {
    /// Our own root, and then the host's if that is another.
    pub fn roots() -> impl Iterator<Item = Self> {
        let id = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        ["/", "/proc/1/root"]
            .into_iter()
            .filter(move |root| *root == "/" || id(*root) != id("/"))
            .filter_map(|root| Self::under(Path::new(root)))
    }

    pub fn under(root: &Path) -> Option<Self> {
        let root = open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        Some(Self { root, owner: None })
    }

    pub fn owned_by(&self, uid: u32) -> Option<Self> {
        Some(Self { root: self.root.try_clone().ok()?, owner: Some(uid) })
    }

    /// Finds it without opening it, which for a FIFO or a device would have effects.
    fn locate(&self, path: &Path) -> Option<(File, PathBuf)> {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let attempt =
            |_| openat2(&self.root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how);
        // A rename or a mount anywhere can make the kernel ask for another try.
        let found = (0..8).map(attempt).find(|it| !matches!(it, Err(rustix::io::Errno::AGAIN)));
        let file = File::from(found?.ok()?);
        let handle = fd_path(&file);
        Some((file, handle))
    }

    pub fn text(&self, path: &Path) -> Option<String> {
        let (file, handle) = self.locate(path)?;
        let about = file.metadata().ok()?;
        if !about.is_file()
            || about.len() > MAX_BYTES
            || self.owner.is_some_and(|owner| owner != about.uid())
        {
            return None;
        }
        // Its owner could hold a lease on it, which would make a blocking open wait.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut bytes = Vec::new();
        let opened = File::from(open(handle, flags, Mode::empty()).ok()?);
        opened.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn json<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        serde_json::from_str(&self.text(path)?).ok()
    }

    /// The names in a folder.
    pub fn list(&self, folder: &Path) -> Vec<String> {
        let entries = self.locate(folder).and_then(|(_open, handle)| fs::read_dir(handle).ok());
        let entries = entries.into_iter().flatten().flatten().take(MAX_ENTRIES);
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    pub fn home_of(&self, uid: u32) -> Option<PathBuf> {
        let listed = self.text(Path::new("/etc/passwd")).and_then(|users| {
            users.lines().find_map(|line| {
                let fields: Vec<_> = line.split(':').collect();
                (fields.get(2)?.parse() == Ok(uid)).then_some(PathBuf::from(fields.get(5)?))
            })
        });
        listed.or_else(|| Some(sandwatch_nss::by_uid(Uid::from_raw(uid))?.home))
    }
}
