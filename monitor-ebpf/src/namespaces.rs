//! Which namespaces are a sandbox's own, so that entering any other can be told apart.

use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    kernel::{current_task, entry, get},
    task,
};

/// The sandbox that made a namespace, by its inode.
#[map]
static NAMESPACES: LruHashMap<u32, u32> = LruHashMap::with_max_entries(4096, 0);

/// The `CLONE_NEW*` flag of each kind, in the order of [`inode`].
const KINDS: [u32; 8] =
    [0x2_0000, 0x200_0000, 0x400_0000, 0x800_0000, 0x1000_0000, 0x2000_0000, 0x4000_0000, 0x80];

#[unsafe(export_name = "namespace_inode")]
#[inline(never)]
extern "C" fn inode(task: u64, kind: u32) -> u32 {
    let all = get!(task, task_namespaces);
    match kind {
        0 => get!(get!(all, namespaces_mount), mount_ns_inode as u32),
        1 => get!(get!(all, namespaces_cgroup), cgroup_ns_inode as u32),
        2 => get!(get!(all, namespaces_uts), uts_ns_inode as u32),
        3 => get!(get!(all, namespaces_ipc), ipc_ns_inode as u32),
        4 => get!(user(task), user_ns_inode as u32),
        5 => get!(get!(all, namespaces_pid), pid_ns_inode as u32),
        6 => get!(get!(all, namespaces_net), net_inode as u32),
        _ => get!(get!(all, namespaces_time), time_ns_inode as u32),
    }
}

#[inline(always)]
fn user(task: u64) -> u64 {
    get!(get!(task, task_cred), cred_user_ns)
}

#[inline(always)]
pub fn note_fork(sandbox: u32, child: u64) {
    let parent = current_task();
    if get!(child, task_namespaces) == get!(parent, task_namespaces) && user(child) == user(parent)
    {
        return;
    }
    for kind in 0..KINDS.len() as u32 {
        let made = inode(child, kind);
        if made != inode(parent, kind) {
            let _ = NAMESPACES.insert(made, sandbox, 0);
        }
    }
}

#[inline(always)]
pub fn note_unshare(sandbox: u32, flags: u32) {
    for (kind, flag) in (0..).zip(KINDS) {
        if flags & flag != 0 {
            note_made(sandbox, kind);
        }
    }
}

#[unsafe(export_name = "namespace_made")]
#[inline(never)]
extern "C" fn note_made(sandbox: u32, kind: u32) -> u32 {
    let _ = NAMESPACES.insert(inode(current_task(), kind), sandbox, 0);
    0
}

/// Whether the sandbox made the namespace, or the current thread only goes back to where its process or its parent is.
#[inline(always)]
pub fn is_own(sandbox: u32, namespace: u32) -> bool {
    if entry(NAMESPACES.get_ptr_mut(namespace)).is_some_and(|maker| *maker == sandbox) {
        return true;
    }
    let thread = current_task();
    let (leader, parent) = (get!(thread, task_leader), get!(thread, task_parent));
    (leader != thread && is_in(leader, namespace) != 0)
        || (task::process(parent).is_some_and(|parent| parent.sandbox == sandbox)
            && is_in(parent, namespace) != 0)
}

#[unsafe(export_name = "namespace_holds")]
#[inline(never)]
extern "C" fn is_in(task: u64, namespace: u32) -> u32 {
    (0..KINDS.len() as u32).any(|kind| inode(task, kind) == namespace).into()
}
