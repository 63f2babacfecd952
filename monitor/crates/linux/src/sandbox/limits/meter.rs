//! Reads how often a sandbox has hit one of its limits.

use std::{
    fs,
    path::{Path, PathBuf},
};

use sandwatch_core::model::Resource;

pub struct Meter {
    pub resource: Resource,
    pub limit: u64,
    /// The file with the kernel's count, and the key of that count in it.
    counter: (PathBuf, &'static str),
    /// The file with the sandbox's peak usage. Old kernels lack it.
    peak: PathBuf,
    counted: u64,
}

impl Meter {
    /// `folder` is the cgroup, of either version, that has the limit.
    pub(super) fn new(resource: Resource, limit: u64, folder: &Path) -> Self {
        let (counter, key, peak) = match resource {
            Resource::Processes => ("pids.events", "max", "pids.peak"),
            Resource::Memory if folder.join("memory.events").exists() => {
                ("memory.events", "oom_kill", "memory.peak")
            }
            Resource::Memory => ("memory.oom_control", "oom_kill", "memory.max_usage_in_bytes"),
        };
        let (counter, peak) = ((folder.join(counter), key), folder.join(peak));
        Self { resource, limit, counter, peak, counted: 0 }
    }

    /// How many forks were refused, or processes killed, since the last call.
    pub fn take(&mut self) -> u64 {
        let (file, key) = &self.counter;
        let text = fs::read_to_string(file).unwrap_or_default();
        let count = text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
        let new = count.unwrap_or(0_u64).saturating_sub(self.counted);
        self.counted += new;
        if new > 0 && self.has_been_full() { new } else { 0 }
    }

    /// Whether the sandbox reached its own limit. The counts also grow when the caller's cgroup or the host runs out.
    fn has_been_full(&self) -> bool {
        let full = match self.resource {
            Resource::Processes => self.limit,
            // Memory is charged in batches, and what is in swap is not in the peak.
            Resource::Memory => self.limit - self.limit / 8,
        };
        let peak = fs::read_to_string(&self.peak).ok().and_then(|it| it.trim().parse().ok());
        peak.is_none_or(|peak: u64| peak >= full)
    }
}
