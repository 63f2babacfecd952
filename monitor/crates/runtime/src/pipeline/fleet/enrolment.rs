//! Begins, changes and ends the watch of each of the daemon's sandboxes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use sandwatch_core::model::{Action, Identity, Input, PolicySource, SandboxInfo, Time, Workload};
use sandwatch_linux::{
    egress::{Rules, Saved},
    kernel::{Key, cgroups, key_of},
    sandbox::{act, identity, random_hex},
    sensor::Running,
};

use super::{adopt, checkpoint::Checkpoint, ending::Ending, hooks::Hooks, plan::Profile};
use crate::{
    logs::Calls,
    pipeline::{
        dataplane::{Dataplane, Handle},
        event_loop::EventLoop,
        sandbox::{Acted, EnforcedPolicy, Enforcement, PASSED_ON, Sandbox, SandboxFactory},
        sandboxes::Sandboxes,
    },
};

pub struct Enrolment {
    pub(super) dataplane: Handle<Dataplane>,
    pub(super) factory: SandboxFactory,
    /// Where the cgroup hierarchy is mounted.
    pub(super) hierarchy: PathBuf,
    pub node: Arc<str>,
    pub(super) hooks: Hooks,
    /// The cgroups on which the hooks wait for the matches of a pattern.
    pub(super) parents: BTreeSet<PathBuf>,
    pub(super) ending: Ending,
    /// For each sandbox, how many of its records an earlier daemon read.
    pub(super) sent: HashMap<Key, u64>,
    /// How many records have come of sandboxes that were not known.
    pub(super) missed: BTreeMap<Key, u64>,
    /// When each cgroup was let go. Its records from before then are of no interest.
    released: BTreeMap<Key, Time>,
    /// The kernel may hold log places of sandboxes that are gone.
    pub(super) has_stale_logs: bool,
    /// Who has asked for the reload that is under way.
    pub(super) reloader: Option<String>,
    /// What has been done to sandboxes, and has not been passed on to their pods yet.
    pub(super) actions: Handle<Vec<Acted>>,
}

/// A cgroup that is to become a sandbox.
pub(super) struct Newcomer<'a> {
    pub key: Key,
    pub cgroup: &'a str,
    pub workload: Workload,
    /// When it was made, if it may have run since then with nothing to hold it back.
    pub made: Option<Time>,
    /// An enforcing policy, an isolation or a freeze has been due all its life.
    pub was_confined: bool,
}

pub(super) fn name(cgroup: &str, workload: &Workload) -> Arc<str> {
    match workload {
        Workload {
            namespace: Some(namespace), pod: Some(pod), container: Some(container), ..
        } => format!("{namespace}/{pod}/{container}").into(),
        Workload { container: Some(container), .. } => container.as_str().into(),
        _ => cgroup.rsplit('/').next().unwrap_or(cgroup).into(),
    }
}

fn described(
    info: SandboxInfo,
    Profile { selector, has_harness_api, .. }: &Profile,
) -> SandboxInfo {
    SandboxInfo {
        has_harness_api: *has_harness_api,
        probes: selector.probes.clone(),
        executors: selector.executors.clone(),
        may_lack_calls: selector.tool_logs.is_empty() && !selector.has_outside_harness(),
        has_outside_harness: selector.has_outside_harness(),
        ..info
    }
}

fn name_outside_sources(sandbox: &mut Sandbox, Profile { selector, .. }: &Profile) {
    sandbox.takes_posts = selector.posted_calls;
    sandbox.observer.host_logs.name(&selector.host_tool_logs, sandbox.state.engine().sandbox());
    sandbox.observer.calls.set_outside_harness(selector.has_outside_harness());
}

/// Applies the identity that a container runtime has given for a sandbox.
pub fn identified(sandbox: &mut Sandbox, identity: Identity) {
    if sandbox.identity.replace(identity.clone()).as_ref() == Some(&identity) {
        return;
    }
    if *sandbox.info().workload != identity.workload {
        sandbox.feed([Input::Workload(identity.workload)]);
        sandbox.announce();
    }
    if let Some(runtime) = identity.opaque {
        sandbox.report_unprotected(format!(
            "it runs in {runtime}, which the host's kernel can't see into"
        ));
    }
    sandbox.check_privileges();
}

