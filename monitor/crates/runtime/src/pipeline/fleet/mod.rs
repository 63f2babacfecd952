//! The daemon's sandboxes: which cgroups are selected, as they and the config come and go.

mod adopt;
mod checkpoint;
mod daemon;
mod ending;
mod enrolment;
mod hooks;
mod node_alerts;
mod plan;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use daemon::Daemon;
use enrolment::Enrolment;
pub use plan::Plan;
use plan::Profile;
use sandwatch_core::model::{Identity, Time, Workload};
use sandwatch_harness::paths;
use sandwatch_linux::{
    kernel::{Key, cgroups, key_of},
    sandbox::identity,
};

use super::{dataplane::Dataplane, sandboxes::Sandboxes};
use crate::control;

/// How long a new cgroup's container runtime is polled for its identity. After that, only a survey asks.
const IDENTITY_WAIT: Duration = Duration::from_secs(10);
/// For this long after the cgroup is made, its first program may be about to start.
const START_WINDOW: Duration = Duration::from_millis(500);
const MAX_UNIDENTIFIED: usize = 1024;
const TIDY_INTERVAL: Duration = Duration::from_secs(2);
/// How often all cgroups are scanned, in case the record of one was lost.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Fleet {
    pub enrolment: Enrolment,
    /// The daemon's own cgroup.
    own: String,
    profiles: Vec<Profile>,
    unidentified: BTreeMap<Key, Unidentified>,
    /// When each sandbox was found to have no cgroup, with no record of its end yet.
    vanished: BTreeMap<Key, Time>,
    /// A container that is not identified yet may be about to start its first program.
    pub expects_start: bool,
    next_tidy: Time,
    next_survey: Time,
}

struct Unidentified {
    cgroup: String,
    since: Time,
    next_try: Time,
}

/// The whole path of the cgroup that /proc calls `seen`, given that it calls `own` `own_seen`.
fn in_hierarchy(own: &str, own_seen: &str, seen: &str) -> PathBuf {
    let way_up = "/..".repeat(own_seen.split('/').filter(|part| !part.is_empty()).count());
    paths::normalise(format!("{own}{way_up}/{seen}").as_ref())
}

impl Fleet {
    fn new(enrolment: Enrolment, own: String) -> Self {
        Self {
            enrolment,
            own,
            profiles: Vec::new(),
            unidentified: BTreeMap::new(),
            vanished: BTreeMap::new(),
            expects_start: false,
            next_tidy: Time::default(),
            next_survey: Time::default(),
        }
    }

    /// The store has replaced a damaged database, and the checkpoints are lost with it.
    pub fn history_replaced(&mut self, sandboxes: &mut Sandboxes, replacement: &str) {
        tracing::error!("{replacement}");
        // Borrowing them mutably wakes the resting ones, so that they get new checkpoints too.
        sandboxes.values_mut().for_each(|it| it.checkpointed.set(None));
        node_alerts::history_loss(&self.enrolment, replacement);
    }

    /// Whether the kernel has this process in any sandbox.
    pub fn watches_process(&self, pid: u32) -> bool {
        self.enrolment.dataplane.borrow().maps.processes.get(pid).is_some()
    }

    /// /proc gives a cgroup's path from the root of the reader's cgroup namespace, and a pod has its own.
    pub fn whole_path(&self, seen: &str) -> PathBuf {
        in_hierarchy(&self.own, &control::cgroup_of("self").unwrap_or_default(), seen)
    }

    fn choose(&self, cgroup: &str, workload: &Workload) -> Option<Profile> {
        let is_spared =
            Path::new(&self.own).starts_with(cgroup) || Path::new(cgroup).starts_with("/sandwatch");
        let profile = self.profiles.iter().find(|it| it.selector.matches(cgroup, workload));
        profile.filter(|_| !is_spared).cloned()
    }

