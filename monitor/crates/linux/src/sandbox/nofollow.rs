//! Files in folders that a sandbox can change. No symlink is followed, so none can lead sandwatch to another file.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::{
        ffi::OsStringExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{
        AtFlags, CWD, Mode, OFlags, ResolveFlags, mkdirat, openat2, readlinkat, renameat,
        symlinkat, unlinkat,
    },
    io::Errno,
};

use crate::{files::reopen, kernel::fd_path};

/// The largest file that is read whole.
pub const MAX_BYTES: u64 = 32 << 20;

fn open(path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::from_raw_mode(mode), ResolveFlags::NO_SYMLINKS)?.into())
}

/// A descriptor that only names the file. A symlink at the end is named itself.
pub fn hold(path: &Path) -> io::Result<File> {
    open(path, OFlags::PATH, 0)
}

pub fn hold_folder(path: &Path) -> io::Result<File> {
    open(path, OFlags::PATH | OFlags::DIRECTORY, 0)
}

pub fn metadata(path: &Path) -> io::Result<Metadata> {
    hold(path)?.metadata()
}

/// Opens a regular file, and never a pipe or a device.
pub fn open_regular(path: &Path, flags: OFlags) -> io::Result<File> {
    let held = hold(path)?;
    if !held.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    reopen(&held, flags)
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_all(&open_regular(path, OFlags::RDONLY)?)
}

pub fn read_all(file: &File) -> io::Result<Vec<u8>> {
    if file.metadata()?.len() > MAX_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut content = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut content)?;
    Ok(content)
}

pub fn read_link(path: &Path) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(readlinkat(hold(path)?, "", Vec::new())?.into_bytes()).into())
}

pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let held = hold_folder(folder)?;
    fs::read_dir(fd_path(&held))?.map(|entry| Ok(folder.join(entry?.file_name()))).collect()
}

/// Makes a file that must not exist yet.
pub fn create(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode & 0o777)?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(mode & 0o777))
}

/// Gives a file new content and keeps its inode, on which a mount may rest.
pub fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = open_regular(path, OFlags::WRONLY)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}

pub fn symlink(text: &Path, path: &Path) -> io::Result<()> {
    in_parent(path, |parent, name| symlinkat(text, parent, name))
}

pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    in_parent(path, |parent, name| mkdirat(parent, name, Mode::from_raw_mode(mode)))
}

/// Renames within a folder.
pub fn rename(path: &Path, to: &OsStr) -> io::Result<()> {
    in_parent(path, |parent, name| renameat(parent, name, parent, to))
}

/// Removes a file, a link or an empty folder.
pub fn remove(path: &Path) -> io::Result<()> {
    in_parent(path, |parent, name| match unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(parent, name, AtFlags::REMOVEDIR),
        other => other,
    })
}

pub fn remove_all(path: &Path) -> io::Result<()> {
    // This follows no link below its start.
    in_parent(path, |parent, name| fs::remove_dir_all(fd_path(parent).join(name)))
        .or_else(|_| remove(path))
}

/// Removes a file if it still holds `content`.
pub fn remove_unchanged(path: &Path, content: &str) -> io::Result<()> {
    let is_unchanged = read(path).is_ok_and(|it| it == content.as_bytes());
    if is_unchanged { with_access(path, remove) } else { Ok(()) }
}

/// Runs `act` on a path. If permission is denied, this restores the owner's rights, which a sandbox can remove to
/// hide a file, and tries again.
pub fn with_access<T>(path: &Path, act: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match act(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        done => return done,
    }
    for (height, step) in path.ancestors().enumerate().collect::<Vec<_>>().into_iter().rev() {
        let Ok(held) = hold(step) else { break };
        let found = held.metadata()?;
        let wanted = match height {
            0 if !found.is_dir() => 0o400,
            0 | 1 => 0o700,
            _ => 0o100,
        };
        if found.mode() & wanted != wanted {
            // The second try tells whether this has helped.
            let _ =
                fs::set_permissions(fd_path(&held), Permissions::from_mode(found.mode() | wanted));
        }
    }
    act(path)
}

fn in_parent<E: Into<io::Error>>(
    path: &Path,
    act: impl FnOnce(&File, &OsStr) -> Result<(), E>,
) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    act(&hold_folder(parent)?, name).map_err(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_reached_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        make_folder(&top.join("real"), 0o700).unwrap();
        create(&top.join("real/file"), b"kept", 0o600).unwrap();
        symlink("real".as_ref(), &top.join("way")).unwrap();
        symlink("real/file".as_ref(), &top.join("end")).unwrap();
        for path in ["way/file", "end"].map(|name| top.join(name)) {
            assert!(read(&path).is_err() && overwrite(&path, b"").is_err());
        }
        assert!(remove(&top.join("way/file")).is_err() && list(&top.join("way")).is_err());
        remove_all(&top.join("way")).unwrap();
        assert_eq!(read(&top.join("real/file")).unwrap(), b"kept");
    }
}
