//! Leases: temporary egress rights of one call's processes. A stop at exec lets userspace grant them in time.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC, helpers::bpf_get_current_pid_tgid, macros::map, maps::HashMap,
};
use monitor_common::maps::{Lease, LeaseKey, MAX_LEASES, Stops, tgid_of};

use crate::{
    kernel::{current_task, entry, now},
    process::{PROCESSES, Process, visible_pid},
    sandbox,
};

#[map]
static LEASES: HashMap<LeaseKey, Lease> = HashMap::with_max_entries(MAX_LEASES, BPF_F_NO_PREALLOC);
/// By sandbox.
#[map]
static STOPS: HashMap<u32, Stops> = HashMap::with_max_entries(MAX_LEASES, BPF_F_NO_PREALLOC);

/// The effects that a lineage may use for a new connection, or for a flow that is open.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn leased_effects(lineage: u64, sandbox: u32, table: u32, is_flow: u32) -> u64 {
    let Some(lease) = entry(LEASES.get_ptr_mut(LeaseKey { lineage, sandbox, table })) else {
        return 0;
    };
    if lease.expires < now() {
        return 0;
    }
    if is_flow != 0 {
        return lease.flowing;
    }
    // Once the command has exited, its leftover processes must not connect before userspace ends the lease.
    let has_root = lineage == 0
        || entry(PROCESSES.get_ptr_mut(tgid_of(lineage))).is_some_and(|root| root.id == lineage);
    if has_root { lease.open } else { 0 }
}

/// Whether this exec may be that of a call's command, which must wait until it is matched.
#[inline(always)]
pub fn must_stop(process: &Process) -> bool {
    entry(STOPS.get_ptr_mut(process.sandbox)).is_some_and(|stops| {
        stops.expires > now()
            && sandbox::node().is_some_and(|node| node.monitor != 0)
            && ((process.lineage == 0 && stops.spares_unmarked == 0)
                || process.lineage == process.id
                || (stops.has_executors != 0 && process.lineage == process.parent))
    })
}

/// A monitor in a nested pid namespace goes unrecognised, so its `STOPS` entries last until they expire.
#[inline(always)]
pub fn note_exit() {
    let thread = bpf_get_current_pid_tgid() as u32;
    if let Some(node) = sandbox::node().filter(|node| node.monitor == u64::from(thread))
        && visible_pid(current_task()) == thread
    {
        node.monitor = 0;
    }
}
