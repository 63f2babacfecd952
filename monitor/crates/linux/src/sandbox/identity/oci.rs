//! The OCI runtime's own formats, and the annotations that managers put in them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use sandwatch_core::model::{Identity, Workload};
use serde::{Deserialize, Deserializer};

use super::{Files, Found, opaque};

pub type Annotations = HashMap<String, String>;

/// What a runtime writes to a hook.
#[derive(Deserialize)]
pub struct State {
    pub id: String,
    #[serde(default)]
    pub pid: u32,
    pub bundle: PathBuf,
    #[serde(default, deserialize_with = "nullable")]
    pub annotations: Annotations,
}

/// A bundle's `config.json`.
#[derive(Deserialize)]
pub struct Spec {
    #[serde(default, deserialize_with = "nullable")]
    pub annotations: Annotations,
    #[serde(default, deserialize_with = "nullable")]
    pub mounts: Vec<Mount>,
    #[serde(default, deserialize_with = "nullable")]
    pub linux: Linux,
}

#[derive(Deserialize)]
pub struct Mount {
    #[serde(default)]
    pub source: PathBuf,
}

#[derive(Default, Deserialize)]
pub struct Linux {
    #[serde(default, rename = "cgroupsPath")]
    pub cgroups_path: String,
}

impl Spec {
    pub fn read(files: &Files, bundle: &Path) -> Option<Self> {
        files.json(&bundle.join("config.json"))
    }
}

/// Go writes an empty map or list as `null`.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// For a bundle whose manager is not known. A pod can set annotations under CRI-O, but not CRI-O's own, so
/// those come first.
pub fn plain(id: &str, annotations: &Annotations) -> Found {
    cri_o(id, annotations).unwrap_or_else(|| containerd(id, annotations, None))
}

pub fn cri_o(id: &str, annotations: &Annotations) -> Option<Found> {
    let get = |key: &str| annotations.get(&format!("io.kubernetes.{key}")).cloned();
    let kind = get("cri-o.ContainerType")?;
    let workload = Workload {
        container_id: Some(id.to_owned()),
        container: get("container.name"),
        image: get("cri-o.ImageName").filter(|it| !it.is_empty()).or_else(|| get("cri-o.Image")),
        pod: get("pod.name"),
        namespace: get("pod.namespace"),
    };
    let runtime = get("cri-o.RuntimeHandler").and_then(|handler| opaque(&handler));
    Some(member(workload, kind == "sandbox", runtime))
}

pub fn containerd(id: &str, annotations: &Annotations, opaque: Option<String>) -> Found {
    let get = |key: &str| annotations.get(key).cloned();
    let cri = |key: &str| get(&format!("io.kubernetes.cri.{key}"));
    let workload = Workload {
        container_id: Some(id.to_owned()),
        container: cri("container-name")
            .or_else(|| get("nerdctl/name"))
            .or_else(|| Some(id.to_owned())),
        image: cri("image-name"),
        pod: cri("sandbox-name"),
        namespace: cri("sandbox-namespace"),
    };
    member(workload, cri("container-type").is_some_and(|kind| kind == "sandbox"), opaque)
}

/// Under a runtime with a kernel of its own, the pause container's cgroup holds the whole pod.
pub fn member(workload: Workload, is_pause: bool, opaque: Option<String>) -> Found {
    match (is_pause, &opaque) {
        (true, None) => Found::Pause,
        (true, Some(_)) => {
            let workload = Workload { container: None, image: None, ..workload };
            Found::Container(Identity { workload, opaque })
        }
        (false, _) => Found::Container(Identity { workload, opaque }),
    }
}
