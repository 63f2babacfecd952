//! Reads the secret files that a sandbox opens, so that their values are redacted when a tool passes them on.
//!
//! A shell that sources `.env` need not export what it finds there, so no environment shows those values.

use std::collections::VecDeque;

use crate::model::{FileId, Time, file_view::FileView};

const MAX_FILE_BYTES: u64 = 64 << 10;
/// So that a sandbox which rewrites a `.env` in a loop can't keep the monitor busy.
const MAX_BYTES_PER_SECOND: u64 = 256 << 10;
/// What even the smallest file takes from that budget.
const MIN_COST: u64 = 1 << 10;
const MAX_FILES: usize = 64;

#[derive(Default)]
pub struct Contents {
    /// The latest files that were read, each with the time of its last change.
    read: VecDeque<(FileId, Time)>,
    /// The present second, and how many bytes have been read in it.
    spent: (i64, u64),
}

impl Contents {
    /// The text of the file that was opened, unless this version of it was already read.
    pub fn read(
        &mut self,
        view: &dyn FileView,
        path: &str,
        inode: u64,
        size: u64,
        now: Time,
    ) -> Option<Vec<u8>> {
        let second = now.0 / 1_000_000;
        let spent = size.max(MIN_COST) + if self.spent.0 == second { self.spent.1 } else { 0 };
        if size == 0 || size > MAX_FILE_BYTES || spent > MAX_BYTES_PER_SECOND {
            return None;
        }
        let version = view.stat(path).map(|found| (found.id, found.changed))?;
        if self.read.contains(&version) {
            return None;
        }
        self.read.push_front(version);
        self.read.truncate(MAX_FILES);
        self.spent = (second, spent);
        view.read(path, Some(inode), size).filter(|bytes| !bytes.contains(&0))
    }
}