impl Enrolment {
    pub fn new(events: &EventLoop, hierarchy: PathBuf, node: Arc<str>) -> Self {
        Self {
            dataplane: events.dataplane.clone(),
            factory: events.factory.clone(),
            hierarchy,
            node,
            hooks: Hooks::default(),
            parents: BTreeSet::new(),
            ending: Ending::default(),
            sent: HashMap::new(),
            missed: BTreeMap::new(),
            released: BTreeMap::new(),
            has_stale_logs: false,
            reloader: None,
            actions: Handle::default(),
        }
    }

    pub(super) fn folder(&self, cgroup: &str) -> PathBuf {
        self.hierarchy.join(cgroup.trim_start_matches('/'))
    }

    /// A new cgroup at the same path is another.
    pub(super) fn exists(&self, key: Key, cgroup: &str) -> bool {
        cgroups::id(&self.folder(cgroup)).map(key_of) == Some(key)
    }

    pub(super) fn count_unpoliced(&self, duration: Duration) {
        self.factory.out.borrow().metrics.iter().for_each(|it| it.count_unpoliced(duration));
    }

    /// Puts the egress hooks on a cgroup, unless they are on one above it.
    pub(super) fn hook(&mut self, cgroup: &Path) -> Result<()> {
        self.hooks.cover(&mut self.dataplane.borrow_mut().programs, cgroup)
    }

    /// `earlier` is the sandbox's policy so far, to which `sandwatch allow` may have added.
    fn policy(
        &self,
        cgroup: &str,
        profile: &Profile,
        earlier: Option<&PolicySource>,
    ) -> EnforcedPolicy {
        let pod = identity::pod_cgroup(cgroup).map(|pod| self.folder(pod));
        let shared = EnforcedPolicy { pod, ..profile.policy.clone() };
        let earlier = earlier.filter(|it| !it.allowed.is_empty());
        let own = earlier.and_then(|earlier| Some(shared.source.clone()?.succeeding(earlier)));
        let own = own.map(|it| shared.with_source(it, &self.dataplane)).transpose();
        own.inspect_err(|it| tracing::warn!("what was allowed in {cgroup:?} is lost: {it:#}"))
            .ok()
            .flatten()
            .unwrap_or(shared)
    }

    fn open(
        &self,
        key: Key,
        info: SandboxInfo,
        profile: &Profile,
        saved: Option<Saved>,
        widened: Option<&PolicySource>,
    ) -> Sandbox {
        let (folder, policy) =
            (self.folder(&info.cgroup), self.policy(&info.cgroup, profile, widened));
        let enforcement = Enforcement::new(&self.dataplane, key, folder, policy, true, saved);
        let calls = Calls::inside(&profile.selector.tool_logs);
        let mut sandbox = self.factory.make(described(info, profile), enforcement, calls);
        name_outside_sources(&mut sandbox, profile);
        sandbox.actions = Some(self.actions.clone());
        sandbox
    }

    /// Puts a sandbox's policy in force, and starts its record.
    fn police(&mut self, sandbox: &mut Sandbox, resumed: Option<Input>) {
        let enforced = sandbox.enforce(sandbox.enforcement.policy.clone());
        let hooked = enforced.and_then(|()| self.hook(&sandbox.enforcement.cgroup));
        sandbox.announce();
        sandbox.feed_policy(None);
        sandbox.feed(resumed);
        if let Err(error) = hooked
            && sandbox.enforcement.exists()
        {
            sandbox.report_unprotected(format!("sandwatch could not police it: {error:#}"));
        }
    }

