//! Whether this process has the rights that a run needs.

use std::fs;

use anyhow::{Context, ensure};
use rustix::{
    process::{geteuid, getuid},
    thread::{CapabilitySet as Set, capabilities, capability_is_in_bounding_set, no_new_privs},
};

/// Each capability that a run needs, with the set of which any one will do.
const NEEDED: &[(&str, Set)] = &[
    ("CAP_BPF", Set::BPF.union(Set::SYS_ADMIN)),
    ("CAP_PERFMON", Set::PERFMON.union(Set::SYS_ADMIN)),
    ("CAP_NET_ADMIN", Set::NET_ADMIN.union(Set::SYS_ADMIN)),
    ("CAP_DAC_OVERRIDE", Set::DAC_OVERRIDE),
    ("CAP_KILL", Set::KILL),
    ("CAP_SETUID", Set::SETUID),
    ("CAP_SETGID", Set::SETGID),
];

pub fn is_root() -> bool {
    getuid().is_root() && geteuid().is_root()
}

/// Fails unless root has its powers here, as it does not in most containers.
pub fn check() -> anyhow::Result<()> {
    suffices(capabilities(None).context("can't read this process's capabilities")?.effective)
}

/// Fails unless root can also pin programs and make mounts.
pub fn check_enforcing() -> anyhow::Result<()> {
    ensure!(
        capabilities(None)?
            .effective
            .contains(Set::SYS_ADMIN | Set::SYS_CHROOT | Set::CHOWN | Set::FOWNER),
        "enforcing a policy takes CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_CHOWN and CAP_FOWNER, which root does not all have here: run on the host, start this container with --privileged, or set mode = \"audit\""
    );
    Ok(())
}

/// Fails if no setuid program could give this process those powers.
pub fn check_attainable() -> anyhow::Result<()> {
    ensure!(
        !no_new_privs()?,
        "this process may not gain privileges (no_new_privs), so sudo can't work: start sandwatch as root, outside any sandbox"
    );
    let within_reach = |one: &Set| capability_is_in_bounding_set(*one).unwrap_or(false);
    suffices(Set::all().iter().filter(within_reach).collect())
}

fn suffices(held: Set) -> anyhow::Result<()> {
    let missing: Vec<_> =
        NEEDED.iter().filter(|(_, any)| !held.intersects(*any)).map(|(name, _)| *name).collect();
    ensure!(
        missing.is_empty(),
        "root lacks {} here: run on the host, or start this container with --privileged",
        missing.join(", ")
    );
    // Only the first user namespace maps every uid. A kernel without user namespaces has no such file.
    let confined = fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    ensure!(
        !confined,
        "root in a user namespace can't load eBPF programs: run on the host, or in a container that is not rootless"
    );
    Ok(())
}
