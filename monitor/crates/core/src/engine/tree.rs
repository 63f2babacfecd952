//! The sandbox's processes, grouped into lineages.
//!
//! A lineage is a child of a harness with all its descendants, and has one attribution. A process with no harness above
//! it is a lineage of its own, since it may yet turn out to be a harness, a launcher or a harness's child.

mod relaunch;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    WAIT,
    calls::CallCell,
    lineage::{Attribution, Birth, Harness, Lineage},
    probes,
    serving::Serving,
};
use crate::model::{
    Detail, Event, Exec, HarnessName, Hints, Observation, Origin, ProcessId, Role, SandboxInfo,
    Seen, Time,
    program::{Ancestry, Program},
    runtime,
};

/// More than the kernel's own table holds, so only processes whose exit was lost can fill it.
const MAX_PROCESSES: usize = 40_000;
/// How far up a search for an ancestor goes.
const GENERATIONS: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    parent: Option<ProcessId>,
    pub exe: Option<Arc<str>>,
    #[serde(default)]
    pub ancestry: Ancestry,
    /// What it last ran, if no harness is above it.
    invocation: Option<u64>,
    /// Its lineage's first process.
    root: ProcessId,
    pub stage: Stage,
    #[serde(default)]
    pub role: Role,
    /// It is a harness's real program, and its parent the loader that has started it.
    #[serde(default)]
    pub is_second_half: bool,
    pub life: Life,
    /// Its events that are waiting.
    #[serde(skip)]
    pub held: usize,
    pub last_seen: Time,
}

/// Wrappers are believed only in an unbroken line from the harness, so a tool gains nothing by posing as one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// In an unbroken line from outside a hosted sandbox, with no exec yet but the runtime's own.
    Entering,
    /// Forked by a harness, and no exec yet.
    Fresh,
    Wrapper,
    Command,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Life {
    Running,
    /// Still running when the sandbox closed.
    Leftover,
    Exited,
    /// Its exit has gone out. It stays while an event that came after that still waits.
    Reported,
}

/// The processes whose first records may have been lost with an earlier monitor.
#[derive(Clone, Copy, Default)]
enum Hole {
    #[default]
    None,
    /// No process has begun since the restart.
    Open,
    /// Those that began no later than this one.
    UpTo(ProcessId),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tree {
    processes: BTreeMap<ProcessId, Process>,
    /// By root, each with the number of its processes.
    lineages: BTreeMap<ProcessId, (Lineage, usize)>,
    undecided: BTreeSet<ProcessId>,
    has_entry: bool,
    #[serde(skip)]
    hole: Hole,
}

impl Tree {
    pub fn process_mut(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.processes.get_mut(&id)
    }

    pub fn process(&self, id: ProcessId) -> Option<&Process> {
        self.processes.get(&id)
    }

    pub fn parent(&self, id: ProcessId) -> Option<ProcessId> {
        self.processes.get(&id)?.parent
    }

    /// The lineage that a process is in.
    pub fn lineage_of(&self, id: ProcessId) -> Option<&Lineage> {
        self.lineage(self.processes.get(&id)?.root)
    }

    pub fn lineage_of_mut(&mut self, id: ProcessId) -> Option<&mut Lineage> {
        self.lineages.get_mut(&self.processes.get(&id)?.root).map(|(lineage, _)| lineage)
    }

    pub fn lineage(&self, root: ProcessId) -> Option<&Lineage> {
        self.lineages.get(&root).map(|(lineage, _)| lineage)
    }

    pub fn members(&self, root: ProcessId) -> impl Iterator<Item = &Process> {
        self.processes.values().filter(move |process| process.root == root)
    }

    pub fn select(&self, test: impl Fn(&Process) -> bool) -> Vec<ProcessId> {
        self.processes.iter().filter(|(_, it)| test(it)).map(|(id, _)| *id).collect()
    }

