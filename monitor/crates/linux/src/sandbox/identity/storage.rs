//! Podman and CRI-O, which share a storage library. It lists a container before the runtime is started.

use std::path::{Path, PathBuf};

use sandwatch_core::model::{Metadata, Workload};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Files, Found,
    oci::{self, Spec, nullable},
    opaque,
};

const DRIVERS: &[&str] = &["overlay", "vfs", "btrfs", "zfs"];

#[derive(Deserialize)]
struct Record {
    id: String,
    #[serde(default, deserialize_with = "nullable")]
    names: Vec<String>,
    /// JSON, as text.
    #[serde(default)]
    metadata: String,
}

pub fn find(files: &Files, id: &str) -> Option<Found> {
    let mut roots = configured(files, Path::new("/etc/containers/storage.conf"));
    roots.extend(["/run/containers/storage", "/var/lib/containers/storage"].map(PathBuf::from));
    let folders = folders(&roots);
    folders
        .iter()
        .find_map(|folder| cri_o(files, folder, id))
        .or_else(|| podman(files, &folders, id))
}

/// Finds a rootless Podman container. A user's files are never trusted to name a Kubernetes pod.
pub fn rootless(files: &Files, home: &Path, uid: u32, id: &str) -> Option<Found> {
    let mut roots = configured(files, &home.join(".config/containers/storage.conf"));
    roots.push(home.join(".local/share/containers/storage"));
    roots.push(format!("/run/user/{uid}/containers").into());
    podman(files, &folders(&roots), id)
}

/// A bundle is `ROOT/DRIVER-containers/ID/userdata`.
pub fn in_bundle(files: &Files, bundle: &Path, id: &str) -> Option<Found> {
    let folder = bundle.ancestors().nth(2).filter(|_| bundle.ends_with("userdata"))?;
    cri_o(files, folder, id)
        .or_else(|| podman(files, &[folder.to_owned()], id))
        .or_else(|| find(files, id))
}

fn configured(files: &Files, file: &Path) -> Vec<PathBuf> {
    let settings = files.text(file).and_then(|text| text.parse::<toml::Table>().ok());
    let root = |key| Some(settings.as_ref()?.get("storage")?.get(key)?.as_str()?.into());
    ["runroot", "graphroot"].into_iter().filter_map(root).collect()
}

fn folders(roots: &[PathBuf]) -> Vec<PathBuf> {
    let below = |root| DRIVERS.iter().map(move |it| Path::join(root, format!("{it}-containers")));
    roots.iter().map(PathBuf::as_path).flat_map(below).collect()
}

fn spec(files: &Files, folder: &Path, id: &str) -> Option<Spec> {
    Spec::read(files, &folder.join(id).join("userdata"))
}

fn cri_o(files: &Files, folder: &Path, id: &str) -> Option<Found> {
    const HANDLER: &str = "io.kubernetes.cri-o.RuntimeHandler";
    const LABELS: &str = "io.kubernetes.cri-o.Labels";
    let mut annotations = spec(files, folder, id)?.annotations;
    // Podman sets some of CRI-O's annotations too, but not this one.
    annotations.remove(LABELS)?;
    // Only the pause container is sure to name the runtime, and has the pod's labels.
    let pause =
        annotations.get("io.kubernetes.cri-o.SandboxID").filter(|it| super::names::is_id(it));
    let of_pause = pause.and_then(|pause| spec(files, folder, pause)).map(|it| it.annotations);
    let of_pause = of_pause.into_iter().flatten();
    annotations.extend(of_pause.filter(|(key, _)| [HANDLER, LABELS].contains(&key.as_str())));
    oci::cri_o(id, &annotations)
}

fn podman(files: &Files, folders: &[PathBuf], id: &str) -> Option<Found> {
    let lists = folders.iter().flat_map(|folder| {
        ["volatile-containers.json", "containers.json"].map(|name| folder.join(name))
    });
    let mut records = lists.filter_map(|list| files.json::<Vec<Record>>(&list)).flatten();
    let record = records.find(|record| record.id == id)?;
    let metadata: Value = serde_json::from_str(&record.metadata).unwrap_or_default();
    if metadata.get("pod-id").is_some() {
        // A CRI-O container whose bundle is yet to be written.
        return None;
    }
    let image = metadata["image-name"].as_str().map(str::to_owned);
    let name = record.names.into_iter().next();
    let is_pause = name.as_ref().is_some_and(|name| name.ends_with("-infra"))
        && image
            .as_ref()
            .is_none_or(|it| it.is_empty() || it.starts_with("localhost/podman-pause:"));
    // Podman keeps the runtime's name in its database; only crun's handler shows in the bundle.
    let runtime = folders
        .iter()
        .find_map(|folder| opaque(spec(files, folder, id)?.annotations.get("run.oci.handler")?));
    let workload = Workload {
        container_id: Some(id.to_owned()),
        container: name,
        image,
        ..Workload::default()
    };
    // Podman keeps labels in its database too.
    let metadata = Metadata { labels: None, images: Some(Vec::new()) };
    Some(Found { workload, metadata, is_pause, runtime, containerd: None })
}
