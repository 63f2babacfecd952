//! The policy that the kernel enforces for one sandbox, and the actions that stop the sandbox.

use std::{
    cell::Cell,
    path::PathBuf,
    sync::Arc,
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use monitor_common::maps::{self, Process};
use rustix::process::{Pid, Signal, kill_process};
use sandwatch_core::{
    engine::Engine,
    model::{Action, PolicySource, ProcessId, Role, Time},
    policy::{Mode, Policy},
};
use sandwatch_harness::SPECS;
use sandwatch_linux::{
    egress::{Gate, Rules, Saved, Wanted},
    kernel::{Key, SandboxMaps, cgroups, key_of},
    sandbox::act,
};

use tokio::sync::watch;

use crate::{
    logs::LogPlace,
    pipeline::dataplane::{Dataplane, Handle},
};

/// Destroying a sandbox's refused connections takes at most one part in this many of the monitor's time.
const CUT_TIME_SHARE: u32 = 10;

/// The policy that the kernel enforces for a sandbox.
#[derive(Clone, Default)]
pub struct EnforcedPolicy {
    pub rules: Rules,
    pub source: Option<PolicySource>,
    /// [`maps::Sandbox::logs`].
    pub logs: u32,
    /// The cgroup of the sandbox's pod.
    pub pod: Option<PathBuf>,
}

impl EnforcedPolicy {
    /// The same with another policy, whose rules are then in the kernel and not yet in force.
    pub fn with_source(&self, source: PolicySource, dataplane: &Handle<Dataplane>) -> Result<Self> {
        let policy = Arc::new(Policy::parse(&source, SPECS)?);
        let rules = dataplane.borrow_mut().egress.stage(Some(policy))?;
        Ok(Self { rules, source: Some(source), ..self.clone() })
    }

    /// A line for each change, for a person.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let both = self.rules.policy.as_ref().zip(new.rules.policy.as_ref());
        let lines = both.map(|(old, new)| old.changes_to(new)).unwrap_or_default();
        if lines.is_empty() && self.source != new.source {
            return vec!["no entry or rule has changed, but other settings may have".into()];
        }
        lines
    }

    pub fn settings(&self) -> maps::Sandbox {
        let pod = self.pod.as_deref().and_then(cgroups::id).map_or(0, key_of);
        maps::Sandbox { logs: self.logs, pod, ..self.rules.settings() }
    }
}

/// The same settings, with no traffic allowed in or out.
pub fn isolated(settings: maps::Sandbox) -> maps::Sandbox {
    maps::Sandbox {
        mode: maps::mode::ENFORCE,
        table: 0,
        limits_inbound: 1,
        isolated: 1,
        ..settings
    }
}

pub struct Enforcement {
    pub(super) dataplane: Handle<Dataplane>,
    pub cgroup: PathBuf,
    pub gate: Gate,
    pub policy: EnforcedPolicy,
    pub is_isolated: bool,
    /// What [`Self::check_frozen`] last found.
    pub was_frozen: Cell<bool>,
    /// Why the sandbox can't be watched or policed, if that is so.
    pub unprotected: Option<String>,
    /// It is policed all the same, and `unprotected` tells of a way round that.
    pub is_only_weak: bool,
    /// The kernel drops the packets of a connection, whose owner waits until its socket is destroyed.
    pub has_cut_flows: bool,
    next_cut: Time,
    /// A change ends the requests that the gateway is relaying.
    pub requests: watch::Sender<()>,
}

impl Enforcement {
    /// Takes over what the kernel has in force for `key`. `policy` follows at [`Self::enforce`].
    pub fn new(
        dataplane: &Handle<Dataplane>,
        key: Key,
        cgroup: PathBuf,
        policy: EnforcedPolicy,
        is_hosted: bool,
        saved: Option<Saved>,
    ) -> Self {
        let Dataplane { maps, egress, .. } = &mut *dataplane.borrow_mut();
        let in_force = maps.sandboxes.get(key).unwrap_or_default();
        let rules = Rules { table: in_force.table, ..policy.rules.clone() };
        Self {
            dataplane: dataplane.clone(),
            cgroup,
            gate: egress.admit(key, &rules, is_hosted, saved),
            policy,
            is_isolated: in_force.isolated != 0,
            was_frozen: Cell::default(),
            unprotected: None,
            is_only_weak: false,
            has_cut_flows: false,
            next_cut: Time::default(),
            requests: watch::Sender::default(),
        }
    }

