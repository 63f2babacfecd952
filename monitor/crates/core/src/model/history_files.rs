//! The names of the files in a history's folder, which the store writes and a jail protects.

pub const DATABASE: &str = "history.db";
pub const WAL: &str = "history.db-wal";
pub const SHM: &str = "history.db-shm";
pub const RESERVE: &str = "reserve";
pub const FILES: [&str; 4] = [DATABASE, WAL, SHM, RESERVE];
pub const QUARANTINE: &str = "quarantine";
pub const SNAPSHOTS: &str = "snapshots";

/// The files, and then the folders.
pub fn all() -> impl Iterator<Item = &'static str> {
    FILES.into_iter().chain([QUARANTINE, SNAPSHOTS])
}
