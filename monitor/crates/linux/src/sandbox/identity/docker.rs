//! Docker, which writes a container's folder when it is created, before it is started.

use std::path::{Path, PathBuf};

use sandwatch_core::model::{Metadata, Workload};
use serde_json::Value;

use super::{
    Files, Found,
    oci::{self, Spec},
    opaque, pod_cgroup,
};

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
    let given = container.get("Config")?["Image"].as_str().unwrap_or_default();
    let image_id = container["Image"].as_str().unwrap_or_default();
    let is_by_id = given.starts_with("sha256:")
        || image_id.strip_prefix("sha256:").is_some_and(|it| it.starts_with(given));
    let images = container["Driver"].as_str().and_then(|it| names_of(files, root, it, image_id));
    let first = images.iter().flatten().next().filter(|_| is_by_id);
    let mut workload = Workload {
        container_id: Some(id.to_owned()),
        container: Some(name.to_owned()),
        image: Some(first.map_or(given, String::as_str).to_owned()),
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
    let labels = oci::nullable(&container["Config"]["Labels"]).ok();
    let metadata = Metadata {
        // cri-dockerd leaves a pod's labels on its pause container.
        labels: labels.filter(|_| workload.pod.is_none()),
        images: images.or_else(|| (!is_by_id).then(Vec::new)),
    };
    Some(Found { workload, metadata, is_pause, runtime, containerd: None })
}

/// The names of the image with this id. None if Docker leaves its images to containerd.
fn names_of(files: &Files, root: &Path, driver: &str, id: &str) -> Option<Vec<String>> {
    let list: Value = files.json(&root.join("image").join(driver).join("repositories.json"))?;
    let all = list["Repositories"].as_object()?.values().filter_map(Value::as_object).flatten();
    Some(all.filter(|(_, it)| *it == id).map(|(name, _)| name.clone()).collect())
}
