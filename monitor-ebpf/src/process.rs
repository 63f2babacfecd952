//! The table of sandboxed processes, and the marks that say which descend from a harness.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_get_current_pid_tgid,
    macros::map,
    maps::{HashMap, LruHashMap},
};
use derive_more::{Deref, DerefMut};
use monitor_common::{
    maps::{self, GENERATIONS, process_id, standing},
    records::{Header, kind},
};

use crate::{
    kernel::{
        LAYOUT, at, current_task, entry, get, increment, loaded, masked, now, read, verified_once,
    },
    ring, sandbox,
    task::UPID_BYTES,
};

/// Pid namespaces nest 32 deep, but the monitor's own is near the top.
const NAMESPACE_LEVELS: u32 = 8;

#[derive(Deref, DerefMut)]
#[repr(transparent)]
pub struct Process(maps::Process);

/// By thread group id.
#[map]
pub static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(32768, 0);
/// By process id, each with a value of [`maps::standing`].
#[map]
static HARNESSES: LruHashMap<u64, u8> = LruHashMap::with_max_entries(4096, 0);

/// What a new entry starts as, kept off the stack.
static BLANK: Process = Process(bytemuck::zeroed());

#[inline(always)]
pub fn current_tgid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// The current process, if it is in a sandbox. This is the filter that every hook starts with.
#[inline(always)]
pub fn current() -> Option<&'static mut Process> {
    let tgid = current_tgid();
    entry(PROCESSES.get_ptr_mut(tgid))
        .or_else(|| if process_enter() == 0 { None } else { entry(PROCESSES.get_ptr_mut(tgid)) })
}

/// Like [`current`], but checks the cgroup again. A runtime that is in one sandbox may have moved its child to another.
#[inline(always)]
pub fn current_after_move() -> Option<&'static mut Process> {
    let process = current()?;
    if sandbox::of_current_task().is_none_or(|key| key == process.sandbox) {
        return Some(process);
    }
    let _ = PROCESSES.remove(current_tgid());
    current()
}

/// Starts to track a process that was put into a sandbox's cgroup from outside. 0 if it is in none.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn process_enter() -> u32 {
    let Some(key) = sandbox::of_current_task() else { return 0 };
    let Some(process) = add(get!(current_task(), task_leader), key) else { return 1 };
    // It may be a tool that the full table had no room for, which must not pass as unmarked.
    if sandbox::counters(key).is_some_and(|counters| counters.untracked != 0) {
        process.lineage = process.id;
    }
    process.line[0] = process.id;
    process.announce();
    1
}

/// A new entry for a thread group's leader.
#[inline(always)]
fn add(leader: u64, key: u32) -> Option<&'static mut Process> {
    const EEXIST: i32 = -17;
    let tgid = get!(leader, task_tgid as u32);
    if let Err(error) = PROCESSES.insert(tgid, &BLANK, BPF_NOEXIST.into()) {
        if error != EEXIST
            && let Some(counters) = sandbox::counters(key)
        {
            increment(&mut counters.untracked);
            increment(&mut counters.lost);
        }
        return None;
    }
    let process = entry(PROCESSES.get_ptr_mut(tgid))?;
    process.id = process_id(get!(leader, task_start), tgid);
    process.sandbox = key;
    process.pid = visible_pid(leader);
    Some(process)
}

/// A task's pid as the monitor's pid namespace numbers it, or 0 if it is outside that.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn visible_pid(task: u64) -> u32 {
    let pid = get!(task, task_pid);
    let deepest = get!(pid, pid_level as u32);
    for level in 0..NAMESPACE_LEVELS {
        if level > deepest {
            break;
        }
        let upid = at!(pid, pid_numbers) + u64::from(level) * UPID_BYTES;
        if get!(get!(upid, upid_ns), pid_ns_inode as u32) == loaded(&LAYOUT.pid_namespace) {
            return read(upid);
        }
    }
    0
}

/// 0 for a process that is neither a harness nor a candidate.
#[inline(always)]
fn standing_of(id: u64) -> u8 {
    entry(HARNESSES.get_ptr_mut(id)).map_or(0, |it| *it)
}

/// 1 if the current process descends from a candidate, and is no harness itself.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn process_is_bystander() -> u32 {
    let found = entry(PROCESSES.get_ptr_mut(current_tgid()));
    let Some(process) = found.filter(|it| it.is_harness == 0) else { return 0 };
    let mut is_below = 0;
    // A candidate has the rights even below another.
    for generation in 0..GENERATIONS {
        let id = process.line[generation];
        if id != 0 && standing_of(id) == standing::CANDIDATE {
            is_below = u32::from(id != process.id);
        }
    }
    is_below
}

verified_once!(process_settle = Process::settle());

impl Process {
    #[inline(always)]
    pub fn header(&self, kind: u32) -> Header {
        let maps::Process { id: process, parent, lineage, sandbox, pid, .. } = self.0;
        Header { time: now(), process, parent, lineage, sandbox, pid, kind, flags: 0 }
    }

    #[inline(always)]
    fn announce(&self) {
        ring::send(self.sandbox, &self.header(kind::BEGAN));
    }

    #[inline(always)]
    pub fn forked(&mut self, task: u64) -> Option<&'static mut Self> {
        process_settle(self);
        let child = add(task, self.sandbox)?;
        child.parent = self.id;
        child.was_user = self.was_user;
        child.lineage = if self.is_harness == 0 { self.lineage } else { child.id };
        for (own, inherited) in child.line.iter_mut().zip(&self.line) {
            *own = loaded(inherited);
        }
        child.depth = self.depth + 1;
        if (child.depth as usize) < GENERATIONS {
            child.0.line[masked::<{ GENERATIONS - 1 }>(child.0.depth as usize)] = child.0.id;
        }
        child.announce();
        Some(child)
    }

    /// Marks this process if one of its ancestors has turned out to be a harness since the fork.
    #[inline(always)]
    fn settle(&mut self) {
        if self.lineage != 0 || self.is_harness != 0 {
            return;
        }
        for generation in 0..GENERATIONS {
            // By value: 6.1 takes a key only from the stack or a map.
            if standing_of(self.line[generation]) == standing::HARNESS {
                self.lineage = self.line.get(generation + 1).copied().unwrap_or(self.id);
                return;
            }
        }
    }

    /// Whether the process descends from no harness.
    #[inline(always)]
    pub fn is_unmarked(&mut self) -> bool {
        process_settle(self);
        self.lineage == 0
    }

    #[inline(always)]
    pub fn become_harness(&mut self) {
        self.is_harness = 1;
        // An LRU map makes room, so this does not fail.
        let _ = HARNESSES.insert(self.id, standing::HARNESS, 0);
    }
}
