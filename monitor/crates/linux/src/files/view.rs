//! Looks at a sandbox's files. Paths are as events spell them.

use std::{
    ffi::CStr,
    fs::File,
    io::Read,
    os::fd::AsRawFd,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
};

use rustix::fs::{AtFlags, Dir, FileType, OFlags, StatxFlags, StatxTimestamp, makedev, statx};
use sandwatch_core::model::{
    FileId, Time,
    file_view::{EntryKind, FileStatus, FileView},
    text,
};

use super::{open as files, root::Root};

impl FileView for Root {
    fn resolve(&self, path: &str) -> String {
        files::text(&files::resolve(self, &files::path(path)))
    }

    fn stat(&self, path: &str) -> Option<FileStatus> {
        let file = self.try_open(&files::path(path), OFlags::PATH | OFlags::NOFOLLOW).ok()?;
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let found = statx(file, "", flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME).ok()?;
        let time = |it: StatxTimestamp| {
            Time(it.tv_sec.saturating_mul(1_000_000).saturating_add(i64::from(it.tv_nsec / 1000)))
        };
        let device = makedev(found.stx_dev_major, found.stx_dev_minor);
        Some(FileStatus {
            id: FileId { device, inode: found.stx_ino },
            kind: match FileType::from_raw_mode(found.stx_mode.into()) {
                FileType::RegularFile => EntryKind::File,
                FileType::Directory => EntryKind::Folder,
                FileType::Symlink => EntryKind::Symlink,
                FileType::Socket => EntryKind::Socket,
                _ => EntryKind::Other,
            },
            owner: found.stx_uid,
            born: (found.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(found.stx_btime)),
            changed: time(found.stx_ctime),
        })
    }

    fn read(&self, path: &str, inode: Option<u64>, max: u64) -> Option<Vec<u8>> {
        let path = if inode.is_some() { path.to_owned() } else { self.resolve(path) };
        let place = File::from(self.try_open(&files::path(&path), OFlags::PATH).ok()?);
        place
            .metadata()
            .ok()
            .filter(|found| found.is_file() && inode.is_none_or(|it| it == found.ino()))?;
        // Through the descriptor, since the name may lead to a device by now. Without waiting for a lease.
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(format!("/proc/self/fd/{}", place.as_raw_fd()))
            .ok()?;
        let mut bytes = Vec::new();
        file.take(max).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn names(&self, folder: &str, max: usize) -> Vec<String> {
        let folder = self.try_open(&files::path(folder), OFlags::RDONLY | OFlags::DIRECTORY);
        let entries = folder.and_then(Dir::new).into_iter().flatten().map_while(Result::ok);
        let name = |name: &CStr| text::from_bytes(name.to_bytes());
        let names = entries.map(|entry| name(entry.file_name()));
        names.filter(|it| it != "." && it != "..").take(max).collect()
    }
}

impl Root {
    /// The homes of the users who can log in.
    pub fn homes(&self) -> Vec<String> {
        let users = self.read("/etc/passwd", None, 1 << 20).unwrap_or_default();
        let home = |line: &str| {
            let mut fields = line.split(':').skip(5);
            let (home, shell) = (fields.next()?, fields.next()?);
            (home.starts_with('/') && home != "/" && shell.ends_with("sh")).then(|| home.to_owned())
        };
        String::from_utf8_lossy(&users).lines().filter_map(home).collect()
    }
}
