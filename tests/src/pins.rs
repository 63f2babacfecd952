//! What monitors have pinned on a bpffs.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The names of what is pinned by the monitors whose sockets are in this thread's `/run/sandwatch`.
/// Fails if none of them has pinned anything.
pub fn pins() -> Vec<String> {
    paths().iter().map(|pin| pin.file_name().unwrap().to_string_lossy().into_owned()).collect()
}

fn paths() -> Vec<PathBuf> {
    // A monitor's folder is named after its socket, and is in one of these two places.
    let folders = entries("/run/sandwatch/control".as_ref()).into_iter().flat_map(|socket| {
        let name = socket.file_stem().unwrap().to_owned();
        ["/run/sandwatch/pins", "/sys/fs/bpf/sandwatch"].map(|it| Path::new(it).join(&name))
    });
    let pins: Vec<_> = folders.filter(|it| it.exists()).flat_map(|it| entries(&it)).collect();
    assert!(!pins.is_empty(), "no monitor in /run/sandwatch/control has pinned anything");
    pins
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|it| panic!("{}: {it}", folder.display()));
    entries.map(|entry| entry.unwrap().path()).collect()
}
