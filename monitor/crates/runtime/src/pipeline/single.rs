//! Monitors the one sandbox that `run` makes.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::fd::BorrowedFd,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use sandwatch_core::{
    model::{Action, FileSensor, Input, PolicySource, Resource, SandboxInfo},
    policy::{Mode, Policy},
};
use sandwatch_harness::SPECS;
use sandwatch_history::snapshots::Recorder;
use sandwatch_linux::kernel::{Kernel, LoadOptions, Pinning, cgroups, key_of};

use super::{
    JailLink, Outputs, Report,
    destinations::Destinations,
    event_loop::{EventLoop, Wake},
    sandbox::{EnforcedPolicy, Enforcement, Sandbox},
};
use crate::{control::Server, gateway, logs::Calls};

pub struct Setup {
    pub sandbox: SandboxInfo,
    pub cgroup: PathBuf,
    pub policy: Option<PolicySource>,
    pub tool_logs: Vec<PathBuf>,
    /// The command's environment and starting folder.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub outputs: Outputs,
    pub jail: JailLink,
    pub file_sensor: Option<FileSensor>,
    pub gateway: gateway::Settings,
    /// The harnesses' login files, if tools are to be kept from them.
    pub logins: Vec<PathBuf>,
    /// The harness that is known to run the hook.
    pub hooked: Option<&'static str>,
}

pub struct Single(EventLoop);

impl Single {
    /// Once this returns, whatever enters the cgroup is watched and held to the policy. An enforcing policy is
    /// pinned, and holds until whoever removes the cgroup removes the pins.
    pub fn start(mut setup: Setup) -> Result<Self> {
        let policy =
            setup.policy.as_ref().map(|it| Policy::parse(it, SPECS)).transpose()?.map(Arc::new);
        let mut calls = Calls::new(&setup.tool_logs, &setup.env, &setup.cwd)?;
        setup.hooked.inspect(|it| calls.expect_hook(it));
        let id = cgroups::id(&setup.cgroup)
            .with_context(|| format!("can't read {}", setup.cgroup.display()))?;
        let enforces = policy.as_ref().is_some_and(|policy| policy.mode() == Mode::Enforce);
        let name = Arc::clone(&setup.sandbox.name);
        let out = Destinations::for_one(&setup.sandbox, setup.outputs)?;
        let pinning = if enforces { Pinning::Sandbox(id) } else { Pinning::Unpinned };
        // Refusals are reported even with no policy, since the jail makes the history read-only.
        let load_options = LoadOptions { files: setup.file_sensor, reports_refusals: true };
        let mut events = EventLoop::start(Kernel::load(pinning, load_options)?, Vec::new(), out)?;
        events.has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();

        events.apis = setup.gateway;
        events.logins = gateway::logins::guard(&setup.logins, &setup.sandbox.cgroup)
            .unwrap_or_else(|error| {
                if setup.logins.iter().any(|it| it.exists()) {
                    tracing::warn!("tools can read the harness's login, because {error:#}");
                }
                None
            });

        let dataplane = &events.dataplane;
        let unset = EnforcedPolicy::default();
        let enforcement =
            Enforcement::new(dataplane, key_of(id), setup.cgroup, unset.clone(), false, None);
        let mut sandbox = events.factory.make(setup.sandbox, enforcement, calls);
        let rules = dataplane.borrow_mut().egress.stage(policy)?;
        sandbox.enforce(EnforcedPolicy { rules, source: setup.policy, ..unset })?;
        sandbox.enforcement.add_log_places(&sandbox.observer.calls.places())?;
        dataplane.borrow_mut().programs.hook(&sandbox.enforcement.cgroup)?;
        sandbox.observer.learn_variables(&setup.env, &mut sandbox.state);
        setup.jail.update_open_sockets(&mut dataplane.borrow_mut().maps)?;
        setup.jail.started(&sandbox.enforcement.cgroup);
        sandbox.observer.jail = Some(setup.jail);
        sandbox.observer.name_files.follow_own(&sandbox.enforcement.gate);
        sandbox.announce();
        sandbox.feed_policy(None);
        events.sandboxes.insert(sandbox);
        // Where /run is read-only, a run can still watch.
        events.control = Server::start(&name).inspect_err(|error| tracing::warn!("{error:#}")).ok();
        Ok(Self(events))
    }

    /// Goes on without snapshots, unless `is_ready` finds that their first state has been saved.
    pub fn await_snapshots(&mut self, is_ready: impl FnOnce(&Recorder) -> bool) {
        self.0.factory.out.borrow_mut().snapshots.take_if(|it| !is_ready(it));
    }

    /// Works until one of `wake` is readable, urgent or hung up, or someone asks for a reload.
    pub fn until(&mut self, wake: &[BorrowedFd]) -> Result<Wake> {
        self.0.until(wake)
    }

    fn sandbox(&mut self) -> &mut Sandbox {
        self.0.sandboxes.values_mut().next().expect("only a daemon's sandboxes come and go")
    }

    /// Puts a new policy in force and gives a line for each change, or records why the old one stays.
    pub fn reload(
        &mut self,
        source: Result<PolicySource>,
        by: Option<String>,
    ) -> Result<Vec<String>> {
        self.0.catch_up();
        let dataplane = self.0.dataplane.clone();
        let sandbox = self.sandbox();
        let old = sandbox.enforcement.policy.clone();
        let loaded = source.and_then(|source| {
            sandbox.change_policy(old.source.iter().fold(source, PolicySource::succeeding))?;
            Ok(old.changes_to(&sandbox.enforcement.policy))
        });
        dataplane.borrow_mut().egress.retain_rules(&[sandbox.enforcement.policy.rules.table]);
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        sandbox.feed([Input::Reload { time: sandbox.now(), error, by }]);
        self.0.flush();
        loaded
    }

    /// The kernel has held the sandbox to a limit `count` more times.
    pub fn limit_reached(&mut self, resource: Resource, limit: u64, count: u64) {
        let time = self.0.factory.now();
        self.sandbox().feed([Input::Limit { time, resource, limit, count }]);
    }

    /// The run's time is up, and the sandbox is about to be ended.
    pub fn timed_out(&mut self) {
        let (time, by) = (self.0.catch_up(), "timeout".into());
        self.sandbox().feed([Input::Action { time, action: Action::Kill, by, error: None }]);
    }

    /// The command has exited: what still runs now is left over.
    pub fn closing(&mut self) {
        let now = self.0.catch_up();
        self.sandbox().feed([Input::Closing(now)]);
    }

    /// Ends the watch and gives the report. The cgroup must be empty.
    pub fn finish(mut self) -> Report {
        self.0.catch_up();
        let sandbox = self.sandbox();
        sandbox.observer.jail.iter_mut().for_each(JailLink::finish);
        sandbox.end(None);
        let recorder = self.0.factory.out.borrow_mut().snapshots.take();
        let mut snapshots = recorder.map(Recorder::finish).unwrap_or_default();
        let sandbox = self.sandbox();
        sandbox.report_lost_work(std::mem::take(&mut snapshots.lost_work));
        sandbox.close(Some(Duration::MAX));
        self.0.dataplane.borrow_mut().programs.flush_log();
        Report { snapshots, ..self.0.factory.out.borrow_mut().report() }
    }
}
