//! Forks and exits.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use monitor_common::records::{Number, kind};

use crate::{
    egress::lease,
    escape, held,
    kernel::{address_of, current_task, entry, get},
    process::{self, PROCESSES},
    ring,
};

const SIGNAL_GROUP_EXIT: u32 = 4;

#[btf_tracepoint(function = "sched_process_fork")]
fn on_fork(context: BtfTracePointContext) {
    if let Some(parent) = process::current() {
        let child = address_of(context.arg::<*const u8>(1));
        let is_thread = get!(child, task_leader) != child;
        if !is_thread && let Some(process) = parent.forked(child) {
            escape::escape_fork(process, child);
        }
    }
}

#[btf_tracepoint(function = "sched_process_exit")]
fn on_exit(_: BtfTracePointContext) {
    lease::note_exit();
    held::flush();
    let tgid = process::current_tgid();
    let Some(process) = entry(PROCESSES.get_ptr_mut(tgid)) else { return };
    let task = current_task();
    let signal = get!(task, task_signal);
    if get!(signal, signal_live as u32) != 0 {
        return;
    }
    let status = if get!(signal, signal_flags as u32) & SIGNAL_GROUP_EXIT == 0 {
        get!(task, task_exit_code as u32)
    } else {
        get!(signal, signal_exit_code as u32)
    };
    let record = Number { header: process.header(kind::EXIT), value: status.into() };
    // Two threads can both find that none is left; the one that removes the entry reports.
    if PROCESSES.remove(tgid).is_ok() {
        ring::send(record.header.sandbox, &record);
    }
}
