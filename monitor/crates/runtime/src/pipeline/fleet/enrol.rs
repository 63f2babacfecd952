//! Begins, changes and ends the watch of one of the daemon's sandboxes.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::Result;
use sandwatch_core::model::{Action, Identity, Input, SandboxInfo, Workload, runtime};
use sandwatch_linux::{
    egress::{Rules, Saved},
    kernel::{Key, cgroups, key_of},
    sandbox::{act, identity, random_hex},
    sensor::Running,
};

use super::{Fleet, adopt, checkpoint::Checkpoint, plan::Profile};
use crate::logs::Calls;
use crate::pipeline::{
    flow::Flow,
    watch::{Edges, Sandboxes},
    watched::{Terms, Watched},
};

fn name(cgroup: &str, workload: &Workload) -> Arc<str> {
    match workload {
        Workload {
            namespace: Some(namespace), pod: Some(pod), container: Some(container), ..
        } => format!("{namespace}/{pod}/{container}").into(),
        Workload { container: Some(container), .. } => container.as_str().into(),
        _ => cgroup.rsplit('/').next().unwrap_or(cgroup).into(),
    }
}

fn described(info: SandboxInfo, profile: &Profile) -> SandboxInfo {
    let selector = &profile.selector;
    SandboxInfo {
        probes: selector.probes.clone(),
        executors: selector.executors.clone(),
        may_lack_calls: selector.tool_logs.is_empty() && !selector.has_outside_harness(),
        has_outside_harness: selector.has_outside_harness(),
        ..info
    }
}

fn name_outside_sources(sandbox: &mut Watched, profile: &Profile) {
    let selector = &profile.selector;
    sandbox.takes_posts = selector.posted_calls;
    sandbox.host_logs.name(&selector.host_tool_logs, sandbox.flow.engine.sandbox());
    sandbox.calls.set_outside_harness(selector.has_outside_harness());
}

impl Fleet {
    fn terms(&self, cgroup: &str, profile: &Profile) -> Terms {
        Terms {
            pod: identity::pod_cgroup(cgroup).map(|pod| self.folder(pod)),
            ..profile.terms.clone()
        }
    }

    fn open(
        &self,
        edges: &mut Edges,
        key: Key,
        info: SandboxInfo,
        profile: &Profile,
        saved: Option<Saved>,
    ) -> Watched {
        let in_force = edges.maps.settings(key).unwrap_or_default();
        let rules = Rules { table: in_force.table, ..profile.terms.rules.clone() };
        let gate = edges.egress.admit(key, &rules, true, saved);
        let (folder, terms) = (self.folder(&info.cgroup), self.terms(&info.cgroup, profile));
        let calls = Calls::inside(&profile.selector.tool_logs);
        let mut sandbox =
            Watched::new(edges, folder, gate, calls, Flow::new(described(info, profile)));
        (sandbox.terms, sandbox.is_isolated) = (terms, in_force.isolated != 0);
        name_outside_sources(&mut sandbox, profile);
        sandbox
    }

    /// Puts its terms in force, and starts its record.
    fn police(&mut self, edges: &mut Edges, sandbox: &mut Watched, resumed: Option<Input>) {
        let held = sandbox.hold_to(edges, sandbox.terms.clone(), sandbox.is_isolated);
        let hooked = held.and_then(|()| self.hooks.cover(&mut edges.programs, &sandbox.cgroup));
        sandbox.announce(edges);
        sandbox.feed_policy(edges);
        sandbox.feed(edges, resumed);
        if let Err(error) = hooked
            && sandbox.exists()
        {
            sandbox.report_unprotected(edges, format!("sandwatch could not police it: {error:#}"));
        }
    }

    pub(super) fn enrol(
        &mut self,
        edges: &mut Edges,
        key: Key,
        cgroup: &str,
        workload: Workload,
        profile: &Profile,
        has_absorbed: bool,
    ) -> Result<Watched> {
        let folder = self.folder(cgroup);
        let exists = cgroups::id(&folder).map(key_of) == Some(key);
        let is_known = edges.maps.settings(key).is_some() || !exists && profile.pattern().is_some();
        // Its records were read by another daemon, or while it was not known to this one.
        let missed = self.sent.remove(&key).unwrap_or(0) + self.missed.remove(&key).unwrap_or(0);
        let mut processes = Vec::new();
        if exists && (!is_known || has_absorbed || missed > 0) {
            edges.maps.start_counting(key);
            processes = adopt::seed(&mut edges.maps, key, &folder);
        }
        let was_running = processes.iter().any(|(_, it)| !runtime::may_be(&it.exe, &it.exec.argv));
        let info = SandboxInfo {
            id: random_hex()?,
            name: name(cgroup, &workload),
            node: self.node.clone(),
            cgroup: cgroup.into(),
            workload: workload.into(),
            is_hosted: true,
            adopted: was_running.then(|| edges.clock.now()),
            ..SandboxInfo::default()
        };
        let mut sandbox = self.open(edges, key, info, profile, None);
        self.police(edges, &mut sandbox, None);
        sandbox.notes.taken = missed;
        sandbox.intake.lost += missed + u64::from(!exists && !is_known);
        sandbox.adopt(edges, processes);
        // A container may be gone again before its first record is read.
        cgroups::processes(&folder).into_iter().take(1).for_each(|pid| sandbox.calls.entered(pid));
        tracing::info!("watching {:?} ({})", sandbox.info().name, sandbox.mode());
        Ok(sandbox)
    }

