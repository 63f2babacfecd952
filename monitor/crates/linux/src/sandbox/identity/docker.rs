//! Docker, which writes a container's folder when it is created, before it is started.

use std::path::{Path, PathBuf};

use sandwatch_core::model::Workload;
use serde_json::Value;

use super::{Files, Found, oci::Spec, opaque, pod_cgroup};

pub fn find(files: &Files, id: &str, cgroup: &str) -> Option<Found> {
    let settings: Option<Value> = files.json(Path::new("/etc/docker/daemon.json"));
    let custom = settings.and_then(|it| Some(PathBuf::from(it.get("data-root")?.as_str()?)));
    let mut roots = custom.into_iter().chain(["/var/lib/docker".into()]);
    roots.find_map(|root| in_root(files, &root, id, cgroup))
}

/// However the data root was set, the container's `/etc/hosts` is mounted from `ROOT/containers/ID/`.
pub fn behind(files: &Files, spec: &Spec, id: &str, cgroup: &str) -> Option<Found> {
    let sources = spec.mounts.as_array()?.iter().filter_map(|mount| mount["source"].as_str());
    sources
        .filter_map(|source| Path::new(source).ancestors().nth(2))
        .filter(|folder| folder.ends_with("containers"))
        .find_map(|folder| in_root(files, folder.parent()?, id, cgroup))
}

pub fn in_root(files: &Files, root: &Path, id: &str, cgroup: &str) -> Option<Found> {
    let folder = root.join("containers").join(id);
    let container: Value = files.json(&folder.join("config.v2.json"))?;
    let host: Option<Value> = files.json(&folder.join("hostconfig.json"));
    let runtime = host.and_then(|host| opaque(host.get("Runtime")?.as_str()?));
    let name = container["Name"].as_str()?.trim_start_matches('/');
    let mut workload = Workload {
        container_id: Some(id.to_owned()),
        container: Some(name.to_owned()),
        image: container.get("Config")?["Image"].as_str().map(str::to_owned),
        ..Workload::default()
    };
    let mut is_pause = false;
    // cri-dockerd's labels say the same, but an image can bring labels of its own.
    if let ["k8s", container, pod, namespace, _, _, ..] = name.split('_').collect::<Vec<_>>()[..]
        && pod_cgroup(cgroup).is_some()
    {
        is_pause = container == "POD";
        workload.container = Some(container.to_owned());
        workload.pod = Some(pod.to_owned());
        workload.namespace = Some(namespace.to_owned());
    }
    Some(Found { workload, is_pause, runtime })
}
