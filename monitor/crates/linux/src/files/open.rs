//! Opening and naming files that the sandbox controls.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Component, Path, PathBuf},
};

use rustix::{
    fd::OwnedFd,
    fs::{Dir, OFlags, readlinkat},
    io::Errno,
};
use sandwatch_core::model::text;

use super::root::Root;

/// As many as the kernel follows.
const MAX_SYMLINKS: u32 = 40;
/// How many of a folder's entries are searched for a rotated log.
const MAX_ENTRIES: usize = 20_000;

/// The file and its inode.
fn regular(file: OwnedFd) -> io::Result<(File, u64)> {
    let file = File::from(file);
    let found = file.metadata()?;
    match found.file_type() {
        kind if kind.is_file() => Ok((file, found.ino())),
        kind if kind.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// The inode of a regular file.
pub fn inode(root: &Root, path: &Path) -> io::Result<u64> {
    Ok(regular(root.open(path, OFlags::PATH)?)?.1)
}

/// Opens a regular file for reading, through no symlink.
pub fn open(root: &Root, path: &Path) -> io::Result<File> {
    // Merely opening a device or a FIFO has effects, so look first.
    inode(root, path)?;
    Ok(regular(root.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?)?.0)
}

/// Opens the file with this inode: at `path`, or else wherever in that folder it was rotated to.
pub fn open_inode(root: &Root, path: &Path, inode: u64) -> io::Result<(File, PathBuf)> {
    let checked = |path: PathBuf| {
        let file = open(root, &path)?;
        if file.metadata()?.ino() == inode {
            Ok((file, path))
        } else {
            Err(io::Error::other("another file has taken its place"))
        }
    };
    checked(path.to_owned()).or_else(|error| checked(sibling(root, path, inode).ok_or(error)?))
}

fn sibling(root: &Root, path: &Path, inode: u64) -> Option<PathBuf> {
    let folder = path.parent()?;
    let entries = Dir::new(root.open(folder, OFlags::RDONLY | OFlags::DIRECTORY).ok()?).ok()?;
    let entry = entries.take(MAX_ENTRIES).map_while(Result::ok).find(|e| e.ino() == inode)?;
    Some(folder.join(std::ffi::OsStr::from_bytes(entry.file_name().to_bytes())))
}

/// An absolute path without `.` and `..`, going by its text alone.
pub fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}

/// An absolute path with the symlinks that exist resolved. The rest of it need not exist.
pub fn resolve(root: &Root, path: &Path) -> PathBuf {
    fn reversed(path: &Path) -> impl Iterator<Item = OsString> {
        path.components().rev().map(|part| part.as_os_str().to_owned())
    }
    let has_no_link = || !matches!(root.try_open(path, OFlags::PATH), Err(Errno::LOOP));
    if !path.components().any(|part| part == Component::ParentDir) && has_no_link() {
        return normalise(path);
    }
    let mut resolved = PathBuf::from("/");
    let mut ahead: Vec<_> = reversed(path).collect();
    let mut followed = 0;
    while let Some(part) = ahead.pop() {
        if part == ".." {
            resolved.pop();
        } else if part != "." {
            resolved.push(part);
            // Links in /proc would give the monitor's own view, not the sandbox's.
            if followed < MAX_SYMLINKS
                && !resolved.starts_with("/proc")
                && let Some(target) = read_link(root, &resolved)
            {
                followed += 1;
                resolved.pop();
                ahead.extend(reversed(&target));
            }
        }
    }
    resolved
}

fn read_link(root: &Root, path: &Path) -> Option<PathBuf> {
    let link = root.try_open(path, OFlags::PATH | OFlags::NOFOLLOW).ok()?;
    Some(OsString::from_vec(readlinkat(link, "", Vec::new()).ok()?.into_bytes()).into())
}

/// The inverse of [`text`].
pub fn path(text: &str) -> PathBuf {
    OsString::from_vec(text::to_bytes(text)).into()
}

/// A path as events spell it.
pub fn text(path: &Path) -> String {
    text::from_bytes(path.as_os_str().as_bytes())
}
