//! Which processes have the harness's rights, from before it has shown itself by a log, a hook or a model's answer.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Engine, command,
    lineage::Attribution,
    tree::{Life, Stage},
};
use crate::{
    harness::Spec,
    model::{
        HarnessName, Output, ProcessId, Role,
        format::digest,
        program::{Code, Program},
    },
};

const MAX_PROGRAMS: usize = 16;
const MAX_KINDS: usize = 64;
/// Beside shells: programs whose job is to start another as their child.
const LAUNCHERS: &[&str] = &[
    "aws-vault",
    "bunx",
    "bundle",
    "cargo",
    "catatonit",
    "conda",
    "cross-env",
    "direnv",
    "doas",
    "docker-init",
    "doppler",
    "dotenv",
    "dotenvx",
    "dumb-init",
    "entr",
    "expect",
    "flock",
    "go",
    "gosu",
    "hatch",
    "init",
    "just",
    "make",
    "micromamba",
    "mise",
    "mvn",
    "nix",
    "nodemon",
    "npm",
    "npm-cli.js",
    "npx",
    "npx-cli.js",
    "op",
    "pdm",
    "pipenv",
    "pipx",
    "pixi",
    "pnpm",
    "pnpm.cjs",
    "poetry",
    "runsv",
    "runsvdir",
    "runuser",
    "s6-supervise",
    "s6-svscan",
    "screen",
    "script",
    "setpriv",
    "sshd",
    "sshd-session",
    "strace",
    "su",
    "su-exec",
    "sudo",
    "supervisord",
    "systemd",
    "task",
    "tini",
    "tini-static",
    "tmux",
    "tsx",
    "uv",
    "uvx",
    "volta-shim",
    "watch",
    "xargs",
    "xvfb-run",
    "yarn",
    "yarn.js",
];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rights {
    /// What the harnesses so far have run. The same program is a harness when it is started again.
    programs: Vec<u64>,
    /// Those that are taken for harnesses by their program, and may yet start themselves a second time.
    presumed: BTreeSet<ProcessId>,
    /// The latest harnesses whose program is a known one.
    #[serde(default)]
    kinds: Vec<(ProcessId, HarnessName)>,
}

impl Rights {
    pub fn awaits_relaunch(&self) -> bool {
        !self.presumed.is_empty()
    }

    pub fn kind_of(&self, harness: ProcessId) -> Option<&HarnessName> {
        self.kinds.iter().find(|(it, _)| *it == harness).map(|(_, name)| name)
    }

    pub fn exited(&mut self, id: ProcessId) {
        self.presumed.remove(&id);
    }
}

fn is_launcher(program: &Program) -> bool {
    let is_plain = program.code == Code::Own && command::is_launcher(program.binary());
    program.is_shell() || is_plain || LAUNCHERS.contains(&program.name())
}

/// The same for two runs of one program or script, whatever their arguments.
fn identity(program: &Program) -> u64 {
    digest(&format!("{} {:?}", program.exe, program.code))
}

/// The arguments, less an interpreter's own and its script.
fn arguments(program: &Program) -> Option<&[String]> {
    let args = program.args.as_deref()?;
    let script = || args.iter().position(|it| !it.starts_with('-'));
    Some(&args[program.script().and_then(|_| script()).map_or(0, |at| at + 1)..])
}

impl Engine {
    /// Whether the harness has rights that its tools lack.
    pub(super) fn guards_rights(&self) -> bool {
        self.policy.has_harness_entries()
            || self.sandbox.has_harness_api
            || self.policy.apis().iter().any(|it| !it.is_for_tools)
    }

