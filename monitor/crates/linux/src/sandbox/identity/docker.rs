//! Docker, which writes a container's folder when it is created, before it is started.

use std::path::{Path, PathBuf};

use sandwatch_core::model::Workload;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Files, Found,
    oci::{self, Spec},
    opaque, pod_cgroup,
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    name: String,
    config: Config,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    image: Option<String>,
}

pub fn find(files: &Files, id: &str, cgroup: &str) -> Option<Found> {
    let settings: Option<Value> = files.json(Path::new("/etc/docker/daemon.json"));
    let custom = settings.and_then(|it| Some(PathBuf::from(it.get("data-root")?.as_str()?)));
    let mut roots = custom.into_iter().chain(["/var/lib/docker".into()]);
    roots.find_map(|root| in_root(files, &root, id, cgroup))
}

/// However the data root was set, the container's `/etc/hosts` is mounted from `ROOT/containers/ID/`.
pub fn behind(files: &Files, spec: &Spec, id: &str, cgroup: &str) -> Option<Found> {
    let folders = spec.mounts.iter().filter_map(|mount| mount.source.ancestors().nth(2));
    folders
        .filter(|folder| folder.ends_with("containers"))
        .find_map(|folder| in_root(files, folder.parent()?, id, cgroup))
}

pub fn in_root(files: &Files, root: &Path, id: &str, cgroup: &str) -> Option<Found> {
    let folder = root.join("containers").join(id);
    let Container { name, config } = files.json(&folder.join("config.v2.json"))?;
    let host: Option<Value> = files.json(&folder.join("hostconfig.json"));
    let runtime = host.and_then(|host| opaque(host.get("Runtime")?.as_str()?));
    let name = name.trim_start_matches('/');
    let mut workload = Workload {
        container_id: Some(id.to_owned()),
        container: Some(name.to_owned()),
        image: config.image,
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
    Some(oci::member(workload, is_pause, runtime))
}