    pub(super) fn resume(&mut self, edges: &mut Edges, saved: Checkpoint) -> Watched {
        let Checkpoint { key, info, notes, engine, calls, host_logs, gate, is_last, .. } = saved;
        // One that is no longer selected is let go by the survey that follows.
        let profile = self.choose(&info.cgroup, &info.workload).unwrap_or_default();
        let mut sandbox = self.open(edges, key, info, &profile, Some(gate));
        let sent = self.sent.remove(&key);
        // The kernel's count goes with the sandbox.
        let count = sent.map_or(u64::from(!is_last), |sent| sent.saturating_sub(notes.taken));
        sandbox.notes = notes;
        sandbox.redactor.restore(saved.remembered);
        sandbox.notes.taken += count;

        let pids = if sandbox.exists() { cgroups::processes(&sandbox.cgroup) } else { Vec::new() };
        let running = pids.iter().filter_map(|pid| Running::read(*pid));
        if let Some(first) = running.min_by_key(|it| it.start) {
            sandbox.learn_secrets(&first.env);
        }
        sandbox.calls.resume(calls, &pids);
        sandbox.host_logs.resume(host_logs);
        for pid in pids {
            edges.egress.serve(&sandbox.gate, pid).unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }
        self.police(edges, &mut sandbox, Some(Input::Resume(engine)));
        sandbox.feed(edges, (count > 0).then_some(Input::Loss { time: edges.clock.now(), count }));
        sandbox
    }

    pub(super) fn identified(edges: &mut Edges, sandbox: &mut Watched, identity: Identity) {
        sandbox.notes.is_identified = true;
        if *sandbox.info().workload != identity.workload {
            sandbox.feed(edges, [Input::Workload(identity.workload)]);
            sandbox.announce(edges);
        }
        if let Some(runtime) = identity.opaque {
            sandbox.report_unprotected(
                edges,
                format!("it runs in {runtime}, which the host's kernel can't see into"),
            );
        }
    }

    /// Holds a sandbox to its selector as that now stands.
    pub(super) fn reassign(&self, edges: &mut Edges, sandbox: &mut Watched, profile: &Profile) {
        let (info, old) =
            (described(sandbox.info().clone(), profile), sandbox.terms.source.clone());
        let old_logs = sandbox.terms.logs;
        let held = sandbox.hold_to(edges, self.terms(&info.cgroup, profile), sandbox.is_isolated);
        let is_new = sandbox.terms.source != old;
        if info != *sandbox.info() || is_new && sandbox.terms.source.is_none() {
            let state =
                std::mem::replace(&mut sandbox.flow, Flow::new(info)).engine.last_checkpoint();
            sandbox.feed_policy(edges);
            sandbox.feed(edges, [Input::Resume(state)]);
        } else if is_new {
            sandbox.feed_policy(edges);
        }
        name_outside_sources(sandbox, profile);
        if sandbox.terms.logs != old_logs {
            sandbox.calls.name_logs(&profile.selector.tool_logs);
            sandbox.find_harnesses(edges);
        }
        let error = held.err().map(|error| format!("{error:#}"));
        if is_new || error.is_some() {
            sandbox.feed(edges, [Input::Reload { time: edges.clock.now(), error }]);
        }
    }

    /// The sandbox's cgroup is gone. `lost` is the kernel's last count of its lost events.
    pub fn gone(
        &mut self,
        edges: &mut Edges,
        sandboxes: &mut Sandboxes,
        key: Key,
        lost: Option<u64>,
    ) {
        if let Some(mut sandbox) = sandboxes.remove(key) {
            sandbox.end(edges, lost);
            if !self.parents.contains(&sandbox.cgroup) {
                self.hooks.uncover(&edges.programs, &sandbox.cgroup, |id| key_of(id) == key);
            }
            self.ending.add(edges, sandbox);
        }
        edges.maps.remove(key);
        self.is_untidy = true;
    }

    /// The cgroup runs on, but is no longer a sandbox.
    pub(super) fn release(&mut self, edges: &mut Edges, sandboxes: &mut Sandboxes, key: Key) {
        self.gone(edges, sandboxes, key, None);
        edges.maps.forget_processes(key);
        self.released.insert(key, edges.clock.now());
    }

    /// If a new sandbox has others below it, lets those go with no gap, and gives what had been done to stop them.
    pub(super) fn absorb(
        &mut self,
        edges: &mut Edges,
        sandboxes: &mut Sandboxes,
        key: Key,
        folder: &Path,
        profile: &Profile,
    ) -> Option<BTreeSet<Action>> {
        let mut below = sandboxes.below(folder);
        below.retain(|it| it.exists());
        below.first()?;
        let stops: BTreeSet<_> = below.iter().flat_map(|sandbox| sandbox.stops()).collect();
        let below: Vec<_> = below.iter().map(|it| (it.key, it.cgroup.clone())).collect();
        let meanwhile = if stops.contains(&Action::Isolate) {
            Rules::closed().settings()
        } else {
            profile.terms.settings()
        };
        // `enrol` tries these again, and reports a failure.
        let _ = edges
            .maps
            .set(key, meanwhile)
            .and_then(|()| self.hooks.cover(&mut edges.programs, folder));
        for (key, cgroup) in below {
            if stops.contains(&Action::Freeze) && act::freeze(folder, true).is_ok() {
                let _ = act::freeze(&cgroup, false);
            }
            self.release(edges, sandboxes, key);
        }
        Some(stops)
    }
}