    fn spec_of(&self, program: &Program) -> Option<&'static Spec> {
        // A harness that runs itself as a search tool gives that tool's name.
        let name = if program.script().is_some() { program.name() } else { &program.called };
        let is_it = |it: &&Spec| it.command == name || it.credentials.programs.contains(&name);
        self.policy.harnesses().each().find(is_it)
    }

    fn program_of(&self, id: ProcessId) -> Option<&Program> {
        self.tree.process(id)?.ancestry.last()
    }

    /// Whether a process may use what is for the harness alone.
    pub fn has_rights(&self, id: ProcessId) -> bool {
        let Some(process) = self.tree.process(id).filter(|_| !self.sandbox.has_outside_harness)
        else {
            return false;
        };
        // A server's worker is a fork that runs the candidate's own code.
        let is_worker = || {
            let parent = self.tree.parent(id).and_then(|it| self.tree.process(it));
            let time = |it: &super::tree::Process| it.ancestry.last().map(|it| it.time);
            parent.is_some_and(|it| it.role == Role::Candidate && time(it) == time(process))
        };
        // A checkpoint of the first release has no roles.
        let is_tool = self.tree.lineage_of(id).is_some_and(|it| {
            it.harness.is_some() && !matches!(it.attribution, Some(Attribution::Harness))
        });
        !is_tool && (process.role.has_rights() || process.role == Role::Bystander && is_worker())
    }

    /// The running process with this pid.
    pub fn process_with(&self, pid: u32) -> Option<ProcessId> {
        self.tree.select(|it| it.pid == pid && it.life == Life::Running).pop()
    }

    /// The kind of harness that a process has been found to be.
    pub fn harness_name(&self, id: ProcessId) -> Option<&HarnessName> {
        let harness = self.tree.lineage(id)?.harness.as_ref().filter(|it| it.process == id)?;
        Some(&harness.name)
    }

    /// The kind of harness that a process would be, going by its program, and the folder that it started in.
    pub fn likely_harness(&self, id: ProcessId) -> (HarnessName, Option<&str>) {
        let program = self.program_of(id);
        let name =
            program.and_then(|it| self.spec_of(it)).map_or(HarnessName::NATIVE, |it| it.name);
        (name.into(), program.map(|it| it.cwd.as_str()))
    }

    fn give_role(&mut self, process: ProcessId, role: Role, out: &mut Vec<Output>) {
        let Some(known) = self.tree.process_mut(process).filter(|it| it.role != role) else {
            return;
        };
        known.role = role;
        out.extend(self.guards_rights().then_some(Output::Role { process, role }));
        for below in self.tree.descendants(process) {
            let Some(below) = self.tree.process_mut(below) else { continue };
            if matches!(below.role, Role::Launcher | Role::Candidate | Role::Bystander) {
                below.role = role.of_child();
            }
        }
    }

    /// From now on, what the launchers of a harness start beside it has no rights.
    fn give_harness_role(&mut self, id: ProcessId, out: &mut Vec<Output>) {
        self.give_role(id, Role::Harness, out);
        let above: Vec<_> = self.tree.line(id).skip(1).collect();
        for launcher in above {
            let is_launcher = |it: &super::tree::Process| {
                it.role == Role::Launcher && it.stage != Stage::Entering
            };
            if self.tree.process(launcher).is_some_and(is_launcher) {
                self.give_role(launcher, Role::Candidate, out);
            }
        }
    }

    /// For a process that has just shown itself to be a harness.
    pub(super) fn note_harness(&mut self, id: ProcessId, out: &mut Vec<Output>) {
        self.rights.presumed.remove(&id);
        let spec = self.program_of(id).and_then(|it| self.spec_of(it));
        if let Some(spec) = spec.filter(|_| self.rights.kind_of(id).is_none()) {
            self.rights.kinds.truncate(MAX_KINDS - 1);
            self.rights.kinds.insert(0, (id, spec.name.into()));
        }
        let program = self.program_of(id).filter(|it| !is_launcher(it)).map(identity);
        let programs = &mut self.rights.programs;
        programs
            .extend(program.filter(|it| !programs.contains(it) && programs.len() < MAX_PROGRAMS));
        self.give_harness_role(id, out);
    }

    /// For a process that has just run a program. `is_first` says that it has run none before, and is no wrapper.
    pub(super) fn note_program(&mut self, id: ProcessId, is_first: bool, out: &mut Vec<Output>) {
        let Some((process, program)) = self.tree.process(id).zip(self.program_of(id)) else {
            return;
        };
        let is_call = self
            .tree
            .lineage_of(id)
            .is_some_and(|it| matches!(it.attribution, Some(Attribution::Call { .. })));
        let is_harness = || {
            self.spec_of(program).is_some()
                || self.rights.programs.contains(&identity(program))
                || process.role == Role::Bystander && self.tree.is_relaunch(id)
        };
        let role = match process.role {
            Role::Harness => return,
            _ if process.stage == Stage::Entering => return,
            Role::Tool if is_first && self.is_second_half(id) => Role::Harness,
            Role::Tool => return,
            _ if is_call => Role::Tool,
            _ if is_launcher(program) || self.sandbox.has_outside_harness => return,
            _ if is_harness() => Role::Harness,
            Role::Launcher => Role::Candidate,
            Role::Candidate | Role::Bystander => return,
        };
        if role != Role::Harness {
            return self.give_role(id, role, out);
        }
        self.tree.parent(id).inspect(|it| self.rights.exited(*it));
        self.rights.presumed.insert(id);
        self.tree
            .process_mut(id)
            .into_iter()
            .for_each(|it| it.is_second_half = it.role == Role::Tool);
        self.tree.lineage_of_mut(id).into_iter().for_each(|it| it.is_early = false);
        self.give_harness_role(id, out);
    }

    /// Whether a child of a presumed harness is that harness's real program. No command starts without a shell.
    fn is_second_half(&self, id: ProcessId) -> bool {
        let parent = self.tree.parent(id).filter(|it| self.rights.presumed.contains(it));
        let Some((first, second)) =
            parent.and_then(|it| self.program_of(it)).zip(self.program_of(id))
        else {
            return false;
        };
        let name = |it| self.spec_of(it).map(|it| it.name);
        let has_same_arguments =
            arguments(first).is_some_and(|it| !it.is_empty() && Some(it) == arguments(second));
        !second.is_shell()
            && (self.tree.is_relaunch(id)
                || has_same_arguments
                || name(first).is_some() && name(first) == name(second))
    }
}
