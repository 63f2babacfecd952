//! Freezing and killing a cgroup with all that is below it. Nothing here waits for the processes.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

pub fn freeze(cgroup: &Path, frozen: bool) -> io::Result<()> {
    set(&cgroup.join("cgroup.freeze"), if frozen { b"1" } else { b"0" })
}

/// Frozen processes die too, and so does one that is being forked.
pub fn kill(cgroup: &Path) -> io::Result<()> {
    set(&cgroup.join("cgroup.kill"), b"1")?;
    // A service that restarts in the same cgroup would otherwise hang.
    let _ = freeze(cgroup, false);
    Ok(())
}

/// Whether a freeze has been requested. The processes may not have stopped yet.
pub fn is_frozen(cgroup: &Path) -> io::Result<bool> {
    Ok(fs::read(cgroup.join("cgroup.freeze"))?.starts_with(b"1"))
}

fn set(file: &Path, value: &[u8]) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value)
}
