//! Takes in the processes of a sandbox that was running before the watch began.

use std::{collections::HashSet, path::Path};

use bytemuck::Zeroable;
use monitor_common::{
    maps::{GENERATIONS, Process, process_id},
    records::Header,
};
use sandwatch_core::model::{Reading, Time, runtime};
use sandwatch_linux::{
    kernel::{Key, SandboxMaps, cgroups},
    sensor::{Clock, Running, Subject},
};

use crate::pipeline::sandbox::Sandbox;

/// Adds the cgroup's processes to the kernel's table, so that it reports their events, and gives them, parents first.
pub fn seed(maps: &mut SandboxMaps, key: Key, cgroup: &Path) -> Vec<(Process, Running)> {
    let mut all = Running::all(&cgroups::processes(cgroup));
    all.sort_by_key(|running| (running.start, running.pid));
    let mut seeded = Vec::new();
    for running in all {
        let Some(tgid) = maps.tgid(running.pid) else { continue };
        let (pid, id) = (running.pid, process_id(running.start, tgid));
        let mut process = Process { id, sandbox: key, pid, ..Process::zeroed() };
        if let Some(parent) = maps.process_by_pid(running.exec.ppid).filter(|it| it.sandbox == key)
        {
            (process.parent, process.line, process.depth) =
                (parent.id, parent.line, parent.depth + 1);
            process.lineage = if parent.is_harness == 0 { parent.lineage } else { id };
        }
        if (process.depth as usize) < GENERATIONS {
            process.line[process.depth as usize] = id;
        }
        // If the process has exited since, nothing would remove its entry, and its pid may be reused.
        if maps.add_process(process) && !running.is_alive() {
            let _ = maps.processes.remove(tgid);
        }
        seeded.extend(
            maps.processes.get(tgid).filter(|it| it.sandbox == key).map(|it| (it, running)),
        );
    }
    seeded
}

fn subject(process: &Process, time: u64) -> Subject {
    let Process { id, parent, lineage, sandbox, pid, .. } = *process;
    Subject(Header { time, process: id, parent, lineage, sandbox, pid, ..Header::zeroed() })
}

/// When the oldest of these processes started that is not a runtime on its way in.
pub fn first_program(processes: &[(Process, Running)], clock: &Clock) -> Option<Time> {
    let (process, running) =
        processes.iter().find(|(_, it)| !runtime::may_be(&it.exe, &it.exec.argv))?;
    Some(subject(process, running.start).time(clock))
}

/// Feeds what the sensors would have said of these processes.
pub fn feed(sandbox: &mut Sandbox, processes: Vec<(Process, Running)>) {
    let mut placed = HashSet::new();
    for (process, Running { start, exe, exec, env, .. }) in processes {
        for reading in [Reading::NewNetwork, Reading::Began, Reading::Exec { exe, exec, env }] {
            sandbox.take_reading(subject(&process, start), reading);
        }
        look_for_logs(sandbox, &process, start, &mut placed);
    }
}

/// Finds the harnesses that opened their logs before the selector named those logs.
pub fn find_harnesses(sandbox: &mut Sandbox) {
    let (enforcement, mut placed) = (&sandbox.enforcement, HashSet::new());
    for (process, running) in
        enforcement.with_maps(|maps| seed(maps, enforcement.key(), &enforcement.cgroup))
    {
        look_for_logs(sandbox, &process, running.start, &mut placed);
    }
}

/// `placed` gathers the harnesses, and all processes below them.
fn look_for_logs(sandbox: &mut Sandbox, process: &Process, time: u64, placed: &mut HashSet<u64>) {
    if process.lineage != 0 || placed.contains(&process.parent) {
        placed.insert(process.id);
        return;
    }
    if process.is_harness != 0 {
        placed.insert(process.id);
    }
    for (path, inode, size) in sandbox.observer.calls.open_logs(process.pid) {
        if sandbox.enforcement.with_maps(|maps| maps.mark_harness(*process)).is_ok() {
            placed.insert(process.id);
            sandbox.take_reading(subject(process, time), Reading::Log { path, inode, size });
        }
    }
}
