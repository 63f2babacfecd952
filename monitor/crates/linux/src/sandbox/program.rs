//! Finding the program that a command names, as a shell would.

use std::{
    env,
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, AtFlags, CWD, accessat};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum Unrunnable {
    #[error("{}: command not found", .0.display())]
    NotFound(PathBuf),
    #[error("{}: the interpreter that it names does not exist", .0.display())]
    NoInterpreter(PathBuf),
    #[error("{}: can't be run: {}", .0.display(), .1)]
    Refused(PathBuf, io::Error),
}

impl Unrunnable {
    /// The status that a shell gives for the same.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotFound(_) | Self::NoInterpreter(_) => 127,
            Self::Refused(..) => 126,
        }
    }
}

/// Searches with this process's present rights over files.
pub fn find(name: &OsStr, search: Option<&OsStr>) -> Result<PathBuf, Unrunnable> {
    if name.as_bytes().contains(&b'/') {
        return match check(Path::new(name)) {
            Ok(()) => Ok(name.into()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Unrunnable::NotFound(name.into()))
            }
            Err(error) => Err(Unrunnable::Refused(name.into(), error)),
        };
    }
    let mut refused = None;
    for folder in env::split_paths(search.unwrap_or(DEFAULT_PATH.as_ref())) {
        let folder = if folder.as_os_str().is_empty() { ".".into() } else { folder };
        let path = folder.join(name);
        if path.is_file() {
            match check(&path) {
                Ok(()) => return Ok(path),
                Err(error) => refused = refused.or(Some(Unrunnable::Refused(path, error))),
            }
        }
    }
    Err(refused.unwrap_or_else(|| Unrunnable::NotFound(name.into())))
}

fn check(path: &Path) -> io::Result<()> {
    if path.metadata()?.is_dir() {
        return Err(io::Error::from_raw_os_error(libc::EISDIR));
    }
    // Without this flag the kernel would answer for the real uid, which is root's.
    Ok(accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS)?)
}
