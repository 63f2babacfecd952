//! Which container a cgroup is, from the files that its runtime keeps. Only [`ask_containerd`] uses a socket.

mod containerd;
mod containerd_api;
mod docker;
mod files;
mod names;
mod oci;
mod privileges;
mod runc;
mod storage;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path};

pub use containerd_api::ask_containerd;
use files::Files;
pub use names::pod_cgroup;
pub use oci::State;
pub use privileges::privileges_of;
use sandwatch_core::model::{ContainerdRecord, Identity, Metadata, Workload, text::printable};

const MAX_NAME: usize = 512;
/// An identity must fit in one request of the OCI hook's.
const MAX_LABEL_BYTES: usize = 24 << 10;
const MAX_IMAGE_NAMES: usize = 16;

#[derive(Default)]
struct Found {
    workload: Workload,
    metadata: Metadata,
    containerd: Option<ContainerdRecord>,
    /// A pause container only holds a pod's namespaces.
    is_pause: bool,
    /// Its runtime, if that has a kernel of its own.
    runtime: Option<String>,
}

/// Identifies a cgroup's container. `None` if its runtime has written nothing yet, or it is not a sandbox.
pub fn identify(hierarchy: &Path, cgroup: &str) -> Option<Identity> {
    names::container_id(cgroup)?;
    finish(Files::roots().find_map(|files| find(&files, hierarchy, cgroup))?)
}

/// Whether the cgroup is named like a container's, so that [`identify`] is worth retrying for a few seconds.
pub fn may_be_container(cgroup: &str) -> bool {
    names::container_id(cgroup).is_some()
}

/// Whether an engine has surely made the cgroup for a container, even if no file says so any more.
pub fn is_engines(cgroup: &str) -> bool {
    names::container_id(cgroup).is_some_and(names::is_long_id)
}

/// For a runtime's hook, which is told the bundle. `cgroup` is that of the container's first process; the
/// one given back is the container's own.
pub fn identify_starting<'a>(state: &State, cgroup: &'a str) -> Option<(&'a str, Identity)> {
    let parent = cgroup.rsplit_once('/').map(|(parent, _)| parent);
    let is_own = |cgroup: &&str| names::container_id(cgroup) == Some(&state.id);
    let cgroup = Some(cgroup).filter(is_own).or(parent.filter(is_own)).unwrap_or(cgroup);
    let found = Files::roots().find_map(|files| in_bundle(&files, state, cgroup));
    Some((cgroup, finish(found.unwrap_or_else(|| oci::plain(&state.id, &state.annotations)))?))
}

fn find(files: &Files, hierarchy: &Path, cgroup: &str) -> Option<Found> {
    let id = names::container_id(cgroup)?;
    if let Some(uid) = names::delegate(cgroup) {
        let home = files.home_of(uid).filter(|_| names::is_long_id(id))?;
        let files = files.owned_by(uid);
        let share = home.join(".local/share");
        return storage::rootless(&files, &home, uid, id)
            .or_else(|| docker::in_root(&files, &share.join("docker"), id, ""));
    }
    let managed = || docker::find(files, id, cgroup).or_else(|| storage::find(files, id));
    (names::is_long_id(id).then(managed).flatten())
        .or_else(|| containerd::find(files, id, cgroup))
        .or_else(|| runc::find(files, hierarchy, id, cgroup))
}

fn in_bundle(files: &Files, state: &State, cgroup: &str) -> Option<Found> {
    let State { id, bundle, .. } = state;
    names::is_id(id).then_some(())?;
    docker::find(files, id, cgroup)
        .or_else(|| storage::in_bundle(files, bundle, id))
        .or_else(|| containerd::in_bundle(files, bundle, id, cgroup))
        .or_else(|| Some(oci::plain(id, &oci::Spec::read(files, bundle)?.annotations)))
}

/// Makes a container's names printable, since whoever starts it chooses them.
fn finish(found: Found) -> Option<Identity> {
    let Found { workload, metadata, containerd, is_pause, runtime } = found;
    // Under a runtime with a kernel of its own, the pause container's cgroup holds the whole pod.
    if is_pause && runtime.is_none() {
        return None;
    }
    let clean = |name: Option<String>| {
        name.filter(|name| !name.is_empty()).map(|name| printable(&name, MAX_NAME))
    };
    let workload = Workload {
        container_id: clean(workload.container_id),
        container: clean(workload.container).filter(|_| !is_pause),
        image: clean(workload.image).filter(|_| !is_pause),
        pod: clean(workload.pod),
        namespace: clean(workload.namespace),
    };
    Some(Identity { workload, opaque: runtime, metadata: bounded(metadata), containerd })
}

/// Cuts long values short. Labels that are still too many count as unknown.
fn bounded(Metadata { labels, images }: Metadata) -> Metadata {
    let cut = |text: &String| printable(text, MAX_NAME);
    let labels = labels.map(|all| all.iter().map(|(key, value)| (cut(key), cut(value))).collect());
    let is_modest = |all: &BTreeMap<String, String>| {
        serde_json::to_string(all).is_ok_and(|it| it.len() <= MAX_LABEL_BYTES)
    };
    let images = images.map(|all| all.iter().take(MAX_IMAGE_NAMES).map(cut).collect());
    Metadata { labels: labels.filter(is_modest), images }
}

/// Recognises a runtime that has its own kernel, from the name of the runtime, its handler or its program.
fn opaque(runtime: &str) -> Option<String> {
    const KINDS: &[(&str, &str)] = &[
        ("runsc", "gVisor"),
        ("gvisor", "gVisor"),
        ("kata", "Kata"),
        ("firecracker", "Firecracker"),
        ("krun", "libkrun"),
    ];
    let name = runtime.rsplit('/').next()?.to_lowercase();
    KINDS.iter().find(|(word, _)| name.contains(word)).map(|(_, kind)| (*kind).to_owned())
}
