//! Verdicts on a jailed sandbox's files. The kernel only tells what succeeded and what failed.

use std::{os::unix::fs::FileTypeExt, path::Path};

use super::Hidden;
use crate::{
    model::{Detail, FileAccess, FileOp, Verdict},
    policy::{
        Right,
        files::{path_of, paths_of},
    },
    sandbox::jail::Layout,
};

pub struct Walls {
    pub layout: Layout,
    /// The sockets that an enforcing policy hides, with or without a jail.
    pub sockets: Hidden,
    pub is_enforced: bool,
}

impl Walls {
    /// For an operation that succeeded.
    pub fn verdict(&self, file: &FileAccess) -> Verdict {
        let files = self.layout.files();
        // In a jail, only a mount that is missing lets anything through. The rest is in a tmpfs of its own.
        let is_hosts = || {
            !self.is_enforced || !files.is_jail || files.entry_for(&path_of(&file.path)).is_some()
        };
        if !files.permits(file) && is_hosts() { Verdict::WouldDeny } else { Verdict::Allowed }
    }

    /// For a connect that succeeded.
    pub fn would_hide(&self, socket: &str) -> bool {
        !self.is_enforced && self.hides_socket(&path_of(socket))
    }

    fn hides_socket(&self, path: &Path) -> bool {
        path.is_absolute()
            && ((self.sockets)(path) || self.layout.files().right(path) == Right::Deny)
    }

    /// Whether what failed would have had something to act on, had there been no jail.
    pub fn stopped(&self, attempt: &Detail, is_busy: bool) -> bool {
        let file = match attempt {
            Detail::File(file) => file,
            Detail::Connect(connect) => {
                let path = path_of(&connect.addr);
                return self.hides_socket(&path)
                    && self.layout.on_host(&path).is_some_and(|it| it.file_type().is_socket());
            }
            _ => return false,
        };
        let files = self.layout.files();
        let is_in_the_way = |path: &Path| {
            let entries = files.entries.iter().map(|entry| &entry.path);
            entries.chain(&files.sealed).any(|it| it.starts_with(path))
        };
        // A folder on the way to an entry is a mount point, and so is busy.
        if files.permits(file) && !(is_busy && paths_of(file).any(|it| is_in_the_way(&it))) {
            return false;
        }
        // The way to an entry is there to be looked at.
        let is_listed = |path: &Path| files.entry_for(path).is_some();
        if file.op == FileOp::Read && paths_of(file).all(|it| is_in_the_way(&it) && !is_listed(&it))
        {
            return false;
        }
        let has = |path: &Path| self.layout.on_host(path).is_some();
        let path = path_of(&file.path);
        let has_folder = || path.parent().is_some_and(has);
        match file.op {
            FileOp::Write if file.created => has_folder(),
            FileOp::Mkdir | FileOp::Mknod | FileOp::Symlink => has_folder(),
            FileOp::Rename | FileOp::Link => {
                has_folder() && paths_of(file).skip(1).all(|it| has(&it))
            }
            _ => has(&path),
        }
    }
}
