//! The watch of the one sandbox that `run` makes.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::fd::BorrowedFd,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{
    model::{Action, FileSensor, Input, PolicySource, Resource, SandboxInfo},
    policy::{Mode, Policy},
};
use sandwatch_harness::SPECS;
use sandwatch_linux::{
    egress::Rules,
    kernel::{Hold, Wishes, cgroups, key_of},
};

use super::{
    Outputs, Report, Walls,
    destinations::Destinations,
    flow::Flow,
    watch::{Edges, Watch},
    watched::{Terms, Watched},
};
use crate::control::Server;
use crate::logs::Calls;

pub struct Setup {
    pub sandbox: SandboxInfo,
    pub cgroup: PathBuf,
    pub policy: Option<PolicySource>,
    pub tool_logs: Vec<PathBuf>,
    /// The command's environment and starting folder.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub outputs: Outputs,
    pub walls: Walls,
    pub file_sensor: Option<FileSensor>,
}

pub struct Single(Watch);

impl Single {
    /// Once this returns, whatever enters the cgroup is watched and held to the policy. An enforcing policy is
    /// pinned, and holds until whoever removes the cgroup removes the pins.
    pub fn start(mut setup: Setup) -> Result<Self> {
        let policy =
            setup.policy.as_ref().map(|it| Policy::parse(it, SPECS)).transpose()?.map(Arc::new);
        let calls = Calls::new(&setup.tool_logs, &setup.env, &setup.cwd)?;
        let id = cgroups::id(&setup.cgroup)
            .with_context(|| format!("can't read {}", setup.cgroup.display()))?;
        let enforces = policy.as_ref().is_some_and(|policy| policy.mode() == Mode::Enforce);
        let name = Arc::clone(&setup.sandbox.name);
        let flow = Flow::reported(setup.sandbox, setup.outputs.record.take())?;
        let hold = if enforces { Hold::Sandbox(id) } else { Hold::Unpinned };
        // With no policy too, its history is read-only.
        let wishes = Wishes { files: setup.file_sensor, has_jail: true };
        let mut watch = Watch::start(hold, wishes, Destinations::new(setup.outputs)?)?;

        let edges = &mut watch.edges;
        let gate = edges.egress.admit(key_of(id), &Rules::default(), false, None);
        let mut sandbox = Watched::new(edges, setup.cgroup, gate, calls, flow);
        let terms =
            Terms { rules: edges.egress.stage(policy)?, source: setup.policy, ..Terms::default() };
        sandbox.hold_to(edges, terms, false)?;
        sandbox.add_places(edges, &sandbox.calls.places())?;
        edges.programs.hook(&sandbox.cgroup)?;
        sandbox.redactor.learn(&setup.env);
        sandbox.notes.secrets.note_variables(&setup.env);
        setup.walls.update_open_sockets(&mut edges.maps)?;
        setup.walls.started(&sandbox.cgroup);
        sandbox.intake.walls = Some(setup.walls);
        sandbox.holds.has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        sandbox.announce(edges);
        sandbox.feed_policy(edges);
        watch.sandboxes.insert(sandbox);
        // Where /run is read-only, a run can still watch.
        watch.control = Server::start(&name).inspect_err(|error| tracing::warn!("{error:#}")).ok();
        Ok(Self(watch))
    }

    /// Works until one of `wake` is readable, urgent or hung up, and gives its index.
    pub fn until(&mut self, wake: &[BorrowedFd]) -> Result<usize> {
        self.0.until(wake)
    }

    fn parts(&mut self) -> (&mut Edges, &mut Watched) {
        let sandbox = self.0.sandboxes.values_mut().next();
        (&mut self.0.edges, sandbox.expect("only a daemon's sandboxes come and go"))
    }

    /// Puts a new policy in force, or records why the old one stays.
    pub fn reload(&mut self, source: Result<PolicySource>) -> Result<()> {
        self.0.catch_up();
        let (edges, sandbox) = self.parts();
        let loaded = source.and_then(|source| {
            let policy = Arc::new(Policy::parse(&source, SPECS)?);
            // These decide how the command is started and what is pinned.
            let fixed = |policy: &Policy| (policy.mode(), policy.unix_sockets());
            ensure!(
                sandbox.terms.rules.policy.as_deref().map(fixed) == Some(fixed(&policy)),
                "`mode` and `unix:` entries can't change while the command runs: undo that change, or start a new run"
            );
            ensure!(
                sandbox.terms.rules.policy.as_ref().is_some_and(|old| old.shapes_like(&policy)),
                "[files] and [env] can't change while the command runs: undo that change, or start a new run"
            );
            ensure!(
                sandbox.terms.rules.policy.as_ref().is_some_and(|old| old.limits() == policy.limits()),
                "[limits] can't change while the command runs: undo that change, or start a new run"
            );
            let terms = Terms { rules: edges.egress.stage(Some(policy))?, source: Some(source), ..Terms::default() };
            sandbox.hold_to(edges, terms, sandbox.is_isolated)?;
            sandbox.feed_policy(edges);
            Ok(())
        });
        edges.egress.retain_rules(&[sandbox.terms.rules.table]);
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        sandbox.feed(edges, [Input::Reload { time: edges.clock.now(), error }]);
        edges.out.flush();
        loaded
    }

    /// The kernel has held the sandbox to a limit `count` more times.
    pub fn limit_reached(&mut self, resource: Resource, limit: u64, count: u64) {
        let (edges, sandbox) = self.parts();
        sandbox.feed(edges, [Input::Limit { time: edges.clock.now(), resource, limit, count }]);
    }

    /// The run's time is up, and the sandbox is about to be ended.
    pub fn timed_out(&mut self) {
        let time = self.0.catch_up();
        let (edges, sandbox) = self.parts();
        let by = "timeout".into();
        sandbox.feed(edges, [Input::Action { time, action: Action::Kill, by, error: None }]);
    }

    /// The command has exited: what still runs now is left over.
    pub fn closing(&mut self) {
        let now = self.0.catch_up();
        let (edges, sandbox) = self.parts();
        sandbox.feed(edges, [Input::Closing(now)]);
    }

    /// For when the cgroup is empty.
    pub fn finish(mut self) -> Report {
        self.0.catch_up();
        let (edges, sandbox) = self.parts();
        sandbox.intake.walls.iter_mut().for_each(Walls::finish);
        sandbox.end(edges, None);
        sandbox.end_shared(edges, true);
        sandbox.announce_end(edges);
        edges.programs.flush_log();
        std::mem::replace(&mut sandbox.flow, Flow::new(SandboxInfo::default()))
            .report(&mut edges.out)
    }
}
