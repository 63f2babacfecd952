//! Makes a controller of cgroup v2 available to a cgroup.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

/// Enables `controller` in each cgroup from `top` down to the parent of `cgroup`.
pub fn enable(controller: &str, top: &Path, cgroup: &Path) -> Result<()> {
    let above: Vec<_> = cgroup.ancestors().skip(1).take_while(|it| it.starts_with(top)).collect();
    for folder in above.into_iter().rev() {
        let read = |file| fs::read_to_string(folder.join(file)).unwrap_or_default();
        let lists = |file| read(file).split_whitespace().any(|name| name == controller);
        if lists("cgroup.subtree_control") {
            continue;
        }
        ensure!(
            lists("cgroup.controllers"),
            "the cgroup {} has no {controller} controller",
            folder.display()
        );
        // Only the host's root, which has no type, may hold processes beside limited children. The kernel does accept
        // `+pids` in any other, but then lets no process enter the cgroups below it.
        ensure!(
            read("cgroup.type").is_empty() || read("cgroup.procs").is_empty(),
            "the cgroup {} holds processes itself, as a container's does, so none below it can have limits: move them to a child cgroup, or limit the container",
            folder.display()
        );
        super::write(folder, "cgroup.subtree_control", &format!("+{controller}"))?;
    }
    Ok(())
}