    fn is_harness(&self, id: ProcessId) -> bool {
        self.lineage_of(id).is_some_and(|it| matches!(it.attribution, Some(Attribution::Harness)))
    }

    /// Has a lineage that no harness is above wait for a call again.
    fn reopen_unplaced(&mut self, root: ProcessId, time: Time) -> Option<&mut Lineage> {
        let (lineage, _) = self.lineages.get_mut(&root).filter(|(it, _)| it.is_unplaced())?;
        lineage.reopen(time);
        self.undecided.insert(root);
        Some(lineage)
    }

    pub fn lineages_mut(&mut self) -> impl Iterator<Item = &mut Lineage> {
        self.lineages.values_mut().map(|(lineage, _)| lineage)
    }

    pub fn undecided(&self) -> Vec<ProcessId> {
        self.undecided.iter().copied().collect()
    }

    pub fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    /// Makes sure that the process is known, also when the record of its fork was lost.
    pub fn admit(&mut self, seen: &Observation, sandbox: &SandboxInfo) {
        if let Some(process) = self.processes.get_mut(&seen.process) {
            process.last_seen = seen.time;
            // The kernel still knows the line of an orphan whose parents were gone before the harness was found.
            if let Some(root) = seen.lineage
                && self.lineage_of(seen.process).is_some_and(Lineage::is_unplaced)
                && self.lineage(root).is_some_and(|lineage| lineage.harness.is_some())
            {
                self.join(seen.process, root);
            }
            return;
        }
        if self.processes.len() >= MAX_PROCESSES {
            self.forget_quietest();
        }
        if matches!((self.hole, &seen.seen), (Hole::Open, Seen::Began)) {
            self.hole = Hole::UpTo(seen.process);
        }
        let parent = seen.parent.and_then(|parent| self.processes.get(&parent));
        let (exe, stage) =
            (parent.and_then(|parent| parent.exe.clone()), parent.map(|parent| parent.stage));
        let ancestry = parent.map(|parent| parent.ancestry.clone()).unwrap_or_default();
        let orphans = if seen.lineage.is_some() { Role::Tool } else { Role::Launcher };
        let role = parent.map_or(orphans, |parent| parent.role.of_child());
        let above = match parent {
            Some(parent) => self.lineage(parent.root),
            None => seen.lineage.and_then(|root| self.lineage(root)),
        };
        let serving = parent.and(above).and_then(|above| Serving::of_child(above, seen.time));
        let (root, stage) = match above {
            Some(above) if serving.is_none() && (parent.is_none() || above.passes_on()) => {
                (above.root, stage.unwrap_or(Stage::Command))
            }
            _ => {
                let harness = above.and_then(|above| above.harness.clone());
                let (birth, is_stray, stage) = self.place(seen, above, sandbox);
                // A server's child is no wrapper, and can't speak for a harness.
                let (is_stray, stage) =
                    if serving.is_some() { (true, Stage::Command) } else { (is_stray, stage) };
                self.has_entry = true;
                self.open(Lineage {
                    birth,
                    serving,
                    is_early: role == Role::Tool && harness.is_none(),
                    ..Lineage::new(seen.process, seen.time, harness, is_stray)
                });
                (seen.process, stage)
            }
        };
        let Observation { pid, parent, time: last_seen, .. } = *seen;
        let (life, invocation) = (Life::Running, None);
        let process = Process {
            pid,
            parent,
            exe,
            ancestry,
            invocation,
            root,
            stage,
            role,
            is_second_half: false,
            life,
            held: 0,
            last_seen,
        };
        self.processes.insert(seen.process, process);
        self.lineages.entry(root).and_modify(|(_, members)| *members += 1);
    }

