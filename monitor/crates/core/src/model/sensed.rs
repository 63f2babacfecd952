//! What the kernel reports, before the harnesses' knowledge and the redactor have had their turn.

use std::{path::PathBuf, sync::Arc};

use super::{Detail, Exec, FileAccess, FileId, ProcessId, Time};

/// One thing that a record says. Exec hints and harness names are for the caller to add.
pub enum Reading {
    Began,
    /// The process is in a network namespace that has no DNS proxy.
    NewNetwork,
    /// The kernel drops the packets of a flow whose host is allowed no longer.
    Lapsed,
    Exec {
        exe: Arc<str>,
        exec: Exec,
        env: Vec<String>,
    },
    Log {
        path: PathBuf,
        inode: u64,
        size: u64,
    },
    /// An open, with the file as it was then.
    Opened {
        access: FileAccess,
        file: FileId,
        size: u64,
    },
    Act(Detail),
    /// It failed in a way that the sandbox's mounts may have caused.
    Failed {
        attempt: Detail,
        errno: i32,
    },
    /// With its path. It need not be a sandbox.
    CgroupMade(String),
    /// The sandbox's cgroup was removed, having lost this many events in all.
    CgroupGone {
        lost: u64,
    },
}

/// The process that a [`Reading`] is about.
#[derive(Clone, Copy)]
pub struct Actor {
    pub process: ProcessId,
    pub parent: ProcessId,
    pub pid: u32,
    pub time: Time,
    /// The kernel had no room for all of the record.
    pub is_truncated: bool,
}
