//! Finds the task that a syscall names by pid, pidfd or procfs file. A task that can't be found is 0.

use crate::{
    kernel::{at, current_task, entry, get, read},
    process::{PROCESSES, Process},
};

/// `sizeof(struct upid)`.
pub const UPID_BYTES: u64 = 16;
/// A pid has 22 bits, and each level of its table takes 6.
const TABLE_LEVELS: u32 = 4;
const SLOT_MASK: u64 = 63;
/// The low bits of a slot that holds another level.
const INNER: u64 = 2;
const PIDFS_MAGIC: u32 = 0x5049_4446;

/// From a `struct pid`.
#[inline(always)]
pub fn of_pid(pid: u64) -> u64 {
    match get!(pid, pid_tasks) {
        0 => 0,
        link => link - at!(0u64, task_pid_links),
    }
}

/// From a process's or a thread's number in the current process's pid namespace.
#[inline(always)]
pub fn of_number(number: u32) -> u64 {
    let own = get!(current_task(), task_pid);
    let upid = at!(own, pid_numbers) + u64::from(get!(own, pid_level as u32)) * UPID_BYTES;
    let mut slot = get!(get!(upid, upid_ns), pid_ns_table);
    for _ in 0..TABLE_LEVELS {
        if slot & 3 != INNER {
            break;
        }
        let node = slot - INNER;
        let index = (u64::from(number) >> (get!(node, table_node_shift as u8) & 31)) & SLOT_MASK;
        slot = read(at!(node, table_node_slots) + 8 * index);
    }
    of_pid(slot)
}

/// A daemon in a nested pid namespace runs this by hand, to learn the kernel's own number for one of its pids.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn tgid_of_pid(arguments: &u64) -> u32 {
    get!(of_number(*arguments as u32), task_tgid as u32)
}

/// From an open pidfd, which has been a file of pidfs since 6.9.
#[inline(always)]
pub fn of_pidfd(file: u64) -> u64 {
    let inode = get!(file, file_inode);
    let is_pidfs = get!(get!(inode, inode_super), super_magic as u32) == PIDFS_MAGIC;
    of_pid(if is_pidfs { get!(inode, inode_private) } else { get!(file, file_private) })
}

/// From an inode below `/proc/PID`.
#[inline(always)]
pub fn of_proc_inode(inode: u64) -> u64 {
    of_pid(get!(inode - at!(0u64, proc_inode_public), proc_inode_pid))
}

/// The task's entry in the process table, if it is in a sandbox.
#[inline(always)]
pub fn process(task: u64) -> Option<&'static mut Process> {
    entry(PROCESSES.get_ptr_mut(get!(task, task_tgid as u32)))
}