    /// How a process that starts a lineage was born, whether it is a stray, and its stage.
    fn place(
        &self,
        seen: &Observation,
        above: Option<&Lineage>,
        sandbox: &SandboxInfo,
    ) -> (Birth, bool, Stage) {
        let parent = seen.parent.and_then(|parent| self.processes.get(&parent));
        let has_lost_line = above.is_none() && seen.lineage.is_some();
        let is_marked = seen.lineage.is_some() || above.is_some_and(|it| it.harness.is_some());
        if sandbox.adopted.is_some_and(|adopted| seen.time < adopted) {
            return (Birth::Adopted, has_lost_line, Stage::Fresh);
        }
        // The first to come in is the sandbox's own command. Any other, and a marked process whose line is lost,
        // needs a call. A host may start several in turn, each when the one before has ended.
        let is_latecomer = above.is_none()
            && seen.parent.is_none()
            && if sandbox.is_hosted { self.is_running() } else { self.has_entry };
        let is_beside_harness = above.is_some_and(|it| self.begets_strays(it));
        let is_stray = has_lost_line || is_latecomer || is_beside_harness;

        let was_missed = seen.seen != Seen::Began || (seen.parent.is_some() && parent.is_none());
        let is_in_hole = match self.hole {
            Hole::None => false,
            Hole::Open => true,
            Hole::UpTo(last) => seen.lineage.unwrap_or(seen.process).0 >> 22 <= last.0 >> 22,
        };
        // A call may have been logged just before the adoption, and run just after it.
        let may_be_early =
            is_marked && sandbox.adopted.is_some_and(|adopted| seen.time < adopted + WAIT);
        if (was_missed && is_in_hole) || may_be_early {
            return (Birth::Obscured, is_stray, Stage::Fresh);
        }
        let is_entering =
            seen.parent.is_none() || parent.is_some_and(|it| it.stage == Stage::Entering);
        if !sandbox.is_hosted || is_marked || !is_entering {
            return (Birth::Seen, is_stray, Stage::Fresh);
        }
        let is_stray = is_stray || above.is_some_and(|above| above.is_stray);
        (if is_stray { Birth::Entered } else { Birth::Seen }, is_stray, Stage::Entering)
    }

    /// Whether anything but a runtime is running.
    fn is_running(&self) -> bool {
        self.processes.values().any(|it| it.life == Life::Running && it.stage != Stage::Entering)
    }

    /// Whether the process is a runtime that is starting the sandbox's own command.
    pub fn is_setting_up(&self, id: ProcessId) -> bool {
        self.processes.get(&id).is_some_and(|process| process.stage == Stage::Entering)
            && self.lineage_of(id).is_some_and(|it| it.is_unplaced() && !it.is_stray)
    }

    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut CallCell> {
        self.lineages.values_mut().flat_map(|(lineage, _)| match &mut lineage.attribution {
            Some(Attribution::Call { calls, .. }) => calls.as_mut_slice(),
            _ => &mut [],
        })
    }

    /// For when the waiting events are back. A process whose exit is not among them would stay for ever.
    pub fn resume(&mut self) {
        self.hole = Hole::Open;
        for id in self.select(|it| it.held == 0 && matches!(it.life, Life::Exited | Life::Reported))
        {
            self.remove(id);
        }
    }

    /// The exec of a process that had only just been forked may have been lost.
    pub fn obscure_forks(&mut self) {
        for (lineage, _) in self.lineages.values_mut() {
            if lineage.attribution.is_none() && lineage.label.is_none() {
                lineage.birth = Birth::Obscured;
            }
        }
    }

    fn open(&mut self, lineage: Lineage) {
        if lineage.attribution.is_none() {
            self.undecided.insert(lineage.root);
        }
        let members = self.lineages.get(&lineage.root).map_or(0, |(_, members)| *members);
        self.lineages.insert(lineage.root, (lineage, members));
    }

    fn join(&mut self, id: ProcessId, root: ProcessId) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let left = std::mem::replace(&mut process.root, root);
        self.lineages.entry(root).and_modify(|(_, members)| *members += 1);
        self.drop_member(left);
    }

