//! What monitors have pinned on a bpffs.

use std::{
    collections::BTreeMap,
    ffi::CString,
    fs, io,
    os::fd::{FromRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use crate::{text::read_text, usage::field};

const BPF_OBJ_GET: libc::c_long = 7;

/// A pinned object, by the ids that the kernel gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinned {
    Map { id: u32 },
    Link { id: u32, program: u32 },
}

/// The names of what is pinned by the monitors whose sockets are in this thread's `/run/sandwatch`.
/// Fails if none of them has pinned anything.
pub fn pins() -> Vec<String> {
    paths().iter().map(|pin| name(pin)).collect()
}

/// What each of the [`pins`] holds.
pub fn pinned() -> BTreeMap<String, Pinned> {
    paths().iter().map(|pin| (name(pin), identify(pin))).collect()
}

fn name(pin: &Path) -> String {
    pin.file_name().unwrap().to_string_lossy().into_owned()
}

fn identify(pin: &Path) -> Pinned {
    let path = CString::new(pin.as_os_str().as_encoded_bytes()).unwrap();
    let request = [path.as_ptr() as u64, 0];
    // SAFETY: the command reads the request and the path that it points to.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_OBJ_GET, &raw const request, 16) };
    assert!(fd >= 0, "can't open {}: {}", pin.display(), io::Error::last_os_error());
    // SAFETY: the descriptor is new, and nothing else owns it.
    let _open = unsafe { OwnedFd::from_raw_fd(fd.try_into().unwrap()) };
    let info = read_text(format!("/proc/self/fdinfo/{fd}").as_ref());
    match ["map_id:", "link_id:", "prog_id:"].map(|name| field(&info, name)) {
        [_, Some(id), Some(program)] => Pinned::Link { id, program },
        [Some(id), ..] => Pinned::Map { id },
        _ => panic!("{} is neither a map nor a link:\n{info}", pin.display()),
    }
}

fn paths() -> Vec<PathBuf> {
    // A monitor's folder is named after its socket, and is in one of these two places.
    let folders = entries("/run/sandwatch/control".as_ref()).into_iter().flat_map(|socket| {
        let name = socket.file_stem().unwrap().to_owned();
        ["/run/sandwatch/pins", "/sys/fs/bpf/sandwatch"].map(|it| Path::new(it).join(&name))
    });
    let mut pins: Vec<_> = folders.filter(|it| it.exists()).flat_map(|it| entries(&it)).collect();
    // The kernel may put `maps.debug` and `progs.debug` in a new bpffs. A pin's name has no dot.
    pins.retain(|pin| pin.extension().is_none());
    assert!(!pins.is_empty(), "no monitor in /run/sandwatch/control has pinned anything");
    pins
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|it| panic!("{}: {it}", folder.display()));
    entries.map(|entry| entry.unwrap().path()).collect()
}
