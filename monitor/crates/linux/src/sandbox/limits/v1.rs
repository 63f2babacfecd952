//! The sandbox's cgroups of version 1, on a host that has the pids or memory controller there.
//!
//! Each is a child of the caller's own. Its path is kept in an extended attribute of the sandbox's v2 cgroup, so that
//! whoever removes that one finds it, after a killed run too.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use sandwatch_core::model::Resource;

use crate::sandbox::cgroup::{Cgroup, make_folder};

pub fn create(cgroup: &Cgroup, controller: &str, parent: &Path) -> Result<PathBuf> {
    let folder = parent.join(name(cgroup));
    // Two controllers may share one hierarchy.
    if !folders(cgroup).contains(&folder) {
        let path = folder.as_os_str().as_bytes();
        setxattr(cgroup.path(), attribute(controller), path, XattrFlags::empty())
            .map_err(Into::into)
            .and_then(|()| make_folder(&folder))
            .with_context(|| format!("can't make a cgroup in {}", parent.display()))?;
    }
    Ok(folder)
}

/// The v1 cgroups that [`create`] has made for this sandbox, and that still exist.
pub fn folders(cgroup: &Cgroup) -> Vec<PathBuf> {
    let recorded = |resource: &Resource| {
        let mut path = [0; libc::PATH_MAX as usize];
        let attribute = attribute(super::controller(*resource));
        let length = getxattr(cgroup.path(), attribute, &mut path[..]).ok()?;
        Some(PathBuf::from(OsStr::from_bytes(&path[..length])))
    };
    let recorded = Resource::ALL.iter().filter_map(recorded);
    recorded.filter(|folder| folder.ends_with(name(cgroup)) && folder.exists()).collect()
}

fn name(cgroup: &Cgroup) -> String {
    format!("sandwatch-{}", cgroup.name())
}

fn attribute(controller: &str) -> String {
    format!("user.sandwatch.{controller}")
}
