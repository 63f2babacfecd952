//! The maps that say what is a sandbox, and what the sensors know and count of each.

use std::{collections::BTreeSet, os::unix::ffi::OsStrExt, path::Path};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData},
};
use bytemuck::Zeroable;
use monitor_common::maps::{
    Counters, FORMAT, LOG_PATH_BYTES, LogKey, Node, OTHER_SOCKETS_ARE_CLOSED, Process,
    SELECTOR_BANK, Sandbox, Selector, log, standing, tgid_of,
};
use rustix::rand::{GetRandomFlags, getrandom};

use super::{
    Key,
    maps::{KernelMap, KernelTrie, Plain, take},
    pids::Pids,
};

const BPF_NOEXIST: u64 = 1;

pub struct SandboxMaps {
    node: Array<MapData, Plain<Node>>,
    pub sandboxes: KernelMap<Key, Sandbox>,
    pub counters: KernelMap<Key, Counters>,
    selectors: KernelMap<u32, Selector>,
    logs: KernelTrie<LogKey, u32>,
    /// By thread group id.
    pub processes: KernelMap<u32, Process>,
    pids: Pids,
    kubelets: KernelMap<Key, u8>,
    harnesses: HashMap<MapData, u64, u8>,
    open_sockets: HashMap<MapData, u64, u8>,
}

impl SandboxMaps {
    pub(super) fn take(object: &mut Ebpf, pids: Pids) -> Result<Self> {
        let mut maps = Self {
            node: take(object, "NODE")?,
            sandboxes: KernelMap::take(object, "SANDBOXES")?,
            counters: KernelMap::take(object, "COUNTERS")?,
            selectors: KernelMap::take(object, "SELECTORS")?,
            logs: KernelTrie::take(object, "LOGS")?,
            processes: KernelMap::take(object, "PROCESSES")?,
            pids,
            kubelets: KernelMap::take(object, "KUBELETS")?,
            harnesses: take(object, "HARNESSES")?,
            open_sockets: take(object, "OPEN_SOCKETS")?,
        };
        if maps.node()?.format == 0 {
            let mut secret = [0; 32];
            getrandom(&mut secret, GetRandomFlags::empty()).context("can't get a random key")?;
            maps.change_node(|node| (node.format, node.secret) = (FORMAT, secret))?;
        }
        Ok(maps)
    }

    pub fn node(&self) -> Result<Node> {
        Ok(self.node.get(&0, 0)?.0)
    }

    pub fn change_node(&mut self, change: impl FnOnce(&mut Node)) -> Result<()> {
        let mut node = self.node()?;
        change(&mut node);
        Ok(self.node.set(0, Plain(node), 0)?)
    }

    /// Makes a cgroup a sandbox, or changes all of its settings at once.
    pub fn set(&mut self, key: Key, settings: Sandbox) -> Result<()> {
        self.start_counting(key);
        let stored = self.sandboxes.insert(key, settings, 0);
        stored.context("the kernel's table of sandboxes is full")
    }

    pub fn start_counting(&mut self, key: Key) {
        let _ = self.counters.insert(key, Counters::ZERO, BPF_NOEXIST);
    }

    /// Makes the kernel stop treating a cgroup as a sandbox.
    pub fn remove(&mut self, key: Key) {
        let _ = self.sandboxes.remove(key);
        let _ = self.counters.remove(key);
    }

    /// Stops tracking the processes of a sandbox that was removed while they run on.
    pub fn forget_processes(&mut self, key: Key) {
        // Those that are left keep forking meanwhile.
        for _ in 0..100 {
            if self.processes.remove_if(|process| process.sandbox == key) == 0 {
                return;
            }
        }
    }

    /// The kernel's own number for one of the daemon's pids.
    pub fn tgid(&self, pid: u32) -> Option<u32> {
        self.pids.tgid(pid)
    }

    pub fn process_by_pid(&self, pid: u32) -> Option<Process> {
        self.processes.get(self.tgid(pid)?)
    }

    /// Lets the processes of these cgroups, and no others, connect to every sandbox.
    pub fn set_kubelets(&mut self, cgroups: &[Key]) -> Result<()> {
        let mut gone = self.kubelets.keys().into_iter().filter(|it| !cgroups.contains(it));
        gone.try_for_each(|it| self.kubelets.remove(it))?;
        cgroups
            .iter()
            .try_for_each(|it| self.kubelets.insert(*it, 1, 0))
            .context("can't let the kubelet's probes in")
    }

