//! Puts the limits of the policy, and those of the caller's cgroup, on a run's sandbox.
//!
//! The sandbox's cgroup is not below the caller's, because a user who owns that cgroup could move out of it. So under
//! cgroup v2 the caller's limits are copied. Under v1 a process keeps its cgroups, and shares the caller's budget.

mod caller;
mod meter;

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{
    model::Resource,
    policy::{DEFAULT_PROCESSES, Limits},
};

pub use self::meter::Meter;
use super::{cgroup::Cgroup, hierarchy};

#[derive(Default)]
pub struct Applied {
    pub meters: Vec<Meter>,
    /// The limits that could not be set, and that the run can do without.
    pub warnings: Vec<String>,
}

/// `top` is the top of the v2 hierarchy, and `membership` is the text of the caller's /proc/PID/cgroup.
pub fn apply(cgroup: &Cgroup, top: &Path, membership: &str, limits: &Limits) -> Result<Applied> {
    let mut applied = Applied::default();
    for (file, value) in caller::limits(top, membership) {
        if let Err(error) = set(cgroup, top, &file, &value) {
            applied.warnings.push(format!(
                "the command is not held to your cgroup's {file} of {value}: {error:#}"
            ));
        }
    }
    for (&resource, &limit) in limits {
        match cap(cgroup, top, membership, resource, limit) {
            Ok(meter) => applied.meters.push(meter),
            // Every starter policy has this cap, and must work in a container too.
            Err(error) if (resource, limit) == (Resource::Processes, DEFAULT_PROCESSES) => {
                applied.warnings.push(format!(
                    "the sandbox's processes are not capped: {error:#}. To go without, write processes = \"unlimited\" under [limits]"
                ));
            }
            Err(error) => {
                return Err(error.context(format!(
                    "`{resource}` under [limits] can't be enforced here, so remove it or fix the cause"
                )));
            }
        }
    }
    Ok(applied)
}

fn cap(
    cgroup: &Cgroup,
    top: &Path,
    membership: &str,
    resource: Resource,
    limit: u64,
) -> Result<Meter> {
    let controller = controller(resource);
    let value = limit.to_string();
    // The second file of each pair keeps a sandbox at its limit from going on in swap.
    if let Some(parent) = hierarchy::v1_cgroup(membership, controller)? {
        let folder = cgroup.create_v1(controller, &parent);
        let folder =
            folder.with_context(|| format!("can't make a cgroup in {}", parent.display()))?;
        match resource {
            Resource::Processes => write(&folder, "pids.max", &value)?,
            Resource::Memory => {
                write(&folder, "memory.limit_in_bytes", &value)?;
                write_if_present(&folder, "memory.memsw.limit_in_bytes", &value)?;
            }
        }
        return Ok(Meter::new(resource, limit, &folder));
    }
    let (folder, file) = (cgroup.path(), format!("{controller}.max"));
    let callers = fs::read_to_string(folder.join(&file)).ok().and_then(|it| it.trim().parse().ok());
    if callers.is_none_or(|callers: u64| limit < callers) {
        set(cgroup, top, &file, &value)?;
    }
    if resource == Resource::Memory {
        write_if_present(folder, "memory.swap.max", "0")?;
    }
    Ok(Meter::new(resource, limit, folder))
}

pub(super) fn controller(resource: Resource) -> &'static str {
    match resource {
        Resource::Processes => "pids",
        Resource::Memory => "memory",
    }
}

/// Writes a control file of the sandbox's v2 cgroup, whose name begins with that of its controller.
fn set(cgroup: &Cgroup, top: &Path, file: &str, value: &str) -> Result<()> {
    enable(file.split('.').next().unwrap_or(file), top, cgroup.path())?;
    write(cgroup.path(), file, value)
}

/// Enables `controller` in each cgroup from `top` down to the parent of `cgroup`.
fn enable(controller: &str, top: &Path, cgroup: &Path) -> Result<()> {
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
        write(folder, "cgroup.subtree_control", &format!("+{controller}"))?;
    }
    Ok(())
}

fn write(folder: &Path, file: &str, value: &str) -> Result<()> {
    let path = folder.join(file);
    fs::write(&path, value).with_context(|| format!("can't write {value} to {}", path.display()))
}

/// For the files that a kernel has only if it accounts for swap.
fn write_if_present(folder: &Path, file: &str, value: &str) -> Result<()> {
    match fs::metadata(folder.join(file)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        _ => write(folder, file, value),
    }
}
