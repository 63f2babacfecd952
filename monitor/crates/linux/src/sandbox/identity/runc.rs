//! runc and crun without a manager. They write their state only once the container has been created.

use std::path::Path;

use serde_json::Value;

use super::{
    Files, Found, names,
    oci::{self, Spec},
};

pub fn find(files: &Files, hierarchy: &Path, id: &str, cgroup: &str) -> Option<Found> {
    let folder = hierarchy.join(cgroup.trim_start_matches('/'));
    let runc = |state: &Path| {
        let state: Value = files.json(&state.join("state.json"))?;
        let path = Path::new(state["cgroup_paths"][""].as_str()?);
        let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
        (path == folder || mounts.iter().any(|it| path == Path::new(&format!("{it}{cgroup}"))))
            .then_some(())?;
        let mut labels = state["config"]["labels"].as_array()?.iter().filter_map(Value::as_str);
        // An annotation may be called `bundle` too; runc's own comes last.
        labels.rfind(|it| it.starts_with("bundle="))?.strip_prefix("bundle=").map(str::to_owned)
    };
    let crun = |state: &Path| {
        let state: Value = files.json(&state.join("status"))?;
        let path = state["cgroup-path"].as_str()?.trim_start_matches('/');
        let own = cgroup.trim_start_matches('/');
        (path == own || path.strip_suffix("/container") == Some(own)).then_some(())?;
        state["bundle"].as_str().map(str::to_owned)
    };
    search(files, "/run/runc", id, runc).or_else(|| search(files, "/run/crun", id, crun))
}

/// A bundle may name any cgroup, so the id in its name is only the first guess.
fn search(
    files: &Files,
    root: &str,
    guess: &str,
    bundle_of: impl Fn(&Path) -> Option<String>,
) -> Option<Found> {
    let root = Path::new(root);
    // Managers keep state here too, for many containers, and those are always in their cgroup's name.
    let others = files.list(root).into_iter().filter(|id| !names::is_long_id(id) && id != guess);
    [guess.to_owned()].into_iter().chain(others).find_map(|id| {
        let bundle = bundle_of(&root.join(&id))?;
        let bundle = Path::new(&bundle);
        super::storage::in_bundle(files, bundle, &id).or_else(|| {
            let annotations = Spec::read(files, bundle).map(|spec| spec.annotations);
            Some(oci::plain(&id, &annotations.unwrap_or_default()))
        })
    })
}
