//! Loading and attaching the kernel programs, and typed access to their maps and ring.

mod attach;
pub mod cgroups;
mod deferred_detach;
mod layout;
mod links;
mod maps;
mod pids;
pub mod pins;
mod programs;
mod ring;
mod sandboxes;
mod sensors;
mod settings;
mod syscalls;
mod type_index;
mod unix_hook;
mod verify;

use std::{
    fs,
    os::fd::{AsFd, AsRawFd, RawFd},
    path::{Path, PathBuf},
};

use anyhow::Result;

pub use maps::{EgressMaps, address_of, words_of};
pub use pids::are_pids_nested;
pub use programs::{Capacity, Programs};
pub use ring::Ring;
pub use sandboxes::SandboxMaps;
pub use sensors::LoadOptions;
pub use settings::is_ftrace_off;
pub use verify::Choice;

/// Everything that one load of the kernel programs gives. Dropping `programs` detaches those that are not pinned.
pub struct Kernel {
    pub programs: Programs,
    pub sandbox: SandboxMaps,
    pub egress: EgressMaps,
}

/// Which sandboxes a load of the programs serves, and how long it stays attached.
#[derive(Clone)]
pub enum Pinning {
    /// One sandbox, for as long as this process lives.
    Unpinned,
    /// The one sandbox with this cgroup id, until [`pins::remove`].
    Sandbox(u64),
    /// Many sandboxes. What an earlier daemon pinned in this folder is taken over.
    Daemon(PathBuf),
}

/// A sandbox's key in the kernel's maps: the low half of its cgroup's id.
pub type Key = u32;

#[expect(clippy::cast_possible_truncation, reason = "no two live cgroups share the low half")]
pub fn key_of(cgroup_id: u64) -> Key {
    cgroup_id as Key
}

/// A path to what this process holds open, for as long as it does, whatever has become of its name.
pub(crate) fn fd_path(held: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", held.as_fd().as_raw_fd()).into()
}

/// A field of a descriptor's entry in `/proc/self/fdinfo`.
fn fd_info(fd: RawFd, field: &str) -> Option<String> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
    info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
}

/// Loads and attaches every program, the egress hooks to an empty `cgroup`, then drops them.
pub fn probe(cgroup: &Path) -> Result<Choice> {
    let mut programs =
        Kernel::load(Pinning::Unpinned, LoadOptions { files: None, reports_refusals: true })?
            .programs;
    programs.hook(cgroup)?;
    programs.attach_sensors(|_| Ok(()))?;
    Ok(programs.choice.clone())
}
