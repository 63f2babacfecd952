//! Looks at a sandbox's files. Paths are as events spell them.

use std::{
    ffi::CStr,
    fs::File,
    io::Read,
    os::fd::AsRawFd,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use rustix::fs::{AtFlags, Dir, FileType, OFlags, StatxFlags, StatxTimestamp, makedev, statx};
use sandwatch_core::model::{FileId, Time, text};

use super::{Calls, files, root::Root};

#[derive(Clone, Default)]
pub struct View(Root);

#[derive(Clone, Copy)]
pub struct Found {
    pub id: FileId,
    pub kind: FileType,
    pub owner: u32,
    /// Not every file system keeps this.
    pub born: Option<Time>,
    /// When its content, mode or names last changed, which no unprivileged process can set.
    pub changed: Time,
}

impl View {
    pub fn is(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Root::Own, Root::Own) | (Root::Unknown, Root::Unknown))
            || self.0.is(&other.0)
    }

    /// Follows symlinks, though never out of the sandbox's root.
    pub fn resolve(&self, path: &str) -> String {
        files::text(&files::resolve(&self.0, &files::path(path)))
    }

    /// Follows no symlink.
    pub fn stat(&self, path: &str) -> Option<Found> {
        let file = self.0.try_open(&files::path(path), OFlags::PATH | OFlags::NOFOLLOW).ok()?;
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let found = statx(file, "", flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME).ok()?;
        let time = |it: StatxTimestamp| {
            Time(it.tv_sec.saturating_mul(1_000_000).saturating_add(i64::from(it.tv_nsec / 1000)))
        };
        let device = makedev(found.stx_dev_major, found.stx_dev_minor);
        Some(Found {
            id: FileId { device, inode: found.stx_ino },
            kind: FileType::from_raw_mode(found.stx_mode.into()),
            owner: found.stx_uid,
            born: (found.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(found.stx_btime)),
            changed: time(found.stx_ctime),
        })
    }

    /// Up to `most` bytes of a text file, if it is still the one with this inode. Follows no symlink.
    pub fn read(&self, path: &str, inode: u64, most: u64) -> Option<String> {
        let place = File::from(self.0.try_open(&files::path(path), OFlags::PATH).ok()?);
        place.metadata().ok().filter(|found| found.is_file() && found.ino() == inode)?;
        // Through the descriptor, since the name may lead to a device by now. Without waiting for a lease.
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(format!("/proc/self/fd/{}", place.as_raw_fd()))
            .ok()?;
        let mut bytes = Vec::new();
        file.take(most).read_to_end(&mut bytes).ok()?;
        (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The names of a folder's first entries.
    pub fn names(&self, folder: &str, most: usize) -> Vec<String> {
        let folder = self.0.try_open(&files::path(folder), OFlags::RDONLY | OFlags::DIRECTORY);
        let entries = folder.and_then(Dir::new).into_iter().flatten().map_while(Result::ok);
        let name = |name: &CStr| text::from_bytes(name.to_bytes());
        let names = entries.map(|entry| name(entry.file_name()));
        names.filter(|it| it != "." && it != "..").take(most).collect()
    }

    /// The homes of the users who can log in.
    pub fn homes(&self) -> Vec<String> {
        let users = files::read_config(&self.0, Path::new("/etc/passwd")).unwrap_or_default();
        let home = |line: &str| {
            let mut fields = line.split(':').skip(5);
            let (home, shell) = (fields.next()?, fields.next()?);
            (home.starts_with('/') && home != "/" && shell.ends_with("sh")).then(|| home.to_owned())
        };
        users.lines().filter_map(home).collect()
    }
}

impl Calls {
    /// The files that the sandbox's own command sees.
    pub fn view(&self) -> View {
        View(self.hosted.as_ref().map_or(Root::Own, |hosted| hosted.root.clone()))
    }

    /// The folder that the harness of a hosted sandbox started in, and its HOME.
    pub fn harness_folders(&self) -> Option<(String, Option<String>)> {
        let start = &self.hosted.as_ref().filter(|hosted| hosted.has_harness)?.start;
        Some((files::text(&start.cwd()), start.home()))
    }
}
