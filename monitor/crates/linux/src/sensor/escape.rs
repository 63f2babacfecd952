//! Records of processes that reach beyond their sandbox.

use std::ffi::CStr;

use monitor_common::records::{self, escape};
use sandwatch_core::model::{Detail, Escape, Verdict, Way, text};

pub fn read(record: &records::Escape) -> Option<Detail> {
    let number = record.number;
    let (what, target) = match record.what {
        escape::CGROUP => (
            Way::Cgroup,
            text::from_bytes(CStr::from_bytes_until_nul(&record.text).ok()?.to_bytes()),
        ),
        escape::NAMESPACE => (Way::Namespace, format!("another's namespace (inode {number})")),
        escape::NAMESPACES_OF => (Way::Namespace, format!("another's namespaces (pid {number})")),
        escape::TRACE_HARNESS => (Way::Trace, format!("the harness (pid {number})")),
        escape::TRACE_UNMARKED => {
            (Way::Trace, format!("a process with the harness's rights (pid {number})"))
        }
        escape::TRACE_OUTSIDER => {
            (Way::Trace, format!("a process outside the sandbox (pid {number})"))
        }
        escape::ROOT => (Way::Root, String::new()),
        escape::SETUID => (Way::Setuid, String::new()),
        escape::MODULE => (Way::KernelCode, "a kernel module".into()),
        escape::KERNEL => (Way::KernelCode, "a new kernel".into()),
        escape::BPF => (Way::KernelCode, format!("an eBPF program (type {number})")),
        _ => return None,
    };
    let verdict = if record.refused == 0 { Verdict::Allowed } else { Verdict::Denied };
    Some(Detail::Escape(Escape { what, target, verdict }))
}
