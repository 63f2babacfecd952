//! inotify and fanotify: which protected paths changed, and which changes were made from outside the sandbox.
//!
//! A sandbox has mounts of its own. So a write that came through one of the host's mounts is not a sandbox's.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    time::Instant,
};

use hashlink::LinkedHashMap;
use rustix::{
    fs::{
        AtFlags, StatxFlags,
        inotify::{self, CreateFlags, ReadFlags, WatchFlags},
        statx,
    },
    io::Errno,
};
use sandwatch_core::jail::is_named_like_gits;

use crate::{kernel::fd_path, sandbox::nofollow, sys::fanotify::Fanotify};

/// How many outside writes are remembered.
const MAX_WRITES: usize = 16_384;
/// How many batches of notices are read at a time, so that a flood of them stalls nothing.
const MAX_READS: usize = 256;

/// Either notifier may be missing, as past the limit of 128 of each for a user.
#[derive(Default)]
pub struct Notifier {
    names: Option<OwnedFd>,
    writes: Option<Fanotify>,
    folders: HashMap<i32, PathBuf>,
    /// The ids of the host's mounts that hold those folders.
    mounts: Vec<u64>,
    /// Folders in which every file matters, however deep.
    pub trees: Vec<PathBuf>,
    /// By device and inode, the content that an outside process left in a file. None if it was too large to read.
    outside: LinkedHashMap<(u64, u64), Option<blake3::Hash>>,
    /// When a sandbox was last seen to write each inode number, of which only the low bits are kept.
    inside: HashMap<u16, Instant>,
}

impl Notifier {
    pub fn start() -> Self {
        Self {
            names: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(),
            writes: Fanotify::new().ok(),
            ..Self::default()
        }
    }

    pub fn knows_writers(&self) -> bool {
        self.writes.is_some()
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.names.iter().map(AsFd::as_fd).chain(self.writes.iter().map(AsFd::as_fd))
    }

    /// Watches a folder. If that fails, the next periodic check of all paths finds its changes.
    pub fn watch(&mut self, folder: &Path) {
        let Ok(held) = nofollow::hold_folder(folder) else { return };
        let changes =
            WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watch =
            self.names.as_ref().and_then(|it| inotify::add_watch(it, fd_path(&held), changes).ok());
        if watch.is_some_and(|it| self.folders.insert(it, folder.into()).is_some()) {
            return;
        }
        let (Some(writes), Some(mount)) = (&self.writes, mount_of(held.as_fd())) else { return };
        let mark = |scope, events| writes.mark(held.as_fd(), scope, events);
        let writes = libc::FAN_CLOSE_WRITE | libc::FAN_MODIFY | libc::FAN_EVENT_ON_CHILD;
        let _ = mark(libc::FAN_MARK_INODE, writes);
        // An editor makes a folder and writes in it sooner than the folder can be watched.
        if !self.mounts.contains(&mount)
            && mark(libc::FAN_MARK_MOUNT, libc::FAN_CLOSE_WRITE).is_ok()
        {
            self.mounts.push(mount);
        }
    }

    /// The paths that have changed. `/` stands for those that were missed.
    pub fn changed(&mut self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        let Some(names) = &self.names else { return paths };
        let mut room = [MaybeUninit::uninit(); 4096];
        let (mut notices, mut reads) = (inotify::Reader::new(names, &mut room), 0);
        while reads < MAX_READS
            && let Ok(notice) = notices.next()
        {
            if notice.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                paths.push("/".into());
            } else if notice.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&notice.wd());
            }
            let name = notice.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            paths.extend(self.folders.get(&notice.wd()).zip(name).map(|(it, name)| it.join(name)));
            // Stopping within a batch would lose the rest of it.
            reads += usize::from(notices.is_buffer_empty());
        }
        paths
    }

    /// Takes note of the writes so far. Must be called as root.
    pub fn note_writes(&mut self) {
        for _ in 0..MAX_READS {
            let read = self.writes.as_ref().map_or(Err(Errno::AGAIN), Fanotify::read);
            if matches!(read, Err(Errno::AGAIN)) {
                return;
            }
            // Any other error means that one file could not be opened.
            for (file, pid) in read.iter().flatten() {
                self.note_write(file, *pid);
            }
        }
    }

    fn note_write(&mut self, file: &File, pid: i32) -> Option<()> {
        let found = file.metadata().ok().filter(fs::Metadata::is_file)?;
        let key = (found.dev(), found.ino());
        if !(self.mounts.contains(&mount_of(file.as_fd())?) || is_in_no_sandbox(pid)) {
            self.inside.insert(low_bits(found.ino()), Instant::now());
            return self.outside.remove(&key).map(drop);
        }
        let path = fs::read_link(fd_path(file)).ok()?;
        let matters = is_named_like_gits(&path)
            || self.trees.iter().any(|it| path.starts_with(it))
            || self.folders.values().any(|it| path.parent() == Some(it));
        let hash = matters.then(|| nofollow::read_all(file).ok().map(|it| blake3::hash(&it)))?;
        self.outside.insert(key, hash);
        (self.outside.len() > MAX_WRITES).then(|| self.outside.pop_front())?.map(drop)
    }

    /// Whether a sandbox may have written this file since then, in a watched folder.
    pub fn was_written_inside(&self, file: &fs::Metadata, since: Instant) -> bool {
        self.inside.get(&low_bits(file.ino())).is_some_and(|it| *it >= since)
    }

    /// Whether a process outside the sandbox gave this file this content. Must be called as root.
    pub fn is_from_outside(&mut self, file: &fs::Metadata, content: Option<&[u8]>) -> bool {
        self.note_writes();
        file.is_file()
            && self.outside.get(&(file.dev(), file.ino())) == Some(&content.map(blake3::hash))
    }
}

/// An inode number's low bits. They bound the table's size, however many files a sandbox writes.
fn low_bits(inode: u64) -> u16 {
    u16::try_from(inode & u64::from(u16::MAX)).unwrap_or_default()
}

fn mount_of(file: BorrowedFd) -> Option<u64> {
    statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok().map(|it| it.stx_mnt_id)
}

/// Recognises an outside writer with mounts of its own, such as a Flatpak editor. False if it has exited.
fn is_in_no_sandbox(pid: i32) -> bool {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let cgroup = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
    cgroup.is_some_and(|it| it != "/" && !it.contains("/sandwatch/run-"))
}