    pub fn key(&self) -> Key {
        self.gate.key
    }

    /// A new cgroup at the same path is another sandbox.
    pub fn exists(&self) -> bool {
        cgroups::id(&self.cgroup).map(key_of) == Some(self.key())
    }

    pub fn mode(&self) -> &'static str {
        match self.policy.rules.mode() {
            Some(Mode::Enforce) => "enforce",
            Some(Mode::Audit) => "audit",
            None => "watch",
        }
    }

    pub fn with_maps<T>(&self, task: impl FnOnce(&mut SandboxMaps) -> T) -> T {
        task(&mut self.dataplane.borrow_mut().maps)
    }

    /// The kernel's count of the sandbox's lost events. None once the sandbox is gone.
    pub fn lost_events(&self) -> Option<u64> {
        Some(self.with_maps(|maps| maps.counters.get(self.key()))?.lost)
    }

    pub fn process(&self, id: ProcessId) -> Option<Process> {
        self.with_maps(|maps| maps.process_by_id(id.0))
    }

    /// Tells the kernel that a process which opens a file in these places for writing is a harness opening its log.
    pub fn add_log_places(&self, places: &[LogPlace]) -> Result<()> {
        let maps = &mut self.dataplane.borrow_mut().maps;
        places.iter().try_for_each(|place| maps.add_log(self.key(), &place.path, place.folder))
    }

    /// Puts the DNS proxy in this process's network namespace.
    pub fn serve_dns(&self, pid: u32) -> Result<()> {
        self.dataplane.borrow_mut().egress.proxy.serve(&self.gate, pid).map(drop)
    }

    /// A hosted sandbox's first program has started, as this process.
    pub fn started(&self, pid: u32, time: SystemTime) -> Result<()> {
        self.dataplane.borrow_mut().egress.started(&self.gate, pid, time)
    }

    pub fn dismiss(&mut self) {
        self.dataplane.borrow_mut().egress.dismiss(&mut self.gate);
    }

    /// Puts a policy in force with no gap, and ends the flows that it does not allow. On an error the old one stays.
    pub fn enforce(
        &mut self,
        policy: EnforcedPolicy,
        is_isolated: bool,
        engine: &Engine,
        now: Time,
    ) -> Result<()> {
        let (mut rules, mut settings) = (policy.rules.clone(), policy.settings());
        if is_isolated {
            rules = Rules::closed();
            settings = isolated(settings);
            self.with_maps(|maps| maps.change_node(|node| node.isolated = 1))?;
        }
        let old = self.with_maps(|maps| maps.sandboxes.get(self.key()));
        // The kernel has removed the entry of a sandbox that is gone.
        let has_changed = old != Some(settings) && self.exists();
        let flip =
            || if has_changed { self.with_maps(|it| it.set(self.key(), settings)) } else { Ok(()) };
        self.gate.switch(&rules, flip)?;
        let is_stricter = old
            .is_some_and(|old| maps::Sandbox { logs: old.logs, pod: old.pod, ..settings } != old);
        let narrows_apis = self.policy.rules.policy.as_ref().is_some_and(|old| {
            policy.rules.policy.as_ref().is_none_or(|new| old.has_apis_narrowed_by(new))
        });
        if is_isolated || narrows_apis {
            self.requests.send_replace(());
        }
        (self.policy, self.is_isolated) = (policy, is_isolated);
        self.lease(engine, now);
        if has_changed && is_stricter && rules.mode() == Some(Mode::Enforce) {
            self.end_flows();
        }
        Ok(())
    }

    /// Ends the flows that nothing allows any more.
    fn end_flows(&self) {
        let peers = self.policy.pod.as_ref().unwrap_or(&self.cgroup);
        self.dataplane.borrow().egress.end_flows(&self.gate, &self.cgroup, peers, self.is_isolated);
    }

    pub fn end_cut_flows(&mut self, now: Time) {
        if now >= self.next_cut && std::mem::take(&mut self.has_cut_flows) {
            let began = Instant::now();
            self.dataplane.borrow().egress.end_cut_flows(&self.cgroup);
            self.next_cut = now + began.elapsed() * CUT_TIME_SHARE;
        }
    }

    /// Gives open calls their egress, and says which processes to stop at their exec. The kernel agrees with the
    /// engine when this returns.
    pub fn lease(&mut self, engine: &Engine, now: Time) {
        let needs =
            engine.needs(self.policy.rules.policy.as_deref().unwrap_or(engine.policy()), now);
        for root in needs.lists.keys().filter(|root| **root != ProcessId::NONE) {
            // A process that enters from outside has no lineage, and an executor's child has the executor's.
            if self.gate.leases.flowing(root.0) == 0 {
                self.mark(*root, Role::Tool);
            }
        }
        self.gate.lease(Wanted {
            table: if self.is_isolated { 0 } else { self.policy.rules.table },
            lists: needs.lists.into_iter().map(|(root, lists)| (root.0, lists)).collect(),
            stops: needs.stops.then(|| !engine.sandbox().executors.is_empty()),
            checks_commands: needs.checks_commands,
        });
    }

    /// Tells the kernel of a process's role. A tool becomes the root of a lineage.
    pub fn mark(&self, id: ProcessId, role: Role) {
        let Some(process) = self.process(id) else { return };
        let marked = self.with_maps(|maps| match role {
            Role::Harness => maps.mark_harness(process),
            Role::Tool if process.lineage != id.0 => {
                maps.replace_process(Process { lineage: id.0, ..process })
            }
            Role::Candidate => {
                maps.mark_candidate(process);
                Ok(())
            }
            Role::Tool | Role::Launcher | Role::Bystander => Ok(()),
        });
        marked
            .unwrap_or_else(|error| tracing::debug!("can't mark a process as {role:?}: {error:#}"));
    }

    /// Keeps the leases from lapsing, and ends the flows of those that have drained.
    pub fn renew_leases(&mut self, engine: &Engine, now: Time) {
        self.lease(engine, now);
        if self.gate.leases.renew() {
            self.end_flows();
        }
    }

    /// Whether the process was still there to get the signal.
    pub fn signal(&self, id: ProcessId, signal: Signal) -> bool {
        self.process(id).and_then(|it| Pid::from_raw(it.pid.cast_signed())).is_some_and(|pid| {
            kill_process(pid, signal)
                .inspect_err(|error| tracing::debug!("can't signal a stopped process: {error}"))
                .is_ok()
        })
    }

    pub fn check_frozen(&self) -> bool {
        self.was_frozen.set(act::is_frozen(&self.cgroup).unwrap_or(false));
        self.was_frozen.get()
    }

    /// The actions in force that `resume` would undo.
    pub fn stops(&self) -> Vec<Action> {
        let isolation = self.is_isolated.then_some(Action::Isolate);
        isolation.into_iter().chain(self.check_frozen().then_some(Action::Freeze)).collect()
    }

    pub fn act(&mut self, action: Action, engine: &Engine, now: Time) -> Result<()> {
        ensure!(self.exists(), "the sandbox has gone");
        match action {
            Action::Isolate => {
                self.enforce(self.policy.clone(), true, engine, now)?;
                let Some(reason) = &self.unprotected else { return Ok(()) };
                bail!("its traffic may go on, because {reason}; freeze or kill it")
            }
            Action::Freeze => act::freeze(&self.cgroup, true).context("can't freeze its cgroup"),
            Action::Resume => {
                self.enforce(self.policy.clone(), false, engine, now)?;
                act::freeze(&self.cgroup, false).context("can't thaw its cgroup")
            }
            Action::Kill => act::kill(&self.cgroup).context("can't kill its cgroup"),
        }
    }
}