    /// Makes a sandbox of a cgroup. Any sandboxes below it become part of it.
    pub(super) fn enrol(
        &mut self,
        sandboxes: &mut Sandboxes,
        Newcomer { key, cgroup, workload, made, was_confined }: Newcomer,
        profile: &Profile,
    ) -> Result<()> {
        let folder = self.folder(cgroup);
        let absorbed = self.absorb(sandboxes, key, &folder, profile);
        self.released.remove(&key);
        let exists = self.exists(key, cgroup);
        let is_in_kernel = self.dataplane.borrow().maps.sandboxes.get(key).is_some();
        let is_known = is_in_kernel || !exists && profile.pattern().is_some();
        // Its records were read by another daemon, or while it was not known to this one.
        let missed = self.sent.remove(&key).unwrap_or(0) + self.missed.remove(&key).unwrap_or(0);
        let mut processes = Vec::new();
        if exists && (!is_known || absorbed.is_some() || missed > 0) {
            let maps = &mut self.dataplane.borrow_mut().maps;
            maps.start_counting(key);
            processes = adopt::seed(maps, key, &folder);
        }
        let running_since = adopt::first_program(&processes, &self.factory.clock.borrow());
        let unpoliced_since = if exists { running_since } else { made };
        let info = SandboxInfo {
            id: random_hex()?,
            name: name(cgroup, &workload),
            node: self.node.clone(),
            cgroup: cgroup.into(),
            workload: workload.into(),
            is_hosted: true,
            adopted: running_since.map(|_| self.factory.now()),
            ..SandboxInfo::default()
        };
        let mut sandbox = self.open(key, info, profile, None, None);
        self.police(&mut sandbox, None);
        // The kernel has isolated it from its start.
        if sandbox.enforcement.is_isolated {
            sandbox.feed([Input::Action {
                time: sandbox.now(),
                action: Action::Isolate,
                by: PASSED_ON.into(),
                error: None,
            }]);
        }
        sandbox.intake.taken = missed;
        sandbox.intake.lost += missed + u64::from(!exists && !is_known && made.is_some());
        if let Some(since) = unpoliced_since.filter(|_| was_confined && !is_known) {
            let (time, duration) = (sandbox.now(), sandbox.now().since(since));
            self.count_unpoliced(duration);
            sandbox.feed([Input::Unpoliced { time, duration, has_gone: !exists }]);
        }
        adopt::feed(&mut sandbox, processes);
        // A container may be gone again before its first record is read.
        match cgroups::processes(&folder).into_iter().next() {
            Some(0) => sandbox.report_unprotected(
                "its processes are outside the daemon's pid namespace (give the daemon hostPID, or --pid=host)".into(),
            ),
            Some(pid) => sandbox.observer.calls.entered(pid),
            None => {}
        }
        tracing::info!("watching {:?} ({})", sandbox.info().name, sandbox.enforcement.mode());
        for action in absorbed.into_iter().flatten() {
            let _ = sandbox.act(action, "a sandbox that is now part of it".into());
        }
        sandboxes.insert(sandbox);
        Ok(())
    }

    /// Goes on with a sandbox that an earlier daemon watched.
    pub(super) fn resume(&mut self, saved: Checkpoint, profile: &Profile) -> Sandbox {
        let Checkpoint { key, info, notes, engine, calls, host_logs, gate, is_last, .. } = saved;
        let mut sandbox = self.open(key, info, profile, Some(gate), saved.widened.as_ref());
        notes.restore(&mut sandbox);
        // The kernel has no count for a sandbox that is gone.
        let sent = self.sent.remove(&key);
        let count =
            sent.map_or(u64::from(!is_last), |sent| sent.saturating_sub(sandbox.intake.taken));
        sandbox.state.parts().1.restore(saved.remembered);
        sandbox.intake.taken += count;

        let Sandbox { enforcement, observer, state, first_pid, .. } = &mut sandbox;
        let pids =
            if enforcement.exists() { cgroups::processes(&enforcement.cgroup) } else { Vec::new() };
        if let Some(first) = Running::all(&pids).into_iter().min_by_key(|it| it.start) {
            observer.learn_environment(&first.env, state);
            if enforcement.gate.has_started() {
                *first_pid = Some(first.pid);
                observer.name_files.follow_those_of(first.pid, false, &enforcement.gate);
            }
        }
        observer.calls.resume(calls, &pids);
        observer.host_logs.resume(host_logs);
        for pid in pids {
            enforcement.serve_dns(pid).unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }
        self.police(&mut sandbox, Some(Input::Resume(engine)));
        sandbox.feed((count > 0).then_some(Input::Loss { time: sandbox.now(), count }));
        sandbox.check_privileges();
        sandbox
    }