    /// Applies the config to one cgroup: watches it under its selector's policy, or releases it.
    fn consider(
        &mut self,
        sandboxes: &mut Sandboxes,
        key: Key,
        cgroup: &str,
        given: Option<Identity>,
    ) {
        let known = sandboxes
            .get(key)
            .filter(|it| it.is_identified)
            .map(|it| (*it.info().workload).clone());
        let identity = given.or_else(|| {
            known.is_none().then(|| identity::identify(&self.enrolment.hierarchy, cgroup)).flatten()
        });
        if identity.is_some() {
            self.unidentified.remove(&key);
        }
        let workload =
            identity.as_ref().map(|it| it.workload.clone()).or(known).unwrap_or_default();
        let Some(profile) = self.choose(cgroup, &workload) else {
            match sandboxes.get(key) {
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
            return;
        };
        if let Some(sandbox) = sandboxes.get_mut(key) {
            self.enrolment.reassign(sandbox, &profile);
        } else if sandboxes.has_one_above(&self.enrolment.folder(cgroup)) {
            return;
        } else if let Err(error) = self.enrolment.enrol(sandboxes, key, cgroup, workload, &profile)
        {
            tracing::warn!("can't watch {cgroup:?}: {error:#}");
        }
        if let Some((sandbox, identity)) = sandboxes.get_mut(key).zip(identity) {
            enrolment::identified(sandbox, identity);
        }
    }

    /// The kernel has told of a new cgroup, which may be gone again by now.
    pub fn made(&mut self, sandboxes: &mut Sandboxes, key: Key, cgroup: &str) {
        let folder = self.enrolment.folder(cgroup);
        if self.enrolment.parents.contains(&folder) {
            self.enrolment.hook(&folder).unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }
        if identity::may_be_container(cgroup) && self.unidentified.len() < MAX_UNIDENTIFIED {
            let now = self.enrolment.factory.now();
            self.unidentified
                .insert(key, Unidentified { cgroup: cgroup.into(), since: now, next_try: now });
        }
        self.consider(sandboxes, key, cgroup, None);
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
        self.consider(sandboxes, key, cgroup, Some(identity));
        let Some(sandbox) = sandboxes.get_mut(key) else { return Ok(()) };
        if let Some(reason) = sandbox.enforcement.unprotected.as_ref().filter(|_| !is_opaque) {
            anyhow::bail!("{reason}");
        }
        for pid in cgroups::processes(&folder) {
            sandbox.observer.calls.entered(pid);
            sandbox.enforcement.serve_dns(pid)?;
        }
        Ok(())
    }

    pub fn identify_due(&mut self, sandboxes: &mut Sandboxes) {
        let now = self.enrolment.factory.now();
        let mut found = Vec::new();
        self.unidentified.retain(|key, it| {
            if now < it.next_try {
                return true;
            }
            it.next_try = now + now.since(it.since) / 16;
            let identity = identity::identify(&self.enrolment.hierarchy, &it.cgroup);
            let is_over = identity.is_some() || now >= it.since + IDENTITY_WAIT;
            found.extend(identity.map(|identity| (*key, it.cgroup.clone(), identity)));
            !is_over
        });
        self.expects_start = self.unidentified.values().any(|it| now < it.since + START_WINDOW);
        for (key, cgroup, identity) in found {
            // One that has been watched to its end must not begin again.
            if sandboxes.contains(key)
                || cgroups::id(&self.enrolment.folder(&cgroup)).map(key_of) == Some(key)
            {
                self.consider(sandboxes, key, &cgroup, Some(identity));
            }
        }
    }

    /// Considers every cgroup that is not inside a sandbox.
    fn survey(&mut self, sandboxes: &mut Sandboxes) {
        self.next_survey = self.enrolment.factory.now() + SURVEY_INTERVAL;
        let mut ahead: Vec<_> = cgroups::children(&self.enrolment.hierarchy).collect();
        while let Some(folder) = ahead.pop() {
            let path = folder.strip_prefix(&self.enrolment.hierarchy).unwrap_or(&folder);
            let Some((key, path)) = cgroups::id(&folder).map(key_of).zip(path.to_str()) else {
                continue;
            };
            self.consider(sandboxes, key, &format!("/{path}"), None);
            if !sandboxes.contains(key) {
                ahead.extend(cgroups::children(&folder));
            }
        }
    }

    /// `reached` is the time up to which the ring has been read.
    pub fn tick(&mut self, sandboxes: &mut Sandboxes, reached: Time) {
        let now = self.enrolment.factory.now();
        self.enrolment.ending.tend();
        checkpoint::take_due(&self.enrolment.factory, sandboxes);
        if now < self.next_tidy {
            return;
        }
        self.next_tidy = now + TIDY_INTERVAL;
        let node = self.enrolment.dataplane.borrow().maps.node();
        let (lost, unseen) = node.map_or((0, 0), |node| (node.lost, node.unseen));
        if lost + unseen > 0 {
            let taken = self.enrolment.dataplane.borrow_mut().maps.change_node(|node| {
                (node.lost, node.unseen) = (node.lost - lost, node.unseen - unseen);
            });
            taken.unwrap_or_else(|it| tracing::warn!("{it:#}"));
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
        let dataplane = &mut *self.enrolment.dataplane.borrow_mut();
        let profiles = plan.stage(dataplane)?;
        let parents = profiles.iter().filter_map(|it| it.parent()?.to_str());
        let parents: BTreeSet<_> = parents.map(|parent| self.enrolment.folder(parent)).collect();
        for parent in &parents {
            fs::create_dir_all(parent)
                .with_context(|| format!("can't make the cgroup {}", parent.display()))?;
            self.enrolment.hooks.cover(&mut dataplane.programs, parent)?;
        }
        let patterns = profiles.iter().filter_map(|it| Some((it.pattern()?, it.policy.settings())));
        dataplane.maps.set_selectors(&patterns.collect::<Vec<_>>())?;
        (self.profiles, self.enrolment.parents) = (profiles, parents);
        Ok(())
    }

    /// Removes from the kernel what no selector or sandbox needs.
    pub fn tidy(&mut self, sandboxes: &Sandboxes) {
        let Dataplane { programs, egress, .. } = &mut *self.enrolment.dataplane.borrow_mut();
        let enforced = || sandboxes.values().map(|it| &it.enforcement);
        let hooked = self.enrolment.parents.iter().chain(enforced().map(|it| &it.cgroup));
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
