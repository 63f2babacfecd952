//! The containers that the OCI hook has dealt with while a daemon was down. None of them has run unpoliced, so the
//! daemon raises no alert for them when it is back.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

/// Has a file for each daemon, with a line for each cgroup.
const FOLDER: &str = "/run/sandwatch/hooked";

pub fn add(daemon: &str, cgroup: &str) -> io::Result<()> {
    fs::create_dir_all("/run/sandwatch")?;
    DirBuilder::new().recursive(true).mode(0o700).create(FOLDER)?;
    let mut file =
        File::options().append(true).create(true).open(Path::new(FOLDER).join(daemon))?;
    file.write_all(format!("{cgroup}\n").as_bytes())
}

/// Gives the cgroups, and forgets them.
pub fn take(daemon: &str) -> BTreeSet<String> {
    let path = Path::new(FOLDER).join(daemon);
    let text = fs::read_to_string(&path).unwrap_or_default();
    let _ = fs::remove_file(path);
    text.lines().map(Into::into).collect()
}
