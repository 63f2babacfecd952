//! The daemon's sandboxes: which cgroups are selected, as they and the config come and go.

mod adopt;
mod checkpoint;
mod daemon;
mod ending;
mod enrol;
mod hooks;
mod plan;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use daemon::Daemon;
use ending::Ending;
use hooks::Hooks;
pub use plan::Plan;
use plan::Profile;
use sandwatch_core::model::{Identity, Input, Output, SandboxInfo, Time, Workload};
use sandwatch_linux::{
    kernel::{Key, cgroups, key_of},
    sandbox::{identity, random_hex},
};

use super::{
    flow::Flow,
    watch::{Edges, Sandboxes},
};
use crate::control;

/// How long a new cgroup's runtime has to say what it is. After that, only a survey asks.
const IDENTITY_WAIT: Duration = Duration::from_secs(10);
/// For this long after the cgroup is made, its first program may be about to start.
const HASTE: Duration = Duration::from_millis(500);
const MOST_UNIDENTIFIED: usize = 1024;
const TIDY_EVERY: Duration = Duration::from_secs(2);
/// Makes up for records of cgroups that were lost.
const SURVEY_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Fleet {
    hierarchy: PathBuf,
    node: Arc<str>,
    /// The daemon's own cgroup.
    own: String,
    profiles: Vec<Profile>,
    parents: Vec<PathBuf>,
    hooks: Hooks,
    ending: Ending,
    unidentified: BTreeMap<Key, Unidentified>,
    /// How many records each sandbox had sent that an earlier daemon read.
    sent: HashMap<Key, u64>,
    /// How many records have come of sandboxes that were not known.
    missed: BTreeMap<Key, u64>,
    /// When each was let go. Its records from before then are of no interest.
    released: BTreeMap<Key, Time>,
    /// When each was found to have no cgroup, with no record of its end yet.
    vanished: BTreeMap<Key, Time>,
    is_untidy: bool,
    is_in_haste: bool,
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
    let mut path = PathBuf::from(own);
    let way_up = own_seen.split('/').filter(|part| !part.is_empty()).map(|_| "..");
    for part in way_up.chain(seen.split('/')) {
        match part {
            ".." => drop(path.pop()),
            "" => {}
            name => path.push(name),
        }
    }
    path
}

