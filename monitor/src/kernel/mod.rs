//! Loading and attaching the kernel programs, and typed access to their maps and ring.

mod layout;
mod maps;
mod names;
pub mod pins;
mod programs;
mod syscalls;

use std::path::Path;

use anyhow::Result;

pub use maps::{EgressMaps, Ring, SandboxMaps};
pub use names::{DnsMaps, GrantMap, StampMap, address_of, words_of};
pub use programs::Programs;

/// Everything that one load of the kernel programs gives. Dropping `programs` detaches those that are not pinned.
pub struct Kernel {
    pub programs: Programs,
    pub ring: Ring,
    pub sandbox: SandboxMaps,
    pub egress: EgressMaps,
    pub dns: DnsMaps,
    pub grants: GrantMap,
    pub stamps: StampMap,
}

/// The slot of the one sandbox that a load watches.
const SLOT: u32 = 0;

/// Loads and attaches every program, the egress hooks to an empty `cgroup`, then drops them.
pub fn probe(cgroup: &Path) -> Result<()> {
    Kernel::load(None)?.programs.attach(cgroup)
}
