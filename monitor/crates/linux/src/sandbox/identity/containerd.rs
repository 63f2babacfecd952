//! containerd, which writes a task's bundle before it starts the shim that makes the cgroup.

use std::path::Path;

use sandwatch_core::model::{ContainerdRecord, Metadata};

use super::{
    Files, Found, docker, names,
    oci::{self, Spec},
    opaque,
};

const TASKS: &str = "io.containerd.runtime.v2.task";

/// containerd's own state folder, then those of k3s and RKE2, k0s, `MicroK8s` and Docker.
const STATE_FOLDERS: &[&str] = &[
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
    "/run/docker/containerd/daemon",
    "/run/snap.docker/containerd/daemon",
];

pub fn find(files: &Files, id: &str, cgroup: &str) -> Option<Found> {
    let namespaces = STATE_FOLDERS.iter().flat_map(|state| {
        let tasks = Path::new(state).join(TASKS);
        files.list(&tasks).into_iter().map(move |namespace| tasks.join(namespace))
    });
    { namespaces }.find_map(|namespace| {
        // A person chooses a cgroup's name and a container's apart, so the id in the first is only a guess.
        let others = if names::is_long_id(id) { Vec::new() } else { files.list(&namespace) };
        let others = others.iter().map(String::as_str).filter(|it| !names::is_long_id(it));
        [id].into_iter().chain(others.filter(|it| *it != id)).find_map(|id| {
            let bundle = namespace.join(id);
            let spec = Spec::read(files, &bundle)?;
            let path = spec.linux["cgroupsPath"].as_str().unwrap_or_default();
            let is_it = names::is_long_id(id)
                || path == cgroup
                || (path.contains(':') && cgroup.ends_with(&format!("-{id}.scope")));
            is_it.then(|| describe(files, &bundle, &spec, id, cgroup))?
        })
    })
}

pub fn in_bundle(files: &Files, bundle: &Path, id: &str, cgroup: &str) -> Option<Found> {
    bundle.ancestors().nth(2).filter(|tasks| tasks.ends_with(TASKS))?;
    describe(files, bundle, &Spec::read(files, bundle)?, id, cgroup)
}

fn describe(files: &Files, bundle: &Path, spec: &Spec, id: &str, cgroup: &str) -> Option<Found> {
    let namespace = bundle.parent()?;
    if namespace.ends_with("moby")
        && let Some(found) = docker::behind(files, spec, id, cgroup)
    {
        return Some(found);
    }
    // A pod's containers share the shim of its pause container.
    let pause = spec.annotations.get("io.kubernetes.cri.sandbox-id").filter(|id| names::is_id(id));
    let runtime = runtime(files, bundle).or_else(|| runtime(files, &namespace.join(pause?)));
    let found = oci::containerd(id, &spec.annotations, runtime);
    let record = ContainerdRecord {
        state: namespace.ancestors().nth(2)?.into(),
        namespace: namespace.file_name()?.to_str()?.into(),
        id: id.into(),
        pause: pause.cloned(),
    };
    let metadata =
        Metadata { labels: None, images: found.workload.image.as_ref().map(|_| Vec::new()) };
    Some(Found { metadata, containerd: Some(record), ..found })
}

/// The shim, or the program that the runc shim was told to use.
fn runtime(files: &Files, bundle: &Path) -> Option<String> {
    ["shim-binary-path", "runtime"].iter().find_map(|name| opaque(&files.text(&bundle.join(name))?))
}
