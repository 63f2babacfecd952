//! What a cgroup's path says, under the systemd and the cgroupfs driver.

const PREFIXES: &[&str] = &[
    "docker-",
    "cri-containerd-",
    "crio-",
    "libpod-payload-",
    "libpod-",
    "nerdctl-",
    "kata_",
    "runc-",
    "crun-",
];

const OTHER_UNITS: &[&str] = &[".slice", ".service", ".scope", ".mount", ".socket", ".swap"];

/// The id that a runtime would have for the container in this cgroup, if it is one.
pub fn container_id(cgroup: &str) -> Option<&str> {
    let (parent, name) = cgroup.rsplit_once('/')?;
    let is_helper = name == "conmon"
        || ["crio-conmon-", "libpod-conmon-"].iter().any(|prefix| name.starts_with(prefix));
    if is_helper || is_pod(name) || cgroup.starts_with("/sandwatch/") {
        return None;
    }
    // crun keeps the processes one level down, and that is part of the container above.
    if name == "container" && container_id(parent).is_some_and(is_long_id) {
        return None;
    }
    // The cgroupfs driver takes systemd's `slice:prefix:id` for a plain name.
    let name = name.rsplit(':').next()?;
    let unit = name.strip_suffix(".scope");
    let bare = PREFIXES.iter().find_map(|prefix| unit.unwrap_or(name).strip_prefix(prefix));
    let id = match (bare, unit) {
        (Some(id), _) if unit.is_some() || is_long_id(id) => id,
        (_, Some(unit)) => unit.rsplit('-').next().filter(|id| is_long_id(id))?,
        _ if OTHER_UNITS.iter().any(|suffix| name.ends_with(suffix)) => return None,
        _ => name,
    };
    is_id(id).then_some(id)
}

/// Whether runc would accept this id. Such an id is also safe as one component of a path.
pub fn is_id(id: &str) -> bool {
    !matches!(id, "" | "." | "..")
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte))
}

/// Whether the id is of the kind that Docker, Podman and the CRI runtimes generate.
pub fn is_long_id(id: &str) -> bool {
    id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The ancestor, or the cgroup itself, that is a Kubernetes pod.
pub fn pod_cgroup(cgroup: &str) -> Option<&str> {
    let ends = cgroup.match_indices('/').map(|(at, _)| at).chain([cgroup.len()]);
    ends.map(|end| &cgroup[..end])
        .find(|path| path.contains("kubepods") && path.rsplit('/').next().is_some_and(is_pod))
}

/// `podUID`, or `kubepods-QOS-podUID.slice`. A static pod's uid is a hash without dashes.
fn is_pod(name: &str) -> bool {
    let name = name.strip_suffix(".slice").and_then(|it| it.rsplit('-').next()).unwrap_or(name);
    name.strip_prefix("pod").is_some_and(|uid| {
        matches!(uid.len(), 32 | 36)
            && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte))
    })
}

/// The user to whom systemd has handed this part of the hierarchy, and who can name it at will.
pub fn delegate(cgroup: &str) -> Option<u32> {
    let slice = cgroup.strip_prefix("/user.slice/user-")?.split('/').next()?;
    slice.strip_suffix(".slice")?.parse().ok().filter(|uid| *uid != 0)
}
