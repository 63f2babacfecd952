//! The OCI runtime's own formats, and the annotations that managers put in them.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use sandwatch_core::model::{Metadata, Workload};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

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

impl State {
    /// Whether the container is given this very folder of the host, to write in.
    pub fn mounts_writably(&self, folder: &Path) -> bool {
        let Ok(folder) = folder.canonicalize() else { return false };
        let is_it = |mount: &Value| {
            let has = |option: &str| {
                mount["options"].as_array().is_some_and(|it| it.contains(&option.into()))
            };
            let source = mount["source"].as_str().and_then(|it| Path::new(it).canonicalize().ok());
            source.as_ref() == Some(&folder)
                && (has("bind") || has("rbind"))
                && !has("ro")
                && !has("rro")
        };
        let spec = Files::roots().find_map(|files| Spec::read(&files, &self.bundle));
        spec.is_some_and(|it| it.mounts.as_array().is_some_and(|all| all.iter().any(is_it)))
    }
}

/// A bundle's `config.json`.
#[derive(Deserialize)]
pub struct Spec {
    #[serde(default, deserialize_with = "nullable")]
    pub annotations: Annotations,
    #[serde(default)]
    pub mounts: Value,
    #[serde(default)]
    pub linux: Value,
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
    let labels = get("cri-o.Labels").and_then(|it| serde_json::from_str(&it).ok());
    let metadata = Metadata { labels, images: Some(Vec::new()) };
    Some(Found { workload, metadata, is_pause: kind == "sandbox", runtime, containerd: None })
}

pub fn containerd(id: &str, annotations: &Annotations, runtime: Option<String>) -> Found {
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
    let is_pause = cri("container-type").is_some_and(|kind| kind == "sandbox");
    // A bare runtime's container has no labels, but a pod has.
    let labels = workload.pod.is_none().then(BTreeMap::new);
    let metadata = Metadata { labels, images: Some(Vec::new()) };
    Found { workload, metadata, is_pause, runtime, containerd: None }
}
