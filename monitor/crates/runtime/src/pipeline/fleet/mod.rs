//! The daemon's sandboxes: which cgroups are selected, as they and the config come and go.

mod adopt;
mod checkpoint;
mod daemon;
mod ending;
mod enrolment;
mod hooks;
mod identities;
mod nesting;
mod node_alerts;
mod plan;
mod pods;
mod stops;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use daemon::{Daemon, Host, Succession};
use enrolment::{Enrolment, Newcomer};
use identities::Identities;
use monitor_common::{glob, maps::MAX_STOPPED};
pub use plan::Plan;
use plan::Profile;
use pods::Pods;
use sandwatch_core::{
    config::{Selection, Selector, select},
    model::{Action, Identity, Time},
    policy::Mode,
};
use sandwatch_harness::paths;
use sandwatch_linux::{
    kernel::{Key, cgroups, key_of},
    sandbox::identity,
};
pub use stops::Stops;

use super::{dataplane::Dataplane, sandbox::isolated, sandboxes::Sandboxes};
use crate::control::{self, hook_log::HookLog};

const TIDY_INTERVAL: Duration = Duration::from_secs(2);
/// How often all cgroups are scanned, in case the record of one was lost.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Fleet {
    pub enrolment: Enrolment,
    /// The daemon's own cgroup.
    own: String,
    /// The whole path of the node's top cgroup. All other paths here begin at that.
    prefix: String,
    pods: Pods,
    profiles: Vec<Profile>,
    /// During a start or a reload, the selectors that were in force before. What only the new ones select has had no
    /// policy to miss.
    earlier: Option<Vec<Selector>>,
    hook_log: HookLog,
    /// When each container began that had gone, with no name and no hook, by the time that the daemon heard of it.
    unnamed: Vec<Time>,
    identities: Identities,
    stops: Stops,
    /// A new stop is being passed on to the other containers of its pod.
    is_spreading: bool,
    /// When each sandbox was found to have no cgroup, with no record of its end yet.
    vanished: BTreeMap<Key, Time>,
    next_tidy: Time,
    next_survey: Time,
}

/// The whole path of the cgroup that /proc calls `seen`, given that it calls `own` `own_seen`.
fn in_hierarchy(own: &str, own_seen: &str, seen: &str) -> PathBuf {
    let way_up = "/..".repeat(own_seen.split('/').filter(|part| !part.is_empty()).count());
    paths::normalise(format!("{own}{way_up}/{seen}").as_ref())
}

/// Everyone may read it, whatever the daemon's umask, since programs look up their own limits.
fn make_cgroup(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|it| !it.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.iter().try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))
}

impl Fleet {
    fn new(enrolment: Enrolment, own: String, prefix: String, state_dir: &Path) -> Self {
        Self {
            identities: Identities::new(enrolment.hierarchy.clone()),
            enrolment,
            own,
            prefix,
            pods: Pods::default(),
            profiles: Vec::new(),
            earlier: None,
            hook_log: HookLog::of(&control::daemon_name(state_dir)),
            unnamed: Vec::new(),
            stops: Stops::load(state_dir),
            is_spreading: false,
            vanished: BTreeMap::new(),
            next_tidy: Time::default(),
            next_survey: Time::default(),
        }
    }

    /// A container that is not identified yet may be about to start its first program.
    pub fn expects_start(&self) -> bool {
        self.identities.expects_start
    }

    /// The store has replaced a damaged database, and the checkpoints are lost with it.
    pub fn history_replaced(&mut self, sandboxes: &mut Sandboxes, replacement: &str) {
        tracing::error!("{replacement}");
        // Borrowing them mutably wakes the resting ones, so that they get new checkpoints too.
        sandboxes.values_mut().for_each(|it| it.checkpointed.set(None));
        node_alerts::history_loss(&self.enrolment, replacement);
    }

    pub fn report_blindness(&self, reason: &str) {
        node_alerts::blindness(&self.enrolment, reason);
    }

    /// Whether the kernel has this process in any sandbox.
    pub fn watches_process(&self, pid: u32) -> bool {
        self.enrolment.dataplane.borrow().maps.process_by_pid(pid).is_some()
    }

