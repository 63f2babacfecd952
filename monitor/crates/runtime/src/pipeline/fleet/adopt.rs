//! Takes in the processes of a sandbox that was running before the watch began.

use std::{collections::HashSet, path::Path};

use bytemuck::Zeroable;
use monitor_common::{
    maps::{GENERATIONS, Process, process_id},
    records::Header,
};
use sandwatch_linux::{
    kernel::{Key, SandboxMaps, cgroups},
    sensor::{Reading, Running, Subject},
};

use crate::pipeline::{watch::Edges, watched::Watched};

/// Tells the kernel of the cgroup's processes, and gives them, parents first. That makes it report them.
pub fn seed(maps: &mut SandboxMaps, key: Key, cgroup: &Path) -> Vec<(Process, Running)> {
    let mut all: Vec<_> =
        cgroups::processes(cgroup).into_iter().filter_map(Running::read).collect();
    all.sort_by_key(|running| (running.start, running.pid));
    let mut seeded = Vec::new();
    for running in all {
        let (pid, id) = (running.pid, process_id(running.start, running.pid));
        let mut process = Process { id, sandbox: key, pid, ..Process::zeroed() };
        if let Some(parent) = maps.process(running.exec.ppid).filter(|it| it.sandbox == key) {
            (process.parent, process.line, process.depth) =
                (parent.id, parent.line, parent.depth + 1);
            process.lineage = if parent.is_harness == 0 { parent.lineage } else { id };
        }
        if (process.depth as usize) < GENERATIONS {
            process.line[process.depth as usize] = id;
        }
        // If it has exited since, nothing would remove its entry, and its pid may come round to a stranger.
        if maps.add_process(process) && !running.is_alive() {
            maps.remove_process(pid);
        }
        seeded.extend(maps.process(pid).filter(|it| it.sandbox == key).map(|it| (it, running)));
    }
    seeded
}

fn subject(process: &Process, time: u64) -> Subject {
    let Process { id, parent, lineage, sandbox, pid, .. } = *process;
    Subject(Header { time, process: id, parent, lineage, sandbox, pid, ..Header::zeroed() })
}

impl Watched {
    /// Feeds what the sensors would have said of these processes.
    pub(super) fn adopt(&mut self, edges: &mut Edges, processes: Vec<(Process, Running)>) {
        // The harnesses, and all below them.
        let mut placed = HashSet::new();
        for (process, Running { start, exe, exec, env, .. }) in processes {
            for reading in [Reading::NewNetwork, Reading::Began, Reading::Exec { exe, exec, env }] {
                self.take_reading(edges, subject(&process, start), reading);
            }
            self.look_for_logs(edges, &process, start, &mut placed);
        }
    }

    /// For logs that were opened before the selector named them.
    pub(super) fn find_harnesses(&mut self, edges: &mut Edges) {
        let mut placed = HashSet::new();
        for (process, running) in seed(&mut edges.maps, self.key, &self.cgroup) {
            self.look_for_logs(edges, &process, running.start, &mut placed);
        }
    }

    fn look_for_logs(
        &mut self,
        edges: &mut Edges,
        process: &Process,
        time: u64,
        placed: &mut HashSet<u64>,
    ) {
        if process.lineage != 0 || placed.contains(&process.parent) {
            placed.insert(process.id);
            return;
        }
        if process.is_harness != 0 {
            placed.insert(process.id);
        }
        for (path, inode, size) in self.calls.open_logs(process.pid) {
            if edges.maps.mark_harness(*process).is_ok() {
                placed.insert(process.id);
                self.take_reading(
                    edges,
                    subject(process, time),
                    Reading::Log { path, inode, size },
                );
            }
        }
    }
}