    /// Applies the current version of a sandbox's selector.
    pub(super) fn reassign(&self, sandbox: &mut Sandbox, profile: &Profile) {
        let info = described(sandbox.info().clone(), profile);
        let (old, old_logs) =
            (sandbox.enforcement.policy.source.clone(), sandbox.enforcement.policy.logs);
        let enforced = sandbox.enforce(self.policy(&info.cgroup, profile, old.as_ref()));
        let source = &sandbox.enforcement.policy.source;
        let is_new = *source != old;
        if info != *sandbox.info() || is_new && source.is_none() {
            sandbox.feed_policy(Some(info));
        } else if is_new {
            sandbox.feed_policy(None);
        }
        if is_new {
            sandbox.check_privileges();
        }
        name_outside_sources(sandbox, profile);
        if sandbox.enforcement.policy.logs != old_logs {
            sandbox.observer.calls.name_logs(&profile.selector.tool_logs);
            adopt::find_harnesses(sandbox);
        }
        let error = enforced.err().map(|error| format!("{error:#}"));
        if is_new || error.is_some() {
            sandbox.feed([Input::Reload { time: sandbox.now(), error, by: self.reloader.clone() }]);
        }
    }

    /// A record has come of a sandbox that is not known.
    pub fn missed(&mut self, key: Key) {
        if !self.released.contains_key(&key) {
            *self.missed.entry(key).or_default() += 1;
        }
    }

    /// The sandbox's cgroup is gone. `lost` is the kernel's last count of its lost events.
    pub fn gone(&mut self, sandboxes: &mut Sandboxes, key: Key, lost: Option<u64>) {
        if let Some(mut sandbox) = sandboxes.remove(key) {
            sandbox.end(lost);
            let cgroup = &sandbox.enforcement.cgroup;
            if !self.parents.contains(cgroup) {
                self.hooks
                    .uncover(&self.dataplane.borrow().programs, cgroup, |id| key_of(id) == key);
            }
            self.ending.add(sandbox);
        }
        self.dataplane.borrow_mut().maps.remove(key);
        self.has_stale_logs = true;
    }

    /// The cgroup runs on, but is no longer a sandbox.
    pub(super) fn release(&mut self, sandboxes: &mut Sandboxes, key: Key) {
        self.gone(sandboxes, key, None);
        self.dataplane.borrow_mut().maps.forget_processes(key);
        self.released.insert(key, self.factory.now());
    }

    /// No record can still come of a cgroup that was let go this long before `reached`.
    pub(super) fn forget_released(&mut self, reached: Time, age: Duration) {
        self.released.retain(|_, time| *time + age > reached);
    }

    /// Releases the sandboxes below a new one, with no gap in enforcement, and gives the isolations and freezes that
    /// were in force on them. None if it has none below it.
    fn absorb(
        &mut self,
        sandboxes: &mut Sandboxes,
        key: Key,
        folder: &Path,
        profile: &Profile,
    ) -> Option<BTreeSet<Action>> {
        let below = sandboxes.below(folder).into_iter().map(|it| &it.enforcement);
        let below: Vec<_> = below.filter(|it| it.exists()).collect();
        below.first()?;
        let stops: BTreeSet<_> = below.iter().flat_map(|it| it.stops()).collect();
        let below: Vec<_> = below.iter().map(|it| (it.key(), it.cgroup.clone())).collect();
        let is_isolated = stops.contains(&Action::Isolate);
        let meanwhile =
            if is_isolated { Rules::closed().settings() } else { profile.policy.settings() };
        // `enrol` tries these again, and reports a failure.
        let is_set = self.dataplane.borrow_mut().maps.set(key, meanwhile);
        let _ = is_set.and_then(|()| self.hook(folder));
        for (key, cgroup) in below {
            if stops.contains(&Action::Freeze) && act::freeze(folder, true).is_ok() {
                let _ = act::freeze(&cgroup, false);
            }
            self.release(sandboxes, key);
        }
        Some(stops)
    }
}