impl Fleet {
    fn folder(&self, cgroup: &str) -> PathBuf {
        self.hierarchy.join(cgroup.trim_start_matches('/'))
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

    /// Makes one cgroup what the config says: a sandbox, on its selector's terms, or none.
    fn consider(
        &mut self,
        edges: &mut Edges,
        sandboxes: &mut Sandboxes,
        key: Key,
        cgroup: &str,
        told: Option<Identity>,
    ) {
        let known = sandboxes
            .get(key)
            .filter(|it| it.notes.is_identified)
            .map(|it| (*it.info().workload).clone());
        let identity = told.or_else(|| {
            known.is_none().then(|| identity::identify(&self.hierarchy, cgroup)).flatten()
        });
        if identity.is_some() {
            self.unidentified.remove(&key);
        }
        let workload =
            identity.as_ref().map(|it| it.workload.clone()).or(known).unwrap_or_default();
        let Some(profile) = self.choose(cgroup, &workload) else {
            match sandboxes.get(key) {
                // Only `resume` undoes what stopped it.
                Some(it) if !it.stops().is_empty() => {
                    tracing::warn!(
                        "{:?} is no longer selected, and is kept until it is resumed",
                        it.info().name
                    );
                }
                None if edges.maps.settings(key).is_none() => {}
                _ => self.release(edges, sandboxes, key),
            }
            return;
        };
        if let Some(sandbox) = sandboxes.get_mut(key) {
            self.reassign(edges, sandbox, &profile);
        } else {
            let folder = self.folder(cgroup);
            if sandboxes.has_one_above(&folder) {
                return;
            }
            let absorbed = self.absorb(edges, sandboxes, key, &folder, &profile);
            self.released.remove(&key);
            match self.enrol(edges, key, cgroup, workload, &profile, absorbed.is_some()) {
                Ok(mut sandbox) => {
                    for action in absorbed.into_iter().flatten() {
                        let _ =
                            sandbox.act(edges, action, "a sandbox that is now part of it".into());
                    }
                    sandboxes.insert(sandbox);
                }
                Err(error) => tracing::warn!("can't watch {cgroup:?}: {error:#}"),
            }
        }
        if let Some((sandbox, identity)) = sandboxes.get_mut(key).zip(identity) {
            Self::identified(edges, sandbox, identity);
        }
    }

    /// The kernel has told of a new cgroup, which may be gone again by now.
    pub fn made(&mut self, edges: &mut Edges, sandboxes: &mut Sandboxes, key: Key, cgroup: &str) {
        let folder = self.folder(cgroup);
        if self.parents.contains(&folder) {
            self.hooks
                .cover(&mut edges.programs, &folder)
                .unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }
        if identity::may_be_container(cgroup) && self.unidentified.len() < MOST_UNIDENTIFIED {
            let now = edges.clock.now();
            self.unidentified
                .insert(key, Unidentified { cgroup: cgroup.into(), since: now, next_try: now });
        }
        self.consider(edges, sandboxes, key, cgroup, None);
    }

    /// A runtime's hook holds this container until it is policed.
    pub fn starting(
        &mut self,
        edges: &mut Edges,
        sandboxes: &mut Sandboxes,
        cgroup: &str,
        identity: Identity,
    ) -> Result<()> {
        let folder = self.folder(cgroup);
        ensure!(!cgroup.split('/').any(|part| part == ".."), "{cgroup:?} is not a cgroup's path");
        let key =
            key_of(cgroups::id(&folder).with_context(|| format!("there is no cgroup {cgroup:?}"))?);
        let is_opaque = identity.opaque.is_some();
        self.consider(edges, sandboxes, key, cgroup, Some(identity));
        let Some(sandbox) = sandboxes.get_mut(key) else { return Ok(()) };
        if let Some(reason) = sandbox.notes.unprotected.as_ref().filter(|_| !is_opaque) {
            anyhow::bail!("{reason}");
        }
        for pid in cgroups::processes(&folder) {
            sandbox.calls.entered(pid);
            edges.egress.serve(&sandbox.gate, pid)?;
        }
        Ok(())
    }

    pub fn missed(&mut self, key: Key) {
        if !self.released.contains_key(&key) {
            *self.missed.entry(key).or_default() += 1;
        }
    }

    pub fn is_in_haste(&self) -> bool {
        self.is_in_haste
    }

    pub fn identify_due(&mut self, edges: &mut Edges, sandboxes: &mut Sandboxes) {
        let now = edges.clock.now();
        let mut found = Vec::new();
        self.unidentified.retain(|key, it| {
            if now < it.next_try {
                return true;
            }
            it.next_try = now + now.since(it.since) / 16;
            let identity = identity::identify(&self.hierarchy, &it.cgroup);
            let is_over = identity.is_some() || now >= it.since + IDENTITY_WAIT;
            found.extend(identity.map(|identity| (*key, it.cgroup.clone(), identity)));
            !is_over
        });
        self.is_in_haste = self.unidentified.values().any(|it| now < it.since + HASTE);
        for (key, cgroup, identity) in found {
            // One that has been watched to its end must not begin again.
            if sandboxes.contains(key)
                || cgroups::id(&self.folder(&cgroup)).map(key_of) == Some(key)
            {
                self.consider(edges, sandboxes, key, &cgroup, Some(identity));
            }
        }
    }

    /// Considers every cgroup that is not inside a sandbox.
    fn survey(&mut self, edges: &mut Edges, sandboxes: &mut Sandboxes) {
        self.next_survey = edges.clock.now() + SURVEY_EVERY;
        let mut ahead: Vec<_> = cgroups::children(&self.hierarchy).collect();
        while let Some(folder) = ahead.pop() {
            let path = folder.strip_prefix(&self.hierarchy).unwrap_or(&folder);
            let Some((key, path)) = cgroups::id(&folder).map(key_of).zip(path.to_str()) else {
                continue;
            };
            self.consider(edges, sandboxes, key, &format!("/{path}"), None);
            if !sandboxes.contains(key) {
                ahead.extend(cgroups::children(&folder));
            }
        }
    }

    /// `reached` is the time up to which the ring has been read.
    pub fn tick(&mut self, edges: &mut Edges, sandboxes: &mut Sandboxes, reached: Time) {
        let now = edges.clock.now();
        self.ending.tend(edges);
        checkpoint::take_due(edges, sandboxes);
        if now < self.next_tidy {
            return;
        }
        self.next_tidy = now + TIDY_EVERY;
        let (lost, unseen) = edges.maps.node().map_or((0, 0), |node| (node.lost, node.unseen));
        if lost + unseen > 0 {
            let taken = edges.maps.change_node(|node| {
                (node.lost, node.unseen) = (node.lost - lost, node.unseen - unseen);
            });
            taken.unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }
        if now >= self.next_survey || lost + unseen > 0 || !self.missed.is_empty() {
            self.survey(edges, sandboxes);
        }
        let by_identity = self.profiles.iter().any(|it| it.selector.needs_identity());
        let count = lost
            + unseen * u64::from(by_identity)
            + std::mem::take(&mut self.missed).values().sum::<u64>();
        if count > 0 {
            self.report_stray_loss(edges, count).unwrap_or_else(|it| tracing::warn!("{it:#}"));
        }

        let over: Vec<_> = self.vanished.extract_if(.., |_, time| *time <= reached).collect();
        for (key, _) in over {
            self.gone(edges, sandboxes, key, None);
        }
        for sandbox in sandboxes.values().filter(|sandbox| !sandbox.exists()) {
            self.vanished.entry(sandbox.key).or_insert(edges.clock.now());
        }
        self.released.retain(|_, time| *time + TIDY_EVERY > reached);
        if std::mem::take(&mut self.is_untidy) {
            let shared: Vec<_> = self.profiles.iter().map(|profile| profile.terms.logs).collect();
            edges.maps.retain_logs(|owner| shared.contains(&owner) || sandboxes.contains(owner));
        }
    }

    /// For a sandbox that came and went with no record of what it was.
    fn report_stray_loss(&self, edges: &mut Edges, count: u64) -> Result<()> {
        let (node, time) = (self.node.clone(), edges.clock.now());
        let info = SandboxInfo {
            id: random_hex()?,
            name: "unknown".into(),
            node,
            is_hosted: true,
            may_lack_calls: true,
            ..SandboxInfo::default()
        };
        edges.out.write(&info, &Output::Began(time));
        let mut flow = Flow::new(info);
        flow.feed(Input::Loss { time, count }, &mut edges.out);
        edges.out.write(flow.engine.sandbox(), &Output::Ended(time));
        Ok(())
    }

    /// Makes new cgroups sandboxes by this plan. On an error, the old one is still in force.
    fn select_by(&mut self, edges: &mut Edges, plan: &Plan) -> Result<()> {
        let profiles = plan.stage(edges)?;
        let parents = profiles.iter().filter_map(|it| it.parent()?.to_str());
        let parents: Vec<_> = parents.map(|parent| self.folder(parent)).collect();
        self.hooks.cover_parents(&mut edges.programs, &parents)?;
        let patterns = profiles.iter().filter_map(|it| Some((it.pattern()?, it.terms.settings())));
        edges.maps.set_selectors(&patterns.collect::<Vec<_>>())?;
        (self.profiles, self.parents) = (profiles, parents);
        Ok(())
    }

    /// Removes from the kernel what no selector or sandbox needs.
    fn tidy(&mut self, edges: &mut Edges, sandboxes: &Sandboxes) {
        let cgroups = sandboxes.values().map(|sandbox| &sandbox.cgroup);
        self.hooks.keep_only(&mut edges.programs, self.parents.iter().chain(cgroups));
        let terms =
            self.profiles.iter().map(|it| &it.terms).chain(sandboxes.values().map(|it| &it.terms));
        edges.egress.retain_rules(&terms.map(|terms| terms.rules.table).collect::<Vec<_>>());
        self.is_untidy = true;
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
