//! What /proc tells of a process that started before the sensors did.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    sync::Arc,
};

use monitor_common::records::ARGV_BYTES;
use sandwatch_core::model::{Exec, text};

use super::strings;
use crate::files::{Budget, Links, Root};

pub struct Running {
    pub pid: u32,
    /// `CLOCK_BOOTTIME` in nanoseconds, rounded down to a clock tick.
    pub start: u64,
    pub exe: Arc<str>,
    pub exec: Exec,
    pub env: Vec<String>,
}

/// A process's parent and start time. None for a zombie.
fn status(pid: u32) -> Option<(u32, u64)> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before these is the process's own choice.
    let fields = str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields: Vec<_> = fields.split_whitespace().collect();
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let start = fields.get(19)?.parse::<u64>().ok()? * tick;
    (fields[0] != "Z").then_some((fields[1].parse().ok()?, start))
}

impl Running {
    /// Those of one sandbox's processes that are still there.
    pub fn all(pids: &[u32]) -> Vec<Self> {
        let files = Root::own(&Budget::default());
        pids.iter().filter_map(|pid| Self::read(*pid, &files)).collect()
    }

    fn read(pid: u32, files: &Root) -> Option<Self> {
        let (parent, start) = status(pid)?;
        let link = |name| {
            let target = fs::read_link(format!("/proc/{pid}/{name}")).unwrap_or_default();
            text::from_bytes(target.as_os_str().as_bytes())
        };
        // These are in the process's memory, which may be mapped from a file system that hangs.
        let words = |name| {
            let file = files.find(format!("/proc/{pid}/{name}").as_ref(), Links::Refuse);
            strings(&file.and_then(|file| file.read(ARGV_BYTES)).unwrap_or_default())
        };
        let uid = fs::metadata(format!("/proc/{pid}")).ok()?.uid();
        let exec =
            Exec { argv: words("cmdline"), cwd: link("cwd"), ppid: parent, uid, ..Exec::default() };
        Some(Self { pid, start, exe: link("exe").into(), exec, env: words("environ") })
    }

    pub fn is_alive(&self) -> bool {
        status(self.pid).is_some_and(|(_, start)| start == self.start)
    }
}
