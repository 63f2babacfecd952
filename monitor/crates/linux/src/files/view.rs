//! A sandbox's files for the core to look at. Paths are as events spell them.

use std::os::unix::ffi::OsStrExt;

use sandwatch_core::model::{
    file_view::{FileStatus, FileView},
    text::{
        self,
        path::{path_of, spell},
    },
};

use super::{Links, Root};

impl FileView for Root {
    fn resolve(&self, path: &str) -> String {
        spell(&self.resolve_path(&path_of(path)))
    }

    fn stat(&self, path: &str) -> Option<FileStatus> {
        Some(self.find(&path_of(path), Links::FindLast).ok()?.stat)
    }

    fn read(&self, path: &str, inode: Option<u64>, max: u64) -> Option<Vec<u8>> {
        let path = if inode.is_some() { path_of(path) } else { self.resolve_path(&path_of(path)) };
        let entry = self.find(&path, Links::Refuse).ok()?;
        inode.is_none_or(|it| it == entry.stat.id.inode).then(|| entry.read(max).ok())?
    }

    fn names(&self, folder: &str, max: usize) -> Vec<String> {
        let entries = self.find(&path_of(folder), Links::Refuse).and_then(|it| it.list(max));
        entries.iter().flatten().map(|(_, name)| text::from_bytes(name.as_bytes())).collect()
    }
}