    /// /proc gives a cgroup's path from the root of the reader's cgroup namespace, and a pod has its own.
    pub fn whole_path(&self, seen: &str) -> PathBuf {
        in_hierarchy(&self.own, &control::cgroup_of("self").unwrap_or_default(), seen)
    }

    fn follow_kubelet(&mut self) {
        let own_seen = control::cgroup_of("self").unwrap_or_default();
        self.pods.follow_kubelet(&self.enrolment, |seen| in_hierarchy(&self.own, &own_seen, seen));
    }

    fn select(&self, cgroup: &str, identity: &Identity) -> Selection<'_> {
        select(self.profiles.iter().map(|it| &it.selector), cgroup, identity)
    }

    /// A container of a stopped pod is a sandbox even if nothing selects it, since it would lend its network to the
    /// others.
    fn choose(&self, cgroup: &str, identity: &Identity) -> Option<Profile> {
        let is_spared =
            Path::new(&self.own).starts_with(cgroup) || Path::new(cgroup).starts_with("/sandwatch");
        let chosen = self.select(cgroup, identity).chosen.map(|(at, _)| self.profiles[at].clone());
        let is_stopped = || identity::may_be_container(cgroup) && self.stops.of(cgroup).is_some();
        chosen.or_else(|| is_stopped().then(Profile::default)).filter(|_| !is_spared)
    }

    /// Also asks for what the selectors need beyond the runtime's files, and alerts if that can't be had.
    fn identify(&mut self, key: Key, cgroup: &str, known: Option<Identity>) -> Option<Identity> {
        let mut identity = self.identities.find(key, cgroup, known)?;
        if self.select(cgroup, &identity).doubt.is_some() && self.enrolment.exists(key, cgroup) {
            self.identities.complete(key, &mut identity);
            let doubt =
                select(self.profiles.iter().map(|it| &it.selector), cgroup, &identity).doubt;
            if let Some(doubt) = doubt.filter(|_| self.identities.doubt(key)) {
                node_alerts::unjudged_selector(
                    &self.enrolment,
                    cgroup,
                    identity.workload.clone(),
                    doubt,
                );
            }
        }
        Some(identity)
    }

    /// Applies the config to one cgroup: watches it under its selector's policy, or releases it. `made` is its time of
    /// birth, if it has gone unseen. Gives whether it is known to be a container.
    fn consider(
        &mut self,
        sandboxes: &mut Sandboxes,
        (key, cgroup): (Key, &str),
        given: Option<Identity>,
        made: Option<Time>,
    ) -> bool {
        let watched = sandboxes.get(key);
        let found = self.identify(key, cgroup, given.or_else(|| watched?.identity.clone()));
        let identity = found.clone().unwrap_or_else(|| Identity {
            workload: watched.map(|it| (*it.info().workload).clone()).unwrap_or_default(),
            ..Identity::default()
        });
        let is_container = found.is_some();
        let Some(profile) = self.choose(cgroup, &identity) else {
            if is_container && self.select(cgroup, &identity).doubt.is_none() {
                self.identities.pass_over(key);
            }
            match watched {
                // Only `resume` may undo an isolation or a freeze.
                Some(it) if !it.enforcement.stops().is_empty() => {
                    tracing::warn!(
                        "{:?} is no longer selected, and is kept until it is resumed",
                        it.info().name
                    );
                }
                None if self.enrolment.dataplane.borrow().maps.sandboxes.get(key).is_none() => {}
                _ => self.enrolment.release(sandboxes, key),
            }
            self.pods.note(&self.enrolment, sandboxes, cgroup, &identity.workload);
            return is_container;
        };
        if let Some(sandbox) = sandboxes.get_mut(key) {
            self.enrolment.reassign(sandbox, &profile);
        } else if !sandboxes.has_one_above(&self.enrolment.folder(cgroup)) {
            let was_selected = !self.identities.was_passed_over(key)
                && self
                    .earlier
                    .as_ref()
                    .is_none_or(|it| select(it, cgroup, &identity).chosen.is_some());
            let is_enforced = was_selected && profile.policy.rules.mode() == Some(Mode::Enforce);
            // A sidecar or a pause container that is taken in with its pod's stop has missed nothing.
            let was_confined = is_enforced || !self.is_spreading && self.stops.of(cgroup).is_some();
            let newcomer =
                Newcomer { key, cgroup, workload: identity.workload.clone(), made, was_confined };
            let enrolled = self.enrolment.enrol(sandboxes, newcomer, &profile);
            enrolled.unwrap_or_else(|error| tracing::warn!("can't watch {cgroup:?}: {error:#}"));
        }
        if let Some(sandbox) = sandboxes.get_mut(key) {
            if let Some(identity) = found {
                enrolment::identified(sandbox, identity);
            }
            if sandbox.enforcement.exists() {
                self.stops.impose(sandbox);
            }
        }
        self.pods.note(&self.enrolment, sandboxes, cgroup, &identity.workload);
        is_container
    }

    /// The kernel has told of a new cgroup, which may be gone again by now.
    pub fn made(&mut self, sandboxes: &mut Sandboxes, key: Key, whole: &str, time: Time) {
        let Some(cgroup) = whole.strip_prefix(&self.prefix).filter(|it| it.starts_with('/')) else {
            return;
        };
        self.follow_actions(sandboxes);
        let folder = self.enrolment.folder(cgroup);
        let is_stopped_pod =
            identity::pod_cgroup(cgroup) == Some(cgroup) && self.stops.of(cgroup).is_some();
        if is_stopped_pod {
            self.install_selectors().unwrap_or_else(|it| tracing::warn!("{it:#}"));
        } else if self.enrolment.parents.contains(&folder) {
            self.enrolment.hook(&folder).unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }
        let is_missed = !self.enrolment.exists(key, cgroup) && !self.hook_log.has(cgroup);
        self.identities.expect(key, cgroup, self.enrolment.factory.now());
        let is_container = self.consider(sandboxes, (key, cgroup), None, is_missed.then_some(time));
        let may_select = |it: &Selector| it.policy.is_some() && it.matches_cgroup(cgroup);
        if is_missed
            && !(is_container || sandboxes.contains(key))
            && identity::is_engines(cgroup)
            && match &self.earlier {
                Some(earlier) => earlier.iter().any(may_select),
                None => self.profiles.iter().any(|it| may_select(&it.selector)),
            }
        {
            self.unnamed.push(time);
        }
    }

    /// Gives each pod, container or service the stops that its sandboxes have been given.
    pub fn follow_actions(&mut self, sandboxes: &mut Sandboxes) {
        let mut has_changed = false;
        for acted in self.enrolment.actions.take() {
            let Some(owner) = self.stops.note(&acted) else { continue };
            has_changed = true;
            if acted.action == Action::Resume {
                let members = sandboxes.below(&self.enrolment.folder(owner));
                for key in members.iter().map(|it| it.enforcement.key()).collect::<Vec<_>>() {
                    sandboxes.get_mut(key).into_iter().for_each(Stops::lift);
                }
            }
        }
        if has_changed {
            self.install_selectors().unwrap_or_else(|it| tracing::warn!("{it:#}"));
            self.is_spreading = true;
            self.survey(sandboxes);
            self.is_spreading = false;
            self.tidy(sandboxes);
        }
    }

    /// Polices a container whose start the OCI hook is holding up.
    pub fn starting(
        &mut self,
        sandboxes: &mut Sandboxes,
        cgroup: &str,
        identity: Identity,
    ) -> Result<()> {
        let folder = self.enrolment.folder(cgroup);
        ensure!(!cgroup.split('/').any(|part| part == ".."), "{cgroup:?} is not a cgroup's path");
        let key =
            key_of(cgroups::id(&folder).with_context(|| format!("there is no cgroup {cgroup:?}"))?);
        let is_opaque = identity.opaque.is_some();
        self.follow_actions(sandboxes);
        self.consider(sandboxes, (key, cgroup), Some(identity), None);
        let Some(sandbox) = sandboxes.get_mut(key) else { return Ok(()) };
        if let Some(reason) = sandbox.enforcement.unprotected.as_ref().filter(|_| {
            !(is_opaque
                || sandbox.enforcement.is_only_weak
                || sandbox.enforcement.gate.has_started())
        }) {
            anyhow::bail!("{reason}");
        }
        for pid in cgroups::processes(&folder) {
            sandbox.observer.calls.entered(pid);
            sandbox.enforcement.serve_dns(pid)?;
        }
        Ok(())
    }

    pub fn identify_due(&mut self, sandboxes: &mut Sandboxes) {
        for (key, cgroup, identity) in self.identities.poll(self.enrolment.factory.now()) {
            // One that has been watched to its end must not begin again.
            if sandboxes.contains(key) || self.enrolment.exists(key, &cgroup) {
                self.consider(sandboxes, (key, &cgroup), Some(identity), None);
            }
        }
    }

    /// Considers every cgroup that is not inside a sandbox.
    fn survey(&mut self, sandboxes: &mut Sandboxes) {
        self.next_survey = self.enrolment.factory.now() + SURVEY_INTERVAL;
        let mut ahead: Vec<_> = cgroups::children(&self.enrolment.hierarchy).collect();
        let mut live = BTreeSet::new();
        while let Some(folder) = ahead.pop() {
            let path = folder.strip_prefix(&self.enrolment.hierarchy).unwrap_or(&folder);
            let Some((key, path)) = cgroups::id(&folder).map(key_of).zip(path.to_str()) else {
                continue;
            };
            live.insert(key);
            self.consider(sandboxes, (key, &format!("/{path}")), None, None);
            if !sandboxes.contains(key) {
                ahead.extend(cgroups::children(&folder));
            }
        }
        self.identities.keep_only(&live);
    }

    fn report_unnamed(&mut self) {
        let unnamed = std::mem::take(&mut self.unnamed);
        if let Some(first) = unnamed.first() {
            let duration = self.enrolment.factory.now().since(*first);
            self.enrolment.count_unpoliced(duration);
            node_alerts::unnamed_containers(&self.enrolment, unnamed.len(), duration);
        }
    }

    /// `reached` is the time up to which the ring has been read.
    pub fn tick(&mut self, sandboxes: &mut Sandboxes, reached: Time) {
        let now = self.enrolment.factory.now();
        self.follow_actions(sandboxes);
        self.enrolment.ending.tend();
        checkpoint::take_due(&self.enrolment.factory, sandboxes);
        if now < self.next_tidy {
            return;
        }
        self.next_tidy = now + TIDY_INTERVAL;
        self.report_unnamed();
        if sandboxes.values().any(|it| it.enforcement.policy.pod.is_some()) {
            self.follow_kubelet();
        }
        let node = self.enrolment.dataplane.borrow().maps.node();
        let (lost, unseen) = node.map_or((0, 0), |node| (node.lost, node.unseen));
        if lost + unseen > 0 {
            let taken = self.enrolment.dataplane.borrow_mut().maps.change_node(|node| {
                (node.lost, node.unseen) = (node.lost - lost, node.unseen - unseen);
            });
            taken.unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }
        if now >= self.next_survey {
            self.hook_log.age();
        }
        if now >= self.next_survey || lost + unseen > 0 || !self.enrolment.missed.is_empty() {
            self.survey(sandboxes);
        }
        let by_identity = self.profiles.iter().any(|it| it.selector.needs_identity());
        let count = lost
            + unseen * u64::from(by_identity)
            + std::mem::take(&mut self.enrolment.missed).values().sum::<u64>();
        if count > 0 {
            let reported = node_alerts::stray_loss(&self.enrolment, count);
            reported.unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }

        let over: Vec<_> = self.vanished.extract_if(.., |_, time| *time <= reached).collect();
        for (key, _) in over {
            self.enrolment.gone(sandboxes, key, None);
        }
        for sandbox in sandboxes.values().filter(|sandbox| !sandbox.enforcement.exists()) {
            self.vanished.entry(sandbox.enforcement.key()).or_insert(self.enrolment.factory.now());
        }
        self.enrolment.forget_released(reached, TIDY_INTERVAL);
        if std::mem::take(&mut self.enrolment.has_stale_logs) {
            let shared: Vec<_> = self.profiles.iter().map(|profile| profile.policy.logs).collect();
            let maps = &mut self.enrolment.dataplane.borrow_mut().maps;
            maps.retain_logs(|owner| shared.contains(&owner) || sandboxes.contains(owner));
        }
    }

    /// Makes new cgroups sandboxes by this plan. On an error, the old one is still in force.
    fn select_by(&mut self, plan: &Plan) -> Result<()> {
        let profiles = plan.stage(&mut self.enrolment.dataplane.borrow_mut())?;
        let parents = profiles.iter().filter_map(|it| it.parent()?.to_str());
        let parents: BTreeSet<_> = parents.map(|parent| self.enrolment.folder(parent)).collect();
        for parent in &parents {
            make_cgroup(parent)
                .with_context(|| format!("can't make the cgroup {}", parent.display()))?;
            self.enrolment.hook(parent)?;
        }
        let old = (
            std::mem::replace(&mut self.profiles, profiles),
            std::mem::replace(&mut self.enrolment.parents, parents),
        );
        self.install_selectors().inspect_err(|_| (self.profiles, self.enrolment.parents) = old)
    }

    /// The stopped pods that exist. They have hooks of their own, since no selector's parent need be above them.
    fn stopped_pods(&self) -> Vec<PathBuf> {
        let pods = self.stops.owners().filter(|it| identity::pod_cgroup(it).is_some());
        pods.map(|it| self.enrolment.folder(it)).filter(|it| it.exists()).collect()
    }

    /// Gives the kernel the config's patterns, after some by which it isolates what was stopped and starts again.
    fn install_selectors(&mut self) -> Result<()> {
        let pods = self.stopped_pods();
        pods.iter().try_for_each(|it| self.enrolment.hook(it))?;
        let pattern_of = |owner: &str| {
            let folder = self.enrolment.folder(owner);
            let is_hooked = self.enrolment.parents.iter().any(|it| folder.starts_with(it));
            if pods.contains(&folder) {
                Some(format!("{owner}/*"))
            } else {
                is_hooked.then(|| owner.into())
            }
        };
        let stopped = self
            .stops
            .owners()
            .filter_map(pattern_of)
            .filter(|it| self.prefix.len() + it.len() < glob::BYTES);
        let closed = isolated(monitor_common::maps::Sandbox::default());
        let selected = self
            .profiles
            .iter()
            .filter_map(|it| Some((it.pattern()?.into(), it.policy.settings())));
        let patterns = stopped.take(MAX_STOPPED as usize).map(|it| (it, closed)).chain(selected);
        let patterns: Vec<_> =
            patterns.map(|(it, settings)| (format!("{}{it}", self.prefix), settings)).collect();
        self.enrolment.dataplane.borrow_mut().maps.set_selectors(&patterns)
    }

    /// Removes from the kernel what no selector or sandbox needs.
    pub fn tidy(&mut self, sandboxes: &Sandboxes) {
        let pods = self.stopped_pods();
        let Dataplane { programs, egress, .. } = &mut *self.enrolment.dataplane.borrow_mut();
        let enforced = || sandboxes.values().map(|it| &it.enforcement);
        let hooked =
            self.enrolment.parents.iter().chain(&pods).chain(enforced().map(|it| &it.cgroup));
        self.enrolment.hooks.keep_only(programs, hooked.collect());
        let policies =
            self.profiles.iter().map(|it| &it.policy).chain(enforced().map(|it| &it.policy));
        egress.retain_rules(&policies.map(|it| it.rules.table).collect::<Vec<_>>());
        self.enrolment.has_stale_logs = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_from_another_cgroup_namespace_is_made_whole() {
        assert_eq!(in_hierarchy("/pods/a/b", "/", "/../../c/d"), Path::new("/pods/c/d"));
        assert_eq!(in_hierarchy("/system/a", "/system/a", "/pods/c"), Path::new("/pods/c"));
    }
}
