//! Tells another process's environment from the reader's own.

use std::{fs, os::unix::fs::MetadataExt};

use sandwatch_core::model::file_view::FileView;
use sandwatch_core::{model::FileId, policy::secrets::environ_of};
use sandwatch_linux::files::Root;

/// `reader` is a pid of the monitor's namespace. The path has one of whichever namespace its procfs shows.
pub fn is_anothers(path: &str, file: FileId, reader: u32, view: &Root) -> bool {
    let Some(target) = environ_of(path).filter(|target| *target != reader) else { return false };
    if fs::metadata("/proc").is_ok_and(|own| own.dev() == file.device) {
        return true;
    }
    if let Some(pids) = pids_of(reader) {
        return !pids.contains(&target);
    }
    // The reader has gone, so whoever is still there is another.
    view.stat(&format!("/proc/{target}")).is_some_and(|found| found.id.device == file.device)
}

/// A process's pid in each namespace that it is in.
fn pids_of(pid: u32) -> Option<Vec<u32>> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let pids = status.lines().find_map(|line| line.strip_prefix("NStgid:"))?;
    // One that is being reaped shows zeroes.
    pids.split_whitespace().map(|it| it.parse().ok().filter(|pid| *pid != 0)).collect()
}
