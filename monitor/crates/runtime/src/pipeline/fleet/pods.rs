//! What a Kubernetes node adds to its sandboxes: a kubelet that probes them, and sidecars that connect for them.

use std::{collections::BTreeMap, path::PathBuf};

use sandwatch_core::{
    model::{Workload, sidecar_weakness},
    policy::Mode,
};
use sandwatch_linux::{
    kernel::{Key, cgroups, key_of},
    sandbox::{identity, kubelet},
};

use super::Enrolment;
use crate::{
    control,
    pipeline::{sandbox::Enforcement, sandboxes::Sandboxes},
};

#[derive(Default)]
pub struct Pods {
    /// The pid and the cgroup of each.
    kubelets: Vec<(u32, String)>,
    /// Why each pod that has a mesh's sidecar is unprotected.
    meshed: BTreeMap<PathBuf, String>,
}

impl Pods {
    /// Looks for the kubelet, unless the known one still runs. `whole` completes a cgroup's path from /proc.
    pub fn follow_kubelet(&mut self, enrolment: &Enrolment, whole: impl Fn(&str) -> PathBuf) {
        let cgroup_of = |pid: u32| control::cgroup_of(&pid.to_string());
        if !self.kubelets.is_empty()
            && self.kubelets.iter().all(|(pid, it)| cgroup_of(*pid).as_ref() == Some(it))
        {
            return;
        }
        let maps = &mut enrolment.dataplane.borrow_mut().maps;
        let outside = kubelet::processes().filter(|pid| maps.process_by_pid(*pid).is_none());
        self.kubelets = outside.filter_map(|pid| Some((pid, cgroup_of(pid)?))).collect();
        let key = |(_, seen): &(u32, String)| {
            let cgroup = whole(seen);
            let cgroup = cgroup.to_str().filter(|it| identity::pod_cgroup(it).is_none())?;
            cgroups::id(&enrolment.folder(cgroup)).map(key_of)
        };
        let keys: Vec<Key> = self.kubelets.iter().filter_map(key).collect();
        maps.set_kubelets(&keys).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }

    /// Takes note of a container, selected or not, and reports the sandboxes that share a pod with a mesh's sidecar.
    pub fn note(
        &mut self,
        enrolment: &Enrolment,
        sandboxes: &mut Sandboxes,
        cgroup: &str,
        workload: &Workload,
    ) {
        let Some(pod) = identity::pod_cgroup(cgroup).map(|it| enrolment.folder(it)) else { return };
        if let Some(reason) = workload.container.as_deref().and_then(sidecar_weakness) {
            self.meshed.retain(|pod, _| pod.exists());
            self.meshed.insert(pod.clone(), reason);
        }
        let Some(reason) = self.meshed.get(&pod) else { return };
        let members = sandboxes.below(&pod).into_iter().map(|it| &it.enforcement);
        let enforced = members
            .filter(|it| it.policy.rules.mode() == Some(Mode::Enforce) && it.unprotected.is_none());
        for key in enforced.map(Enforcement::key).collect::<Vec<_>>() {
            sandboxes.get_mut(key).into_iter().for_each(|it| it.report_weakness(reason.clone()));
        }
    }
}
