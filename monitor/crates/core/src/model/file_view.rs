//! How a decision learns about a sandbox's files. Whoever does the looking implements [`FileView`].

use super::{FileId, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Folder,
    Symlink,
    Socket,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStatus {
    pub id: FileId,
    pub kind: EntryKind,
    pub owner: u32,
    pub mode: u32,
    pub size: u64,
    pub modified: Time,
    /// Not every file system keeps this.
    pub born: Option<Time>,
    /// When its content, mode or names last changed, which no unprivileged process can set.
    pub changed: Time,
}

/// The files that a sandbox sees. Paths are as events spell them, and no answer comes from outside the sandbox's root.
///
/// Any lookup may give nothing, since the sandbox's file system may be slow or hostile.
pub trait FileView {
    /// The path with its symlinks followed, as far as it exists.
    fn resolve(&self, path: &str) -> String;

    /// Follows no symlink in any part of the path.
    fn stat(&self, path: &str) -> Option<FileStatus>;

    /// The names of a folder's first `max` entries.
    fn names(&self, folder: &str, max: usize) -> Vec<String>;

    /// The first `max` bytes of a regular file, if it is the one with this inode. With no inode, symlinks are followed.
    fn read(&self, path: &str, inode: Option<u64>, max: u64) -> Option<Vec<u8>>;
}

/// The view of a sandbox whose files are out of reach, as in a replay.
pub struct NoFiles;

impl FileView for NoFiles {
    fn resolve(&self, path: &str) -> String {
        path.into()
    }

    fn stat(&self, _: &str) -> Option<FileStatus> {
        None
    }

    fn names(&self, _: &str, _: usize) -> Vec<String> {
        Vec::new()
    }

    fn read(&self, _: &str, _: Option<u64>, _: u64) -> Option<Vec<u8>> {
        None
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Regular files on one device, each with its inode, and the folders above them.
    pub struct FakeFiles(Vec<(String, u64)>);

    impl FakeFiles {
        pub fn of(files: &[(&str, u64)]) -> Self {
            Self(files.iter().map(|(path, inode)| ((*path).to_owned(), *inode)).collect())
        }
    }

    impl FileView for FakeFiles {
        fn resolve(&self, path: &str) -> String {
            path.into()
        }

        fn stat(&self, path: &str) -> Option<FileStatus> {
            let file = self.0.iter().find(|it| it.0 == path).map(|it| (EntryKind::File, it.1));
            let folder = || (!self.names(path, 1).is_empty()).then_some((EntryKind::Folder, 0));
            let (kind, inode) = file.or_else(folder)?;
            Some(FileStatus {
                mode: 0,
                size: 0,
                modified: Time(0),
                id: FileId { device: 1, inode },
                kind,
                owner: 1000,
                born: None,
                changed: Time(0),
            })
        }

        fn names(&self, folder: &str, max: usize) -> Vec<String> {
            let below = self.0.iter().filter_map(|it| it.0.strip_prefix(folder)?.strip_prefix('/'));
            let names: BTreeSet<_> = below.filter_map(|it| it.split('/').next()).collect();
            names.into_iter().take(max).map(Into::into).collect()
        }

        fn read(&self, _: &str, _: Option<u64>, _: u64) -> Option<Vec<u8>> {
            None
        }
    }
}
