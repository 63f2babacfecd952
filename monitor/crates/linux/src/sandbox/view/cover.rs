//! Hiding single sockets where the folder must stay the host's own, as /tmp and HOME must.
//!
//! The kernel drops such a mount when the socket is removed, so the keeper hides one that is made anew.

use std::path::Path;

use anyhow::{Context, Result};
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, fstat, open},
    io::Errno,
    mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree},
};

use super::Sockets;
use crate::sandbox::shown;

pub fn all(sockets: &Sockets) -> Result<()> {
    sockets.candidates().try_for_each(|path| {
        cover(&path).with_context(|| format!("can't hide the socket {}", shown(&path)))
    })
}

pub fn cover(path: &Path) -> rustix::io::Result<()> {
    // By descriptor, since the path is the user's to change.
    let socket = match open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG) => {
            return Ok(());
        }
        opened => opened?,
    };
    if !fstat(&socket).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Socket) {
        return Ok(());
    }
    let null = open_tree(
        CWD,
        "/dev/null",
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    match move_mount(null, "", socket, "", flags) {
        Err(Errno::NOENT) => Ok(()),
        moved => moved,
    }
}
