//! Which sandbox a task or a socket is in. A sandbox is a cgroup with all below it. Its key is the low half of
//! the cgroup's id, which no two live cgroups share.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::bpf_get_current_ancestor_cgroup_id,
    macros::map,
    maps::{Array, HashMap},
};
use monitor_common::maps::{Counters, Node, Sandbox};

use crate::kernel::{at, entry, get, loaded, read};

/// A sandbox's cgroup is at most this far below the root. Searches start there, since a sandbox can nest its own
/// cgroups to any depth.
const LEVELS: i32 = 16;
const NO_KEY: u32 = 0;

/// Which load of the programs this is, among those that have shared these maps.
#[unsafe(no_mangle)]
static GENERATION: u32 = 0;

/// Not preallocated, so that an update leaves a hook that is reading the old value undisturbed.
#[map]
pub static SANDBOXES: HashMap<u32, Sandbox> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static COUNTERS: HashMap<u32, Counters> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static NODE: Array<Node> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn node() -> Option<&'static mut Node> {
    entry(NODE.get_ptr_mut(0))
}

/// Whether this load of the programs is the one that reports. During an upgrade two are attached.
#[inline(always)]
pub fn is_active() -> bool {
    node().is_some_and(|node| node.generation == loaded(&GENERATION))
}

#[inline(always)]
pub fn of_current_task() -> Option<u32> {
    for level in 1..=LEVELS {
        // SAFETY: takes a number.
        let key = unsafe { bpf_get_current_ancestor_cgroup_id(level) } as u32;
        if key == NO_KEY {
            break;
        }
        if SANDBOXES.get_ptr(key).is_some() {
            return Some(key);
        }
    }
    None
}

#[inline(always)]
pub fn key(cgroup: u64) -> u32 {
    get!(get!(cgroup, cgroup_node), node_id) as u32
}

/// By the cgroup that the socket was made in. Unlike a socket tag, that also holds for MPTCP's hidden sockets.
#[inline(always)]
pub fn of_socket(sock: u64) -> Option<u32> {
    of_cgroup(get!(sock, sock_cgroup))
}

#[inline(always)]
pub fn of_cgroup(cgroup: u64) -> Option<u32> {
    Some(sandbox_above(cgroup)).filter(|key| *key != NO_KEY)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn sandbox_above(cgroup: u64) -> u32 {
    find_above(cgroup, |key| SANDBOXES.get_ptr(key).is_some())
}

/// The first key that `is_it` accepts, from the top of the hierarchy down to the cgroup itself.
#[inline(always)]
fn find_above(cgroup: u64, is_it: impl Fn(u32) -> bool) -> u32 {
    let deepest = get!(cgroup, cgroup_level as u32);
    for level in 1..=LEVELS as u32 {
        if level > deepest {
            break;
        }
        let key = key(read(at!(cgroup, cgroup_ancestors) + 8 * u64::from(level)));
        if is_it(key) {
            return key;
        }
    }
    NO_KEY
}

/// Whether the socket was made in this sandbox, or in its pod.
#[inline(always)]
pub fn owns_socket(sock: u64, sandbox: u32) -> bool {
    socket_is_kin(sock, sandbox) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn socket_is_kin(sock: u64, sandbox: u32) -> u32 {
    let top = settings(sandbox).map(|it| it.pod).filter(|pod| *pod != NO_KEY).unwrap_or(sandbox);
    find_above(get!(sock, sock_cgroup), |key| key == top)
}

/// None once the sandbox has gone, or is no longer selected.
#[inline(always)]
pub fn settings(key: u32) -> Option<Sandbox> {
    entry(SANDBOXES.get_ptr_mut(key)).map(|settings| *settings)
}

#[inline(always)]
pub fn counters(key: u32) -> Option<&'static mut Counters> {
    entry(COUNTERS.get_ptr_mut(key))
}
