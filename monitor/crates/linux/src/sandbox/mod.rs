//! Making a sandbox and starting a command in it.

pub mod account;
pub mod act;
pub mod caller;
pub mod cgroup;
pub mod confinement;
mod git;
pub mod hierarchy;
pub mod identity;
mod inherited;
pub mod jail;
pub mod keeper;
pub mod kubelet;
pub mod landlock;
pub mod launch;
pub mod limits;
pub mod link;
mod nofollow;
pub mod privileges;
pub mod program;
pub mod protected;
mod scan;
mod seccomp;
pub mod sender;
pub mod signals;
pub mod sudo;
pub mod user_namespace;
pub mod view;

use std::{
    ffi::OsString,
    fs::{self, DirEntry},
    io::{self, ErrorKind},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use sandwatch_core::model::text::printable;

/// Eight random bytes as hex.
pub fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}

/// A path, made safe to put in a message.
fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy(), 500)
}

/// Decodes a path in which `marker` and `width` digits stand for one byte, as `\040` and `%20` do.
fn unescape(mut text: &[u8], marker: u8, width: usize, radix: u32) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = text {
        let digits = rest.get(..width).filter(|_| *first == marker);
        let escaped =
            digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, radix).ok());
        bytes.push(escaped.unwrap_or(*first));
        text = if escaped.is_some() { &rest[width..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

/// What a folder holds, or nothing if it can't be listed.
fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Takes one kind of failure for success.
fn ignoring(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}