    fn drop_member(&mut self, root: ProcessId) {
        let Some((_, members)) = self.lineages.get_mut(&root) else { return };
        *members -= 1;
        self.drop_if_empty(root);
    }

    pub fn remove(&mut self, id: ProcessId) {
        if let Some(process) = self.processes.remove(&id) {
            self.drop_member(process.root);
        }
    }

    fn forget_quietest(&mut self) {
        let idle = self
            .processes
            .iter()
            .filter(|(id, process)| process.held == 0 && !self.is_harness(**id));
        let mut idle: Vec<_> = idle.map(|(id, process)| (process.last_seen, *id)).collect();
        idle.sort_unstable();
        for (_, id) in idle.into_iter().take(MAX_PROCESSES / 8) {
            self.remove(id);
        }
    }

    /// The process itself, its parent, and so on.
    pub fn line(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> {
        std::iter::successors(Some(id), |id| self.processes.get(id)?.parent).take(GENERATIONS)
    }

    pub fn descendants(&self, root: ProcessId) -> Vec<ProcessId> {
        // Ids rise with the start time, but not within one millisecond.
        let born_since = ProcessId(root.0 >> 22 << 22);
        let below = self.processes.range(born_since..).map(|(id, _)| *id);
        below.filter(|id| self.line(*id).skip(1).any(|above| above == root)).collect()
    }

    /// Moves a process's descendants into the lineage that it is the root of.
    fn gather(&mut self, root: ProcessId) {
        for id in [root].into_iter().chain(self.descendants(root)) {
            self.join(id, root);
        }
    }

    /// Gives each child that shares a root's lineage a copy of it, so that none shares what the root becomes.
    fn part_with_children(&mut self, root: ProcessId) {
        let Some(lineage) = self.lineage(root).filter(|it| it.attribution.is_some()).cloned()
        else {
            return;
        };
        for child in self.select(|it| it.parent == Some(root) && it.root == root) {
            self.open(Lineage { root: child, ..lineage.clone() });
            self.gather(child);
        }
    }

    /// The children that the process has had since its last exec. One that ended before was a launcher's, such as a
    /// version manager's shim, which then became this program.
    fn children_since_exec(&self, id: ProcessId) -> Vec<ProcessId> {
        let execed = self.process(id).and_then(|it| it.ancestry.last()).map(|it| it.time);
        let had_ended = |it: &Process| it.life != Life::Running && Some(it.last_seen) < execed;
        self.select(|it| it.parent == Some(id) && !had_ended(it))
    }

    /// The process is a harness: its ancestors are its launchers, and each of its children starts a lineage.
    pub fn promote(&mut self, id: ProcessId, name: HarnessName, time: Time) {
        if self.is_harness(id) {
            // One that was found at the ingest endpoint, by a hook or a proxy, shows its kind only by its log.
            if !name.is_native() && self.lineage_of(id).is_some_and(Lineage::is_generic) {
                let known = self.lineages_mut().filter_map(|lineage| lineage.harness.as_mut());
                known.filter(|it| it.process == id).for_each(|it| it.name = name.clone());
            }
            return;
        }
        let harness = Harness { process: id, name };
        self.part_with_children(id);
        self.open(Lineage::new(id, time, Some(harness.clone()), false));
        self.join(id, id);
        self.settle(id, Attribution::Harness);
        if let Some(process) = self.processes.get_mut(&id) {
            process.stage = Stage::Command;
        }
        for launcher in self.line(id).skip(1).collect::<Vec<_>>() {
            let is_runtime = self.process(launcher).is_some_and(|it| it.stage == Stage::Entering);
            if !is_runtime && self.lineage(launcher).is_some_and(Lineage::is_unplaced) {
                self.settle(launcher, Attribution::Launcher);
            }
        }
        self.note_relaunch(id, time);
        for child in self.children_since_exec(id) {
            if let Some(lineage) = self.reopen_unplaced(child, time) {
                lineage.harness = Some(harness.clone());
                if matches!(lineage.birth, Birth::Entered | Birth::Probe) {
                    lineage.birth = Birth::Seen;
                }
                self.gather(child);
            }
        }
    }

    /// Gives the lineage's root if the exec may settle its attribution.
    pub fn execed(
        &mut self,
        id: ProcessId,
        time: Time,
        exe: Arc<str>,
        hints: Hints,
        exec: &Exec,
        probes: &[String],
    ) -> Option<ProcessId> {
        let argv = &exec.argv;
        let process = self.processes.get_mut(&id)?;
        let (lineage, _) = self.lineages.get_mut(&process.root)?;
        if process.stage == Stage::Entering && lineage.is_unplaced() {
            if process.parent.is_none() && runtime::is_stage(&exe, argv) {
                // runc makes and removes a file to get its sealed copy.
                (process.exe, lineage.has_effects) = (Some(exe), false);
                return None;
            }
            if lineage.birth == Birth::Entered && probes::is_probe(probes, argv) {
                lineage.birth = Birth::Probe;
            }
        }
        let was_wrapper = process.stage != Stage::Command;
        let wraps = was_wrapper && hints.plumbing && lineage.believes(&hints);
        process.stage = if wraps { Stage::Wrapper } else { Stage::Command };
        lineage.is_confined |= wraps && argv.first().is_some_and(|it| it.ends_with("bwrap"));
        process.exe = Some(exe.clone());
        // A harness's wrapper is no part of the call's command.
        if !wraps {
            process.ancestry = process.ancestry.with(Program::new(time, exe.clone(), exec));
        }
        if was_wrapper || lineage.cwd.is_empty() {
            lineage.cwd.clone_from(&exec.cwd);
        }
        if process.root != id {
            return None;
        }
        process.invocation = lineage.is_unplaced().then(|| relaunch::invocation(&exe, argv));
        lineage.root_execed(time, &exe, hints, argv, was_wrapper);
        let is_undecided = lineage.attribution.is_none();
        self.note_restart(id);
        is_undecided.then(|| {
            self.undecided.insert(id);
            id
        })
    }

    pub fn acted(&mut self, id: ProcessId, time: Time, detail: &Detail) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        if matches!(detail, Detail::Exit(_)) && process.life == Life::Running {
            process.life = Life::Exited;
        }
        if let Some((lineage, _)) = self.lineages.get_mut(&process.root) {
            lineage.acted(time, detail);
            if lineage.attribution.is_none() {
                self.undecided.insert(process.root);
            }
        }
    }