    pub fn process_by_id(&self, id: u64) -> Option<Process> {
        self.processes.get(tgid_of(id)).filter(|process| process.id == id)
    }

    /// Tells the kernel of a process that was running before the watch began, unless it tracks that one already.
    pub fn add_process(&mut self, process: Process) -> bool {
        self.processes.insert(tgid_of(process.id), process, BPF_NOEXIST).is_ok()
    }

    pub fn mark_harness(&mut self, process: Process) -> Result<()> {
        self.replace_process(Process { is_harness: 1, lineage: 0, ..process })?;
        Ok(self.harnesses.insert(process.id, standing::HARNESS, 0)?)
    }

    /// Takes the harness's rights from a process's descendants, unless it has become a harness meanwhile.
    pub fn mark_candidate(&mut self, process: Process) {
        let _ = self.harnesses.insert(process.id, standing::CANDIDATE, BPF_NOEXIST);
    }

    pub fn replace_process(&mut self, process: Process) -> Result<()> {
        const BPF_EXIST: u64 = 2;
        self.processes.insert(tgid_of(process.id), process, BPF_EXIST)
    }

    /// Replaces, all at once, the patterns by which new cgroups become sandboxes.
    pub fn set_selectors(&mut self, selectors: &[(String, Sandbox)]) -> Result<()> {
        let in_force = self.node()?.selectors;
        let end = (in_force..u32::MAX).take_while(|key| self.selectors.get(*key).is_some()).last();
        for key in self.selectors.keys() {
            if end.is_none_or(|end| !(in_force..=end).contains(&key)) {
                let _ = self.selectors.remove(key);
            }
        }
        let first = if in_force < SELECTOR_BANK { SELECTOR_BANK } else { 0 };
        for (key, (pattern, settings)) in (first..).zip(selectors) {
            let mut selector = Selector { settings: *settings, ..Selector::zeroed() };
            ensure!(
                pattern.len() < selector.pattern.len(),
                "the pattern {pattern} is too long for the kernel"
            );
            selector.pattern[..pattern.len()].copy_from_slice(pattern.as_bytes());
            self.selectors.insert(key, selector, 0).context(
                "the map of `cgroup` selectors is full. One that 0.1.0 pinned holds 64: reboot, or run `--release` once",
            )?;
        }
        self.change_node(|node| node.selectors = first)
    }

    /// From now on, an unmarked process that opens this file, or a `*.jsonl` below this folder, for writing
    /// becomes a harness.
    pub fn add_log(&mut self, owner: u32, path: &Path, is_folder: bool) -> Result<()> {
        let mut name = path.as_os_str().as_bytes().to_vec();
        if !(is_folder && name.ends_with(b"/")) {
            name.push(if is_folder { b'/' } else { 0 });
        }
        ensure!(
            name.len() <= LOG_PATH_BYTES,
            "{}: the path of a tool-call log or its folder must be under {LOG_PATH_BYTES} bytes",
            path.display()
        );
        let mut key = LogKey { owner, path: [0; LOG_PATH_BYTES] };
        key.path[..name.len()].copy_from_slice(&name);
        let bits = u32::try_from(8 * (size_of_val(&key.owner) + name.len()))?;
        let kind = if is_folder { log::FOLDER } else { log::FILE };
        self.logs.insert(key, bits, kind)
    }

    /// Has the LSM programs refuse every outside socket but those with these inode numbers.
    pub fn close_sockets_but(&mut self, inodes: &BTreeSet<u64>) -> Result<()> {
        for inode in self.open_sockets.keys().collect::<Result<Vec<_>, _>>()? {
            if inode != OTHER_SOCKETS_ARE_CLOSED && !inodes.contains(&inode) {
                self.open_sockets.remove(&inode)?;
            }
        }
        let mut keys = inodes.iter().chain([&OTHER_SOCKETS_ARE_CLOSED]);
        keys.try_for_each(|key| self.open_sockets.insert(key, 1, 0))
            .context("can't list the allowed sockets")
    }

    pub fn retain_logs(&mut self, is_wanted: impl Fn(u32) -> bool) {
        let _ = self.logs.retain(|key| is_wanted(key.owner));
    }
}
