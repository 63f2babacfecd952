//! What a sandbox is, and what can be done to one.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Time, event::named};

/// The sandbox that one engine watches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct SandboxInfo {
    /// Random hex, which keeps the ids of its events and alerts apart from every other sandbox's.
    pub id: String,
    pub name: Arc<str>,
    pub node: Arc<str>,
    /// Its path below the root of the hierarchy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cgroup: String,
    #[serde(flatten)]
    pub workload: Arc<Workload>,
    /// Something other than sandwatch started it, so a runtime may enter it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hosted: bool,
    /// Its selector names no tool-call log, so it need not have a harness.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_lack_calls: bool,
    /// Its calls come from outside it, so what enters it is a tool, though no harness marks it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_outside_harness: bool,
    /// The gateway serves it an API for the harness that is in no policy: one of `run --api`, or of the daemon's config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_harness_api: bool,
    /// Commands that may enter it without a call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<String>,
    /// Long-lived commands that run the commands of calls. They are matched as probes are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub executors: Vec<String>,
    /// When the watch began, if it was already running by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Time>,
    /// Known if sandwatch started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folders: Option<Folders>,
    /// What its latest policy denies, asks about and limits, as TOML.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restrictions: Option<Arc<str>>,
    /// The first harness that was found in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<super::HarnessName>,
    /// How the command ended, if sandwatch started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<super::Exit>,
}

/// The folders that a sandbox's command was given, as events spell them. One that it lacks is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Folders {
    /// Where it started.
    pub work: String,
    pub home: String,
    /// Its `TMPDIR`.
    pub temp: String,
}

impl SandboxInfo {
    /// What it has in common with the other sandboxes of its project: its work folder, or else its image, or else the
    /// cgroup above its own.
    pub fn project(&self) -> Option<&str> {
        let parent =
            || self.cgroup.rsplit_once('/').map(|(parent, _)| parent).filter(|it| !it.is_empty());
        self.folders
            .as_ref()
            .map(|it| it.work.as_str())
            .or(self.workload.image.as_deref())
            .or_else(parent)
    }

    /// Whether a harness outside it means it by this name or id.
    pub fn is_called(&self, name: &str) -> bool {
        let Workload { container_id, container, pod, .. } = &*self.workload;
        // The containers of different pods share names.
        let container = container.as_deref().filter(|_| pod.is_none());
        [Some(&*self.name), Some(&*self.id), container_id.as_deref(), container]
            .contains(&Some(name))
    }
}

/// What a container runtime calls a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub workload: Workload,
    /// What it runs in, if the host's kernel can't see into that.
    pub opaque: Option<String>,
    #[serde(default)]
    pub metadata: Metadata,
    /// Where to ask for the metadata that its runtime's files lack.
    #[serde(default)]
    pub containerd: Option<ContainerdRecord>,
}

/// What selectors may need of a container beyond its [`Workload`]. None stands for unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// Under Kubernetes, its pod's.
    pub labels: Option<BTreeMap<String, String>>,
    /// Its image's names, beside the one in the workload.
    pub images: Option<Vec<String>>,
}

/// A container in containerd's database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerdRecord {
    /// containerd's state folder on the host.
    pub state: PathBuf,
    pub namespace: String,
    pub id: String,
    /// The id of its pod's pause container, which has the pod's labels.
    pub pause: Option<String>,
}

named! {
    /// `Resume` undoes both `Isolate` and `Freeze`.
    Action { Isolate = "isolate", Freeze = "freeze", Resume = "resume", Kill = "kill" }
}