    /// Gives back the lineage's event that had to go out before this.
    pub fn settle(&mut self, root: ProcessId, attribution: Attribution) -> Option<Event> {
        self.undecided.remove(&root);
        let (lineage, _) = self.lineages.get_mut(&root)?;
        // What looked like an executor may be a call's command, whose children are the call's too.
        let has_children_apart = match &lineage.serving {
            Some(serving) => !serving.is_child() && lineage.attribution.is_none(),
            None => lineage.harness.is_none(),
        };
        let is_server = matches!(attribution, Attribution::Housekeeping(Origin::Server));
        let unjudged = lineage.settle(attribution);
        if has_children_apart && !is_server && lineage.passes_on() {
            self.gather(root);
        }
        unjudged
    }

    /// Drops a lineage that has no process, and no event left to judge.
    pub fn drop_if_empty(&mut self, root: ProcessId) {
        if self
            .lineages
            .get(&root)
            .is_some_and(|(it, members)| *members == 0 && it.unjudged.is_none())
        {
            self.lineages.remove(&root);
            self.undecided.remove(&root);
        }
    }

    pub fn mark_leftovers(&mut self) {
        for process in self.processes.values_mut().filter(|process| process.life == Life::Running) {
            process.life = Life::Leftover;
        }
    }
}
