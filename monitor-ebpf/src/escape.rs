//! Processes that reach beyond their sandbox. What stays inside it, such as a debugger on its own child, is dropped
//! here.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use monitor_common::{
    records::{Escape, escape, kind},
    syscalls::op,
};

use crate::{
    cgroup,
    egress::dns,
    kernel::{
        Source, address_of, at, copy_string, current_task, get, open_file, read, verified_once,
    },
    namespaces,
    path::Place,
    process::{Process, visible_pid},
    ring::{self, Rank},
    sandbox,
    syscall::Finished,
    task,
};

const PTRACE_ATTACH: u64 = 16;
const PTRACE_SEIZE: u64 = 0x4206;
const BPF_PROG_LOAD: u32 = 5;
/// A socket filter sees only its own socket, and a device filter can only take rights away.
const HARMLESS_PROGRAMS: [u32; 2] = [1, 15];
const NSFS_MAGIC: u32 = 0x6e73_6673;
const S_ISUID: u16 = 0o4000;

verified_once!(escape_report = Process::report(what: u32, is_refused: u32, number: u64, text: u64));
verified_once!(escape_trace = Process::traced(target: u64, is_refused: u32));
verified_once!(pub escape_fork = Process::began(task: u64));

impl Process {
    /// `text` is the address of a C string in the kernel, or 0.
    #[inline(always)]
    fn report(&self, what: u32, is_refused: u32, number: u64, text: u64) {
        let Some(wakeup) = ring::admit(self.sandbox, Rank::Other, size_of::<Escape>()) else {
            return ring::lose(self.sandbox);
        };
        let Some(mut slot) = ring::EVENTS.reserve::<Escape>(0) else {
            return ring::lose(self.sandbox);
        };
        // SAFETY: any bytes are an `Escape`, and userspace reads no text past the NUL.
        let record = unsafe { slot.assume_init_mut() };
        record.header = self.header(kind::ESCAPE);
        (record.what, record.refused, record.number) = (what, is_refused, number);
        // A copy that fails leaves zeros.
        copy_string::<0, 256, _>(&mut record.text, Source::Kernel(text));
        slot.submit(wakeup.0);
        ring::count_record(self.sandbox, 1);
    }

    #[inline(always)]
    fn traced(&mut self, target: u64, is_refused: u32) {
        if target == 0 {
            return;
        }
        let what = match task::process(target) {
            Some(other) if other.sandbox == self.sandbox => {
                if self.is_unmarked() || !other.is_unmarked() {
                    return;
                }
                if other.is_harness == 0 { escape::TRACE_UNMARKED } else { escape::TRACE_HARNESS }
            }
            _ => escape::TRACE_OUTSIDER,
        };
        escape_report(self, what, is_refused, visible_pid(get!(target, task_leader)).into(), 0);
    }

    #[inline(always)]
    fn began(&mut self, task: u64) {
        namespaces::note_fork(self.sandbox, task);
        // `CLONE_INTO_CGROUP` moves no task, and so passes the tracepoint below.
        let cgroups = get!(task, task_cgroups);
        if cgroups != get!(current_task(), task_cgroups)
            && let cgroup = get!(cgroups, cgroups_unified)
            && self.is_beyond(cgroup)
        {
            escape_report(self, escape::CGROUP, 0, 0, get!(get!(cgroup, cgroup_node), node_name));
        }
    }

    /// A sandbox that is no longer selected has no bounds.
    #[inline(always)]
    fn is_beyond(&self, cgroup: u64) -> bool {
        sandbox::of_cgroup(cgroup) != Some(self.sandbox)
            && sandbox::settings(self.sandbox).is_some()
    }
}

#[btf_tracepoint(function = "cgroup_attach_task")]
fn on_move(context: BtfTracePointContext) {
    let argument = |index| address_of(context.arg::<*const u8>(index));
    let (cgroup, path, moved) = (argument(0), argument(1), argument(2));
    if let Some(process) = task::process(moved)
        && cgroup::is_unified(cgroup)
        && process.is_beyond(cgroup)
        && sandbox::is_active()
    {
        escape_report(process, escape::CGROUP, 0, 0, path);
    }
}

/// Reports a process that has become root. `program` is the inode of the file that it has just executed.
#[inline(always)]
pub fn executed(process: &mut Process, program: u64) {
    if get!(get!(current_task(), task_cred), cred_euid as u32) != 0 {
        process.was_user = 1;
    } else if process.was_user != 0 {
        let is_setuid = get!(program, inode_mode as u16) & S_ISUID != 0
            && get!(program, inode_owner as u32) == 0;
        // What a setuid program goes on to run as root is reported too, but not all that this starts in turn.
        process.was_user = is_setuid.into();
        escape_report(process, if is_setuid { escape::SETUID } else { escape::ROOT }, 0, 0, 0);
    }
}

/// Whether a file of procfs is a process's memory: by its own name, which a bind mount does not change.
#[inline(always)]
pub fn is_memory(file: u64) -> bool {
    let name = get!(Place::from_path(at!(file, file_path)).dentry, dentry_name);
    read::<u32>(name) == u32::from_ne_bytes(*b"mem\0")
}

#[inline(always)]
pub fn opened_memory(process: &mut Process, file: u64) {
    escape_trace(process, task::of_proc_inode(get!(file, file_inode)), 0);
}

#[inline(always)]
pub fn called(call: &Finished, process: &mut Process, is_refused: u32) {
    let first = call.argument(0);
    let (what, number) = match call.meaning.op {
        op::UNSHARE => {
            namespaces::note_unshare(process.sandbox, first as u32);
            return dns::check_namespace(process);
        }
        op::SETNS => {
            dns::check_namespace(process);
            let Some(entered) = foreign(process.sandbox, open_file(first as u32)) else { return };
            entered
        }
        op::PTRACE if first != PTRACE_ATTACH && first != PTRACE_SEIZE => return,
        op::PTRACE | op::PEEK | op::TAKE_FILE => {
            let target = if call.meaning.op == op::TAKE_FILE {
                task::of_pidfd(open_file(first as u32))
            } else {
                task::of_number(call.argument((call.meaning.op == op::PTRACE).into()) as u32)
            };
            escape_trace(process, target, is_refused);
            return;
        }
        op::LOAD_MODULE => (escape::MODULE, 0),
        op::LOAD_KERNEL => (escape::KERNEL, 0),
        _ if first as u32 != BPF_PROG_LOAD => return,
        _ => match get!(get!(open_file(call.result), file_private), program_type as u32) {
            kind if kind == HARMLESS_PROGRAMS[0] || kind == HARMLESS_PROGRAMS[1] => return,
            kind => (escape::BPF, kind),
        },
    };
    escape_report(process, what, is_refused, number.into(), 0);
}

/// What to report of a `setns` on this file, which is a namespace or a pidfd.
#[inline(always)]
fn foreign(sandbox: u32, file: u64) -> Option<(u32, u32)> {
    let inode = get!(file, file_inode);
    if get!(get!(inode, inode_super), super_magic as u32) == NSFS_MAGIC {
        let namespace = get!(inode, inode_number) as u32;
        return (!namespaces::is_own(sandbox, namespace)).then_some((escape::NAMESPACE, namespace));
    }
    let target = task::of_pidfd(file);
    let is_own = task::process(target).is_some_and(|other| other.sandbox == sandbox);
    (!is_own).then(|| (escape::NAMESPACES_OF, visible_pid(target)))
}
