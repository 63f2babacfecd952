//! Which file a sandbox's path is. It only looks, and opens no file's content.

use std::{
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, StatxFlags, makedev, openat, openat2,
    statx,
};
use sandwatch_core::{
    model::{SharedFile, text},
    policy::{files::path_of, shared::Shared},
};
use sandwatch_linux::files::Root;

/// Of the names in a folder that is moved or linked into place.
const MOST_NAMES: usize = 512;
const MOST_DEPTH: usize = 8;

struct Found {
    handle: OwnedFd,
    file: SharedFile,
    kind: FileType,
    owner: u32,
}

fn find(root: &Root, path: &Path, flags: OFlags) -> Option<Found> {
    let (folder, within) = match root {
        Root::Own => (CWD, ResolveFlags::empty()),
        Root::Inside(_, folder) => (folder.as_fd(), ResolveFlags::IN_ROOT),
        Root::Unknown => return None,
    };
    let (flags, resolve) =
        (flags | OFlags::PATH | OFlags::CLOEXEC, within | ResolveFlags::NO_MAGICLINKS);
    let handle = openat2(folder, path, flags, Mode::empty(), resolve).ok()?;
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::UID | StatxFlags::BTIME;
    let found = statx(&handle, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    let birth = (found.stx_mask & StatxFlags::BTIME.bits() != 0).then_some(found.stx_btime);
    let born = birth.map_or(0, |it| {
        it.tv_sec.saturating_mul(1_000_000).saturating_add(i64::from(it.tv_nsec / 1000))
    });
    let device = makedev(found.stx_dev_major, found.stx_dev_minor);
    Some(Found {
        handle,
        file: SharedFile { device, inode: found.stx_ino, born },
        kind: FileType::from_raw_mode(found.stx_mode.into()),
        owner: found.stx_uid,
    })
}

/// The file that was opened at a path. If it is no longer there, its time of birth is not known.
pub fn opened(root: &Root, path: &str, inode: u64) -> Option<SharedFile> {
    let path = path_of(path);
    let nearest = path.ancestors().find_map(|it| find(root, it, OFlags::NOFOLLOW))?.file;
    Some(if nearest.inode == inode { nearest } else { SharedFile { inode, born: 0, ..nearest } })
}

pub fn regular(root: &Root, path: &str) -> Option<SharedFile> {
    let found = find(root, &path_of(path), OFlags::NOFOLLOW)?;
    (found.kind == FileType::RegularFile).then_some(found.file)
}

/// Whether a symlink leads to nothing yet, or to a folder of the same owner.
pub fn may_gain_files(root: &Root, link: &str) -> bool {
    let [link, end] = [OFlags::NOFOLLOW, OFlags::empty()].map(|it| find(root, &path_of(link), it));
    link.is_some_and(|link| {
        end.is_none_or(|end| end.kind == FileType::Directory && end.owner == link.owner)
    })
}

/// The shared files that are now at a path, or behind it, or in it.
pub fn at(root: &Root, path: &str, shared: &Shared) -> Vec<SharedFile> {
    let mut walk = Walk { root, shared, room: MOST_NAMES, files: Vec::new() };
    walk.visit(path, 0);
    walk.files
}

struct Walk<'a> {
    root: &'a Root,
    shared: &'a Shared,
    room: usize,
    files: Vec<SharedFile>,
}

impl Walk<'_> {
    fn visit(&mut self, path: &str, depth: usize) -> Option<()> {
        let is_shared = self.shared.kind_of(path).is_some();
        if !is_shared && !self.shared.may_hold(path) {
            return None;
        }
        let mut found = find(self.root, &path_of(path), OFlags::NOFOLLOW)?;
        if found.kind == FileType::Symlink {
            // A link to the C library must not make every later process a reader.
            let owner = found.owner;
            found =
                find(self.root, &path_of(path), OFlags::empty()).filter(|it| it.owner == owner)?;
        }
        match found.kind {
            FileType::RegularFile if is_shared => self.files.push(found.file),
            FileType::Directory if depth < MOST_DEPTH => {
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
                let folder =
                    Dir::new(openat(&found.handle, ".", flags, Mode::empty()).ok()?).ok()?;
                for entry in folder.map_while(Result::ok) {
                    self.room = self.room.checked_sub(1)?;
                    let name = text::from_bytes(entry.file_name().to_bytes());
                    if name != "." && name != ".." {
                        self.visit(&format!("{path}/{name}"), depth + 1);
                    }
                }
            }
            _ => {}
        }
        Some(())
    }
}
