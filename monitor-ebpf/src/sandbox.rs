//! Which sandbox a task or a socket is in. A sandbox is a cgroup with all below it, and has a slot number.

use aya_ebpf::{
    helpers::generated::bpf_get_current_ancestor_cgroup_id,
    macros::map,
    maps::{Array, HashMap},
};
use monitor_common::maps::{Counters, Sandbox};

use crate::kernel::{entry, get};

/// A sandbox's cgroup is at most this far below the root; a socket's at most this far below its sandbox's.
const LEVELS: i32 = 16;
const NO_SLOT: u32 = u32::MAX;

#[map]
static CGROUPS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
#[map]
static SANDBOXES: Array<Sandbox> = Array::with_max_entries(1, 0);
#[map]
static COUNTERS: Array<Counters> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn of_current_task() -> Option<u32> {
    for level in 0..LEVELS {
        // SAFETY: takes a number.
        let id = unsafe { bpf_get_current_ancestor_cgroup_id(level) };
        if id == 0 {
            break;
        }
        if let Some(slot) = entry(CGROUPS.get_ptr_mut(id)) {
            return Some(*slot);
        }
    }
    None
}

/// By the cgroup that the socket was made in. Unlike a stamp, that also holds for MPTCP's hidden sockets.
#[inline(always)]
pub fn of_socket(sock: u64) -> Option<u32> {
    Some(socket_slot(sock)).filter(|slot| *slot != NO_SLOT)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn socket_slot(sock: u64) -> u32 {
    find_socket(sock).unwrap_or(NO_SLOT)
}

#[inline(always)]
fn find_socket(sock: u64) -> Option<u32> {
    let mut cgroup = get!(sock, sock_cgroup);
    for _ in 0..LEVELS {
        if let Some(slot) = entry(CGROUPS.get_ptr_mut(get!(get!(cgroup, cgroup_node), node_id))) {
            return Some(*slot);
        }
        cgroup = get!(cgroup, cgroup_parent);
        if cgroup == 0 {
            break;
        }
    }
    None
}

#[inline(always)]
pub fn settings(slot: u32) -> Option<Sandbox> {
    SANDBOXES.get(slot).copied()
}

#[inline(always)]
pub fn counters(slot: u32) -> Option<&'static mut Counters> {
    entry(COUNTERS.get_ptr_mut(slot))
}
