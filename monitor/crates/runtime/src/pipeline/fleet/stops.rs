//! Isolations and freezes that outlast one cgroup. Each belongs to an owner: a pod, a container or a service, known by
//! the path of the cgroup that it has through all its restarts.

use std::{collections::BTreeSet, path::Path};

use sandwatch_core::model::Action;
use sandwatch_linux::sandbox::identity;
use serde::{Deserialize, Serialize};

use crate::{
    pipeline::sandbox::{Acted, PASSED_ON, Sandbox},
    state_file::StateFile,
};

/// An owner that is removed without a `resume` stays listed, until this many others have been stopped.
const MAX_OWNERS: usize = 1024;

pub struct Stops {
    file: StateFile,
    /// The latest first.
    owners: Vec<Owner>,
}

#[derive(Serialize, Deserialize)]
struct Owner {
    cgroup: String,
    /// Unless it is a pod. A cgroup that a person has named may later be another container's.
    container_id: Option<String>,
    stops: BTreeSet<Action>,
}

fn owner_of(Acted { cgroup, container_id, .. }: &Acted) -> Option<&str> {
    let is_restarted =
        container_id.is_some() || Path::new(cgroup).extension().is_some_and(|it| it == "service");
    identity::pod_cgroup(cgroup).or(is_restarted.then_some(cgroup))
}

impl Stops {
    pub fn load(state_dir: &Path) -> Self {
        let file = StateFile::stops(state_dir);
        let saved = file.read().inspect_err(|error| {
            tracing::error!(
                "what was isolated or frozen stays so only until it restarts: {error:#}"
            );
        });
        Self { owners: saved.ok().flatten().unwrap_or_default(), file }
    }

    /// The latest first.
    pub(super) fn owners(&self) -> impl Iterator<Item = &str> {
        self.owners.iter().map(|it| it.cgroup.as_str())
    }

    fn find(&self, cgroup: &str) -> Option<&Owner> {
        let pod = identity::pod_cgroup(cgroup).filter(|_| identity::may_be_container(cgroup));
        self.owners.iter().find(|it| it.cgroup == cgroup || Some(it.cgroup.as_str()) == pod)
    }

    /// The stops of a cgroup that is an owner, or a container of a pod that is.
    pub fn of(&self, cgroup: &str) -> Option<&BTreeSet<Action>> {
        self.find(cgroup).map(|it| &it.stops)
    }

    /// Gives the sandbox's owner, if this changes its stops.
    pub(super) fn note<'a>(&mut self, acted: &'a Acted) -> Option<&'a str> {
        let owner = owner_of(acted)?;
        let before = self.of(owner).cloned().unwrap_or_default();
        let mut stops = before.clone();
        match acted.action {
            Action::Isolate | Action::Freeze => _ = stops.insert(acted.action),
            // Killing thaws, and whatever takes the sandbox's place is still isolated.
            Action::Kill => _ = stops.remove(&Action::Freeze),
            Action::Resume => stops.clear(),
        }
        if stops == before {
            return None;
        }
        self.owners.retain(|it| it.cgroup != owner);
        if !stops.is_empty() {
            let container_id = acted.container_id.clone().filter(|_| owner == acted.cgroup);
            self.owners.insert(0, Owner { cgroup: owner.into(), container_id, stops });
            self.owners.truncate(MAX_OWNERS);
        }
        self.file.write(&self.owners).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        Some(owner)
    }

    /// Puts the stops of a sandbox's owner in force on it.
    pub(super) fn impose(&self, sandbox: &mut Sandbox) {
        let Some(Owner { container_id, stops, .. }) = self.find(&sandbox.info().cgroup) else {
            return;
        };
        let own = sandbox.info().workload.container_id.as_ref();
        if container_id.as_ref().zip(own).is_some_and(|(stopped, own)| stopped != own) {
            let _ = sandbox.act(Action::Resume, "the end of the container that was stopped".into());
            return;
        }
        let mut wanted = stops.clone();
        // A runtime whose own set-up is frozen would hang. The container is cut off until its program runs.
        if !sandbox.enforcement.gate.has_started() && wanted.remove(&Action::Freeze) {
            sandbox.freezes_at_start = true;
            wanted.insert(Action::Isolate);
        }
        let in_force = sandbox.enforcement.stops();
        for action in wanted.into_iter().filter(|it| !in_force.contains(it)) {
            // The action's own event tells of a failure.
            let _ = sandbox.act(action, PASSED_ON.into());
        }
    }

    /// Undoes the stops of a sandbox whose owner has none any more.
    pub(super) fn lift(sandbox: &mut Sandbox) {
        if !sandbox.enforcement.stops().is_empty() {
            let _ = sandbox.act(Action::Resume, PASSED_ON.into());
        }
    }
}
