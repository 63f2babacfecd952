//! A file that reserves disk space for alerts, and releases it piece by piece when the disk is full.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::Path};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use sandwatch_core::model::history_files::RESERVE;

const SIZE: u64 = 4 << 20;
/// Events are dropped once less than this is free, since checkpointing the WAL still needs room.
const MARGIN: u64 = 8 << 20;
/// How much is released at a time. It is small, since whatever filled the disk may take it too.
const PIECE: u64 = 256 << 10;

pub struct Reserve(File);

impl Reserve {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut options = File::options();
        options.write(true).create(true).mode(0o600).custom_flags(flags);
        options.open(dir.join(RESERVE)).map(Self)
    }

    /// The free and the total bytes of the disk, if the file system reports them.
    fn disk(&self) -> Option<(u64, u64)> {
        let disk = fstatvfs(&self.0).ok().filter(|disk| disk.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Some((bytes(disk.f_bavail), bytes(disk.f_blocks)))
    }

    fn held(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }

    /// Fills the reserve if it can, and gives whether there is room for events beside it.
    pub fn leaves_room(&self) -> bool {
        let Some((free, total)) = self.disk() else { return true };
        let size = SIZE.min(total / 8);
        let missing = size.saturating_sub(self.held());
        let has_room = free >= missing + MARGIN.min(total / 4);
        if has_room && missing > 0 {
            // Some file systems lack `fallocate`. Alerts then have only the margin.
            let _ = fallocate(&self.0, FallocateFlags::empty(), 0, size);
        }
        has_room
    }

    /// Releases a piece of the reserve if the disk is nearly out of space.
    pub fn make_room(&self) {
        if self.disk().is_some_and(|(free, _)| free < PIECE / 2) {
            self.release();
        }
    }

    /// Releases a piece of the reserve, and returns whether there was one.
    pub fn release(&self) -> bool {
        let held = self.held();
        held > 0 && self.0.set_len(held.saturating_sub(PIECE)).is_ok()
    }
}
